"""The default ranking loss beside LightGBM's lambdarank: time to an NDCG@10, and NDCG@10 over five folds.

NDCG has exponential gains, as LightGBM's does. Every timed fit is in a new process, on two threads, with binning.
"""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import tables
from processes import Clock, in_new_process, load_library, medians

METRIC = "NDCG:top=10;type=Exp"
_ROWS_PER_QUERY, _N_FEATURES, _N_FOLDS = 120, 136, 5
_LIGHTGBM = {"objective": "lambdarank", "num_threads": 2, "verbose": -1}  # which grows 100 trees of 31 leaves at 0.1
_OURS = {
    "no settings": {},
    "31 leaves at 0.1": {"grow_policy": "Lossguide", "max_leaves": 31, "learning_rate": 0.1, "iterations": 200},
    "31 leaves at 0.25": {"grow_policy": "Lossguide", "max_leaves": 31, "learning_rate": 0.25, "iterations": 100},
}


class Queries(NamedTuple):
    X: Any
    grades: Any
    ids: Any

    def only(self, rows: Any) -> Queries:
        return Queries(*(part[rows] for part in self))


def generated(n_rows: int, seed: int) -> Queries:
    """Five grades, of which the highest are rare, from the generated tables' noisy number."""
    X, y = map(np.concatenate, zip(*tables.synthetic_blocks(n_rows, _N_FEATURES, classes=0, seed=seed)))
    return Queries(X, np.searchsorted([0, 1.5, 3, 4], y), np.arange(n_rows) // _ROWS_PER_QUERY)


def lightgbm(train: Queries, **settings: Any) -> Any:
    import lightgbm as lgb

    sizes = np.unique(train.ids, return_counts=True)[1]
    return lgb.train(_LIGHTGBM | settings, lgb.Dataset(train.X, train.grades, group=sizes))


def ndcg(scores: Any, test: Queries) -> float:
    import zarrboost as zb

    return zb.utils.eval_metric(test.grades, scores, METRIC, group_id=test.ids)[0]


def time_peer(n_rows: int, settings: dict[str, Any]) -> dict[str, float]:
    train, test = generated(n_rows, 0), generated(n_rows // 2, 1)
    load_library("lightgbm")
    start = time.perf_counter()
    booster = lightgbm(train, **settings)
    return {"s": time.perf_counter() - start, "NDCG@10": ndcg(booster.predict(test.X), test)}


def time_ours(n_rows: int, settings: dict[str, Any], target: float) -> dict[str, float]:
    import zarrboost as zb

    train, test = generated(n_rows, 0), generated(n_rows // 2, 1)
    few = train.only(slice(50 * _ROWS_PER_QUERY))  # on which the kernels are compiled, or loaded
    zb.ZarrBoostRanker(grow_policy="Lossguide", iterations=2, verbose=0).fit(few.X, few.grades, group_id=few.ids)
    model, clock = zb.ZarrBoostRanker(thread_count=2, verbose=0, **settings), Clock()
    model.fit(train.X, train.grades, group_id=train.ids, callbacks=[clock])
    seconds = time.perf_counter() - clock.start
    curve = model.eval_metrics(zb.Pool(test.X, test.grades, group_id=test.ids), [METRIC])[METRIC]
    trees = next((trees for trees, value in enumerate(curve, 1) if value >= target), 0)
    reached = {"trees to the peer's": trees, "s to the peer's": clock.seconds[trees - 1] if trees else math.nan}
    return {"s": seconds, "NDCG@10": curve[-1], **reached}


def race(n_rows: int, repeats: int) -> None:
    runs: dict[str, list[dict[str, float]]] = {}
    for _ in range(repeats):
        runs.setdefault("LightGBM", []).append(theirs := in_new_process(time_peer, n_rows, {}))
        quantized = in_new_process(time_peer, n_rows, {"use_quantized_grad": True})
        runs.setdefault("LightGBM, quantized", []).append(quantized)
        for name, settings in _OURS.items():
            runs.setdefault(name, []).append(in_new_process(time_ours, n_rows, settings, theirs["NDCG@10"]))
    print(
        f"\n{n_rows:,} generated rows\n{medians(runs).to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True
    )


def cross_validate(folder: Path, name: str) -> None:
    """Print both libraries' mean NDCG@10 with no settings, over five folds of the queries of both parts."""
    import zarrboost as zb

    table = pd.concat(pd.read_parquet(folder / f"{name}.{part}.parquet") for part in ("train", "test"))
    ids, grades = pd.factorize(table.pop("group"))[0], table.pop("target").to_numpy()
    queries, found = Queries(table.to_numpy(), grades, ids), []
    for fold in range(_N_FOLDS):
        train, test = queries.only(ids % _N_FOLDS != fold), queries.only(ids % _N_FOLDS == fold)
        ours = zb.ZarrBoostRanker(thread_count=2, verbose=0).fit(train.X, train.grades, group_id=train.ids)
        found.append([ndcg(model.predict(test.X), test) for model in (ours, lightgbm(train))])
    print("{}: zarrboost {:.4f}, LightGBM {:.4f}".format(name, *np.mean(found, axis=0)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of the generated table")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--data", type=Path, help="the folder with mq2008 and lambdarank, to cross-validate on them")
    options = parser.parse_args()
    race(options.rows, options.repeats)
    for name in ["mq2008", "lambdarank"] if options.data else []:
        cross_validate(options.data, name)


if __name__ == "__main__":
    main()
