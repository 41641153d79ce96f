"""The questions that a tree can ask of a row, and the tables behind those about categories."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.borders import HIGHEST, are_narrow, ordinary
from zarrboost.model.keys import CHAIN_FACTOR
from zarrboost.model.pairs import Pair

_HASHED_SPLITS = 4
NO_LEVEL = 0x9E3779B9  # a hash that stands for no level, so that a one-hot split on it is never true


@dataclass(frozen=True, order=True)
class FloatSplit:
    """A split that is true where value > border, as `borders` describes it."""

    feature: int
    border: float


@dataclass(frozen=True, order=True)
class OneHotSplit:
    """A split that is true where the category's unsigned hash equals `value`."""

    feature: int
    value: int


@dataclass(frozen=True, order=True)
class SidedSplit:
    """A split like `FloatSplit`, but in which missing values take the other side.

    So do those beyond `limit` at their end of the order, which is the size of the border that sets them apart.
    """

    feature: int
    border: float
    limit: float = float(HIGHEST)


@dataclass(frozen=True, order=True, slots=True)
class SetSplit:
    """A split that is true where the category's unsigned hash is among the `levels`."""

    feature: int
    packed: bytes  # the levels, which a model may have millions of

    @property
    def levels(self) -> Array:
        """The unsigned hashes of the set's levels, in ascending order."""
        return np.frombuffer(self.packed, "<u4")


@dataclass(frozen=True, order=True)
class PairSplit:
    """A split that is true where a numeric combination is above the border."""

    pair: Pair
    border: float


@dataclass(frozen=True, order=True)
class Tensor:
    """A combination of categorical features and binary splits. A row's key folds in its parts in this order.

    One without categories is a *numeric key*: its splits cut one or two numeric features into cells.
    """

    categories: tuple[int, ...]
    floats: tuple[FloatSplit, ...] = ()
    one_hots: tuple[OneHotSplit, ...] = ()
    copy: int = 0  # tells apart a model's several tables of one numeric key

    def __hash__(self) -> int:
        """Hash only a few of the splits, of which a numeric key has hundreds."""
        return hash((self.categories, self.floats[:_HASHED_SPLITS], self.floats[-1:], self.one_hots, self.copy))

    @cached_property
    def features(self) -> list[int]:
        """The features, once for each part that reads them. Those of a numeric key count once each."""
        features = [*self.categories, *(part.feature for part in self.conditions)]
        return sorted(set(features)) if self.is_numeric_key else features

    @property
    def is_numeric_key(self) -> bool:
        return not self.categories

    @property
    def is_single(self) -> bool:
        """Whether the tensor is a single feature, which a stored model may have repeated in it."""
        return len(set(self.categories)) == 1 and not self.conditions

    @property
    def splits(self) -> tuple[FloatSplit | OneHotSplit, ...]:
        return (*self.floats, *self.one_hots)

    @property
    def conditions(self) -> tuple[FloatSplit | OneHotSplit, ...]:
        """The splits, less the idle ones that `renamed` adds."""
        return (*self.floats, *(split for split in self.one_hots if split.value != NO_LEVEL))

    @property
    def n_idle_parts(self) -> int:
        return sum(split.value == NO_LEVEL for split in self.one_hots)

    def renamed(self) -> Tensor:
        """Give the same combination under another name, so that a model can hold a further table for it.

        CatBoost's formats have one table for each tensor. So one with categories gets an idle part, which is zero for
        every row.
        """
        if self.is_numeric_key:
            return replace(self, copy=self.copy + 1)
        return replace(self, one_hots=(*self.one_hots, OneHotSplit(self.categories[0], NO_LEVEL)))


@dataclass(frozen=True, order=True)
class Ctr:
    """A statistic of the training rows with a row's key: ((good + prior) / (total + prior_weight) + shift) * scale.

    `kind` is CatBoost's name for what `good` and `total` count, and `target` picks the class or border.
    """

    tensor: Tensor
    kind: str
    target: int
    prior: float
    prior_weight: float
    shift: float
    scale: float


@dataclass(frozen=True, order=True)
class CtrSplit:
    """A split that is true where a category's statistic is above the border."""

    ctr: Ctr
    border: float


Split = FloatSplit | SidedSplit | OneHotSplit | SetSplit | PairSplit | CtrSplit

BY_CLASS = ("Borders", "Buckets")
FREQUENCIES = ("Counter", "FeatureFreq")
MEANS = ("BinarizedTargetMeanValue", "FloatTargetMeanValue")


