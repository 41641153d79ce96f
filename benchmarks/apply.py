"""Predictions, leaf statistics and SHAP values of one model in zarrboost and in CatBoost; and what a user waits for."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import tables
from libraries import as_preferred
from processes import compare, from_checkout, in_new_process, peak_megabytes


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def mixed_frame() -> tuple[Any, Any]:
    """Six columns of numbers and eight of text, and their label."""
    data = tables.synthetic(20_000, 14, 2)
    frame = pd.DataFrame(data.X).add_prefix("f")
    return frame.assign(**{name: frame[name].round(1).astype(str) for name in frame.columns[6:]}), data.y


def write_model(path: Path, trees: int) -> None:
    import zarrboost as zb

    data = tables.synthetic(100_000, 50, 2)
    zb.ZarrBoostClassifier(iterations=trees, depth=6, learning_rate=0.1, verbose=0).fit(data.X, data.y).save_model(path)
    mixed = zb.ZarrBoostClassifier(iterations=trees, depth=6, learning_rate=0.1, verbose=0).fit(*mixed_frame()[:2])
    mixed.save_model(path.with_stem("mixed"))


def measure(library: str, path: Path, options: argparse.Namespace) -> dict[str, float]:
    data, paths = tables.synthetic(options.rows, 50, 2), (path, path.with_stem("mixed"))
    row = mixed_frame()[0].iloc[:1]
    if library == "zarrboost":
        from zarrboost import Pool, load_model

        (model, mixed), threads = (load_model(own).set_params(thread_count=2) for own in paths), {}
    else:
        from catboost import CatBoostClassifier, Pool

        model, mixed = (CatBoostClassifier().load_model(str(own), "json") for own in paths)
        threads = {"thread_count": 2}

    def predict(X: Any) -> Any:
        return model.predict(X, prediction_type="RawFormulaVal", **threads)

    def importance(X: Any, kind: str) -> Any:
        return model.get_feature_importance(Pool(X, data.y[: len(X)]), type=kind, **threads)

    X, part, few, one = (as_preferred(library, data.X[:n]) for n in (options.rows, options.shap_rows, 100, 1))
    predict(few), importance(few, "PredictionValuesChange"), importance(few, "ShapValues")  # loads the kernels
    return {
        "predict s": seconds(lambda: predict(X)),
        "leaf statistics s": seconds(lambda: importance(X, "PredictionValuesChange")),
        "SHAP s": seconds(lambda: importance(part, "ShapValues")),
        "one row ms": 1e3 * seconds(lambda: predict(one), 500),
        "mixed row ms": 1e3 * seconds(lambda: mixed.predict(row, prediction_type="RawFormulaVal", **threads), 500),
        "peak MB": peak_megabytes(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--shap-rows", type=int, default=100_000)
    parser.add_argument("--trees", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also time the zarrboost of another checkout")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        in_new_process(write_model, path, options.trees)
        calls = {library: (measure, library, path, options) for library in ("zarrboost", "catboost")}
        if options.against:
            calls["the other checkout"] = from_checkout, options.against, measure, "zarrboost", path, options
        compare(f"{options.trees} trees, {options.rows:,} rows, SHAP on {options.shap_rows:,}", calls, options.repeats)
    command = [sys.executable, "-m", "zarrboost", "--help"]
    print(f"zarrboost --help: {seconds(lambda: subprocess.run(command, capture_output=True, check=True), 5):.2f} s")


if __name__ == "__main__":
    main()
