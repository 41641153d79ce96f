"""From Parquet to a model on local workers, beside as many threads in one process, xgboost.dask and lightgbm.dask."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import tables
from libraries import Settings, held_out_loss, lightgbm_parameters, xgboost_parameters
from processes import compare, in_new_process, load_library


class Contestant(NamedTuple):
    library: str = "zarrboost"
    threads_per_worker: int = 1  # 0 for no cluster
    rounds: str = "auto"
    memory_limit: str | None = None  # of each worker


class Case(NamedTuple):
    table: int | str  # the rows of a generated one, or the name of a real one
    trees: int
    contestants: tuple[str, ...]
    leaves: int = 0  # with which we grow as many trees as reach the loss of LightGBM's


CONTESTANTS = {
    "threads": Contestant(threads_per_worker=0),
    "workers": Contestant(),
    "16-thread workers": Contestant(threads_per_worker=16),
    "graph": Contestant(rounds="graph"),
    "600 MB": Contestant(memory_limit="600MB"),
    "xgboost": Contestant("xgboost.dask"),
    "lightgbm": Contestant("lightgbm.dask"),
}
CASES = {
    "floats": Case(1_000_000, 100, ("threads", "workers", "16-thread workers", "graph")),
    "flights": Case("flights", 100, ("threads", "workers")),
    "fremtpl": Case("fremtpl", 100, ("threads", "workers")),
    "peers": Case(1_000_000, 300, ("workers", "xgboost", "lightgbm")),
    "peers-large": Case(5_000_000, 300, ("workers", "xgboost", "lightgbm")),
    "leaves": Case(5_000_000, 100, ("workers", "600 MB", "threads", "lightgbm"), leaves=255),
}


def fit_ours(contestant: Contestant, path: Path, settings: Settings) -> Callable[[Any], Any]:
    import zarrboost as zb

    model = (zb.ZarrBoostClassifier if settings.classes else zb.ZarrBoostRegressor)(
        iterations=settings.trees,
        learning_rate=settings.learning_rate,
        thread_count=settings.threads,
        rounds=contestant.rounds,
        verbose=0,
        **settings.shape,
    ).fit(path, "y")
    return model.predict_proba if settings.classes else model.predict


def fit_peer(contestant: Contestant, path: Path, settings: Settings) -> Callable[[Any], Any]:
    """Both hold the table in memory, and need X and y in the same partitions."""
    import dask.dataframe as dd
    from distributed import get_client

    client, frame = get_client(), dd.read_parquet(path).persist()
    X, y = frame.drop(columns="y"), frame["y"]
    if contestant.library == "xgboost.dask":
        from xgboost import dask as xgb

        matrix = xgb.DaskQuantileDMatrix(client, X, y, max_bin=255)
        return xgb.train(client, xgboost_parameters(settings), matrix, settings.trees)["booster"].inplace_predict
    from lightgbm.dask import DaskLGBMClassifier

    model = DaskLGBMClassifier(client=client, n_estimators=settings.trees, **lightgbm_parameters(settings))
    return model.fit(X, y).to_local().predict_proba


def trees_to_reach(loss: float, folder: Path, settings: Settings) -> int:
    """Found on threads, which give the same model."""
    import zarrboost as zb

    model = zb.ZarrBoostClassifier(
        iterations=2 * settings.trees, learning_rate=settings.learning_rate, verbose=0, **settings.shape
    ).fit(folder / "table", "y")
    [losses] = model.eval_metrics(zb.Pool(folder / "held-out.parquet", "y"), ["Logloss"]).values()
    return next((trees for trees, own in enumerate(losses, 1) if own <= loss), len(losses))


def measure(contestant: Contestant, folder: Path, settings: Settings) -> dict[str, float]:
    workers, classes = settings.threads, settings.classes
    settings = settings if contestant.library == "zarrboost" else replace(settings, threads=1)
    held_out = pd.read_parquet(folder / "held-out.parquet")
    labels = held_out.pop("y").to_numpy()
    with ExitStack() as stack:
        if contestant.threads_per_worker:
            from distributed import Client

            size = {"n_workers": workers, "threads_per_worker": contestant.threads_per_worker}
            size |= {"memory_limit": contestant.memory_limit} if contestant.memory_limit else {}
            client = stack.enter_context(Client(**size, dashboard_address=None, host="127.0.0.1"))
            client.run(load_library, contestant.library)
        load_library(contestant.library)
        start = time.perf_counter()
        predict = (fit_ours if contestant.library == "zarrboost" else fit_peer)(contestant, folder / "table", settings)
        seconds = time.perf_counter() - start
        return {
            "fit s": seconds,
            "trees": settings.trees,
            "held-out": held_out_loss(classes, labels, predict(held_out)),
        }


def write(table: int | str, folder: Path, options: argparse.Namespace) -> int:
    """The training and the held-out rows. Returns the number of classes."""
    if isinstance(table, int):
        tables.write_parquet(folder / "table", int(table * options.scale), 50, 2)
        X, y = next(tables.synthetic_blocks(100_000, 50, 2, seed=1))
        pd.DataFrame(X).add_prefix("f").assign(y=y).to_parquet(folder / "held-out.parquet")
        return 2
    data = tables.real(options.data, table)
    (folder / "table").mkdir()
    data.X.assign(y=data.y).to_parquet(folder / "table/rows.parquet")
    data.X_test.assign(y=data.y_test).to_parquet(folder / "held-out.parquet")
    return 2 if len(set(data.y)) == 2 else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["floats"], help=f"of {', '.join(CASES)}")
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, help="in place of the case's own")
    parser.add_argument("--trees", type=int, help="in place of the case's own")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows of generated tables")
    parser.add_argument("--data", type=Path, help="the folder with the real tables' NAME.{train,test}.parquet")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.cases:
        if name not in CASES or (isinstance(CASES[name].table, str) and options.data is None):
            parser.error(f"{name} is no case, or is a real table and needs --data")
    for name in options.cases:
        table, trees, contestants, leaves = CASES[name]
        with tempfile.TemporaryDirectory() as temporary:
            classes = write(table, folder := Path(temporary), options)
            theirs = ours = Settings(classes, options.trees or trees, 6, 0.1, options.workers, leaves=leaves)
            in_new_process(measure, CONTESTANTS["threads"], folder, replace(ours, trees=2))  # compiles
            if leaves:
                loss = in_new_process(measure, CONTESTANTS["lightgbm"], folder, theirs)["held-out"]
                ours = replace(ours, trees=in_new_process(trees_to_reach, loss, folder, ours))
            entered = {label: CONTESTANTS[label] for label in options.contestants or contestants}
            calls = {
                label: (measure, own, folder, ours if own.library == "zarrboost" else theirs)
                for label, own in entered.items()
            }
            compare(f"{name}: from Parquet, {options.workers} workers or threads", calls, options.repeats)


if __name__ == "__main__":
    main()
