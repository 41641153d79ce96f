"""From Parquet to a model on local workers, beside xgboost.dask and lightgbm.dask; and the cost of a round."""

from __future__ import annotations

import argparse
import importlib
import tempfile
import time
from pathlib import Path

import numpy as np

import tables
from libraries import Settings, held_out_loss, lightgbm_parameters, xgboost_parameters
from processes import compare, in_new_process


def load(module: str) -> None:
    importlib.import_module(module)


def train(library: str, path: Path, options: argparse.Namespace) -> dict[str, float]:
    import dask.dataframe as dd
    import pandas as pd
    from distributed import Client

    settings = Settings(2, options.trees, 6, 0.1, threads=1)
    X_test, y_test = next(tables.synthetic_blocks(100_000, 50, 2, seed=1))
    X_test = pd.DataFrame(X_test).add_prefix("f")
    with Client(n_workers=options.workers, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as client:
        module = "zarrboost.api.training" if library == "zarrboost" else f"{library}.dask"
        load(module)
        client.run(load, module)
        start = time.perf_counter()
        if library != "zarrboost":  # both hold the table in memory, and need X and y in the same partitions
            frame = dd.read_parquet(path).persist()
            X, y = frame.drop(columns="y"), frame["y"]
        if library == "zarrboost":
            import zarrboost as zb

            model = zb.ZarrBoostClassifier(iterations=settings.trees, learning_rate=settings.learning_rate, verbose=0)
            predict = model.fit(path, "y").predict_proba
        elif library == "xgboost":
            from xgboost import dask as xgb

            matrix = xgb.DaskQuantileDMatrix(client, X, y, max_bin=255)
            predict = xgb.train(client, xgboost_parameters(settings), matrix, settings.trees)["booster"].inplace_predict
        else:
            from lightgbm.dask import DaskLGBMClassifier

            model = DaskLGBMClassifier(client=client, n_estimators=settings.trees, **lightgbm_parameters(settings))
            predict = model.fit(X, y).to_local().predict_proba
        return {"fit s": time.perf_counter() - start, "held-out": held_out_loss(2, y_test, predict(X_test))}


def round_cost(partitions: int) -> str:
    """With so few rows, a round is all overhead. The workers' threads stand in for a cluster's."""
    import psutil
    from distributed import Client

    import zarrboost as zb

    class Meter:
        def after_iteration(self, *info: object) -> bool:
            readings.append((time.perf_counter(), time.process_time(), psutil.net_io_counters().bytes_sent))
            return True

    readings: list[tuple[float, float, int]] = []
    data = tables.synthetic(20_000, 50, 2)
    with Client(n_workers=2, threads_per_worker=partitions // 2, dashboard_address=None, memory_limit=0):
        # Threads that were short of memory would share the columns, in place of the rows.
        model = zb.ZarrBoostClassifier(iterations=12, memory_limit="1TB", verbose=0)
        report = model.fit(data.X, data.y, callbacks=[Meter()])._report
    assert report.tasks.total() == partitions * report.rounds
    wall, driver, sent = np.median(np.diff(readings[:-1], axis=0), axis=0) / 7  # six levels, and the leaves
    return (
        f"{partitions:4} partitions: {wall * 1e3:6.0f} ms a round, {driver * 1e3:5.0f} ms of CPU in the driver and "
        f"scheduler, {sent / 1e6:6.1f} MB sent by all processes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--libraries", nargs="+", default=["zarrboost", "xgboost", "lightgbm"])
    parser.add_argument("--partitions", type=int, nargs="+", help="measure a round with this many, instead")
    options = parser.parse_args()
    if options.partitions:
        for partitions in options.partitions:
            print(in_new_process(round_cost, partitions), flush=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        tables.write_parquet(path, options.rows, 50, 2)
        calls = {library: (train, library, path, options) for library in options.libraries}
        compare(f"{options.rows:,} rows from Parquet on {options.workers} workers", calls, options.repeats)


if __name__ == "__main__":
    main()
