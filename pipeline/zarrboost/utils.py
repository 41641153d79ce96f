"""The helpers of CatBoost's `utils`, under its names and in its forms."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zarrboost.api.catboost.pool import Pool
from zarrboost.api.classifier import BaseClassifier
from zarrboost.api.scoring import eval_metric
from zarrboost.arrays import Array
from zarrboost.errors import ParameterError
from zarrboost.param_rules import PROBABILITY
from zarrboost.params import clean

__all__ = [
    "create_cd",
    "eval_metric",
    "get_confusion_matrix",
    "get_fnr_curve",
    "get_fpr_curve",
    "get_roc_curve",
    "quantize",
    "select_threshold",
]

Curve = tuple[Array, Array, Array]
Positions = int | Iterable[int] | None


def create_cd(
    label: Positions = None,
    cat_features: Positions = None,
    *,
    weight: int | None = None,
    baseline: Positions = None,
    doc_id: int | None = None,
    group_id: int | None = None,
    subgroup_id: int | None = None,
    timestamp: int | None = None,
    auxiliary_columns: Positions = None,
    feature_names: Mapping[int, str] | None = None,
    output_path: str | os.PathLike[str] = "train.cd",
) -> None:
    """Write a file for `Pool(column_description=)`. Columns are given by position, and the others are numbers."""
    given = {"Label": label, "Categ": cat_features, "Weight": weight, "Baseline": baseline, "DocId": doc_id}
    given |= {"GroupId": group_id, "SubgroupId": subgroup_id, "Timestamp": timestamp, "Auxiliary": auxiliary_columns}
    listed = [
        (int(at), kind)
        for kind, own in given.items()
        if own is not None
        for at in (own if isinstance(own, Iterable) else [own])
    ]
    if len(kinds := dict(listed)) < len(listed):
        raise ParameterError("A column is given twice. Give each one role.")
    names = feature_names or {}
    lines = (f"{at}\t{kinds.get(at, 'Num')}\t{names.get(at, '')}\n" for at in sorted({*kinds, *names}))
    Path(output_path).write_text("".join(lines), "utf-8")


def quantize(
    data_path: Any,
    column_description: Any = None,
    *,
    delimiter: str | None = None,
    has_header: bool = False,
    thread_count: int = -1,
    **settings: Any,
) -> Pool:
    """Make a pool of a text file, and `quantize` it with these settings. The label is first unless described."""
    pool = Pool(data_path, column_description=column_description, delimiter=delimiter, has_header=has_header)
    if column_description is None:
        pool.label = pool.get_feature_names()[0]
    pool.quantize(**settings)
    return pool


def get_roc_curve(model: BaseClassifier, data: Any, thread_count: int = -1, plot: bool = False) -> Curve:
    """Find the false positive rates, the true positive rates and the thresholds, on a labelled pool."""
    fpr, tpr, thresholds = model.roc_curve(data, plot=plot).to_numpy().T
    return fpr, tpr, thresholds


def _curve(model: BaseClassifier | None, data: Any, curve: Curve | None) -> Curve:
    if curve is not None and data is None:
        fpr, tpr, thresholds = map(np.asarray, curve)
        return fpr, tpr, thresholds
    if curve is not None or model is None or data is None:
        raise ParameterError("Give either a model and its data, or a curve from get_roc_curve.")
    return get_roc_curve(model, data)


def get_fpr_curve(
    model: BaseClassifier | None = None,
    data: Any = None,
    curve: Curve | None = None,
    thread_count: int = -1,
    plot: bool = False,
) -> tuple[Array, Array]:
    """Find the thresholds, and the false positive rate at each."""
    fpr, _, thresholds = _curve(model, data, curve)
    if plot:
        from zarrboost.plots.diagnostics import line

        line(thresholds, fpr, "threshold", "false positive rate")
    return thresholds, fpr


def get_fnr_curve(
    model: BaseClassifier | None = None,
    data: Any = None,
    curve: Curve | None = None,
    thread_count: int = -1,
    plot: bool = False,
) -> tuple[Array, Array]:
    """Find the thresholds, and the false negative rate at each."""
    _, tpr, thresholds = _curve(model, data, curve)
    if plot:
        from zarrboost.plots.diagnostics import line

        line(thresholds, 1 - tpr, "threshold", "false negative rate")
    return thresholds, 1 - tpr


def select_threshold(
    model: BaseClassifier | None = None,
    data: Any = None,
    curve: Curve | None = None,
    FPR: float | None = None,
    FNR: float | None = None,
    thread_count: int = -1,
) -> float:
    """Find the lowest threshold within an `FPR`, the highest within an `FNR`, or else where the two rates meet."""
    if FPR is not None and FNR is not None:
        raise ParameterError("FPR and FNR exclude each other. Give only one.")
    fpr, tpr, thresholds = _curve(model, data, curve)
    if FPR is not None:
        return float(thresholds[fpr <= clean("FPR", FPR, PROBABILITY)][-1])
    if FNR is not None:
        return float(thresholds[1 - tpr <= clean("FNR", FNR, PROBABILITY)][0])
    return float(thresholds[np.abs(fpr - (1 - tpr)).argmin()])


def get_confusion_matrix(model: BaseClassifier, data: Any, thread_count: int = -1) -> Array:
    """Add up a labelled pool's weights by actual class, down, and by predicted class, across."""
    return model.confusion_matrix(data).to_numpy()
