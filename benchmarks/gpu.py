"""Train on one GPU beside XGBoost's and CatBoost's GPU modes and our CPU path, from a NumPy array to a model.

It gives the time for the same trees, the time to a common held-out loss, and a profile by kernel. Each contestant has a
process of its own, which has imported its library, started CUDA and compiled before anything is timed.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import itertools
import os
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import tables
from libraries import LIBRARIES, Settings, as_preferred, held_out_loss
from processes import in_new_process

FEATURES, BLOCK_ROWS, STEP = 50, 100_000, 5


def write_table(folder: Path, n_rows: int) -> None:
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (n_rows, FEATURES))
    y = np.empty(n_rows, np.float32)

    def fill(start: int) -> None:
        rows = slice(start, start + BLOCK_ROWS)
        X[rows], y[rows] = next(tables.synthetic_blocks(len(y[rows]), FEATURES, 2, seed=2 + start))

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(fill, range(0, n_rows, BLOCK_ROWS)))
    np.save(folder / "y.npy", y)


@functools.cache
def table(folder: Path, library: str) -> tables.Split:
    held_out = next(tables.synthetic_blocks(BLOCK_ROWS, FEATURES, 2, seed=1))
    return tables.Split(as_preferred(library, np.load(folder / "X.npy")), np.load(folder / "y.npy"), *held_out)


def warm_up(folder: Path, library: str, settings: Settings) -> None:
    data = table(folder, library)
    LIBRARIES[library](replace(data, X=data.X[:500_000], y=data.y[:500_000]), replace(settings, trees=3))(data.X_test)


def train(folder: Path, library: str, settings: Settings, stages: list[int]) -> tuple[float, list[float]]:
    """The seconds, and the held-out loss after each number of trees."""
    data, start = table(folder, library), time.perf_counter()
    predict = LIBRARIES[library](data, settings)
    return time.perf_counter() - start, [held_out_loss(2, data.y_test, predict(data.X_test, n)) for n in stages]


def profile(folder: Path, library: str, settings: Settings) -> pd.DataFrame:
    import cupy

    from zarrboost.kernels.cuda.gpu import Gpu

    def timed(gpu: Gpu, file: str, name: str) -> Any:
        def launch(*arguments: Any, **keywords: Any) -> None:
            events[name].append(pair := (cupy.cuda.Event(), cupy.cuda.Event()))
            pair[0].record()
            find_kernel(gpu, file, name)(*arguments, **keywords)
            pair[1].record()

        return launch

    events, find_kernel = defaultdict(list), Gpu._kernel
    with patch.object(Gpu, "_kernel", timed):
        train(folder, library, settings, [])
    cupy.cuda.Device().synchronize()
    totals = {name: (len(own), sum(cupy.cuda.get_elapsed_time(*pair) for pair in own)) for name, own in events.items()}
    return pd.DataFrame(totals, ["launches", "ms"]).T.sort_values("ms", ascending=False)


@dataclass(frozen=True)
class Contestant:
    library: str
    gpu: bool
    folder: Path
    process: ProcessPoolExecutor

    def start(self, function: Any, settings: Settings, *more: Any) -> Any:
        return self.process.submit(function, self.folder, self.library, replace(settings, gpu=self.gpu), *more)

    def train(self, settings: Settings, stages: list[int] | None = None) -> tuple[float, list[float]]:
        return self.start(train, settings, stages or [settings.trees]).result()


def race(title: str, contestants: dict[str, Contestant], settings: dict[str, Settings], repeats: int) -> None:
    runs = [{name: own.train(settings[name]) for name, own in contestants.items()} for _ in range(repeats)]
    rows = {
        name: {
            "s": np.median([run[name][0] for run in runs]),
            "held-out": np.median([run[name][1] for run in runs]),
            "trees": own.trees,
            "size": own.leaves or own.depth,
            "rate": own.learning_rate,
            "all runs": " ".join(f"{run[name][0]:.3g}" for run in runs),
        }
        for name, own in settings.items()
    }
    figures = pd.DataFrame.from_dict(rows, orient="index")
    figures.insert(1, "times", figures["s"] / figures["s"].iloc[0])
    print(f"\n{title}\n{figures.to_string(float_format='{:.4g}'.format)}", flush=True)


def quickest(contestants: dict[str, Contestant], grid: list[Settings]) -> tuple[float, dict[str, Settings]]:
    """The lowest loss that all reach somewhere on the grid, and each one's quickest way to it."""
    stages = list(range(STEP, grid[0].trees + 1, STEP))
    curves = {name: {each: own.train(each, stages) for each in grid} for name, own in contestants.items() if own.gpu}
    target, ways = max(min(min(curve) for _, curve in own.values()) for own in curves.values()), {}
    for name, own in curves.items():
        guesses = {}
        for settings, (seconds, curve) in own.items():
            print(f"{name}, {settings.shape}, rate {settings.learning_rate}: {seconds:.3g} s, {min(curve):.4f}")
            if trees := next((n for n, loss in zip(stages, curve) if loss <= target), None):
                guesses[replace(settings, trees=trees)] = seconds * trees
        likeliest = sorted(guesses, key=guesses.__getitem__)[:2]
        ways[name] = min(likeliest, key=lambda settings: contestants[name].train(settings)[0])
    return target, ways | {"zarrboost, CPU": ways["zarrboost"]}


def has_gpu_mode(library: str) -> bool:
    try:
        module = importlib.import_module("catboost.utils" if library == "catboost" else library)
    except ImportError:
        return False
    return bool(module.get_gpu_device_count() if library == "catboost" else module.build_info()["USE_CUDA"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--trees", type=int, default=200, help="at most, on the way to the common loss")
    parser.add_argument("--depths", type=int, nargs="+", default=[6, 8, 10])
    parser.add_argument("--leaves", type=int, default=0, help="of Lossguide trees, in place of the depths")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.3, 0.6])
    options = parser.parse_args()

    same = Settings(2, min(100, options.trees), 6, 0.1, os.cpu_count() or 1, leaves=options.leaves)
    entries = {name: (name, True) for name in ("zarrboost", "xgboost", "catboost")}
    for name in "xgboost", "catboost":
        if not in_new_process(has_gpu_mode, name):
            print(f"{entries.pop(name)[0]} is left out, as no GPU mode of it is installed.")
    with ExitStack() as stack:
        write_table(folder := Path(stack.enter_context(tempfile.TemporaryDirectory())), options.rows)
        contestants = {
            name: Contestant(*entry, folder, stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))))
            for name, entry in (entries | {"zarrboost, CPU": ("zarrboost", False)}).items()
        }
        for started in [own.start(warm_up, same) for own in contestants.values()]:
            started.result()
        race("The same trees", contestants, dict.fromkeys(contestants, same), options.repeats)
        by_kernel = contestants["zarrboost"].start(profile, same).result()
        print(f"\nOur kernels in that fit\n{by_kernel.to_string(float_format='{:.0f}'.format)}\n", flush=True)
        grid = [
            replace(same, trees=options.trees, depth=depth, learning_rate=rate)
            for depth, rate in itertools.product([6] if options.leaves else options.depths, options.rates)
        ]
        target, ways = quickest(contestants, grid)
        race(f"To a held-out loss of {target:.4f}", contestants, ways, options.repeats)


if __name__ == "__main__":
    main()
