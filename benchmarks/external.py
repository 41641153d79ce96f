"""From Parquet files to a model under a memory limit, beside no limit and XGBoost's external-memory mode."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import tables
from libraries import Settings, held_out_loss, xgboost_parameters
from processes import compare, peak_megabytes


def zarrboost(path: Path, settings: Settings, limit: str | None) -> dict[str, float]:
    from zarrboost import ZarrBoostClassifier

    model = ZarrBoostClassifier(
        iterations=settings.trees, learning_rate=settings.learning_rate, thread_count=2, memory_limit=limit, verbose=0
    )
    return timed(lambda: model.fit(path, "y").predict_proba)


def xgboost(path: Path, settings: Settings) -> dict[str, float]:
    import xgboost as xgb

    class Files(xgb.DataIter):
        def reset(self) -> None:
            self.left = sorted(path.iterdir())

        def next(self, input_data: Callable[..., None]) -> bool:
            batch, self.left = self.left[:5], self.left[5:]  # its manual asks for batches as large as will fit
            if batch:
                frame = pd.read_parquet(batch)
                input_data(label=frame.pop("y"), data=frame)
            return bool(batch)

    def fit() -> Any:
        files = Files(cache_prefix=str(path.with_name("cache")))
        files.reset()
        matrix = xgb.ExtMemQuantileDMatrix(files, max_bin=255, nthread=settings.threads)
        return xgb.train(xgboost_parameters(settings), matrix, settings.trees).inplace_predict

    return timed(fit)


def timed(fit: Callable[[], Any]) -> dict[str, float]:
    start = time.perf_counter()
    predict = fit()
    figures = {"fit s": time.perf_counter() - start, "peak MB": peak_megabytes()}
    X, y = next(tables.synthetic_blocks(100_000, 50, 2, seed=1))
    return figures | {"held-out": held_out_loss(2, y, predict(pd.DataFrame(X).add_prefix("f")))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--limit", default="600MB")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, settings = Path(folder, "table"), Settings(2, options.trees, 6, 0.1)
        tables.write_parquet(path, options.rows, 50, 2)
        calls = {
            f"zarrboost, {options.limit}": (zarrboost, path, settings, options.limit),
            "zarrboost, no limit": (zarrboost, path, settings, None),
            "xgboost, external memory": (xgboost, path, settings),
        }
        compare(f"{options.rows:,} rows from Parquet", calls, options.repeats)


if __name__ == "__main__":
    main()
