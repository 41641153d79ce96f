"""A Pool once it is opened: which columns mean what, how many rows there are, and spans of them for tasks."""

from __future__ import annotations

import copy
import itertools
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from zarrboost import input_warnings
from zarrboost.engine.executor import Executor
from zarrboost.errors import InputError, shorten
from zarrboost.model.borders import Borders
from zarrboost.model.ensemble import ClassLabel, Model
from zarrboost.model.schema import FIRST_RULES, NUMBER, Schema
from zarrboost.param_rules import COLUMNS
from zarrboost.params import clean
from zarrboost.pool import pairing, spooling
from zarrboost.pool.features import (
    find_features,
    match_features,
    named_features,
    refine,
    require_columns,
    trained_types,
)
from zarrboost.pool.folds import FOLD, MOST_STRATA, Dealing
from zarrboost.pool.given_borders import GivenBorders
from zarrboost.pool.pool import Pool
from zarrboost.pool.roles import open_roles, require_same_lengths
from zarrboost.pool.rows.batches import DATA, Reading
from zarrboost.pool.rows.filters import Filter
from zarrboost.pool.rows.spans import Span
from zarrboost.readers import stored
from zarrboost.readers.collections import DaskPiece, is_dask_frame
from zarrboost.readers.csv.options import CsvOptions
from zarrboost.readers.grids.variables import is_data_array
from zarrboost.readers.opening import open_table
from zarrboost.readers.request import Request
from zarrboost.readers.table import BATCH_BYTES, Piece, Table, overlaps, piece_rows, ranges
from zarrboost.readers.types.arrow import is_text
from zarrboost.readers.unpacked import UnpackedPiece
from zarrboost.store.location import Location


