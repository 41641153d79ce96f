"""Turning what a user asks for, such as five folds or one for each region, into dealt rows and their folds."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from zarrboost import input_warnings
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.pool import groups
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folds import BLOCKS, FOLD, GIVEN, HASH, VALUES, Dealing, Fold
from zarrboost.pool.pool import FoldPool, Pool
from zarrboost.pool.rows.spans import Span
from zarrboost.pool.splitting.fold_values import MOST_VALUES, FoldValues, fold_values

TYPES = CLASSICAL, INVERTED, TIME_SERIES = "Classical", "Inverted", "TimeSeries"
_DEFAULT_COUNT, _MOST_FOLDS = 3, 1000
_LEAK = (
    "has_time says that the rows are in order of time, but {}, so models would train on the future. {}, or give "
    "type='Classical' if that is meant."
)


@dataclass(frozen=True)
class Folding:
    """The folds that a user asks for.

    `folds` is a column's name, an array, a splitter or pairs of row numbers. Without it, the others deal the rows.
    """

    folds: Any = None
    count: int | None = None
    type: str | None = None  # which `has_time` decides
    shuffle: bool = True
    stratified: bool | None = None  # which the loss decides
    seed: int = 0
    aside: float = 0.0  # the share of rows that `Folds.setting_aside` holds out
    latest_aside: bool = False  # whether those are the last rows
    has_time: bool = False

    @property
    def follows_time(self) -> bool:
        """Whether no model may train on rows that are later than those it is scored on."""
        return self.type == TIME_SERIES or (self.has_time and self.type is None)


class Folds(NamedTuple):
    dataset: Dataset  # whose batches know their fold ids
    folds: list[Fold]

    def setting_aside(self, fold: Fold | None = None) -> Fold:
        """Make the fold that holds out the rows set aside, within a fold's training rows or within all rows."""
        learned = np.ones_like(self.folds[0].learned) if fold is None else fold.learned
        aside = (np.arange(len(learned)) % 2).astype(np.float32)
        name = "the rows set aside" + ("" if fold is None else f" in {fold.name}")
        return Fold(name, learned * (1 - aside), learned * aside)


class Splits(NamedTuple):
    """The splits that a splitter gave, by part. Rows that all splits treat alike are one part."""

    learned: Array  # (splits, parts)
    held_out: Array


def with_folds(pool: Pool, folding: Folding, open_: Callable[[Pool], Dataset]) -> tuple[Pool, Splits | None]:
    """Give the pool the column or array that deals its rows. `open_` makes a `Dataset` of a pool."""
    given, splits = folding.folds, None
    if given is None:
        return pool, None
    if folding.stratified:
        input_warnings.warn("stratified has no effect beside folds, which decide the rows. Leave it out.")
    if not isinstance(given, str) and (hasattr(given, "split") or _are_pairs(given)):
        if folding.count is not None or folding.type not in (None, CLASSICAL):
            raise ParameterError("A splitter decides the folds, so fold_count and type cannot apply. Leave them out.")
        given, splits = _split(open_(pool), pool.data, given, folding.follows_time)
    return FoldPool(**{item.name: getattr(pool, item.name) for item in fields(Pool)}, fold=given), splits


def make_folds(dataset: Dataset, folding: Folding, splits: Splits | None = None, has_classes: bool = False) -> Folds:
    """Deal the rows. If the label `has_classes`, they are stratified wherever the user has not said otherwise."""
    count, timed = folding.count or _DEFAULT_COUNT, folding.follows_time
    if splits:
        dealing = Dealing(GIVEN, splits.learned.shape[1])
        names = list(map(str, range(len(splits.learned))))
    else:
        if dataset.width(FOLD):
            dealing, names = _by_values(dataset, folding.count and folding.count + timed, folding)
        else:
            dealing = _by_rows(dataset, folding, count + timed, has_classes)
            names = list(map(str, range(-timed, count)))
        own, earlier = np.eye(dealing.count), np.tri(dealing.count, k=-1)
        ways = {CLASSICAL: (1 - own, own), INVERTED: (own, 1 - own), TIME_SERIES: (earlier[1:], own[1:])}
        splits = Splits(*ways[TIME_SERIES if timed else folding.type or CLASSICAL])
        names = names[timed:]
    dealing = replace(dealing, seed=folding.seed, aside=folding.aside)
    if folding.aside and folding.latest_aside:
        [first] = _cuts(dataset, [round(dataset.n_rows * (1 - folding.aside))])
        dealing = replace(dealing, aside_from=first)
    dataset = dataset.dealt(dealing)
    if dataset.width(FOLD) and dataset.width("group_id"):
        _require_whole_groups(dataset)
    learned, held_out = (np.repeat(weights, 2, axis=1).astype(np.float32) for weights in splits)
    return Folds(dataset, [Fold(f"fold {name}", *weights) for name, *weights in zip(names, learned, held_out)])


