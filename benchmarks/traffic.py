"""Count the most bytes that any worker receives in a round, with halving and with the tree of sums alone.

Nothing is timed, so the workers are threads of this process. They still talk over TCP.
"""

from __future__ import annotations

import argparse
import math
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import pandas as pd
from distributed import Client

import tables
import zarrboost as zb
from zarrboost.engine.workers.direct import route
from zarrboost.engine.workers.direct.links import Call, Links
from zarrboost.engine.workers.direct.serialization import Frames


@contextmanager
def counting() -> Iterator[list[int]]:
    """Yield a list that gets, for each round, the most bytes of requests and replies into any one worker."""

    def count(worker: str, frames: Frames) -> Frames:
        with lock:
            received[worker] += sum(map(len, frames))
        return frames

    @contextmanager
    def counting_call(links: Links, worker: str, lease: str, request: Frames) -> Iterator[Call]:
        with calling(links, worker, lease, count(worker, request)) as call:
            link = call._link
            call._link = SimpleNamespace(receive=lambda: count(links.worker.address, link.receive()))
            yield call

    def counting_round(*arguments: Any) -> Any:
        received.clear()
        results = run(*arguments)
        most_bytes.append(max(received.values(), default=0))
        return results

    most_bytes, received, lock = [], Counter(), threading.Lock()
    calling, run = Links.calling, route.PeerRounds._run
    with patch.object(Links, "calling", counting_call), patch.object(route.PeerRounds, "_run", counting_round):
        yield most_bytes


def measure(workers: int, options: argparse.Namespace) -> dict[str, float]:
    data, figures = tables.synthetic(options.rows, options.features, 2), {}
    model = zb.ZarrBoostClassifier(iterations=options.trees, depth=options.depth, rounds="direct", verbose=0)
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=workers, threads_per_worker=1, memory_limit="8GB", **local):
        for way, least_bytes in ("halving", route._LEAST_HALVED_BYTES), ("tree", math.inf):
            with counting() as most_bytes, patch.object(route, "_LEAST_HALVED_BYTES", least_bytes):
                assert len(model.fit(data.X, data.y)._report.tasks) == workers, "Some workers had no rows."
            figures[f"{way}: largest round"] = max(most_bytes) / 1e6
            figures[f"{way}: a tree's rounds"] = sum(most_bytes) / options.trees / 1e6
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--trees", type=int, default=5)
    options = parser.parse_args()
    table = pd.DataFrame({workers: measure(workers, options) for workers in options.workers}).T
    print(f"The most MB into any worker, by workers\n{table.to_string(float_format='{:.2f}'.format)}")


if __name__ == "__main__":
    main()
