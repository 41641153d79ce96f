"""`Bundle`: neighbouring spans for one task, which reads them side by side into blocks larger than any of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dask.delayed import Delayed

from zarrboost.pool.rows.spans import Span


@dataclass(frozen=True, eq=False)
class Bundle:
    """A run of spans whose rows are counted. Only a lone span may wait for Dask to compute its rows."""

    spans: Sequence[Span]

    @property
    def n_rows(self) -> int:
        return sum(span.n_rows or 0 for span in self.spans)

    def lazy_inputs(self) -> list[Delayed]:
        return self.spans[0].lazy_inputs()

    def with_inputs(self, values: Sequence[object]) -> Bundle:
        return Bundle([self.spans[0].with_inputs(values), *self.spans[1:]])


def bundles(spans: Iterable[Span], most_rows: int) -> Iterator[Bundle]:
    """Gather neighbouring spans into bundles, each of which has at most `most_rows` rows or a single span."""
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
