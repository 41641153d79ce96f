"""Passes: one task per run of rows of a table, with the results collected or tree-reduced."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self, TypeVar

import dask.threaded
from dask.delayed import Delayed

from zarrboost.engine import allocator
from zarrboost.engine.runtime import Runtime

Result = TypeVar("Result")
FAN_IN = 8


class Work(Protocol):
    """Rows to read, some of which may first have to be computed by Dask."""

    def lazy_inputs(self) -> list[Delayed]: ...

    def with_inputs(self, values: Sequence[Any]) -> Self: ...


class _Call:
    """A function with its work, closed so that Dask neither hashes nor searches the data inside."""

    def __init__(self, function: Callable[[Any], Any], work: Work) -> None:
        self.function, self.work = function, work

    def __call__(self, *values: Any) -> Any:
        with allocator.reading():
            return self.function(self.work.with_inputs(values))


def _task(name: str, function: Callable[..., Any], *arguments: Any) -> Delayed:
    key = f"zarrboost-{name}-{uuid.uuid4().hex}"
    return dask.delayed(function, name=key, traverse=False)(*arguments, dask_key_name=key)


def delay(name: str, function: Callable[[Any], Any], work: Work) -> Delayed:
    """The lazy result of function(work). The name appears on Dask's dashboard."""
    inputs = work.lazy_inputs()
    return _task(name, _Call(function, work.with_inputs([None] * len(inputs))), *inputs)


def compute(runtime: Runtime, tasks: Sequence[Delayed]) -> list[Any]:
    if runtime.client is not None:
        with runtime.waiting_for_tasks():
            runtime.workers()
            return list(dask.compute(*tasks, scheduler=runtime.client))
    # Given a scheduler by name, Dask would spend a quarter of a second importing `distributed`.
    return list(dask.compute(*tasks, scheduler=dask.threaded.get, num_workers=runtime.threads))


def map_all(runtime: Runtime, name: str, function: Callable[[Any], Result], works: Sequence[Work]) -> list[Result]:
    if runtime.client is None and len(works) == 1 and not works[0].lazy_inputs():
        return [function(works[0])]
    return compute(runtime, [delay(name, function, work) for work in works])


def map_in_order(
    runtime: Runtime, name: str, function: Callable[[Any], Result], works: Sequence[Work]
) -> Iterator[Result]:
    """Like `map_all`, holding only a few results at a time."""
    at_once = min(runtime.total_threads(), 16)
    for start in range(0, len(works), at_once):
        yield from map_all(runtime, name, function, works[start : start + at_once])


def _fold(combine: Callable[[Result, Result], Result], *results: Result) -> Result:
    return functools.reduce(combine, results)


def map_reduce(
    runtime: Runtime,
    name: str,
    function: Callable[[Any], Result],
    combine: Callable[[Result, Result], Result],
    works: Sequence[Work],
) -> Result:
    """Combine the results of at least one work, in order. `combine` must leave its arguments unchanged."""
    if len(works) == 1:
        return map_all(runtime, name, function, works)[0]
    tasks = [delay(name, function, work) for work in works]
    while len(tasks) > 1:
        runs = [tasks[start : start + FAN_IN] for start in range(0, len(tasks), FAN_IN)]
        tasks = [_task(f"{name}-combine", functools.partial(_fold, combine), *run) for run in runs]
    return compute(runtime, tasks)[0]
