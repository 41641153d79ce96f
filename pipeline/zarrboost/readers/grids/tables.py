"""Variables with named dimensions as a table: each cell of the grid is a row."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.delayed import Delayed

from zarrboost.errors import InputError, shorten
from zarrboost.readers.batch import Batch
from zarrboost.readers.grid import Grid, Shape, largest_block
from zarrboost.readers.grids.variables import (
    as_dataset,
    decoded,
    describes_the_grid,
    masks_zeros,
    with_plain_times,
    xarray,
)
from zarrboost.readers.request import Request
from zarrboost.readers.table import PIECE_BYTES, Piece, Table, Wanted, piece_rows
from zarrboost.readers.types.arrow import arrow_type
from zarrboost.readers.types.columns import to_column
from zarrboost.readers.zarr_arrays.guards import Watch, Watcher, metadata_watches, reading_chunks
from zarrboost.store.location import Location

_CHUNKS_AT_ONCE = 10  # that Zarr decodes


@dataclass(frozen=True, eq=False)
class GridPiece(Piece):
    """A block of the grid. Its part of a variable is an xarray Variable, or a Dask block with its dimensions."""

    sizes: Mapping[Any, int]
    variables: Mapping[str, Any]
    blocks: Mapping[str, tuple[tuple[Any, ...], Any]]
    misfits: Mapping[str, tuple[Any, ...]]  # the dimensions of the variables that do not lie on the grid
    origin: Location | None
    watches: Mapping[str, list[Watch]]  # by variable

    def lazy_inputs(self, wanted: Wanted) -> list[Delayed]:
        return [self.blocks[name][1] for name in wanted.names if name in self.blocks]

    def with_inputs(self, wanted: Wanted, values: Iterator[Any]) -> Piece:
        return replace(
            self,
            variables={name: self.variables[name] for name in wanted.names if name in self.variables},
            blocks={name: (self.blocks[name][0], next(values)) for name in wanted.names if name in self.blocks},
        )

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        assert self.stop is not None
        if misfits := [name for name in wanted.names if name in self.misfits]:
            raise InputError(
                f"The variable {misfits[0]!r} has the dimensions {self.misfits[misfits[0]]}, so it has no one value "
                f"in a cell of the grid {tuple(self.sizes)}. Leave it out with features= or ignored_features=, or "
                "make it several variables. A DataArray's features must lie along a dimension named 'feature'."
            )
        # Only the steps along the outermost axis that hold the wanted rows are read.
        outer = next((dim for dim, size in self.sizes.items() if size > 1), next(iter(self.sizes)))
        step = math.prod(self.sizes.values()) // self.sizes[outer]
        first, last = self.start // step, -(-self.stop // step)
        sizes = {**self.sizes, outer: last - first}
        rows = slice(self.start - first * step, self.stop - first * step)
        columns = {}
        with reading_chunks(self.origin, list({watch for name in wanted.names for watch in self.watches[name]})):
            for name in wanted.names:
                whole = xarray().Variable(*self.blocks[name]) if name in self.blocks else self.variables[name]
                part = whole.isel({outer: slice(first, last)}, missing_dims="ignore").load()
                columns[name] = to_column(np.asarray(part.set_dims(sizes)).reshape(-1)[rows])
        yield Batch(self.stop - self.start, columns, origin=str(self.origin or ""))


def grid_table(
    data: Any, request: Request, origin: Location | None = None, arrays: Mapping[str, Any] | None = None
) -> Table:
    """Make a table of a Dataset or DataArray. `origin` is its store, if the Zarr `arrays` are its variables."""
    dataset = as_dataset(data)
    in_memory = all(variable._in_memory for variable in dataset.data_vars.variables.values())
    held_bytes = dataset.nbytes if in_memory else 0
    dataset = decoded(dataset)
    features = [name for name in dataset.data_vars if not describes_the_grid(name, dataset)]
    sizes = {dim: dataset.sizes[dim] for dim in _dimensions(dataset, features, request)}
    if not sizes:
        raise InputError("The variables have no dimensions, so there are no rows. Keep one, as in isel(time=[0]).")
    coords = {name: coord.variable for name, coord in dataset.coords.items() if sizes.keys() >= set(coord.dims)}
    variables = {
        name: with_plain_times(dataset.variables[name].to_base_variable())
        for name in (*dataset.data_vars, *dataset.coords)
    }
    on_grid = [variables[name] for name in dataset.data_vars if sizes.keys() >= set(variables[name].dims)]
    coords = xarray().Coordinates(coords, {name: index for name, index in dataset.xindexes.items() if name in coords})
    table = _table(variables, Grid(sizes, coords, _block_shape(sizes, on_grid)), origin, arrays or {})
    return replace(
        table,
        features=features,
        lazy=not in_memory,
        held=not any(variable.chunks for variable in on_grid),
        held_bytes=held_bytes,
    )


def table_on_grid(values: Any, grid: Grid, role: str) -> Table:
    """Make a one-column table of a DataArray that is passed beside a grid, or of an array of the grid's shape."""
    values = values if hasattr(values, "dims") else xarray().DataArray(values, dims=list(grid.sizes))
    for dim, size in values.sizes.items():
        index, other = values.indexes.get(dim), grid.coords.indexes.get(dim)
        if size != grid.sizes.get(dim) or not (index is None or other is None or index.equals(other)):
            raise InputError(f"The {role} and the grid differ along {dim!r}. Align them, as with xarray.align.")
    return _table({role: decoded(xarray().Dataset({role: values.variable}))[role].variable}, grid, None, {})


