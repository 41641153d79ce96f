"""A trained model: its trees, and what is needed to apply them to a table."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.errors import ParameterError
from zarrboost.model.pairs import Pair
from zarrboost.model.schema import Schema
from zarrboost.model.seen import Seen
from zarrboost.model.splits import CtrSplit, CtrTable, PairSplit, Split, Tensor, features_of
from zarrboost.model.tree import Tree

ClassLabel = str | int | float | bool
History = dict[str, dict[str, list[float]]]  # by data set, metric and tree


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
    classes: list[ClassLabel] | None = None
    class_weights: list[float] | None = None
    params: Document = field(default_factory=dict)
    history: History = field(default_factory=dict)
    best_iteration: int | None = None  # a position in the history, which has only the last fit's trees
    roles: dict[str, list[str]] = field(default_factory=dict)  # training's weights and baseline; no names for an array
    threshold: float | None = None  # the probability above which the second of two classes is predicted, if not a half
    maximized: list[str] = field(default_factory=list)  # those of the user's own metrics of which more is better
    targets: list[str] = field(default_factory=list)  # the names of several labels
    seen: Seen | None = None
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def dimensions(self) -> int:
        return len(self.bias)

    @property
    def symmetric(self) -> bool:
        return all(tree.symmetric for tree in self.trees)

    @property
    def members(self) -> list[Document]:
        """The parameters of each member of a blend, the first included. Any other model is its own only member."""
        return [self.params, *(self.params | changes for changes in self.params.get("blend", ()))]

    @property
    def is_of_one_fit(self) -> bool:
        """Whether one fit of ours made all the trees, which a continued model and another library's lack."""
        n_own = sum(member.get("iterations") or 0 for member in self.members)
        if self.best_iteration is not None and self.params.get("use_best_model"):
            n_own = min(n_own, self.best_iteration + 1)
        return len(self.trees) <= n_own

    def between(self, start: int, end: int) -> Model:
        """Keep only some trees. The bias goes with the first, and the curves are of the first ones only."""
        trees = self.trees[slice(*tree_range(start, end, len(self.trees)))]
        asked = {split.ctr.tensor for tree in trees for split in tree.splits if isinstance(split, CtrSplit)}
        used = {feature for tensor in asked for feature in tensor.categories}
        tables = {
            tensor: table
            for tensor, table in self.tables.items()
            if tensor in asked or (tensor.is_single and tensor.categories[0] in used)
        }
        own = not start and self.is_of_one_fit
        history = {
            name: {metric: curve[: len(trees)] for metric, curve in curves.items()}
            for name, curves in self.history.items()
        }
        return replace(
            self,
            trees=trees,
            tables=tables,
            bias=self.bias * (not start),
            history=history if own and trees else {},
            best_iteration=None,
        )

    @property
    def outputs(self) -> list[ClassLabel]:
        """What each dimension stands for: a class, or else its position. A lone one is the second class's."""
        return self.classes[-self.dimensions :] if self.classes else list(range(self.dimensions))

    @property
    def best_tree(self) -> int | None:
        """`best_iteration` as a position among all trees, those of a model that was continued included."""
        if self.best_iteration is None or self.params.get("use_best_model"):
            return None if self.best_iteration is None else len(self.trees) - 1
        curves = (curve for of_data_set in self.history.values() for curve in of_data_set.values())
        return len(self.trees) - len(next(curves, self.trees)) + self.best_iteration

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """Each metric after the last tree that training kept, by data set."""
        last = self.best_iteration if self.params.get("use_best_model") and self.best_iteration is not None else -1
        return {
            name: {metric: curve[last] for metric, curve in curves.items()} for name, curves in self.history.items()
        }

    @cached_property
    def splits(self) -> list[Split]:
        """The distinct splits, in the order that the trees first ask them. Trees share them, and hashing is slow."""
        return list(dict.fromkeys({id(split): split for tree in self.trees for split in tree.splits}.values()))

    @cached_property
    def used_features(self) -> frozenset[int]:
        return frozenset(feature for split in self.splits for feature in features_of(split))

    @property
    def pairs(self) -> list[Pair]:
        """The distinct numeric combinations, in the order in which the trees first ask them."""
        return list(dict.fromkeys(split.pair for split in self.splits if isinstance(split, PairSplit)))

    @property
    def leaf_weights(self) -> Array:
        """The training weight in every leaf, tree after tree."""
        return np.concatenate([np.empty(0), *(tree.weights for tree in self.trees)])

    @property
    def leaf_rows(self) -> Array | None:
        known = [tree.rows for tree in self.trees if tree.rows is not None]
        return np.concatenate(known) if known and len(known) == len(self.trees) else None

    @property
    def n_rows(self) -> int | None:
        """The number of training rows with weight, if it is known."""
        return int(self.trees[-1].rows.sum()) if self.trees and self.trees[-1].rows is not None else None


def tree_range(start: int, end: int, n_trees: int) -> tuple[int, int]:
    """Check a user's range of trees, and resolve an end of 0, which means the last."""
    if not (isinstance(start, Integral) and isinstance(end, Integral) and 0 <= start <= (end or n_trees) <= n_trees):
        raise ParameterError(
            f"ntree_start={start!r} and ntree_end={end!r} must be in order, and from 0 to the model's {n_trees} trees."
        )
    return start, end or n_trees
