"""Stored pools read as tables, so that everything that takes a table takes them too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.kernels.devices import device_of
from zarrboost.model.borders import Borders, one_in_each_bin, ordinary
from zarrboost.model.schema import CATEGORY, WORDS
from zarrboost.readers.batch import Batch, float_type, window
from zarrboost.readers.stored_bins import are_alike, can_translate_gaps, common_borders, is_same, translation
from zarrboost.readers.table import Piece, Table, Wanted, piece_rows, ranges
from zarrboost.readers.types.columns import Column, to_column
from zarrboost.store.layout import Header
from zarrboost.store.pool import Chunks, StoredPool

ROLES = ("label", "weight", "baseline", "group_id", "group_weight")
_LABEL_TYPES = {"int": pa.int64(), "bool": pa.bool_(), "float": pa.float64()}


@dataclass(frozen=True)
class StoredBatch(Batch):
    """A batch of a stored pool, whose matrix holds bins and whose categorical columns hold hashes."""

    borders: Borders = field(default_factory=lambda: Borders([], []))
    texts: dict[str, dict[int, str] | None] = field(default_factory=dict)

    def floats(self, names: Sequence[str], precision: type = np.float64) -> tuple[Array, Array]:
        """Give a value within each row's bin, which any subset of the pool's borders treats as the original."""
        of_bins = [one_in_each_bin(self.borders.values[self.positions[name]]) for name in names]
        floats: Array = np.empty((len(names), self.n_rows), float_type(of_bins, np.float64))
        for row, name, values in zip(floats, names, of_bins):
            row[:] = values.take(self._bins(name), mode="clip")
        return floats.T, np.arange(len(names))

    def bin(self, names: Sequence[str], borders: Borders, out: Array, at: int = 0) -> None:
        write = device_of(out).memory.write
        for row, name in enumerate(names):
            position = self.positions[name]
            # Kernels check no bounds, and a checksum is no defence against a file made to mislead.
            bins = np.minimum(self._bins(name), len(self.borders.values[position]))
            if not is_same(self.borders, position, borders, row):
                bins = translation(self.borders, position, borders, row).take(bins)
            write(out[row, at : at + self.n_rows], bins)

    def _bins(self, name: str) -> Array:
        assert self.matrix is not None
        return self.matrix[:, self.positions[name]]

    def hashes(self, name: str, spelling: str = WORDS) -> Array:
        return self.columns[name]

    def levels(self, name: str, limit: int, spelling: str = WORDS) -> dict[int, str] | None:
        hashes, texts = np.unique(self.columns[name]), self.texts[name] or {}
        return {value: texts.get(value, "") for value in hashes.tolist()} if len(hashes) <= limit else None


@dataclass(frozen=True, eq=False)
class StoredPiece(Piece):
    chunks: Chunks
    header: Header
    stored_at: dict[str, tuple[str, int]]  # the array and row of each column
    borders: Borders  # of its batches. In a list of pools they may have more bins for missing values than its own.

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        assert self.stop is not None
        first, skip = divmod(self.start, self.header.chunk_rows)
        batches = (self._batch(number, wanted.names) for number in range(first, self.header.n_chunks))
        return window(batches, skip, skip + self.stop - self.start)

    def _batch(self, number: int, names: Sequence[str]) -> StoredBatch:
        header, stored_at = self.header, {name: self.stored_at[name] for name in names}
        chunk = self.chunks.read(number, {array for array, _ in stored_at.values()})
        columns = {
            name: _label(chunk[array][row], header) if array == "label" else chunk[array][row]
            for name, (array, row) in stored_at.items()
            if array != "bins"
        }
        return StoredBatch(
            n_rows=min(header.chunk_rows, header.n_rows - number * header.chunk_rows),
            columns=columns,
            matrix=self._with_common_bins(chunk["bins"]).T if "bins" in chunk else None,
            positions={name: row for name, (array, row) in stored_at.items() if array == "bins"},
            origin=str(self.chunks.location),
            borders=self.borders,
            texts={name: header.levels[row] for name, (array, row) in stored_at.items() if array == "categories"},
        )

    def _with_common_bins(self, bins: Array) -> Array:
        own = self.header.borders
        if own is self.borders:
            return bins
        bins = bins.copy()
        for row in range(len(own)):
            if not is_same(own, row, self.borders, row):
                bins[row] = translation(own, row, self.borders, row).take(bins[row], mode="clip")
        return bins


def _label(values: Array, header: Header) -> Column:
    column = pa.array(values, from_pandas=True)
    if classes := header.label_values:
        return pa.DictionaryArray.from_arrays(column.cast(pa.int32()), to_column(np.array(classes, object)))
    return column.cast(_LABEL_TYPES[header.label_type or "float"], safe=False)


def stored_table(pool: StoredPool) -> Table:
    header, chunks, schema = pool._header, pool._chunks, pool._header.schema
    stored_at = {schema.names[feature]: ("bins", row) for row, feature in enumerate(schema.numbers)}
    stored_at |= {schema.names[feature]: ("categories", row) for row, feature in enumerate(schema.categories)}
    types = {
        name: pa.string() if stored_at.get(name, "_")[0] == "categories" else pa.float32() for name in schema.names
    }
    roles = {role: [f"<{role} {row}>" for row in range(header.widths[role])] for role in ROLES if role in header.widths}
    for role, names in roles.items():
        stored_at |= {name: (role, row) for row, name in enumerate(names)}
        types |= dict.fromkeys(names, pa.float64())
    row_bytes = sum(array.shape[0] * array.dtype.itemsize for array in chunks.arrays.values())
    step = max(piece_rows(row_bytes) // header.chunk_rows, 1) * header.chunk_rows
    return Table(
        types,
        [
            StoredPiece(start, stop, chunks, header, stored_at, header.borders)
            for start, stop in ranges(header.n_rows, step)
        ],
        named=schema.named,
        features=schema.names,
        roles=roles,
        held=chunks.location.in_this_process,
        read_bytes=4 * row_bytes * min(header.chunk_rows, header.n_rows),
        locations=[chunks.location],
        header=header,
    )


def as_one_pool(tables: Sequence[Table]) -> list[Table]:
    """Give the tables of stored pools one header and the same bins, or refuse them if they are not alike."""
    first, parts = tables[0], list[Header]()
    for table in tables:
        if first.header is None or table.header is None:
            raise InputError("Stored pools and other tables cannot be mixed in one list. Quantize them all.")
        pair = f"The pools {first.locations[0]} and {table.locations[0]}"
        if table.header.schema != first.header.schema or not are_alike(table.header.borders, first.header.borders):
            raise InputError(f"{pair} have different features or borders. Quantize the later ones with like=.")
        if table.roles != first.roles:
            raise InputError(f"{pair} differ in having labels, weights, baselines or groups. Quantize them alike.")
        for role, names in table.header.role_columns.items():
            expected = first.header.role_columns.get(role, names)
            if any(own != other and own in expected for own, other in zip(names, expected)):
                raise InputError(
                    f"{pair} have the columns of their {role} in different orders: {shorten(expected)} and "
                    f"{shorten(names)}. Quantize them in one order."
                )
        parts += table.header.pools
    borders = common_borders([part.borders for part in parts])
    header = replace(parts[0], borders=borders, contents=None, parts=tuple(parts))
    return [_under(header, table) for table in tables]


def _under(header: Header, table: Table) -> Table:
    """Have a pool's table stand under the header of its list, and give that one's bins."""
    if table.header and table.header.borders.same_as(header.borders):
        return replace(table, header=header)
    pieces = [replace(piece, borders=header.borders) for piece in table.pieces if isinstance(piece, StoredPiece)]
    return replace(table, header=header, pieces=pieces)


def require_category(header: Header, name: str, purpose: str) -> None:
    if dict(zip(header.schema.names, header.schema.uses)).get(name) != CATEGORY:
        raise InputError(
            f"The stored pool does not have the values of {name!r}, so it cannot serve for {purpose}. Pass an "
            "array, or quantize with it in cat_features."
        )


def require_borders(header: Header, names: Sequence[str], needed: Borders) -> None:
    """Refuse a pool whose bins cannot tell the two sides of the named features' borders apart."""
    for column, name in enumerate(names):
        row = header.border_rows[name]
        if not np.isin(ordinary(needed.values[column]), header.borders.values[row]).all():
            raise InputError(
                f"The stored pool lacks borders that the model needs for {name!r}. Pass the table itself, or "
                "quantize it with like= the pool that the model is trained on."
            )
        if not all(can_translate_gaps(pool, row, needed, column) for pool in header.pools):
            raise InputError(
                f"The model has the missing values of {name!r} in another place than a stored pool, whose bins may mix "
                "them with others. Pass the table itself, or quantize it again with like= the pool that the model is "
                "trained on, or with the model's nan_mode."
            )
