"""`Bundle`: neighbouring spans for one task, which reads them side by side into blocks larger than any of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dask.delayed import Delayed

from zarrboost.pool.rows.spans import Span


@dataclass(frozen=True, eq=False)
class Bundle:
    """The spans are counted, and only a lone one may wait for Dask to compute its rows."""

    spans: Sequence[Span]

    @property
    def n_rows(self) -> int:
        return sum(span.n_rows or 0 for span in self.spans)

    def lazy_inputs(self) -> list[Delayed]:
        return self.spans[0].lazy_inputs()

    def with_inputs(self, values: Sequence[object]) -> Bundle:
        return Bundle([self.spans[0].with_inputs(values), *self.spans[1:]])


def bundles(spans: Iterable[Span], most_rows: int) -> Iterator[Bundle]:
    """Each has at most so many rows, or one span."""
    together: list[Span] = []
    n_rows = 0
    for span in spans:
        if together and n_rows + (span.n_rows or 0) > most_rows:
            yield Bundle(together)
            together, n_rows = [], 0
        together.append(span)
        n_rows += span.n_rows or 0
    if together:
        yield Bundle(together)