class Dataset:
    """An opened pool. `schema` lists its features and `columns` the column of each. Rows are numbered after filters."""

    def __init__(
        self,
        pool: Pool,
        executor: Executor,
        not_features: Sequence[str] = (),
        usual_roles: Mapping[str, list[str]] | None = None,
        model: Model | None = None,
        n_features: int = 0,
    ) -> None:
        """Open a pool. A `model` gives its features.

        `usual_roles` are columns that play a role if the table has them, and are otherwise no features either. A table
        without names has them only if it has more columns than the `n_features` that are expected.
        """
        selection = Filter.parse(pool.filters)
        table = open_table(pool.data, _request(pool, selection, usual_roles or {}, model))
        table, roles, self._beside, self._given = open_roles(pool, table, usual_roles or {}, n_features)
        self.table = table
        taken = {name for role, names in roles.items() if role not in (*self._beside, FOLD) for name in names}
        if table.named and not table.header and pool.features is None:
            not_features = [*not_features, *itertools.chain(*(usual_roles or {}).values())]
        self.schema, self.columns = find_features(table, pool, taken | set(table.spelled(not_features)))
        self.declared = self._named_categories(pool.cat_features)
        self.own = self.schema, self.columns  # before any model's take their place
        self.borders = GivenBorders({} if pool.borders is None or model else pool.borders, *self.own, table)
        self.n_settled = 0  # features, by a model or pool

        if table.header and FOLD in roles and FOLD not in self._beside:
            stored.require_category(table.header, roles[FOLD][0], "folds")
        if selection and table.header:
            raise InputError("A stored pool has bins, not values, so filters cannot be applied. Filter in quantize.")
        if selection:
            selection = selection.spelled(require_columns(table, selection.names, "filters")).padded(table.padded)
        drop = pool.missing_label == "drop" and "label" in roles
        masked = not set(roles.get("label", ())).isdisjoint(self._beside.get("label", table).masked_zeros)
        self.reading = Reading(roles=roles, filter=selection, drop_missing_labels=drop, label_masks_zeros=masked)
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
        self.executor = self.executor.affording(self.task_bytes)
        self.recomputes = spooling.takes_computing(table)  # whether each pass has Dask compute the table's partitions
        self._offsets: list[int] | None = None  # the first kept row of each piece, and then the number of rows
        self._strata: list[Counter[int]] = []  # before each piece, if the dealing is stratified
        if not self._has_dask_frames:
            pairing.require_same_order(self._given, self._tables, self.executor)

    @property
    def _tables(self) -> dict[str, Table]:
        return {DATA: self.table, **self._beside}

    def expect_passes(self, work_dir: str | None, more_passes: bool = False) -> None:
        """Get ready for a job that reads the rows twice or more, and starts now."""
        budget, tables = self.executor.budget(), self._tables
        self.reading = replace(self.reading, slack=budget.slack)
        more_passes |= self.reading.selects or bool(self.width("group_id"))
        if kept := spooling.spool(tables, self.executor, more_passes, work_dir):
            self.recomputes &= DATA not in kept
            self.table = kept.pop(DATA, self.table)
            self._beside |= kept
            self.executor = replace(self.executor, in_waves=self.executor.on_cluster)
        self.require_same_order()

    @property
    def _has_dask_frames(self) -> bool:
        return any(map(is_dask_frame, self._given.values()))

    def require_same_order(self) -> None:
        """Compare the indexes of Dask objects, which takes a pass. Those of pandas are compared on opening."""
        if self._has_dask_frames:
            pairing.require_same_order(self._given, self._tables, self.executor)

    @property
    def task_bytes(self) -> int:
        """The bytes that a task needs for reading, with the batch that is in use and the next."""
        return self.reading.read_bytes + 2 * BATCH_BYTES

    def read(self, numbers: Iterable[int], categories: Iterable[int]) -> None:
        """Have batches hold these features."""
        self.reading = replace(
            self.reading,
            columns=self.columns,
            value_types=trained_types(self.schema, self.columns, self.n_settled),
            gap_levels={self.columns[at]: own for at, own in self.schema.gap_levels.items() if at < self.n_settled},
            masked_zeros=self.table.masked_zeros,
            numbers=[self.columns[feature] for feature in numbers],
            categories=[self.columns[feature] for feature in categories],
        )

    def refine(self, cat_features: object, ignored_features: object) -> None:
        """Apply an estimator's own lists of features."""
        self.declared |= self._named_categories(cat_features)
        self.retype(refine(self.schema, self.table, cat_features, ignored_features))

    def _named_categories(self, cat_features: object) -> set[str]:
        """Give the columns that a list of `cat_features` names."""
        return {self.columns[at] for at in named_features(self.schema, self.table, "cat_features", cat_features)}

    def leave_out_folds(self, keep_positions: bool) -> None:
        """Drop the column of folds from the features, or only ignore it if the others must keep their positions."""
        if not (names := self.role_columns_of_table.get(FOLD)) or names[0] not in self.columns:
            return
        at = self.columns.index(names[0])
        if keep_positions or self.table.header or not self.schema.named:
            return self.retype(self.schema.marking(ignored=[at]))
        self.columns = self.columns[:at] + self.columns[at + 1 :]
        self.retype(self.schema.without(at))

    def is_open(self, feature: int) -> bool:
        """Tell whether only a feature's values can say if it is a number or a category."""
        name = self.columns[feature]
        told = self.n_settled > feature or name in self.declared or name in self.table.texts or self.table.header
        type_ = self.table.types[name]
        if self.schema.kinds[feature] != NUMBER:
            return not told and is_text(type_)
        # Codes such as C536379 may follow the whole numbers with which a CSV file starts.
        return not told and (type_ == pa.null() or (type_ == pa.int64() and bool(self.table.dialects)))

    def retype(self, schema: Schema) -> None:
        """Take on a schema of the same features, in which they may be of other kinds."""
        self.schema = schema
        self.read(schema.numbers, schema.categories)

    def match(self, schema: Schema) -> None:
        """Take on a model's features."""
        self.columns = match_features(schema, *self.own, self.table)
        self.n_settled = len(schema.names)
        spellings = {self.columns[at]: schema.spellings.get(at, FIRST_RULES) for at in schema.categories}
        self.reading = replace(self.reading, spellings=spellings) if spellings else self.reading
        self.retype(schema)

    def expect_label(self, classes: Sequence[ClassLabel] | None) -> None:
        """Have text labels read as these classes are written, or with none, as numbers."""
        self.reading = replace(self.reading, label_as="text" if classes and isinstance(classes[0], str) else "numbers")

    def require_borders(self, features: Sequence[int], borders: Borders) -> None:
        """Refuse a stored pool that cannot be cut at these borders. A feature may come more than once."""
        if self.table.header:
            stored.require_borders(self.table.header, [self.columns[feature] for feature in features], borders)

    def only(self, roles: Iterable[str] | None = None, **changes: Any) -> Dataset:
        """Give a copy of the data set that reads fewer roles, or has other changes to what is read."""
        narrow = copy.copy(self)
        narrow.reading = self.reading.only(self.reading.roles if roles is None else roles, **changes)
        narrow._beside = {role: table for role, table in self._beside.items() if role in narrow.reading.roles}
        return narrow

    def width(self, role: str) -> int:
        return len(self.reading.roles.get(role, ()))

    @property
    def role_columns(self) -> dict[str, list[str]]:
        """The columns of the original table that play a role."""
        if not (header := self.table.header):
            return self.role_columns_of_table
        original = {
            stored_as: name
            for role, names in header.role_columns.items()
            for stored_as, name in zip(self.table.roles.get(role, ()), names)
        }
        roles = self.role_columns_of_table.items()
        return {role: [original[name] for name in names] for role, names in roles if names[0] in original}

    @property
    def label_names(self) -> list[str]:
        """The names of the label's columns, if they have any."""
        return self.names_of("label")

    def names_of(self, role: str) -> list[str]:
        """Give the names of a role's columns, in the order in which they are read. An array has none."""
        if (beside := self._beside.get(role)) is not None:
            return self.reading.roles[role] if beside.named else []
        return self.role_columns.get(role, [])

    def order_columns(self, role: str, expected: Sequence[object]) -> None:
        """Read a role's several columns in the order of the expected names. Columns of other names are not moved."""
        table = self._beside.get(role, self.table)
        names = self.names_of(role) if table.named else []
        if role == "label" and self.width(role) > 1:  # the numbers of a DataFrame's columns are names too
            numbers = [str(at) for at in range(self.width(role))]
            expected = expected or (numbers if set(names) == set(numbers) else ())
            names = numbers if table.numbered and role in self._beside and set(expected) == set(numbers) else names
        wanted = self.table.spelled(map(str, expected), names)
        if len(names) != len(wanted) or all(own == other or own not in wanted for own, other in zip(names, wanted)):
            return
        if set(names) != set(wanted):
            raise InputError(
                f"The {role} has the columns {shorten(names)}, where {shorten(wanted)} are expected. Give them those "
                "names, or pass an array in that order."
            )
        columns = [self.reading.roles[role][names.index(name)] for name in wanted]
        self.reading = replace(self.reading, roles={**self.reading.roles, role: columns})

    @property
    def role_columns_of_table(self) -> dict[str, list[str]]:
        """The columns of this table that play a role. For a stored pool they are its own, not the original's."""
        return {role: names for role, names in self.reading.roles.items() if role not in self._beside}

    @property
    def locations(self) -> list[Location]:
        return [location for table in self._tables.values() for location in table.locations]

    @property
    def held_bytes(self) -> int:
        return sum(table.held_bytes for table in self._tables.values())

    @property
    def n_rows(self) -> int:
        return self.offsets[-1]

    @property
    def offsets(self) -> list[int]:
        """Each piece's first kept row, and the number of rows. Finding them takes a pass, if unknown or filtered."""
        if self._offsets is None:
            self.table = self._measured(self.table)
            self._beside = {role: self._measured(table) for role, table in self._beside.items()}
            require_same_lengths(self.table, self._beside)
            self._offsets = self.table.offsets
            if self.reading.selects:
                self._offsets = [0, *itertools.accumulate(self.executor.map("count", _count, self._bare_pieces()))]
        return self._offsets

    def dropped(self) -> dict[str, int]:
        """Count by reason the rows that are left out, but for those of unopened files. This may take a pass."""
        n_kept, passing = self.n_rows, self.table.offsets[-1]
        if self.reading.filter and self.reading.drop_missing_labels:
            filtered = self.only([], drop_missing_labels=False, dealing=None)
            passing = sum(self.executor.map("count", _count, filtered._bare_pieces()))
        elif self.reading.filter:
            passing = n_kept
        return {"filters": self.table.offsets[-1] - passing, "missing_label": passing - n_kept}

    def _bare_pieces(self) -> list[Span]:
        """Make a span for each piece, which reads only the columns that decide which rows are kept."""
        bare = self.only([], numbers=(), categories=(), keep=())
        return [
            Span(bare.reading, bare._pieces(*rows), table_row=rows[0])
            for rows in itertools.pairwise(self.table.offsets)
        ]

    def dealt(self, dealing: Dealing) -> Dataset:
        """Give a copy of the data set whose batches know their fold ids. Counting strata takes a pass."""
        offsets = self.offsets  # first, so that the copy has the measured table
        dealt = self.only(dealing=dealing)
        before = [Counter[int]()]
        dealt._offsets = offsets
        spans = dealt._bare_pieces() if dealing.stratified else []
        for counts in self.executor.map("count", Span.count_strata, spans, streaming=True) if spans else ():
            before.append(before[-1] + counts)
            if len(before[-1]) > MOST_STRATA:
                input_warnings.warn(
                    f"stratified has no effect on a label with over {MOST_STRATA:,} values. Leave it out."
                )
                return self.dealt(replace(dealing, stratified=False))
        if spans:
            dealt._strata = before
            dealt.reading = replace(dealt.reading, dealing=replace(dealing, sizes=before[-1]))
        return dealt

    @property
    def row_for_row(self) -> bool:
        """Whether each row of the table is a row here, with nothing beside it."""
        return not (self.reading.selects or self._beside)

    def _measured(self, table: Table) -> Table:
        if table.measured:
            return table
        spans = [Span(Reading(), {DATA: [piece]}) for piece in table.pieces if piece.stop is None]
        lengths = self.executor.map("count", _count, spans)
        pieces = [replace(piece, stop=next(lengths)) if piece.stop is None else piece for piece in table.pieces]
        return replace(table, pieces=pieces)

    def _pieces(self, start: int, stop: int) -> dict[str, list[Piece]]:
        return {key: table.rows(start, stop) for key, table in self._tables.items()}

    def span(self, start: int, stop: int) -> Span:
        touched = list(overlaps(self.offsets, start, stop))
        if not ((self.reading.selects or self._strata) and touched):
            return self.table_span(start, stop)
        pieces: dict[str, list[Piece]] = {key: [] for key in (DATA, *self._beside)}
        for index, _, _ in touched:
            for key, more in self._pieces(self.table.offsets[index], self.table.offsets[index + 1]).items():
                pieces[key] += more
        first, skip, _ = touched[0]
        strata_before: Mapping[int, int] = self._strata[first] if self._strata else {}
        return Span(self.reading, pieces, start, skip, stop - start, self.table.offsets[first], strata_before)

    def table_span(self, start: int, stop: int) -> Span:
        """Make a span of the table's unfiltered rows, for `Span.placed_batches`, with no pass to count kept ones."""
        if not self._strata:
            return Span(self.reading, self._pieces(start, stop), start, 0, stop - start, start)
        piece = bisect_right(self.table.offsets, start) - 1  # whose earlier rows are read too, to count their strata
        first = self.table.offsets[piece]
        return Span(self.reading, self._pieces(first, stop), start, 0, stop - start, first, self._strata[piece])

    def cuts(self, multiple_of: int = 1) -> list[int]:
        """Give row numbers, from 0 to the end, that divide the work of a pass without having a piece read twice."""
        least = piece_rows(8 * len(self.table.types)) // 2
        cuts = [0]
        for offset in self.offsets:
            if (cut := -(-offset // multiple_of) * multiple_of) - cuts[-1] >= least and cut < self.n_rows:
                cuts.append(cut)
        return [*cuts, self.n_rows]

    def even_cuts(self, count: int) -> list[int]:
        """Give row numbers that make `count` about equal spans, moved a little to the ends of slow pieces."""
        cuts = [self.n_rows * index // count for index in range(count + 1)]
        slack = 0 if self.table.held else self.n_rows // count // 8
        for index in range(1, count):
            nearest = self.offsets[bisect_left(self.offsets, cuts[index] - slack)]
            cuts[index] = nearest if nearest <= cuts[index] + slack else cuts[index]
        return cuts

    def spans(self, max_rows: int | None = None) -> list[Span]:
        """Divide all rows, in order, into at least one span. A Dask collection of unknown length is not counted."""
        pieces = self.table.pieces
        if max_rows and pieces and isinstance(pieces[0], DaskPiece) and not (self.table.measured or self._beside):
            return [Span(self.reading, {DATA: [piece]}) for piece in pieces]
        bounds = [
            (start + first, start + last)
            for start, stop in itertools.pairwise(self.cuts())
            for first, last in ranges(stop - start, max_rows or stop - start or 1)
        ]
        shared = self
        if max_rows and any(_is_cut_often(piece, max_rows) for piece in self.table.pieces):
            shared = copy.copy(self)
            pieces = [
                UnpackedPiece(0, piece.stop, piece) if _is_cut_often(piece, max_rows) else piece
                for piece in self.table.pieces
            ]
            shared.table = replace(self.table, pieces=pieces)
        return [shared.span(*rows) for rows in bounds or [(0, 0)]]


def _request(
    pool: Pool, selection: Filter | None, usual_roles: Mapping[str, list[str]], model: Model | None
) -> Request:
    label: Any = usual_roles.get("label", []) if pool.label is None else pool.label
    names = label[:1] if isinstance(label, list) else [label]
    features = [model.schema.names[at] for at in model.schema.numbers + model.schema.categories] if model else []
    # Arrays beside the table go by the numbers of all its rows, so then no file can be passed over.
    if not all(isinstance(getattr(pool, role, None), str | bool | None) for role in (*stored.ROLES, FOLD)):
        selection = None
    csv_options = CsvOptions.parse(pool.csv_options)
    # A model from CatBoost or from 0.1.0 records no gaps, and learned R's NA among text as a level.
    lacks_types = model and not all(model.schema.value_types[at] for at in model.schema.categories)
    if lacks_types and csv_options.unquoted_na is None:
        csv_options = replace(csv_options, unquoted_na=False)
    return Request(
        pool.storage_options,
        csv_options,
        may_match=selection.may_match if selection else None,
        label=[name for name in names if isinstance(name, str)],
        dimensions=label.dims if is_data_array(label) else (),
        features=features or clean("features", pool.features, COLUMNS) or (),
    )


def _is_cut_often(piece: Piece, max_rows: int) -> bool:
    return piece.slow_to_enter and (piece.stop or 0) > 3 * max_rows


def _count(span: Span) -> int:
    return sum(batch.n_rows for batch in span.batches())
