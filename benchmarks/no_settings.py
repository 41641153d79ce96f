"""Large tables with no settings, beside one plain setting of LightGBM's and beside our symmetric trees.

Every fit is in a new process, on two threads from a DataFrame. Times include binning and leave out imports.
"""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path
from typing import Any

import tables
from libraries import Settings, held_out_loss, lightgbm
from processes import Clock, in_new_process, load_library, medians

TABLES = ["covertype", "credit", "flights", "fremtpl", "tennis", "weather"]


def load(name: str, options: argparse.Namespace) -> tuple[tables.Split, int]:
    """Give a table and its number of classes, which is 0 for regression."""
    if name == "generated":
        return tables.synthetic(options.rows, 20, classes=2), 2
    data = tables.real(options.data, name)
    n_labels = len(set(data.y))
    return data, n_labels if n_labels < 10 else 0


def peer(name: str, options: argparse.Namespace) -> dict[str, float]:
    data, classes = load(name, options)
    load_library("lightgbm")
    start = time.perf_counter()
    predict = lightgbm(data, Settings(classes, trees=300, depth=0, learning_rate=0.1, leaves=255))
    seconds = time.perf_counter() - start
    return {"loss": held_out_loss(classes, data.y_test, predict(data.X_test)), "s": seconds}


def ours(name: str, options: argparse.Namespace, settings: dict[str, Any], target: float) -> dict[str, float]:
    import zarrboost as zb

    data, classes = load(name, options)
    load_library("zarrboost")
    model = (zb.ZarrBoostClassifier if classes else zb.ZarrBoostRegressor)(thread_count=2, verbose=0, **settings)
    clock = Clock()
    model.fit(data.X, data.y, callbacks=[clock])
    seconds = time.perf_counter() - clock.start
    [curve] = model.eval_metrics(zb.Pool(data.X_test, data.y_test), ["Logloss" if classes else "RMSE"]).values()
    reached = next((at for at, loss in zip(clock.seconds, curve) if loss <= target), math.nan)
    return {"loss": curve[-1], "s": seconds, "trees": model.tree_count_, "s to the peer's loss": reached}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES, help="real ones, or generated")
    parser.add_argument("--data", type=Path, help="the folder with the real tables' NAME.{train,test}.parquet")
    parser.add_argument("--rows", type=int, default=2_000_000, help="of the generated table")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    for name in options.tables:
        runs: dict[str, list[dict[str, float]]] = {"LightGBM": [], "no settings": [], "depth=6": []}
        for _ in range(options.repeats):
            runs["LightGBM"].append(theirs := in_new_process(peer, name, options))
            runs["no settings"].append(in_new_process(ours, name, options, {}, theirs["loss"]))
            runs["depth=6"].append(in_new_process(ours, name, options, {"depth": 6}, theirs["loss"]))
        print(f"\n{name}\n{medians(runs).to_string(float_format='{:.5g}'.format, na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
