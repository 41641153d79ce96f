"""What a round costs on a cluster when it has almost no rows: by workers, and by the size of its histogram."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
from distributed import Client

import tables
from processes import in_new_process, load_library

ROUNDS_PER_TREE = 7  # six levels, and the leaves
_WARM_TREES = 10


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


class Meter:
    def __init__(self, client: Client, trees: int) -> None:
        self.client, self.trees, self.readings, self._own = client, trees, [], np.zeros(2)

    def read(self) -> None:
        """Asking every worker takes time and CPU, which are left out."""
        before = clocks()
        self.readings.append([*(before - self._own), sum(self.client.run(time.process_time).values())])
        self._own += clocks() - before

    def after_iteration(self, info: object) -> None:
        if info.iteration in (_WARM_TREES, self.trees):
            self.read()


@contextmanager
def cluster(workers: int) -> Iterator[Client]:
    """This process has the caller and the scheduler alone. There are no nannies, whose idling would crowd the cores."""
    with Client(n_workers=0, dashboard_address=None, host="127.0.0.1") as client, ExitStack() as stack:
        flags = ["--no-nanny", "--nthreads=1", "--memory-limit=1GB", "--host=127.0.0.1", "--no-dashboard"]
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "DASK_LOGGING__DISTRIBUTED": "error"}
        command = [sys.executable, "-m", "dask", "worker", client.scheduler.address, *flags]
        for _ in range(workers):
            stack.callback(stack.enter_context(subprocess.Popen(command, env=os.environ | settings)).terminate)
        client.wait_for_workers(workers, timeout=300)
        yield client


def halve_from(client: Client, least_bytes: int) -> None:
    def set_least() -> None:  # local, so that it is sent whole
        from zarrboost.engine.workers.direct import route

        route._LEAST_HALVED_BYTES = least_bytes

    client.run(set_least)


def measure(workers: int, features: int, options: argparse.Namespace) -> dict[str, float]:
    import zarrboost as zb

    data = tables.synthetic(options.rows, features, 0)
    with cluster(workers) as client:
        client.run(load_library, "zarrboost")
        if options.halve_from is not None:
            halve_from(client, options.halve_from)
        meter = Meter(client, options.trees)
        model = zb.ZarrBoostRegressor(iterations=options.trees + 1, depth=6, rounds=options.rounds, verbose=0)
        report = model.fit(data.X, data.y, callbacks=[meter])._report
        time.sleep(2)
        meter.read(), time.sleep(options.idle), meter.read()
    busy, _, idle = np.diff(meter.readings, axis=0)
    per_round = 1e3 / ((options.trees - _WARM_TREES) * ROUNDS_PER_TREE)
    at_rest = idle / idle[0] * busy[0]  # what the same processes use in that time without a fit
    return {
        "workers used": len(report.tasks),
        "wall": busy[0] * per_round,
        "caller and scheduler": busy[1] * per_round,
        "of which at rest": at_rest[1] * per_round,
        "each worker, less at rest": (busy[2] - at_rest[2]) * per_round / len(report.tasks),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 16])
    parser.add_argument("--features", type=int, nargs="+", default=[2, 50], help="each adds 22 KB to a mean histogram")
    parser.add_argument("--rounds", default="auto")
    parser.add_argument("--halve-from", type=int, help="the bytes from which sums are added by halving")
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--idle", type=float, default=5, help="seconds for which the cluster is watched at rest")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    runs = [
        {"features": features, "workers": workers, **in_new_process(measure, workers, features, options)}
        for _ in range(options.repeats)
        for features in options.features
        for workers in options.workers
    ]
    table = pd.DataFrame(runs).groupby(["features", "workers"]).median()
    print(f"Milliseconds a round: of the clock, and of CPU\n{table.to_string(float_format='{:.2f}'.format)}")


if __name__ == "__main__":
    main()
