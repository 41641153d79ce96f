"""From what a user asks for, such as five folds or one for each region, to dealt rows and their folds."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from zarrboost import doubts
from zarrboost.arrays import Array
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError, ParameterError
from zarrboost.model.schema import MISSING_LEVEL
from zarrboost.pool import groups
from zarrboost.pool.batches import PoolBatch
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folds import BLOCKS, FOLD, GIVEN, HASH, VALUES, Dealing, Fold
from zarrboost.pool.pool import FoldPool, Pool
from zarrboost.pool.spans import Span

TYPES = CLASSICAL, INVERTED, TIME_SERIES = "Classical", "Inverted", "TimeSeries"
_DEFAULT_COUNT, _MOST_FOLDS, _MOST_VALUES = 3, 1000, 10_000


@dataclass(frozen=True)
class Folding:
    """`folds` is a column's name, an array, a splitter or pairs of row numbers. Without it, the rest deal the rows."""

    folds: Any = None
    count: int | None = None
    type: str = CLASSICAL
    shuffle: bool = True
    stratified: bool = False
    seed: int = 0
    aside: float = 0.0  # the share of rows that `Folds.setting_aside` holds out
    latest_aside: bool = False  # whether those are the last rows


class Folds(NamedTuple):
    dataset: Dataset  # whose batches know their cells
    folds: list[Fold]

    def setting_aside(self, fold: Fold | None = None) -> Fold:
        """Within a fold's training rows, or within all rows."""
        learned = np.ones_like(self.folds[0].learned) if fold is None else fold.learned
        aside = (np.arange(len(learned)) % 2).astype(np.float32)
        name = "the rows set aside" + ("" if fold is None else f" in {fold.name}")
        return Fold(name, learned * (1 - aside), learned * aside)


class Splits(NamedTuple):
    """What a splitter gave. Rows that all splits treat alike are one part."""

    learned: Array  # (splits, parts)
    held_out: Array


def with_folds(pool: Pool, folding: Folding, open_: Callable[[Pool], Dataset]) -> tuple[Pool, Splits | None]:
    """The pool with the column or array that deals its rows. `open_` makes a `Dataset` of a pool."""
    given, splits = folding.folds, None
    if given is None:
        return pool, None
    if folding.stratified:
        doubts.warn("stratified has no effect beside folds, which decide the rows. Leave it out.")
    if not isinstance(given, str) and (hasattr(given, "split") or _are_pairs(given)):
        if folding.count is not None or folding.type != CLASSICAL:
            raise ParameterError("A splitter decides the folds, so fold_count and type cannot apply. Leave them out.")
        given, splits = _split(open_(pool), pool.data, given)
    return FoldPool(**{item.name: getattr(pool, item.name) for item in fields(Pool)}, fold=given), splits


def make_folds(dataset: Dataset, folding: Folding, splits: Splits | None = None) -> Folds:
    count, timed = folding.count or _DEFAULT_COUNT, folding.type == TIME_SERIES
    if splits:
        dealing, names = Dealing(GIVEN, splits.learned.shape[1]), list(map(str, range(len(splits.learned))))
    else:
        if dataset.width(FOLD):
            dealing, names = _by_values(dataset, folding.count and folding.count + timed, in_order=timed)
        else:
            dealing, names = _by_rows(dataset, folding, count + timed), list(map(str, range(-timed, count)))
        own, earlier = np.eye(dealing.count), np.tri(dealing.count, k=-1)
        ways = {CLASSICAL: (1 - own, own), INVERTED: (own, 1 - own), TIME_SERIES: (earlier[1:], own[1:])}
        splits, names = Splits(*ways[folding.type]), names[timed:]
    dealing = replace(dealing, seed=folding.seed, aside=folding.aside)
    if folding.aside and folding.latest_aside:
        [first] = _cuts(dataset, [round(dataset.n_rows * (1 - folding.aside))])
        dealing = replace(dealing, aside_from=first)
    dataset = dataset.dealt(dealing)
    if dataset.width(FOLD) and dataset.width("group_id"):
        _require_whole_groups(dataset)
    learned, held_out = (np.repeat(weights, 2, axis=1).astype(np.float32) for weights in splits)
    return Folds(dataset, [Fold(f"fold {name}", *weights) for name, *weights in zip(names, learned, held_out)])


