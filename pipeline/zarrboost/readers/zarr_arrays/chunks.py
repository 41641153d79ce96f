"""The sizes of a Zarr array's chunks, and decoding them.

A local array's are decoded in the thread that asks for them. Zarr would use a pool of threads, each of which keeps
buffers the size of a chunk in a heap of its own. We already run a task for each core.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from typing import Any, TypeVar, cast

import zarr
from zarr.storage import LocalStore

from zarrboost.arrays import Array

_Result = TypeVar("_Result")


class _InThisThread(ThreadPoolExecutor):
    def submit(self, function: Callable[..., _Result], /, *arguments: object, **keywords: object) -> Future[_Result]:
        done: Future[_Result] = Future()
        done.set_result(function(*arguments, **keywords))
        return done


def allowing_uneven_chunks() -> AbstractContextManager[object]:
    """Give a context in which Zarr opens arrays whose chunks differ in size, which it does only on request."""
    return zarr.config.set({"array.rectilinear_chunks": True})


def largest_chunk(array: Any) -> tuple[int, ...]:
    """Give the shape that holds any of the chunks that are decoded whole."""
    try:
        return array.chunks
    except NotImplementedError:  # as Zarr says of uneven ones
        return tuple(max(lengths, default=1) for lengths in array.read_chunk_sizes)


def stored_starts(array: Any) -> list[Sequence[int]]:
    """For each axis, give where each stored object begins, which is a shard or a chunk."""
    try:
        return [range(0, size, max(step, 1)) for size, step in zip(array.shape, array.shards or array.chunks)]
    except NotImplementedError:
        return [[0, *itertools.accumulate(lengths)][:-1] for lengths in array.write_chunk_sizes]


def read_rows(array: zarr.Array, rows: slice) -> Array:
    # Other stores have connections that belong to Zarr's own event loop.
    if not isinstance(array.store, LocalStore) or _in_an_event_loop():
        return cast(Array, array[rows])
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(_InThisThread())
        return cast(Array, loop.run_until_complete(zarr.AsyncArray(array.metadata, array.store_path).getitem(rows)))


def _in_an_event_loop() -> bool:
    """Tell whether this thread runs an event loop, as a notebook's main thread does."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
