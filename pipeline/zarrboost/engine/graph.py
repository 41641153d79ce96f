"""The Dask graphs: `map_blocks` and a tree reduction for a `Reduction`, and a task per span for a map.

A reduction's arrays have a row for each task's rows and a column for each group of features. Each block is one object.
"""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, Self, TypeVar

import dask
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task
from dask.typing import Key

from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.engine.reduction import Accumulator, Reduction, Rows, Summary

if TYPE_CHECKING:
    import dask.array as da

FAN_IN = 8
_OBJECTS = np.empty((0, 0), object)


class Readable(Protocol):
    """Rows for one task to read, some of which may first have to be computed by Dask."""

    def lazy_inputs(self) -> list[Delayed]: ...

    def with_inputs(self, values: Sequence[object]) -> Self: ...


Span = TypeVar("Span", bound=Readable)
Result = TypeVar("Result")


class Graph(NamedTuple):
    tasks: Mapping[Key, Any]
    keys: list[Key]

    @classmethod
    def of(cls, *collections: Delayed | da.Array, optimize: bool = True) -> Graph:
        """Merge the collections' graphs. Optimizing drops needless tasks, and in an array fuses and unpins them."""
        tasks = HighLevelGraph.merge(*(collection.__dask_graph__() for collection in collections))
        keys = list(flatten([collection.__dask_keys__() for collection in collections]))
        return cls(collections[0].__dask_optimize__(tasks, keys) if optimize else tasks, keys)


def task_name(name: str) -> str:
    return f"zarrboost-{name}-{uuid.uuid4().hex}"


class _Call(Generic[Span, Result]):
    """A function with its span, closed so that Dask neither hashes nor searches the data inside."""

    def __init__(self, function: Callable[[Span], Result], span: Span) -> None:
        self._function, self._span = function, span

    def __call__(self, *values: object) -> Result:
        with allocators.reading():
            return self._function(self._span.with_inputs(values))


def delay(name: str, function: Callable[[Span], Result], span: Span) -> Delayed:
    """Give the lazy result of function(span)."""
    key, inputs = task_name(name), span.lazy_inputs()
    call = _Call(function, span.with_inputs([None] * len(inputs)))
    return dask.delayed(call, name=key, traverse=False)(*inputs, dask_key_name=key)


def follow(name: str, function: Callable[..., object], argument: object) -> Delayed:
    key = task_name(name)
    return dask.delayed(function, name=key, traverse=False)(argument, dask_key_name=key)


def is_at_hand(partition: Delayed) -> bool:
    """Tell whether a partition takes no work, as when its collection is persisted."""
    return not any(
        isinstance(node, Task) or (type(node) is tuple and node and callable(node[0]))
        for node in partition.__dask_graph__().values()
    )


def array_of(
    name: str, blocks: Mapping[tuple[int, ...], Delayed], chunks: Sequence[Sequence[float]], dtype: np.dtype
) -> da.Array:
    """Make a Dask array from a task for each block. Nested lists for `dask.array.block` would take far longer."""
    import dask.array as da

    name = task_name(name)
    layer: dict[Key, Key] = {(name, *index): task.key for index, task in blocks.items()}
    tasks = HighLevelGraph.from_collections(name, layer, list(blocks.values()))  # type: ignore[arg-type]
    return da.Array(tasks, name, chunks, dtype)


class Reducer(Generic[Rows, Accumulator, Summary, Result]):
    """What a graph's tasks do. Each group has a reduction, and a function that concludes from its total."""

    def __init__(
        self,
        reductions: Sequence[Reduction[Rows, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
    ) -> None:
        self.reductions, self.conclusions = reductions, conclusions

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex

    def merge(self, group: int, summaries: Iterable[Summary]) -> Summary:
        return functools.reduce(self.reductions[group].merge, summaries)

    def conclude(self, group: int, summaries: Iterable[Summary]) -> Result:
        return self.conclusions[group](self.merge(group, summaries))

    def merge_blocks(self, summaries: Array, block_id: tuple[int, int]) -> Array:
        return _block_of(self.merge(block_id[1], summaries[:, 0]))

    def conclude_blocks(self, summaries: Array, block_id: tuple[int]) -> Array:
        return _block_of(self.conclude(block_id[0], summaries[:, 0]))[0]

    def tree_reduce(self, summaries: da.Array) -> da.Array:
        """Reduce (tasks, groups) summaries to a result for each group, merging neighbours in their order."""
        name = f"{self.reductions[0].name}-merge"
        while summaries.shape[0] > FAN_IN:
            neighbours = summaries.rechunk((FAN_IN, 1), method="tasks")
            chunks = (1,) * neighbours.numblocks[0], neighbours.chunks[1]
            summaries = neighbours.map_blocks(self.merge_blocks, chunks=chunks, meta=_OBJECTS, name=task_name(name))
        return summaries.map_blocks(self.conclude_blocks, drop_axis=0, meta=np.empty(0, object), name=task_name(name))


class Pass(Reducer[Rows, Accumulator, Summary, Summary], Generic[Span, Rows, Accumulator, Summary]):
    """A reduction over the rows that `read` gives for each span of a source."""

    def __init__(
        self, reduction: Reduction[Rows, Accumulator, Summary], read: Callable[[Span], Iterable[Rows]]
    ) -> None:
        super().__init__([reduction], [unchanged])
        self._read = read

    def summarize_block(self, spans: Array) -> Array:
        with allocators.reading():
            return _block_of(self.reductions[0].summarize(self._read(spans[0, 0])))

    def map_blocks(self, spans: Sequence[Span]) -> da.Array:
        tasks: dict[tuple[int, ...], Delayed] = {
            (number, 0): delay("open", _block_of, span) for number, span in enumerate(spans)
        }
        table = array_of("spans", tasks, ((1,) * len(spans), (1,)), _OBJECTS.dtype)
        return table.map_blocks(self.summarize_block, meta=_OBJECTS, name=task_name(self.reductions[0].name))


class Round(Reducer[Rows, Accumulator, Summary, Result]):
    """Reductions over cached rows. `summarize` applies one to the rows of a task, for a group."""

    def __init__(
        self,
        reductions: Sequence[Reduction[Rows, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        summarize: Callable[[Reduction[Rows, Accumulator, Summary], int, int], Summary],
    ) -> None:
        super().__init__(reductions, conclusions)
        self.summarize = summarize

    def summarize_block(self, block_id: tuple[int, int]) -> Array:
        return _block_of(self.summarize(self.reductions[block_id[1]], *block_id))

    def map_blocks(self, n_tasks: int, workers: Sequence[str] | None = None) -> da.Array:
        """Make the (tasks, groups) array of summaries. `workers` pins each task to the worker that holds its rows."""
        import dask.array as da

        chunks = (1,) * n_tasks, (1,) * len(self.reductions)
        with dask.annotate(workers=lambda key: [workers[key[1]]]) if workers else nullcontext():
            return da.map_blocks(
                self.summarize_block, chunks=chunks, meta=_OBJECTS, name=task_name(self.reductions[0].name)
            )


def unchanged(summary: Summary) -> Summary:
    return summary


def _block_of(content: object) -> Array:
    block = np.empty((1, 1), object)
    block[0, 0] = content
    return block
