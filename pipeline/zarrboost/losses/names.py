"""Losses and metrics by the names that CatBoost gives them, such as "Quantile:alpha=0.9"."""

from __future__ import annotations

import inspect
from typing import Any

from zarrboost.errors import ParameterError, shorten, suggest
from zarrboost.losses.base import Loss, Metric
from zarrboost.losses.classification import (
    F1,
    Accuracy,
    CrossEntropy,
    Logloss,
    MultiClass,
    MultiLogloss,
    Precision,
    Recall,
    TotalF1,
)
from zarrboost.losses.curves import AUC, PRAUC
from zarrboost.losses.ranking import NDCG, LambdaMart, QueryRMSE
from zarrboost.losses.regression import MAE, MAPE, R2, RMSE, Huber, MultiQuantile, MultiRMSE, Poisson, Quantile, Tweedie
from zarrboost.model.outputs import family

_LOSSES = {
    kind.__name__: kind
    for kind in (
        *(RMSE, MultiRMSE, MAE, Quantile, MultiQuantile, Huber, Poisson, Tweedie),
        *(Logloss, CrossEntropy, MultiLogloss, MultiClass, QueryRMSE, LambdaMart),
    )
}
_METRICS = _LOSSES | {
    kind.__name__: kind for kind in (AUC, PRAUC, Accuracy, Precision, Recall, F1, TotalF1, R2, MAPE, NDCG)
}


def make_loss(name: str) -> Loss:
    return _make(name, _LOSSES, "loss")


def make_metric(name: str) -> Metric:
    return _make(name, _METRICS, "metric")


def higher_is_better(metric: str) -> bool:
    return _METRICS.get(family(metric), Metric).higher_is_better


def _make(name: str, kinds: dict[str, Any], what: str) -> Any:
    if not isinstance(name, str) or family(name) not in kinds:
        raise ParameterError(f"The {what} {name!r} is not supported. {suggest(family(str(name)), kinds)}")
    kind = kinds[family(name)]
    settings = dict(pair.partition("=")[::2] for pair in name.partition(":")[2].split(";") if pair)
    signature = inspect.signature(kind)
    try:
        signature.bind(**settings)
    except TypeError as error:
        known = (
            f"It takes {shorten(signature.parameters)}, as in Quantile:alpha=0.9"
            if signature.parameters
            else "It takes none"
        )
        raise ParameterError(f"The {what} {name!r} has the wrong settings ({error}). {known}.") from None
    try:
        made = kind(**settings)
    except ValueError as error:
        raise ParameterError(f"The {what} {name!r} has a bad setting: {error}.") from None
    made.name = name
    return made


def suitable_metrics(names: list[str], labels: str, dimensions: int, has_groups: bool) -> list[Metric]:
    """The named metrics, each once, if they can score a model that takes its labels so."""
    metrics = [make_metric(name) for name in dict.fromkeys(names)]
    for metric in metrics:
        if not metric.suits(labels, dimensions):
            raise ParameterError(
                f"The metric {metric.name} cannot score a model of {labels} with {dimensions} dimension(s). "
                "docs/parameters.md lists those that can."
            )
        if metric.needs_groups and not has_groups:
            raise ParameterError(f"{metric.name} needs groups. Pass group_id for every data set that it scores.")
    return metrics
