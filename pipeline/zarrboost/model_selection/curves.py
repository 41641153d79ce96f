"""The folds' learning curves, taken together. A fold that ends early keeps its last score."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.ensemble import History


def _by_fold(histories: Sequence[History], data_set: str, metric: str) -> Array:
    curves = [history[data_set][metric] for history in histories]
    longest = max(map(len, curves))
    return np.array([curve + curve[-1:] * (longest - len(curve)) for curve in curves])


def extend_means(means: History, histories: Sequence[History]) -> None:
    """Append to each curve of `means` the folds' mean after one more tree."""
    for data_set, curves in histories[0].items():
        for metric in curves:
            mean = means.setdefault(data_set, {}).setdefault(metric, [])
            of_folds = [history[data_set][metric] for history in histories]
            mean.append(sum(curve[min(len(mean), len(curve) - 1)] for curve in of_folds) / len(of_folds))


def mean_curves(histories: Sequence[History]) -> History:
    return {
        data_set: {metric: _by_fold(histories, data_set, metric).mean(axis=0).tolist() for metric in curves}
        for data_set, curves in histories[0].items()
    }


def table_of(histories: Sequence[History]) -> dict[str, list[float]]:
    """Tabulate the mean and the deviation of the folds' curves, under CatBoost's column names."""
    columns: dict[str, list[float]] = {}
    for metric in histories[0]["validation"]:
        for prefix, data_set in ("test", "validation"), ("train", "learn"):
            if metric in histories[0][data_set]:
                curves = _by_fold(histories, data_set, metric)
                spread = curves.std(axis=0, ddof=1) if len(curves) > 1 else np.full(curves.shape[1], np.nan)
                columns[f"{prefix}-{metric}-mean"] = curves.mean(axis=0).tolist()
                columns[f"{prefix}-{metric}-std"] = spread.tolist()
    return {"iterations": list(range(len(next(iter(columns.values()))))), **columns}