def _by_rows(dataset: Dataset, folding: Folding, count: int, has_classes: bool) -> Dealing:
    stratified = has_classes if folding.stratified is None else folding.stratified
    if stratified and (folding.follows_time or dataset.width("group_id")):
        if folding.stratified:
            reason = "beside group_id, as it would divide the groups"
            reason = "on folds in order of time" if folding.follows_time else reason
            input_warnings.warn(f"stratified has no effect {reason}. Leave it out.")
        stratified = False
    if folding.shuffle and not folding.follows_time:
        return Dealing(HASH, count, stratified=stratified)
    cuts = _cuts(dataset, [-(-dataset.n_rows * number // count) for number in range(1, count)])
    return Dealing(BLOCKS, count, stratified=stratified, cuts=cuts)


def _cuts(dataset: Dataset, rows: list[int]) -> tuple[int, ...]:
    return tuple(groups.between_groups(dataset, [0, *rows, dataset.n_rows])[1:-1])


def _by_values(dataset: Dataset, count: int | None, folding: Folding) -> tuple[Dealing, list[str]]:
    """Deal the rows by a column, into a part for each value or into `count` parts of like size, and name the parts."""
    found, in_order = fold_values(dataset), folding.follows_time
    column = "folds" if not isinstance(folding.folds, str) else f"the column {folding.folds!r} of folds"
    if found is None and count and not in_order:
        return Dealing(VALUES, count), list(map(str, range(count)))
    if found is None or (not count and len(found.rows) > _MOST_FOLDS):
        most = MOST_VALUES if count else _MOST_FOLDS
        way_out = "Use coarser values, such as months" if count else "Give fold_count too, to pack them into so many"
        raise InputError(f"folds has more than {most:,} different values. {way_out}.")
    if found.has_missing and (in_order or not count):
        raise InputError(f"Some rows have no fold, since {column} is missing there. Fill it in, or filter them out.")
    values = _in_order_of_time(found, folding, column) if in_order else found.ascending()
    if len(values) < (count or 2):
        raise InputError(
            f"folds has {len(values)} value(s) among the rows with weight, but {count or 2} are needed. Use another "
            "column, or a lower fold_count."
        )
    sizes = [found.rows[value] for value in values]
    parts = range(len(values)) if not count else _runs(sizes, count) if in_order else _packed(sizes, count)
    names = list(map(str, range(-in_order, count - in_order))) if count else [repr(found.texts[at]) for at in values]
    return Dealing(VALUES, len(names), values=dict.fromkeys(found.texts, 0) | dict(zip(values, parts))), names


def _in_order_of_time(found: FoldValues, folding: Folding, column: str) -> list[int]:
    if folding.has_time and (values := found.one_after_another()):
        return values
    if folding.type is None:
        raise InputError(_LEAK.format(f"the values of {column} are mixed among them", "Use a column of periods"))
    if (values := found.chronological()) is None:
        raise InputError(
            f"TimeSeries folds need values in order of time, which is not known for {column}: "
            f"{shorten(found.texts[value] for value in found.ascending())}. Give numbers, dates or an ordered "
            "Categorical, or sort the rows by time and set has_time=True."
        )
    return values


def _packed(sizes: Sequence[int], count: int) -> list[int]:
    """Assign values of these sizes to parts: the largest first, each to the part that is then the smallest."""
    loads, parts = [(0, part) for part in range(count)], [0] * len(sizes)
    for at in sorted(range(len(sizes)), key=lambda at: -sizes[at]):
        load, parts[at] = loads[0]
        heapq.heapreplace(loads, (load + sizes[at], parts[at]))
    return parts


def _runs(sizes: Sequence[int], count: int) -> list[int]:
    """Assign values of these sizes to parts in consecutive runs of like size, with at least one in each part."""
    parts, before, total = [-1], 0, sum(sizes)
    for at, size in enumerate(sizes):
        due = (2 * before + size) * count // (2 * total)
        parts.append(min(max(due, parts[-1], count - len(sizes) + at), parts[-1] + 1))
        before += size
    return parts[1:]


def _are_pairs(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and isinstance(given[0], list | tuple) and len(given[0]) == 2
    return isinstance(given, Iterator)


def _split(dataset: Dataset, table: Any, splitter: Any, follows_time: bool) -> tuple[Array, Splits]:
    """Run a splitter, and give the part of each of the table's rows and what each split does with the parts."""
    if dataset.table.lazy:
        raise InputError("A splitter lists rows in memory, and this table is not there. Give folds a column's name.")
    if not dataset.n_rows or not dataset.width("label"):
        raise InputError("Folds need rows with a label. Pass y, or a Pool with a label.")
    roles, n_rows = dataset.only(["label", "group_id"], numbers=(), categories=()), dataset.n_rows
    positions, batches = zip(*roles.table_span(0, dataset.table.offsets[-1]).placed_batches())
    if hasattr(splitter, "split"):
        label = np.concatenate([batch.plain_labels() for batch in batches])
        of_groups = [batch.role_hashes("group_id") for batch in batches if batch.has("group_id")]
        rows = table if hasattr(table, "shape") and not dataset.reading.selects else np.empty((n_rows, 0))
        try:
            splitter = list(splitter.split(rows, label, *[np.concatenate(of_groups)] if of_groups else []))
        except ValueError as error:
            raise InputError(f"The splitter failed: {error} It is given the label, and any group_id.") from error
    counts = np.array([[_counted(rows, n_rows) for rows in split] for split in splitter], np.uint16)
    if counts.ndim != 3 or counts.shape[1] != 2:
        raise InputError("folds must give at least one pair of the rows to train on and the rows to hold out.")
    if (counts.min(axis=1) > 0).any():
        raise InputError("A split both trains on a row and holds it out. Keep the two apart.")
    if follows_time and any(learned[held_out.astype(bool).argmax() :].any() for learned, held_out in counts):
        raise InputError(
            _LEAK.format("a split holds out earlier rows than some that it trains on", "Use TimeSeriesSplit")
        )
    kept = np.zeros(n_rows, np.int64)
    for of_rows in counts.reshape(-1, n_rows):
        kept = np.unique(kept << 16 | of_rows, return_inverse=True)[1]
    parts = np.zeros(dataset.table.offsets[-1], np.int32)
    firsts = np.unique(kept, return_index=True)[1]
    parts[np.concatenate(positions)] = kept
    return parts, Splits(counts[:, 0, firsts], counts[:, 1, firsts])


def _counted(rows: Any, n_rows: int) -> Array:
    try:
        listed = np.arange(n_rows)[np.asarray(rows)] if len(rows) else np.empty(0, np.int64)
        return np.bincount(listed, minlength=n_rows)
    except (IndexError, TypeError, ValueError):
        raise InputError(f"A split must list the numbers of rows, from 0 to {n_rows - 1}.") from None


def _require_whole_groups(dataset: Dataset) -> None:
    roles = dataset.only(["group_id"], numbers=(), categories=())
    for row in roles.executor.map("check-folds", _first_divided, groups.whole_spans(roles)):
        if row is not None:
            raise InputError(
                f"folds divides the group at row {row}, so a model would be scored on a group that it has learned. "
                "Give a group's rows one value, or use a splitter such as GroupKFold."
            )


def _first_divided(span: Span) -> int | None:
    group = fold_id = None
    for batch in span.batches():
        hashes, fold_ids = batch.role_hashes("group_id"), batch.fold_ids
        same = np.diff(hashes, prepend=~hashes[:1] if group is None else group) == 0
        changed = np.diff(fold_ids, prepend=fold_ids[:1] if fold_id is None else fold_id) != 0
        if len(rows := np.flatnonzero(same & changed)):
            return batch.first_row + int(rows[0])
        group, fold_id = hashes[-1:], fold_ids[-1:]
    return None
