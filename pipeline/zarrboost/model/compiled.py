"""`CompiledModel`: a model as derived features, tests on those, and trees of tests. All that applies one starts here.

`model/flat.py` lays it out as floats, for NumPy and ONNX, and `apply/binarizer.py` as bytes, for the kernels.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model
from zarrboost.model.pairs import Pair
from zarrboost.model.splits import Ctr, CtrSplit, FloatSplit, OneHotSplit, PairSplit, SetSplit, SidedSplit, Split

_FLAG_BORDER = 0.5


class CompiledModel:
    """A *test* is one of the model's distinct splits, and is known by its number.

    It is true where its derived feature is above its border or, for a set, where the level is one of its own. Each kind
    of derived feature has a dict, in ascending order, from what defines one to the numbers of its tests.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        of_trees = [split for tree in model.trees for split in tree.splits]
        shared = {id(split): split for split in of_trees}  # trees share their splits, whose own hashes are slow
        number_of: dict[Split, int] = {}
        by_identity = {key: number_of.setdefault(split, len(number_of)) for key, split in shared.items()}
        self.n_tree_tests = len(number_of)  # which come first. The others are only parts of combinations.
        tensors = sorted({split.ctr.tensor for split in number_of if isinstance(split, CtrSplit)})
        self.tensors = {own: [number_of.setdefault(part, len(number_of)) for part in own.splits] for own in tensors}
        self._group_tests(list(number_of))

        asked = {feature for feature, _ in self.flags} | set(self.sets)
        self.categories = sorted(asked.union(*(tensor.categories for tensor in tensors)))
        self.rounded = sorted({part for pair in self.pairs for part in (pair.first, pair.second)})

        self.tests = np.fromiter(map(by_identity.__getitem__, map(id, of_trees)), np.intp, len(of_trees))  # by split
        self.split_starts = np.cumsum([0, *(len(tree.splits) for tree in model.trees)])
        self.leaf_starts = np.cumsum([0, *(tree.n_leaves for tree in model.trees)])
        self.leaf_values = np.concatenate([np.empty((0, model.dimensions)), *(tree.values for tree in model.trees)])

    def _group_tests(self, splits: list[Split]) -> None:
        by_kind: dict[type, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
        borders = []
        self._packed_levels: dict[int, bytes] = {}
        for test, split in enumerate(splits):
            key, border = _derived_feature(split)
            by_kind[type(split)][key].append(test)
            borders.append(border)
            if isinstance(split, SetSplit):
                self._packed_levels[test] = split.packed
        self.borders = np.array(borders, np.float64)

        def of_kind(kind: type) -> dict[Any, Array]:
            return {key: np.array(by_kind[kind][key], np.intp) for key in sorted(by_kind[kind])}

        self.numbers: dict[int, Array] = of_kind(FloatSplit)
        self.sided: dict[tuple[int, float], Array] = of_kind(SidedSplit)  # missing values are on the other side
        self.pairs: dict[Pair, Array] = of_kind(PairSplit)
        self.flags: dict[tuple[int, int], Array] = of_kind(OneHotSplit)  # which are 1 for one level, and else 0
        self.sets: dict[int, Array] = of_kind(SetSplit)
        self.statistics: dict[Ctr, Array] = of_kind(CtrSplit)

    def tests_of(self, tree: int) -> Array:
        """Give the test of each of a tree's splits."""
        return self.tests[self.split_starts[tree] : self.split_starts[tree + 1]]

    def levels(self, tests: Array) -> tuple[Array, Array]:
        """Give the unsigned hashes in some sets, end to end, and for each the position of its set among those given."""
        packed = [self._packed_levels[test] for test in tests.tolist()]
        owners = np.arange(len(packed)).repeat([len(levels) // 4 for levels in packed])
        return np.frombuffer(b"".join(packed), "<u4"), owners


def _derived_feature(split: Split) -> tuple[Any, float]:
    """Give what defines the feature that a split tests, among those of its kind, and its border."""
    if isinstance(split, FloatSplit):
        return split.feature, split.border
    if isinstance(split, SetSplit):
        return split.feature, _FLAG_BORDER
    if isinstance(split, SidedSplit):
        return (split.feature, split.limit), split.border
    if isinstance(split, OneHotSplit):
        return (split.feature, split.value), _FLAG_BORDER
    return split.pair if isinstance(split, PairSplit) else split.ctr, split.border
