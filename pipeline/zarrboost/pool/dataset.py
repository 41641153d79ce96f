"""A Pool once it is opened: which columns mean what, how many rows there are, and spans of them for tasks."""

from __future__ import annotations

import copy
import itertools
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zarrboost.engine.executor import Executor
from zarrboost.errors import InputError, shorten
from zarrboost.model.borders import Borders
from zarrboost.model.ensemble import Model
from zarrboost.model.schema import Schema
from zarrboost.params import COLUMNS, clean
from zarrboost.pool import spooling
from zarrboost.pool.batches import DATA, Reading, Span
from zarrboost.pool.features import find_features, match_features, refine, require_columns
from zarrboost.pool.filters import Filter
from zarrboost.pool.pool import Pool
from zarrboost.readers import stored
from zarrboost.readers.csv.options import CsvOptions
from zarrboost.readers.grids.tables import table_on_grid
from zarrboost.readers.grids.variables import is_data_array
from zarrboost.readers.memory import DaskPiece
from zarrboost.readers.opening import open_table
from zarrboost.readers.request import Request
from zarrboost.readers.table import BATCH_BYTES, Piece, Table, overlaps, piece_rows, ranges
from zarrboost.store.location import Location

_WIDE_ROLES = ("label", "baseline")  # may have several columns


