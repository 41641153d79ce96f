"""The two plain passes over a table: adding up a function's results, and listing them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from zarrboost.engine.reduction import Rows, Sum, add_up
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.batches import PoolBatch

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Total(Sum[Rows, Any]):
    """A reduction that adds up a function's results, as `add_up` does. The total of no rows is None."""

    name: str  # type: ignore[misc]
    of_rows: Callable[[Rows], Any]

    def start(self) -> None:
        return None

    def add(self, total: Any, rows: Rows) -> Any:
        return add_up(total, self.of_rows(rows))


def map_batches(dataset: Dataset, name: str, function: Callable[[PoolBatch], _Result]) -> list[_Result]:
    """List the function's result for each batch, in the order of the rows. All of them are held in memory."""
    by_span = dataset.executor.map(name, lambda span: list(map(function, span.batches())), dataset.spans())
    return [result for of_span in by_span for result in of_span]
