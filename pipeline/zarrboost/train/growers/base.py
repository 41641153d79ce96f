"""`Grower`: what the boosting loop asks for a tree's shape."""

from __future__ import annotations

from typing import Any, Protocol

from zarrboost.arrays import Array
from zarrboost.losses.base import MetricSums
from zarrboost.train.state import Shape


class Grower(Protocol):
    def start_tree(self, number: int, last_values: Array | None) -> list[MetricSums]:
        """Run a tree's first round, which also applies the tree before it, and return the metrics after that one."""

    def finish_tree(self) -> Shape: ...

    def restore(self, saved: Any) -> Shape:
        """A shape from its JSON in a checkpoint."""
