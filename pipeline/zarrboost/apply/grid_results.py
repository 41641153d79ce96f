"""Per-row results put back on the grid that the rows came from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.engine.current import computed
from zarrboost.engine.executor import Executor
from zarrboost.engine.graph import array_of
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.spans import Span
from zarrboost.readers.grid import Grid, largest_block
from zarrboost.readers.grids.variables import xarray
from zarrboost.store.outputs import Output
from zarrboost.store.tables import write_grid

if TYPE_CHECKING:
    import dask.array as da


class GridResults:
    """Results on a table's grid. Cells that a filter or a missing label leaves out are NaN, or empty text."""

    def __init__(self, function: RowFunction, dataset: Dataset, executor: Executor, grid: Grid, most_rows: int) -> None:
        self._function, self._dataset, self.grid = function, dataset, grid
        self._executor = executor
        fits = math.prod(grid.block_shape) <= most_rows
        self.block_shape = grid.block_shape if fits else largest_block(grid.shape, most_rows)
        self._blocks = list(grid.blocks(self.block_shape))
        self._spans = [dataset.table_span(block.first_row, block.first_row + block.n_rows) for block in self._blocks]
        self.dtype = function.fixed_dtype  # xarray would load a lazy array of objects whole to write it
        if dataset.reading.selects and function.dtype != object:
            self.dtype = np.dtype(np.float64)
        self._task = partial(_block_values, function, self.dtype, self.block_shape)

    def write(self, output: Output) -> list[str]:
        """Write a variable for each column of the result, and return their names."""
        import dask.array as da

        function = self._function
        coords = computed(self.grid.coords.to_dataset().drop_encoding())
        taken = {*self.grid.sizes, *coords.coords}
        names = [f"{function.name}_{name}" if name in taken else name for name in function.columns]
        blank = da.zeros(self.grid.shape, dtype=self.dtype, chunks=self.block_shape)
        regions = ((region, values.reshape(*values.shape[: blank.ndim], -1)) for region, values in self._regions())
        write_grid(output, coords.assign({name: (tuple(self.grid.sizes), blank) for name in names}), regions)
        return names

    def _regions(self) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Yield each block's region and its values, with only a few in memory at a time."""
        values = self._executor.map(self._function.name, self._task, self._spans, streaming=True)
        return zip((tuple(block.region.values()) for block in self._blocks), values)

    def data_array(self) -> Any:
        shape = (*self.grid.shape, *self._function.shape)
        if self._dataset.table.lazy and self._blocks:
            values: Array | da.Array = self._lazy_values()
        else:
            values = np.empty(shape, self.dtype)
            for region, of_block in self._regions():
                values[region] = of_block
        name, axes = self._function.title, self._axes()
        array = xarray().DataArray(values, self.grid.coords, [*self.grid.sizes, *axes], name)
        return array.assign_coords(axes)

    def _lazy_values(self) -> da.Array:
        function, rest = self._function, (0,) * len(self._function.shape)
        tasks = self._executor.map_lazily(function.name, self._task, self._spans)
        chunks = (*self.grid.chunks(self.block_shape), *((size,) for size in function.shape))
        blocks = {(*block.number, *rest): task for block, task in zip(self._blocks, tasks)}
        return array_of(function.name, blocks, chunks, self.dtype)

    def _axes(self) -> dict[str, Array]:
        """Give the dimensions that the result has beyond the grid's, with their coordinates."""
        name = self._function.title
        return {
            f"{name}_{dim}" if dim in self.grid.sizes or dim in self.grid.coords else dim: np.array(
                labels, object if isinstance(labels[0], str) else None
            )
            for dim, labels in self._function.axes.items()
        }


def _block_values(function: RowFunction, dtype: np.dtype, block_shape: tuple[int, ...], span: Span) -> Array:
    assert span.n_rows is not None
    values = np.zeros((span.n_rows, *function.shape), dtype)
    if dtype.kind == "f":
        values.fill(np.nan)
    for rows, batch in span.placed_batches():
        values[rows] = function(batch)
    # A block is short only along its first axis that is longer than one.
    axis = next((axis for axis, size in enumerate(block_shape) if size > 1), 0)
    return values.reshape(*block_shape[:axis], -1, *block_shape[axis + 1 :], *function.shape)