class Dataset:
    """`schema` lists the features and `columns` the table's column for each. Rows are numbered after filtering."""

    def __init__(
        self,
        pool: Pool,
        executor: Executor,
        not_features: Sequence[str] = (),
        usual_roles: Mapping[str, list[str]] | None = None,
        model: Model | None = None,
    ) -> None:
        """`usual_roles` are columns that play a role if the table has them. A `model` gives its features."""
        selection = Filter.parse(pool.filters)
        self.table = table = open_table(pool.data, _request(pool, selection, usual_roles or {}, model))
        self._beside: dict[str, Table] = {}  # arrays that were passed beside the table, by role
        roles = {role: table.spelled(names) for role, names in (usual_roles or {}).items()}
        roles = {role: names for role, names in roles.items() if table.types.keys() >= set(names)}
        roles |= table.roles
        for role in stored.ROLES:
            if (given := getattr(pool, role)) is None:
                continue
            if table.header and role in table.roles and isinstance(given, str):
                if (stored_as := table.header.role_columns.get(role, [given])) != [given]:
                    raise InputError(f"The stored pool's {role} is {shorten(stored_as)}, not {given!r}. Leave it out.")
            else:
                roles[role] = self._open_role(role, given, executor)
        self._require_same_lengths()
        taken = {name for role, names in roles.items() if role not in self._beside for name in names}
        self.schema, self.columns = find_features(table, pool, taken | set(table.spelled(not_features)))

        if selection and table.header:
            raise InputError("A stored pool has bins, not values, so filters cannot be applied. Filter in quantize.")
        selection = selection and selection.spelled(require_columns(table, selection.names, "filters"))
        drop = pool.missing_label == "drop" and "label" in roles
        self.reading = Reading(
            roles=roles, filter=selection, drop_missing_labels=drop, fold=getattr(pool, "fold", None)
        )
        if model:
            self.match(model.schema)
        else:
            self.read(self.schema.numbers, self.schema.categories)

        self.executor = (executor.in_process() if table.held else executor).within_budget(
            table.read_bytes,
            "to read one chunk of the table",
            ", or store the table in smaller chunks",
        )
        fast = table.fast_read_bytes > table.read_bytes and self.executor.budget().affords(table.fast_read_bytes)
        self.reading = replace(self.reading, read_bytes=table.fast_read_bytes if fast else table.read_bytes)
        self.recomputes = spooling.takes_computing(table)  # whether each pass has Dask compute the table's partitions
        self._offsets: list[int] | None = None  # the first kept row of each piece, and then the number of rows

    def _open_role(self, role: str, given: Any, executor: Executor) -> list[str]:
        """The columns that play a role: in the table, or in an array beside it."""
        names = [given] if isinstance(given, str) else None
        if role in _WIDE_ROLES and isinstance(given, list) and 0 < len(given) <= len(self.table.types):
            are_columns = all(isinstance(item, str) and item in self.table.types for item in self.table.spelled(given))
            names = given if are_columns and len(set(given)) == len(given) else None
        if names is not None:
            return require_columns(self.table, names, f"the {role}")
        if self.table.held and hasattr(given, "compute"):  # it is smaller than the table, which is in memory
            given = given.compute()
        if np.isscalar(given):
            raise InputError(f"The {role} must be a column's name or an array with an entry per row, not {given!r}.")
        grid = self.table.grid
        if grid and (is_data_array(given) or (len(grid.shape) > 1 and getattr(given, "shape", ()) == grid.shape)):
            beside = self._beside[role] = table_on_grid(given, grid, role)
        else:
            beside = self._beside[role] = open_table(given, Request(single_column=True))
        if len(beside.types) != 1 and not (role in _WIDE_ROLES and beside.types):
            raise InputError(f"The {role} must be one column, but has {len(beside.types)}.")
        return list(beside.types)

    def expect_passes(self, work_dir: str | None) -> None:
        """Get ready for a job that reads the rows several times, and starts now."""
        budget, tables = self.executor.budget(), {DATA: self.table, **self._beside}
        self.reading = replace(self.reading, slack=budget.slack)
        more_passes = self.reading.selects or bool(self.width("group_id"))
        if kept := spooling.spool(tables, self.executor, more_passes, work_dir):
            self.recomputes &= DATA not in kept
            self.table = kept.pop(DATA, self.table)
            self._beside |= kept
            self.executor = replace(self.executor, in_waves=self.executor.on_cluster)

    @property
    def task_bytes(self) -> int:
        """What reading takes, with the batch that is in use and the next."""
        return self.reading.read_bytes + 2 * BATCH_BYTES

    def read(self, numbers: Iterable[int], categories: Iterable[int]) -> None:
        """Have batches hold these features."""
        self.reading = replace(
            self.reading,
            columns=self.columns,
            numbers=[self.columns[feature] for feature in numbers],
            categories=[self.columns[feature] for feature in categories],
        )

    def refine(self, cat_features: object, ignored_features: object) -> None:
        """Apply an estimator's own lists of features."""
        self.schema = refine(self.schema, self.table, cat_features, ignored_features)
        self.read(self.schema.numbers, self.schema.categories)

    def match(self, schema: Schema) -> None:
        """Take on a model's features."""
        self.columns, self.schema = match_features(schema, self.schema, self.columns, self.table), schema
        self.read(schema.numbers, schema.categories)

    def require_borders(self, features: Sequence[int], borders: Borders) -> None:
        """Refuse a stored pool that cannot be cut at these borders. A feature may come more than once."""
        if self.table.header:
            stored.require_borders(self.table.header, [self.columns[feature] for feature in features], borders)

    def only(self, roles: Iterable[str] | None = None, **changes: Any) -> Dataset:
        """The same rows with fewer roles, or with other changes to what is read."""
        narrow = copy.copy(self)
        narrow.reading = self.reading.only(self.reading.roles if roles is None else roles, **changes)
        narrow._beside = {role: table for role, table in self._beside.items() if role in narrow.reading.roles}
        return narrow

    def width(self, role: str) -> int:
        return len(self.reading.roles.get(role, ()))

    @property
    def role_columns(self) -> dict[str, list[str]]:
        """The columns of the original table that play a role."""
        if self.table.header:
            return self.table.header.role_columns
        return {role: names for role, names in self.reading.roles.items() if role not in self._beside}

    @property
    def locations(self) -> list[Location]:
        return [location for table in (self.table, *self._beside.values()) for location in table.locations]

    @property
    def held_bytes(self) -> int:
        return sum(table.held_bytes for table in (self.table, *self._beside.values()))

    @property
    def n_rows(self) -> int:
        return self.offsets[-1]

    @property
    def offsets(self) -> list[int]:
        """Counts the rows on first use, which takes a pass if the table does not know them or there are filters."""
        if self._offsets is None:
            self.table = self._measured(self.table)
            self._beside = {role: self._measured(table) for role, table in self._beside.items()}
            self._require_same_lengths()
            self._offsets = self.table.offsets
            if fold := self.reading.fold:
                self.reading = replace(self.reading, fold=replace(fold, table_rows=self._offsets[-1]))
            if self.reading.selects:
                bare = self.only([], numbers=(), categories=(), keep=())
                spans = [
                    Span(bare.reading, bare._pieces(*rows), table_row=rows[0])
                    for rows in itertools.pairwise(self._offsets)
                ]
                self._offsets = [0, *itertools.accumulate(self.executor.map("count", _count, spans))]
        return self._offsets

    @property
    def row_for_row(self) -> bool:
        """Whether each row of the table is a row here, with nothing beside it."""
        return not (self.reading.selects or self._beside)

    def _require_same_lengths(self) -> None:
        """As far as they are known."""
        for role, table in self._beside.items():
            if table.measured and self.table.measured and table.offsets[-1] != self.table.offsets[-1]:
                raise InputError(
                    f"The table has {self.table.offsets[-1]} rows, but the {role} has {table.offsets[-1]}. "
                    "Their lengths must be the same."
                )

    def _measured(self, table: Table) -> Table:
        if table.measured:
            return table
        spans = [Span(Reading(), {DATA: [piece]}) for piece in table.pieces if piece.stop is None]
        lengths = self.executor.map("count", _count, spans)
        pieces = [replace(piece, stop=next(lengths)) if piece.stop is None else piece for piece in table.pieces]
        return replace(table, pieces=pieces)

    def _pieces(self, start: int, stop: int) -> dict[str, list[Piece]]:
        return {key: table.rows(start, stop) for key, table in {DATA: self.table, **self._beside}.items()}

    def span(self, start: int, stop: int) -> Span:
        touched = list(overlaps(self.offsets, start, stop))
        if not (self.reading.selects and touched):
            return Span(self.reading, self._pieces(start, stop), start, 0, stop - start)
        pieces: dict[str, list[Piece]] = {key: [] for key in (DATA, *self._beside)}
        # Pieces with no kept row are not read, unless a fold needs the rows to be numbered without gaps.
        for index in (
            range(touched[0][0], touched[-1][0] + 1) if self.reading.fold else [index for index, _, _ in touched]
        ):
            for key, more in self._pieces(self.table.offsets[index], self.table.offsets[index + 1]).items():
                pieces[key] += more
        return Span(self.reading, pieces, start, touched[0][1], stop - start, self.table.offsets[touched[0][0]])

    def table_span(self, start: int, stop: int) -> Span:
        """Some of the table's own rows, for `Span.placed_batches`. It takes no pass to count the kept ones."""
        return Span(self.reading, self._pieces(start, stop), start, 0, stop - start, start)

    def cuts(self, multiple_of: int = 1) -> list[int]:
        """Row numbers, from 0 to the end, that divide the work of a pass without having a piece read twice."""
        least = piece_rows(8 * len(self.table.types)) // 2
        cuts = [0]
        for offset in self.offsets:
            if (cut := -(-offset // multiple_of) * multiple_of) - cuts[-1] >= least and cut < self.n_rows:
                cuts.append(cut)
        return [*cuts, self.n_rows]

    def even_cuts(self, count: int) -> list[int]:
        """Row numbers that make `count` about equal spans, moved a little where a piece that is slow to enter ends."""
        cuts = [self.n_rows * index // count for index in range(count + 1)]
        slack = 0 if self.table.held else self.n_rows // count // 8
        for index in range(1, count):
            nearest = self.offsets[bisect_left(self.offsets, cuts[index] - slack)]
            cuts[index] = nearest if nearest <= cuts[index] + slack else cuts[index]
        return cuts

    def spans(self, max_rows: int | None = None) -> list[Span]:
        """At least one span, covering all rows in order. A Dask collection of unknown length is not counted."""
        pieces = self.table.pieces
        if max_rows and pieces and isinstance(pieces[0], DaskPiece) and not (self.table.measured or self._beside):
            return [Span(self.reading, {DATA: [piece]}) for piece in pieces]
        bounds = [
            (start + first, start + last)
            for start, stop in itertools.pairwise(self.cuts())
            for first, last in ranges(stop - start, max_rows or stop - start or 1)
        ]
        return [self.span(*rows) for rows in bounds or [(0, 0)]]


def _request(
    pool: Pool, selection: Filter | None, usual_roles: Mapping[str, list[str]], model: Model | None
) -> Request:
    label: Any = usual_roles.get("label", []) if pool.label is None else pool.label
    names = label[:1] if isinstance(label, list) else [label]
    features = [model.schema.names[at] for at in model.schema.numbers + model.schema.categories] if model else []
    # Arrays beside the table, and folds, go by the numbers of all its rows, so then no file can be passed over.
    if selection and (
        hasattr(pool, "fold") or not all(isinstance(getattr(pool, role), str | None) for role in stored.ROLES)
    ):
        selection = None
    return Request(
        pool.storage_options,
        CsvOptions.parse(pool.csv_options),
        may_match=selection.may_match if selection else None,
        label=[name for name in names if isinstance(name, str)],
        dimensions=label.dims if is_data_array(label) else (),
        features=features or clean("features", pool.features, COLUMNS) or (),
    )


def _count(span: Span) -> int:
    return sum(batch.n_rows for batch in span.batches())
