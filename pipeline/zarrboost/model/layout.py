"""A model as flat arrays, for whatever applies it with operations on whole arrays.

Rows are first turned into *values* of six kinds in this order: numeric features, those again with missing values moved
to the other side, numeric combinations, one-hot flags, codes of levels, and statistics. A split is then true where its
value is above its border, or for a set, where its code is a member. Values are float32, unless the model has a wide
border. Then they are float64, numeric features are made `comparable`, and all borders are `thresholds`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model import keys
from zarrboost.model.borders import are_narrow, thresholds, to_float32
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import (
    CtrSplit,
    FloatSplit,
    OneHotSplit,
    PairSplit,
    SetSplit,
    SidedSplit,
    Split,
    Tensor,
    borders_of,
    features_of,
)

_Item = TypeVar("_Item")


class Term(NamedTuple):
    """One part of each of the first few tensors."""

    sources: Array  # among the categories' hashes and then the answers of `parts`
    factors: Array


def _numbered(items: Iterable[_Item], first: int = 0) -> dict[_Item, int]:
    return {item: at for at, item in enumerate(dict.fromkeys(items), first)}


class Layout:
    """`rows`, `borders` and `set_starts` are by split. The last is -1, or where the split's `members` start."""

    def __init__(self, model: Model) -> None:
        splits, schema = model.splits, model.schema
        ctrs = _numbered(split.ctr for split in splits if isinstance(split, CtrSplit))
        self.tensors = sorted(_numbered(ctr.tensor for ctr in ctrs), key=lambda own: -len(own.categories + own.splits))
        parts = list(_numbered(part for tensor in self.tensors for part in tensor.splits))
        used = {feature for split in splits for feature in features_of(split)}
        self.numbers, self.categories = schema.numbers, [at for at in schema.categories if at in used]
        number_at, category_at = _numbered(self.numbers), _numbered(self.categories)
        self.nan_high = np.array([feature in model.nan_high for feature in self.numbers], bool)
        self.wide = not all(are_narrow(borders).all() for borders in borders_of(splits).values())
        self.dtype = np.float64 if self.wide else np.float32

        sided = _numbered(((own.feature, own.limit) for own in splits if isinstance(own, SidedSplit)), len(number_at))
        self.sided = np.array([number_at[feature] for feature, _ in sided], np.intp)
        limits = np.array([limit for _, limit in sided])
        self.missing_borders = self.as_compared(np.where(self.nan_high[self.sided], limits, -limits))
        self.pairs = sorted(model.pairs, key=lambda pair: pair.operation)
        pairs = _numbered(self.pairs, len(number_at) + len(sided))
        self.rounded = list(_numbered(part for pair in self.pairs for part in (pair.first, pair.second)))
        flags = (split for split in (*splits, *parts) if isinstance(split, OneHotSplit))
        one_hots = _numbered(flags, len(number_at) + len(sided) + len(pairs))
        self.one_hot_sources = np.array([category_at[split.feature] for split in one_hots], np.intp)
        self.one_hot_hashes = keys.signed(np.array([split.value for split in one_hots]))
        sets = [split for split in splits if isinstance(split, SetSplit)]
        first_code = len(number_at) + len(sided) + len(pairs) + len(one_hots)
        codes = _numbered((split.feature for split in sets), first_code)
        self.first_ctr, self.ctrs = first_code + len(codes), list(ctrs)
        self.n_values = self.first_ctr + len(ctrs)

        def place(split: Split) -> tuple[int, float]:
            if isinstance(split, FloatSplit):
                return number_at[split.feature], split.border
            if isinstance(split, SidedSplit):
                return sided[split.feature, split.limit], split.border
            if isinstance(split, CtrSplit):
                return self.first_ctr + ctrs[split.ctr], split.border
            if isinstance(split, PairSplit):
                return pairs[split.pair], split.border
            return (one_hots[split] if isinstance(split, OneHotSplit) else codes[split.feature]), 0.5

        self.rows, self.borders = self._columns(map(place, splits))
        self.part_rows, self.part_borders = self._columns(map(place, parts))
        self.terms = _terms(self.tensors, {**category_at, **_numbered(parts, len(category_at))})
        self._lay_out_sets(splits, sets, category_at)
        number_of = _numbered(splits)
        by_identity = {
            key: number_of[split] for key, split in {id(s): s for tree in model.trees for s in tree.splits}.items()
        }
        self.asked = [np.array([by_identity[id(split)] for split in tree.splits], np.intp) for tree in model.trees]
        self.leaf_starts = np.cumsum([0, *(tree.n_leaves for tree in model.trees)])
        self.leaf_values = np.concatenate([np.empty((0, model.dimensions)), *(tree.values for tree in model.trees)])
        self._trees = model.trees

    def as_compared(self, borders: Array) -> Array:
        """Give what the values are compared with in place of these borders."""
        return thresholds(borders) if self.wide else to_float32(borders)

    def _columns(self, places: Iterable[tuple[int, float]]) -> tuple[Array, Array]:
        rows, borders = np.array(list(places), np.float64).reshape(-1, 2).T
        return rows.astype(np.intp), self.as_compared(borders)

    def _lay_out_sets(self, splits: list[Split], sets: list[SetSplit], category_at: dict[int, int]) -> None:
        """A level's code is its place among its feature's ascending signed `levels`, or else their number."""
        levels = {
            feature: np.unique(
                keys.signed(np.frombuffer(b"".join(own.packed for own in sets if own.feature == feature), "<u4"))
            )
            for feature in _numbered(split.feature for split in sets)
        }
        self.levels = [(category_at[feature], own) for feature, own in levels.items()]
        starts = np.cumsum([0, *(len(levels[split.feature]) + 1 for split in sets)])
        self.members, self.set_starts = np.zeros(starts[-1], bool), np.full(len(splits), -1)
        self.set_starts[[isinstance(split, SetSplit) for split in splits]] = starts[:-1]
        for start, split in zip(starts, sets):
            self.members[start + levels[split.feature].searchsorted(split.levels.view("<i4"))] = True

    def nodes(self, trees: Iterable[int]) -> Nodes:
        """Of these trees, with symmetric ones expanded."""
        n_leaves = len(self.leaf_values)
        splits, children, roots = [np.zeros(n_leaves, np.intp)], [np.arange(n_leaves).repeat(2)], []
        first, depth = n_leaves, 0
        for number in trees:
            tree, asked = self._trees[number], self.asked[number]
            roots.append(first if len(asked) else self.leaf_starts[number])
            if (below := tree.expanded().children) is not None:
                splits.append(asked[::-1].repeat(1 << np.arange(len(asked))) if tree.symmetric else asked)
                children.append(np.where(below < 0, self.leaf_starts[number] + ~below, first + below).ravel())
                first, depth = first + len(below), max(depth, tree.depth)
        return Nodes(np.concatenate(splits), np.concatenate(children), np.array(roots, np.intp), depth)


class Nodes(NamedTuple):
    """The model's leaves come first, as nodes that lead to themselves."""

    splits: Array
    children: Array  # two for each node
    roots: Array
    depth: int


def _terms(tensors: list[Tensor], source_of: dict[Any, int]) -> list[Term]:
    """The tensors have the longest first."""
    parts = [[source_of[part] for part in (*tensor.categories, *tensor.splits)] for tensor in tensors]
    factors = {count: keys.factors(count) for count in set(map(len, parts))}
    return [
        Term(
            np.array([own[at] for own in parts if len(own) > at], np.intp),
            np.array([factors[len(own)][at] for own in parts if len(own) > at], np.uint64),
        )
        for at in range(max(factors, default=0))
    ]
