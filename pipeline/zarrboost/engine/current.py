"""Choosing the executor for a job."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

from zarrboost.engine.executor import Executor
from zarrboost.engine.graph import Graph
from zarrboost.engine.local import LocalExecutor
from zarrboost.errors import ParameterError
from zarrboost.kernels.devices import find_device
from zarrboost.params import clean

if TYPE_CHECKING:
    from distributed import Client


def current_executor(
    thread_count: object = None, memory_limit: object = None, task_type: object = None, devices: object = None
) -> Executor:
    """Give an executor on Dask's current client if there is one, or else on threads, for the user's parameters."""
    threads = clean("thread_count", thread_count) or CPU_COUNT
    limit = clean("memory_limit", memory_limit)
    on_gpu, number = clean("task_type", task_type) == "GPU", clean("devices", devices)
    if number is not None and not on_gpu:
        raise ParameterError("devices names a GPU, but task_type is 'CPU'. Set task_type='GPU', or leave it out.")
    gpu = (number or 0) if on_gpu else None
    if (client := _current_client()) is None:
        find_device(gpu)
        return LocalExecutor(threads, limit, gpu)
    if number is not None:
        raise ParameterError(
            "devices picks the GPU of a single process, but a cluster's workers each use their first. Leave it out, "
            "and start a worker per GPU, as dask-cuda does."
        )
    from zarrboost.engine.dask import DaskExecutor
    from zarrboost.engine.workers.cluster import Cluster

    cluster = Cluster(client, gpu)
    if on_gpu:
        cluster.workers()  # refuses those without one, before any row is read
    return DaskExecutor(threads, limit, gpu, cluster)


def computed(collection: Any) -> Any:
    """Compute a Dask collection, and on a cluster check and watch the workers as a pass does."""
    if not (executor := current_executor()).on_cluster:
        return collection.compute()
    return collection.compute(scheduler=lambda tasks, keys: executor.compute(Graph(tasks, keys)))


def _current_client() -> Client | None:
    if "distributed" not in sys.modules:  # then there can be none, and importing it costs time and memory
        return None
    from distributed import get_client

    try:
        client = get_client()
    except ValueError:
        return None
    # A forked child inherits the client, but not the thread that runs it.
    thread = getattr(getattr(client.loop, "asyncio_loop", None), "_thread_id", None)
    return client if thread is None or thread in sys._current_frames() else None
