"""Decoding a local Zarr array's chunks in the thread that asks for them.

Zarr would use a pool of threads, each of which keeps buffers the size of a chunk in a heap of its own. We already run
a task for each core.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar, cast

import zarr
from zarr.storage import LocalStore

from zarrboost.arrays import Array

_Result = TypeVar("_Result")


class _InThisThread(ThreadPoolExecutor):
    def submit(self, function: Callable[..., _Result], /, *arguments: object, **keywords: object) -> Future[_Result]:
        done: Future[_Result] = Future()
        done.set_result(function(*arguments, **keywords))
        return done


def read_rows(array: zarr.Array, rows: slice) -> Array:
    # Other stores have connections that belong to Zarr's own event loop.
    if not isinstance(array.store, LocalStore) or _in_an_event_loop():
        return cast(Array, array[rows])
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(_InThisThread())
        return cast(Array, loop.run_until_complete(zarr.AsyncArray(array.metadata, array.store_path).getitem(rows)))


def _in_an_event_loop() -> bool:
    """As a notebook's main thread is."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
