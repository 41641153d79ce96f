"""Train zarrboost, CatBoost, XGBoost and LightGBM on the same data and cores, in turn and repeated.

Every run is a new process. Preparation is the time before the first tree, and memory includes the table itself.
"""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss

import tables
from libraries import LIBRARIES, Clock, Settings
from processes import in_new_process, peak_megabytes

# Rows and features of a generated table, or None for a real one, and the settings.
CASES = {
    "binary": ((2_000_000, 50), Settings(2, 100, 6, 0.1)),
    "deep": ((2_000_000, 50), Settings(0, 100, 8, 0.1)),
    "classes": ((500_000, 50), Settings(7, 100, 6, 0.1)),
    "wide": ((100_000, 1_000), Settings(2, 100, 6, 0.1)),
    "california": (None, Settings(0, 500, 6, 0.08)),
    "letter": (None, Settings(26, 500, 6, 0.08)),
    "adult": (None, Settings(2, 500, 6, 0.08)),
    "amazon": (None, Settings(2, 500, 6, 0.08)),
    "flights": (None, Settings(0, 500, 6, 0.08)),
}


def measure(library: str, case: str, options: argparse.Namespace) -> dict[str, float]:
    shape, settings = CASES[case]
    settings = replace(settings, threads=options.threads, trees=options.trees or settings.trees)
    if shape:
        data = tables.synthetic(int(shape[0] * options.scale), shape[1], settings.classes)
    else:
        data = tables.real(options.data, case)
    importlib.import_module("zarrboost.estimators.base" if library == "zarrboost" else library)
    clock, start = Clock(), time.perf_counter()
    predict = LIBRARIES[library](data, settings, clock)
    total, memory = time.perf_counter() - start, peak_megabytes()
    trees = (clock.ticks[-1] - clock.ticks[0]) * settings.trees / (settings.trees - 1)
    predicted = np.asarray(predict(data.X_test), np.float64)
    if settings.classes:
        loss = log_loss(data.y_test, predicted / predicted.sum(1, keepdims=True) if predicted.ndim > 1 else predicted)
    else:
        loss = np.sqrt(np.mean((predicted - data.y_test) ** 2))
    return {"total": total, "preparation": total - trees, "trees": trees, "memory": memory, "loss": loss}


def report(case: str, runs: dict[str, list[dict[str, float]]]) -> None:
    medians = {name: {key: statistics.median(run[key] for run in own) for key in own[0]} for name, own in runs.items()}
    print(f"\n{case}: {CASES[case][1]}")
    print(f"{'':10} {'total s':>8} {'prepare s':>9} {'trees s':>8} {'peak MB':>8} {'held-out':>9} {'time / first':>12}")
    first = next(iter(medians.values()))["total"]
    for name, row in medians.items():
        print(
            f"{name:10} {row['total']:8.2f} {row['preparation']:9.2f} {row['trees']:8.2f} {row['memory']:8.0f} "
            f"{row['loss']:9.4f} {row['total'] / first:12.2f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["binary"], help=f"of {', '.join(CASES)}")
    parser.add_argument("--libraries", nargs="+", default=list(LIBRARIES), choices=LIBRARIES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--trees", type=int, help="in place of the case's own")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows of generated tables")
    parser.add_argument("--data", type=Path, help="the folder with the real tables' NAME.{train,test}.parquet")
    parser.add_argument("--compile", action="store_true", help="also time a first run, with no kernel compiled")
    options = parser.parse_args()
    for case in options.cases:
        if case not in CASES or (CASES[case][0] is None and options.data is None):
            parser.error(f"{case} is no case, or is a real table and needs --data")

    with tempfile.TemporaryDirectory() as empty:
        if options.compile:
            os.environ["NUMBA_CACHE_DIR"] = empty
        for case in options.cases:
            short = argparse.Namespace(**vars(options) | {"trees": 12, "scale": options.scale / 50})
            if "zarrboost" in options.libraries:
                first = in_new_process(measure, "zarrboost", case, short)["total"]  # compiles, if nothing has yet
                if options.compile:
                    print(
                        f"\nCompiling took {first - in_new_process(measure, 'zarrboost', case, short)['total']:.1f} s"
                    )
            runs: dict[str, list[dict[str, float]]] = {library: [] for library in options.libraries}
            for _ in range(options.repeats):
                for library in options.libraries:
                    runs[library].append(in_new_process(measure, library, case, options))
            report(case, runs)


if __name__ == "__main__":
    main()
