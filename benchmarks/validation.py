"""Cross-validation beside one fit, and a grid search beside scikit-learn's over the same estimator, on two threads."""

from __future__ import annotations

import argparse
import time
from typing import Any

import tables
from processes import compare, load_library

GRID = {"depth": [4, 6], "learning_rate": [0.05, 0.15, 0.4], "l2_leaf_reg": [1, 30]}


def start(rows: int) -> tuple[Any, tables.Split]:
    load_library("zarrboost")
    import zarrboost as zb

    data = tables.synthetic(rows, 50, 2)
    zb.cv(
        zb.Pool(data.X[:2000], data.y[:2000]), loss_function="Logloss", iterations=200, depth=2, fold_count=2, verbose=0
    )
    return zb, data


def folds(count: int, rows: int, trees: int, patience: int | None) -> dict[str, float]:
    zb, data = start(rows)
    params = {
        "loss_function": "Logloss",
        "iterations": trees,
        "depth": 6,
        "learning_rate": 0.1,
        "thread_count": 2,
        "verbose": 0,
    }
    began = time.perf_counter()
    if count > 1:
        curve = zb.cv(zb.Pool(data.X, data.y), params, fold_count=count, early_stopping_rounds=patience)
        return {"all s": time.perf_counter() - began, "held-out": curve["test-Logloss-mean"].iloc[-1]}
    model = zb.ZarrBoostClassifier(**params).fit(data.X, data.y)
    seconds = time.perf_counter() - began
    return {
        "all s": seconds,
        "held-out": model.eval_metrics(zb.Pool(data.X_test, data.y_test), "Logloss")["Logloss"][-1],
    }


def search(way: str, rows: int, trees: int) -> dict[str, float]:
    from joblib import parallel_config
    from sklearn.metrics import log_loss
    from sklearn.model_selection import GridSearchCV, KFold

    zb, data = start(rows)
    splitter, abreast = KFold(3, shuffle=True, random_state=0), way in ("loky", "threading")
    model = zb.ZarrBoostClassifier(iterations=trees, thread_count=1 if abreast else 2, verbose=0)
    began = time.perf_counter()
    if way in ("ours", "halving"):
        best = model.grid_search(GRID, data.X, data.y, cv=splitter, halving=way == "halving")["params"]
    else:
        found = GridSearchCV(model, GRID, cv=splitter, scoring="neg_log_loss", n_jobs=1 + abreast)
        with parallel_config(way if abreast else "sequential"):
            found.fit(data.X, data.y)
        model, best = found.best_estimator_, found.best_params_
    seconds = time.perf_counter() - began
    if way == "loky":
        from joblib.externals.loky import get_reusable_executor

        get_reusable_executor().shutdown()
    return {"all s": seconds, **best, "held-out": log_loss(data.y_test, model.predict_proba(data.X_test))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["folds", "search"])
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--trees", type=int, help="300 for folds and 60 for a search, unless given")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    rows, trees = options.rows, options.trees or (300 if options.case == "folds" else 60)
    calls: dict[str, tuple[Any, ...]] = {
        "one fit": (folds, 1, rows, trees, None),
        "five folds": (folds, 5, rows, trees, None),
        "five that may stop early": (folds, 5, rows, trees, 50),
    }
    if options.case == "search":
        ways = {
            "grid_search": "ours",
            "with halving": "halving",
            "GridSearchCV": "in turn",
            "n_jobs=2": "loky",
            "n_jobs=2 on threads": "threading",
        }
        calls = {name: (search, way, rows, trees) for name, way in ways.items()}
    compare(f"{options.case}: {rows:,} x 50, {trees} trees", calls, options.repeats)


if __name__ == "__main__":
    main()
