"""A trained model: oblivious trees, and what is needed to apply them to a table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.schema import CATEGORY, NUMBER, Schema
from zarrboost.model.splits import BY_CLASS, CtrSplit, CtrTable, FloatSplit, Split, Tensor


@dataclass(frozen=True, eq=False)
class Tree:
    """Split d gives bit d of a row's leaf. Values are (leaves, dimensions) and include the learning rate."""

    splits: tuple[Split, ...]
    values: Array
    weights: Array  # of the training rows in each leaf
    rows: Array | None = None  # how many they were, which CatBoost's files do not say


@dataclass(frozen=True, eq=False)
class Model:
    """A raw prediction is `scale` times the sum of a row's leaf values, plus `bias`."""

    schema: Schema
    trees: list[Tree]
    bias: Array
    loss: str | None
    scale: float = 1.0
    tables: dict[Tensor, CtrTable] = field(default_factory=dict)
    nan_high: frozenset[int] = frozenset()  # the features whose NaN is above every border
    classes: list[Any] | None = None
    class_weights: list[float] | None = None
    params: dict[str, Any] = field(default_factory=dict)
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by data set, metric and tree
    best_iteration: int | None = None

    @property
    def dimensions(self) -> int:
        return len(self.bias)

    @property
    def leaf_weights(self) -> Array:
        """Tree after tree."""
        return np.concatenate([np.empty(0), *(tree.weights for tree in self.trees)])

    @property
    def leaf_rows(self) -> Array | None:
        known = [tree.rows for tree in self.trees if tree.rows is not None]
        return np.concatenate(known) if known and len(known) == len(self.trees) else None

    @property
    def n_rows(self) -> int | None:
        """The number of training rows with weight, if it is known."""
        return int(self.trees[-1].rows.sum()) if self.trees and self.trees[-1].rows is not None else None

    def checked(self) -> Model:
        """A model from a file, once it is known to be safe for kernels that check no bounds. Raises ValueError."""
        if self.classes is not None and len(self.classes) != max(self.dimensions, 2):
            raise ValueError("its classes do not match its dimensions")
        if self.class_weights is not None and len(self.class_weights) != len(self.classes or ()):
            raise ValueError("its class weights do not match its classes")
        for tree in self.trees:
            n_leaves = 1 << min(len(tree.splits), 17)
            if (
                n_leaves > 2**16
                or tree.values.shape != (n_leaves, self.dimensions)
                or tree.weights.shape != (n_leaves,)
            ):
                raise ValueError("a tree's leaves do not match its splits")
        for table in self.tables.values():
            if (table.keys[1:] <= table.keys[:-1]).any():
                raise ValueError("a table's keys are out of order")
        for split in {split for tree in self.trees for split in tree.splits}:
            self._check_split(split)
        return self

    def _check_split(self, split: Split) -> None:
        if not isinstance(split, CtrSplit):
            self._check_feature(split.feature, NUMBER if isinstance(split, FloatSplit) else CATEGORY)
            return
        ctr = split.ctr
        for feature in ctr.tensor.categories:
            self._check_feature(feature, CATEGORY)
        for part in ctr.tensor.splits:
            self._check_split(part)
        counts = self.tables[ctr.tensor].counts[ctr.kind]
        if not ctr.tensor.categories or (ctr.kind in BY_CLASS and not 0 <= ctr.target < counts.shape[1]):
            raise ValueError("a statistic does not match its table")

    def _check_feature(self, feature: int, kind: str) -> None:
        if not 0 <= feature < len(self.schema.kinds) or self.schema.uses[feature] != kind:
            raise ValueError(f"a split takes feature {feature} for a {kind}")
