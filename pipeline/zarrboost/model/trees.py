"""A trained model: oblivious trees, and what is needed to apply them to a table."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.schema import Schema


@dataclass(frozen=True, order=True)
class FloatSplit:
    """True where float32(value) > border."""

    feature: int
    border: float


Split = FloatSplit


@dataclass(frozen=True, eq=False)
class Tree:
    """Split d gives bit d of a row's leaf. Values are (leaves, dimensions) and include the learning rate."""

    splits: tuple[Split, ...]
    values: Array
    weights: Array  # of the training rows in each leaf


@dataclass(frozen=True, eq=False)
class Model:
    """A raw prediction is `scale` times the sum of a row's leaf values, plus `bias`."""

    schema: Schema
    trees: list[Tree]
    bias: Array
    loss: str
    scale: float = 1.0
    nan_high: frozenset[int] = frozenset()  # the features whose NaN is above every border
    classes: list[Any] | None = None
    class_weights: list[float] | None = None
    params: dict[str, Any] = field(default_factory=dict)
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by data set, metric and tree
    best_iteration: int | None = None

    @property
    def dimensions(self) -> int:
        return len(self.bias)
