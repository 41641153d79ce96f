"""A long fit on two workers: whether anything grows with the trees, and what losing a worker near the end costs."""

from __future__ import annotations

import argparse
import os
import signal
import statistics
import time
from typing import Any

import numpy as np
import psutil
from distributed import Client

import tables
import zarrboost as zb


def megabytes() -> int:
    return psutil.Process().memory_info().rss // 10**6


class Meter:
    def __init__(self, client: Client, trees: int) -> None:
        self.client, self.trees, self.ticks = client, trees, []

    def after_iteration(self, info: Any) -> None:
        self.ticks.append(time.perf_counter())
        if info.iteration % 100 == 0:
            tasks = self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
            print(
                f"Tree {info.iteration}: {statistics.median(np.diff(self.ticks[-100:])) * 1e3:.0f} ms a tree, {tasks} "
                f"tasks, caller {megabytes()} MB, workers {list(self.client.run(megabytes).values())} MB",
                flush=True,
            )
        if info.iteration == self.trees - 1:
            os.kill(next(iter(self.client.run(os.getpid).values())), signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--trees", type=int, default=500)
    options = parser.parse_args()
    data = tables.synthetic(options.rows, 50, 2)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        meter = Meter(client, options.trees)
        zb.ZarrBoostClassifier(iterations=options.trees + 1, depth=6, verbose=0).fit(data.X, data.y, callbacks=[meter])
    before, lost = meter.ticks[-3] - meter.ticks[0], meter.ticks[-1] - meter.ticks[-3]
    print(f"{options.trees - 1} trees took {before:.0f} s, and two more after a worker was killed {lost:.1f} s")


if __name__ == "__main__":
    main()