@dataclass(frozen=True, eq=False)
class CtrTable:
    """A tensor's keys in ascending order, and for each kind of statistic their counts as (keys, columns).

    The columns are classes for `BY_CLASS`, the rows for `FREQUENCIES`, and the sum and the rows for `MEANS`.
    """

    keys: Array
    counts: dict[str, Array]
    denominators: dict[str, int]  # the `total` of each of `FREQUENCIES`
    n_rows: int | None = None  # of training, if known. They are more than the table counts if it was cut.

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + sum(counts.nbytes for counts in self.counts.values())

    def only(self, kinds: Collection[str]) -> CtrTable:
        """Leave out the other kinds of statistic."""
        denominators = {kind: total for kind, total in self.denominators.items() if kind in kinds}
        return CtrTable(self.keys, {kind: self.counts[kind] for kind in sorted(kinds)}, denominators, self.n_rows)

    def with_idle_parts(self, n_parts: int) -> CtrTable:
        """Give the table for its tensor with so many more idle parts, each of which changes the keys by a factor."""
        if not n_parts:
            return self
        keys = self.keys * np.uint64(pow(CHAIN_FACTOR, n_parts, 2**64))
        order = np.argsort(keys)
        return replace(self, keys=keys[order], counts={kind: own[order] for kind, own in self.counts.items()})

    def rows(self) -> Array:
        """Count the training rows with each key."""
        kind = next((kind for kind in FREQUENCIES + MEANS if kind in self.counts), None)
        return (self.counts[kind][:, -1] if kind else next(iter(self.counts.values())).sum(axis=1)).astype(np.int64)

    def values(self, ctr: Ctr) -> Array:
        """Compute the float32 statistic of each key, and last of a key that training never saw."""
        counts = self.counts[ctr.kind]
        good, total = np.zeros((2, len(counts) + 1), np.float32)
        if ctr.kind in BY_CLASS:
            good[:-1] = counts[:, ctr.target + 1 :].sum(axis=1) if ctr.kind == "Borders" else counts[:, ctr.target]
            total[:-1] = counts.sum(axis=1)
        elif ctr.kind in FREQUENCIES:
            good[:-1], total[:] = counts[:, 0], self.denominators[ctr.kind]
        else:
            good[:-1], total[:-1] = counts.T
        prior, prior_weight, shift, scale = np.array([ctr.prior, ctr.prior_weight, ctr.shift, ctr.scale], np.float32)
        with np.errstate(divide="ignore", invalid="ignore"):
            return ((good + prior) / (total + prior_weight) + shift) * scale


def features_of(split: Split) -> list[int]:
    """List every feature that a split reads, once for each time that it does."""
    if isinstance(split, CtrSplit):
        return split.ctr.tensor.features
    return list(split.pair.features) if isinstance(split, PairSplit) else [split.feature]


def wide_features(splits: Iterable[Split]) -> set[int]:
    """Find the features whose values these splits tell apart more finely than float32 does."""
    return {feature for feature, borders in borders_of(splits).items() if not are_narrow(ordinary(borders)).all()}


def borders_of(splits: Iterable[Split]) -> dict[int, Array]:
    """Find the borders that these splits have for each numeric feature, also within combinations, in no order."""
    found: dict[int, list[float]] = defaultdict(list)
    rounded, tensors = set(), set()
    for split in splits:
        if isinstance(split, FloatSplit | SidedSplit):
            found[split.feature] += [split.border, split.limit] if isinstance(split, SidedSplit) else [split.border]
        elif isinstance(split, PairSplit):
            rounded |= {split.pair.first, split.pair.second}
        elif isinstance(split, CtrSplit):
            tensors.add(split.ctr.tensor)
    for part in (part for tensor in tensors for part in tensor.floats):
        found[part.feature].append(part.border)
    for own in rounded:
        found[own.feature] += own.borders.tolist()
    return {feature: np.array(borders) for feature, borders in found.items()}


def levels_of(split: Split) -> list[OneHotSplit]:
    """List every level that a split names."""
    if isinstance(split, SetSplit):
        return [OneHotSplit(split.feature, value) for value in split.levels.tolist()]
    if isinstance(split, CtrSplit):
        return [part for part in split.ctr.tensor.one_hots if part.value != NO_LEVEL]
    return [split] if isinstance(split, OneHotSplit) else []
