"""`Reduction`: how anything is summarized over all rows, wherever they lie and however they are divided."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar, cast

Rows = TypeVar("Rows", contravariant=True)
Accumulator = TypeVar("Accumulator")
Summary = TypeVar("Summary")
Part = TypeVar("Part")


class Reduction(ABC, Generic[Rows, Accumulator, Summary]):
    """A thread starts an accumulator, adds its rows, and finishes it as a summary. Summaries travel, and are merged.

    Nothing is promised about who adds which rows, so the result must not depend on it.
    """

    name: ClassVar[str]  # of its tasks, on Dask's dashboard

    @property
    def array_bytes(self) -> int:
        """The rough size of a summary's arrays, if a cluster's workers may each add up a slice of them, or else 0.

        They may if `merge` is `add_up`, and the summary is a list or a named tuple whose arrays hold integers.
        """
        return 0

    @abstractmethod
    def start(self) -> Accumulator: ...

    @abstractmethod
    def add(self, accumulator: Accumulator, rows: Rows, /) -> Accumulator:
        """Add rows to the accumulator, which may be changed in place."""

    @abstractmethod
    def finish(self, accumulator: Accumulator, /) -> Summary: ...

    def merge(self, first: Summary, second: Summary, /) -> Summary:
        """Merge two summaries, and leave both as they are, since a task may run twice."""
        return add_up(first, second)

    def absorb(self, first: Summary, second: Summary, /) -> Summary:
        """Merge two summaries for a caller that has no further use for `first`, which may be changed."""
        return self.merge(first, second)

    def summarize(self, all_rows: Iterable[Rows]) -> Summary:
        accumulator = self.start()
        for rows in all_rows:
            accumulator = self.add(accumulator, rows)
        return self.finish(accumulator)


class Sum(Reduction[Rows, Summary, Summary]):
    """A reduction whose accumulator is its summary."""

    def finish(self, accumulator: Summary, /) -> Summary:
        return accumulator


class Gather(Sum[Rows, tuple[Part, ...]]):
    """A reduction that collects small parts of the rows, in no particular order."""

    @abstractmethod
    def take(self, rows: Rows, /) -> Iterable[Part]:
        """Give the parts of these rows that are to be collected."""

    def start(self) -> tuple[Part, ...]:
        return ()

    def add(self, parts: tuple[Part, ...], rows: Rows, /) -> tuple[Part, ...]:
        return (*parts, *self.take(rows))

    def merge(self, first: tuple[Part, ...], second: tuple[Part, ...], /) -> tuple[Part, ...]:
        return first + second


def add_up(first: Summary, second: Summary) -> Summary:
    """Add two summaries, entry by entry for lists and field by field for named tuples. None is zero."""
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(first, list | tuple):
        return first + second  # type: ignore[operator]
    return with_fields(first, [add_up(*pair) for pair in zip(first, cast(list[object], second), strict=True)])


def with_fields(like: Summary, fields: list[Any]) -> Summary:
    return cast(Summary, fields if isinstance(like, list) else type(like)(*fields))
