"""Held-out loss and CPU time without tuning, on one thread, beside the untuned peers' losses in defaults.json.

CatBoost's defaults are run again, since times compare only on one machine. Every fit is in a new process.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tables
from libraries import held_out_loss, with_categories
from processes import in_new_process, load_library

Predict = Callable[[Any], Any]
_PREFIXES = {"zarrboost": "ZarrBoost", "catboost": "CatBoost", "chimeraboost": "ChimeraBoost"}
_N_BAGS = 8


def like_catboost(library: str, data: tables.Split, classes: int, seed: int, **settings: Any) -> Predict:
    kind = getattr(import_module(library), _PREFIXES[library] + ("Classifier" if classes else "Regressor"))
    model = kind(**settings, thread_count=1, random_state=seed).fit(
        data.X, data.y, cat_features=data.categories or None
    )
    return model.predict_proba if classes else model.predict


def bag_of_lightgbm(library: str, data: tables.Split, classes: int, seed: int) -> Predict:
    """Average eight models, each of which stops early on its own eighth of the rows."""
    lgb, convert = import_module(library), with_categories(data)
    settings = {"learning_rate": 0.05, "num_leaves": 63, "reg_lambda": 1, "colsample_bytree": 0.8, "verbose": -1}
    kind = lgb.LGBMClassifier if classes else lgb.LGBMRegressor
    X, bags, models = convert(data.X), np.random.default_rng(seed).permutation(len(data.y)) % _N_BAGS, []
    for held in (bags == bag for bag in range(_N_BAGS)):
        model = kind(n_estimators=2000, early_stopping_rounds=50, n_jobs=1, **settings)
        models.append(model.fit(X[~held], data.y[~held], eval_X=X[held], eval_y=data.y[held]))
    return lambda X: np.mean([(own.predict_proba if classes else own.predict)(convert(X)) for own in models], axis=0)


CONTESTANTS: dict[str, tuple[str, Callable[..., Predict]]] = {
    "auto": ("zarrboost", partial(like_catboost, preset="auto", verbose=0)),
    "unblended": ("zarrboost", partial(like_catboost, preset="auto", blend=[], verbose=0)),
    "plain": ("zarrboost", partial(like_catboost, verbose=0)),
    "catboost": ("catboost", partial(like_catboost, verbose=0, allow_writing_files=False)),
    "chimeraboost-5": ("chimeraboost", partial(like_catboost, quality=5)),
    "lightgbm-bag": ("lightgbm", bag_of_lightgbm),
}
_SLOW_PEERS = ["chimeraboost-5", "lightgbm-bag"]


def measure(contestant: str, folder: Path, name: str, rows: int | None, seed: int) -> dict[str, float]:
    data = tables.real(folder, name)
    is_number = pd.read_parquet(folder / f"{name}.test.parquet", columns=["target"])["target"].dtype.kind in "fiu"
    classes = 0 if is_number and len(set(data.y)) > 2 else len(set(data.y))
    if rows:
        drawn = np.random.default_rng(seed).choice(len(data.y), rows, replace=False)
        data.X, data.y = data.X.iloc[drawn], data.y[drawn]
    library, train = CONTESTANTS[contestant]
    load_library(library)
    start = time.process_time()
    predict = train(library, data, classes, seed)
    seconds = time.process_time() - start
    return {contestant: held_out_loss(classes, data.y_test, predict(data.X_test)), f"{contestant} s": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="all in defaults.json unless given")
    parser.add_argument("--data", type=Path, required=True, help="the folder with defaults.json and the tables")
    parser.add_argument("--contestants", nargs="+", default=["auto", "plain", "catboost"], choices=CONTESTANTS)
    parser.add_argument("--rows", type=int, help="train on samples of so many rows, with three seeds")
    options = parser.parse_args()

    peers, found = json.loads((options.data / "defaults.json").read_text()), {}
    for name in options.tables or peers:
        runs = [
            in_new_process(measure, contestant, options.data, name, options.rows, seed)
            for seed in range(3 if options.rows else 1)
            for contestant in options.contestants
        ]
        found[name] = pd.DataFrame(runs).mean().to_dict()
        print(name, found[name], flush=True)
        if name in peers and not options.rows:
            losses = {peer: own["loss"] for peer, own in peers[name].items() if peer != "zarrboost"}
            losses |= {peer: found[name][peer] for peer in _SLOW_PEERS if peer in found[name]}
            found[name] |= {"best peer": min(losses, key=losses.__getitem__), "its loss": min(losses.values())}
    table = pd.DataFrame.from_dict(found, orient="index")
    for ours, theirs in ("auto", "its loss"), ("auto", "unblended"), ("plain", "catboost"):
        if {ours, theirs} <= set(table):
            ratios = table[name := f"{ours} / {theirs}"] = table[ours] / table[theirs]
            print(f"{name}: {np.exp(np.log(ratios).mean()):.4f} as a geometric mean, {ratios.max():.4f} at worst")
    print("CPU seconds in all:", table.filter(regex=" s$").sum().round(1).to_dict())
    print(table.to_string(float_format="{:.5g}".format))


if __name__ == "__main__":
    main()