def _by_rows(dataset: Dataset, folding: Folding, count: int) -> Dealing:
    stratified = folding.stratified and folding.type != TIME_SERIES
    if stratified and dataset.width("group_id"):
        doubts.warn("stratified has no effect beside group_id, as it would divide the groups. Leave it out.")
        stratified = False
    if folding.shuffle and folding.type != TIME_SERIES:
        return Dealing(HASH, count, stratified=stratified)
    cuts = _cuts(dataset, [-(-dataset.n_rows * number // count) for number in range(1, count)])
    return Dealing(BLOCKS, count, stratified=stratified, cuts=cuts)


def _cuts(dataset: Dataset, rows: list[int]) -> tuple[int, ...]:
    return tuple(groups.between_groups(dataset, [0, *rows, dataset.n_rows])[1:-1])


class _Values(NamedTuple):
    texts: dict[int, str]
    rows: Counter[int]  # with weight


class _CountingValues(Sum[PoolBatch, _Values | None]):
    """None stands for too many."""

    name = "fold-values"

    def start(self) -> _Values:
        return _Values({}, Counter())

    def add(self, total: _Values | None, batch: PoolBatch) -> _Values | None:
        if total is None or (texts := batch.fold_values(_MOST_VALUES)) is None:
            return None
        hashes, counts = np.unique(batch.fold_hashes()[batch.weight > 0], return_counts=True)
        return self.merge(total, _Values(texts, Counter(dict(zip(hashes.tolist(), counts.tolist())))))

    def merge(self, first: _Values | None, second: _Values | None) -> _Values | None:
        if first is None or second is None or len(texts := first.texts | second.texts) > _MOST_VALUES:
            return None
        return _Values(texts, first.rows + second.rows)


def _by_values(dataset: Dataset, count: int | None, in_order: bool) -> tuple[Dealing, list[str]]:
    """A part for each value, or `count` of like size."""
    roles = dataset.only([FOLD, "weight", "group_weight"], numbers=(), categories=())
    found = roles.executor.reduce(_CountingValues(), Span.batches, roles.spans())
    if found is None and count and not in_order:
        return Dealing(VALUES, count), list(map(str, range(count)))
    if found is None or (not count and len(found.rows) > _MOST_FOLDS):
        most = _MOST_VALUES if count else _MOST_FOLDS
        way_out = "Use coarser values, such as months" if count else "Give fold_count too, to pack them into so many"
        raise InputError(f"folds has more than {most:,} different values. {way_out}.")
    values = _ascending({value: found.texts[value] for value in found.rows})
    if len(values) < (count or 2):
        raise InputError(
            f"folds has {len(values)} value(s) among the rows with weight, but {count or 2} are needed. Use another "
            "column, or a lower fold_count."
        )
    if MISSING_LEVEL in map(found.texts.get, values):
        doubts.warn(
            "folds is missing for some rows, which are taken as one more value. Fill it in, or filter them out."
        )
    sizes = [found.rows[value] for value in values]
    parts = range(len(values)) if not count else _runs(sizes, count) if in_order else _packed(sizes, count)
    names = list(map(str, range(-in_order, count - in_order))) if count else [repr(found.texts[at]) for at in values]
    return Dealing(VALUES, len(names), values=dict.fromkeys(found.texts, 0) | dict(zip(values, parts))), names


def _ascending(texts: dict[int, str]) -> list[int]:
    """By number if all are numbers, and the missing value last."""
    present = [value for value, text in texts.items() if text != MISSING_LEVEL]
    present.sort(key=lambda value: (texts[value], value))
    with suppress(ValueError):
        present = sorted(present, key=lambda value: float(texts[value]))
    return present + [value for value, text in texts.items() if text == MISSING_LEVEL]


def _packed(sizes: Sequence[int], count: int) -> list[int]:
    """The largest first, each to the part that is then the smallest."""
    loads, parts = [(0, part) for part in range(count)], [0] * len(sizes)
    for at in sorted(range(len(sizes)), key=lambda at: -sizes[at]):
        load, parts[at] = loads[0]
        heapq.heapreplace(loads, (load + sizes[at], parts[at]))
    return parts


def _runs(sizes: Sequence[int], count: int) -> list[int]:
    """Consecutive values, and at least one in each part."""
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


def _split(dataset: Dataset, table: Any, splitter: Any) -> tuple[Array, Splits]:
    """Each of the table's rows' part, and what each split does with the parts."""
    if dataset.table.lazy:
        raise InputError("A splitter lists rows in memory, and this table is not there. Give folds a column's name.")
    if not dataset.n_rows or not dataset.width("label"):
        raise InputError("Folds need rows with a label. Pass y, or a Pool with a label.")
    roles, n_rows = dataset.only(["label", "group_id"], numbers=(), categories=()), dataset.n_rows
    places, batches = zip(*roles.table_span(0, dataset.table.offsets[-1]).placed_batches())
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
    kept = np.zeros(n_rows, np.int64)
    for of_rows in counts.reshape(-1, n_rows):
        kept = np.unique(kept << 16 | of_rows, return_inverse=True)[1]
    parts, firsts = np.zeros(dataset.table.offsets[-1], np.int32), np.unique(kept, return_index=True)[1]
    parts[np.concatenate(places)] = kept
    return parts, Splits(counts[:, 0, firsts], counts[:, 1, firsts])


def _counted(rows: Any, n_rows: int) -> Array:
    try:
        return np.bincount(
            np.arange(n_rows)[np.asarray(rows)] if len(rows) else np.empty(0, np.int64), minlength=n_rows
        )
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
    group = cell = None
    for batch in span.batches():
        hashes, cells = batch.role_hashes("group_id"), batch.cells
        same = np.diff(hashes, prepend=~hashes[:1] if group is None else group) == 0
        if len(rows := np.flatnonzero(same & (np.diff(cells, prepend=cells[:1] if cell is None else cell) != 0))):
            return batch.first_row + int(rows[0])
        group, cell = hashes[-1:], cells[-1:]
    return None
