"""What is left on a cluster after many fits."""

import gc
import os
import threading
from collections import Counter

import psutil
import pytest

from support import fitted, slow, table, wait_until

_DASKS_OWN = 2  # descriptors that come and go with a worker's heartbeats


def left_on_workers(client):
    """Return each worker's open descriptors, and all else that fits have left there or on the scheduler."""

    def look(dask_worker):
        dask_worker.rpc.collect()  # closes Dask's idle connections
        descriptors = psutil.Process().num_fds()  # before the collector can close any
        gc.collect()
        kinds = Counter(map(type, gc.get_objects()))
        left = [kind.__name__ for kind in kinds if str(kind.__module__).startswith(modules)]
        names = [*(thread.name for thread in threading.enumerate()), *dask_worker.handlers, *dask_worker.state.tasks]
        return descriptors, left + [name for name in names if "zarrboost" in str(name)]

    def look_at_scheduler(dask_scheduler):
        dask_scheduler.rpc.collect()
        return list(dask_scheduler.tasks)

    async def close_idle_connections():
        client.rpc.collect()

    modules = (
        "zarrboost.engine.workers",
        "zarrboost.engine.cache",
        "zarrboost.train.coordinator",
        "zarrboost.train.state",
    )
    client.sync(close_idle_connections)
    tasks, found = client.run_on_scheduler(look_at_scheduler), client.run(look)
    descriptors = {worker: count for worker, (count, _) in found.items()}
    return descriptors, tasks + [name for _, left in found.values() for name in left]


@pytest.mark.skipif(os.name != "posix", reason="descriptors are POSIX's")
@pytest.mark.parametrize(("rounds", "n_fits"), [("direct", 4), slow("direct", 100), slow("graph", 100)])
def test_fits_leave_nothing_behind(rounds, n_fits, client, always_halving):
    def fit():
        return fitted("RMSE", table(categories=True), iterations=2, depth=2, rounds=rounds)

    def is_as_before():
        descriptors, left[:] = left_on_workers(client)
        left.extend(f"{count} descriptors" for at, count in descriptors.items() if count > before[at] + _DASKS_OWN)
        return not left

    fit()
    (before, _), left = left_on_workers(client), []
    models = [fit() for _ in range(n_fits)]
    assert all(len(model._report.tasks) == 3 and model._report.route == rounds for model in models)
    try:
        wait_until(is_as_before, 60)
    finally:
        assert not left