def _dimensions(dataset: Any, features: list[str], request: Request) -> Sequence[Any]:
    """Choose the grid's dimensions: the label's, or else all that the features have."""
    if request.dimensions:
        if foreign := [dim for dim in request.dimensions if dim not in dataset.dims]:
            raise InputError(f"The label has the dimensions {shorten(foreign)}, which the table lacks. Rename them.")
        return request.dimensions
    if labels := [dataset[name] for name in request.label if name in dataset]:
        return labels[0].dims
    used = [name for name in request.features if name in dataset] or features
    by_rank = sorted(used, key=lambda name: -dataset[name].ndim)
    dims = dict.fromkeys(dim for name in by_rank for dim in dataset[name].dims)
    # A variable that spans the grid and is no feature is likely to be the label, whose order the rows had in training.
    others = (dataset[name].dims for name in features if name not in used)
    return next((order for order in others if set(order) == dims.keys()), tuple(dims))


def _chunk_sizes(variable: Any) -> Mapping[Any, int]:
    """Give by dimension the size of a variable's chunks, which are decoded or computed whole."""
    if variable.chunks:
        return {dim: max(lengths) for dim, lengths in zip(variable.dims, variable.chunks)}
    stored = variable.encoding.get("preferred_chunks", {})  # a size, or all sizes if they are uneven
    return {dim: min(int(np.max(stored.get(dim, 1))), size) for dim, size in variable.sizes.items()}


def _block_shape(sizes: Mapping[Any, int], variables: Sequence[Any]) -> Shape:
    """Choose a shape of blocks that holds whole chunks if affordable, since a chunk is read whole for any part."""
    shape, row_bytes = tuple(sizes.values()), 8 * max(len(variables), 1)
    chunks = _chunk_sizes(max(variables, key=lambda variable: variable.ndim)) if variables else {}
    affordable = largest_block(shape, max(2 * PIECE_BYTES // row_bytes, 1))
    usual = largest_block(shape, piece_rows(row_bytes))
    for axis, dim in enumerate(sizes):
        chunk = max(chunks.get(dim, 1), 1)
        if usual[axis] < shape[axis] and (chunk > 1 or usual[axis] > 1):
            step = min(max(usual[axis] // chunk, 1) * chunk, affordable[axis])
            if step > 1:
                return (*usual[:axis], step, *shape[axis + 1 :])
    return usual


def _read_bytes(grid: Grid, variable: Any) -> int:
    """Estimate the memory that a block's part of a variable takes, with the chunks that it comes from."""
    chunks, steps = _chunk_sizes(variable), dict(zip(grid.sizes, grid.block_shape))
    count = math.prod(-(-steps[dim] // max(size, 1)) for dim, size in chunks.items())
    chunk_bytes = 8 * math.prod(chunks.values())
    return chunk_bytes * count if variable.chunks else 2 * chunk_bytes * min(count, _CHUNKS_AT_ONCE)


def _table(variables: Mapping[str, Any], grid: Grid, origin: Location | None, arrays: Mapping[str, Any]) -> Table:
    types = {
        name: arrow_type(variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object))
        for name, variable in variables.items()
    }
    if not math.prod(grid.shape):
        return Table(types, [], grid=grid)
    misfits = {
        name: variable.dims for name, variable in variables.items() if not grid.sizes.keys() >= set(variable.dims)
    }
    fitting = {name: variable for name, variable in variables.items() if name not in misfits}
    chunks = dict(zip(grid.sizes, grid.chunks(grid.block_shape)))
    lazy = {
        name: (
            variable.dims,
            variable.data.rechunk(tuple(chunks[dim] for dim in variable.dims), method="tasks").to_delayed(),
        )
        for name, variable in fitting.items()
        if variable.chunks is not None
    }
    watchers = {name: Watcher(arrays[name]) for name in fitting if name in arrays}
    pieces = []
    of_stores = [] if arrays else metadata_watches(variable._data for variable in fitting.values())
    for block in grid.blocks(grid.block_shape):
        index = dict(zip(grid.sizes, block.number))
        parts = {
            name: variable.isel(block.region, missing_dims="ignore")
            for name, variable in fitting.items()
            if name not in lazy
        }
        blocks = {name: (dims, tasks[tuple(index[dim] for dim in dims)]) for name, (dims, tasks) in lazy.items()}
        watches = {
            name: watchers[name].of([block.region[dim] for dim in variable.dims]) if name in watchers else of_stores
            for name, variable in fitting.items()
        }
        sizes = dict(zip(grid.sizes, block.shape))
        pieces.append(GridPiece(0, block.n_rows, sizes, parts, blocks, misfits, origin, watches))
    # Dask holds the chunks of every variable at once, while a store's are read one variable after another.
    chunk_bytes = [_read_bytes(grid, variable) for variable in fitting.values()]
    read_bytes = 8 * math.prod(grid.block_shape) * (len(fitting) + 1) + (sum if lazy else max)([0, *chunk_bytes])
    masked = [name for name, variable in variables.items() if masks_zeros(variable)]
    return Table(types, pieces, read_bytes=read_bytes, grid=grid, masked_zeros=masked)
