"""Losses and metrics by the names that CatBoost gives them, such as "Quantile:alpha=0.9"."""

from __future__ import annotations

import inspect
from typing import TypeVar

from zarrboost.errors import ParameterError, shorten, suggest
from zarrboost.losses import classification, curves, ranking, regression  # noqa: F401  (which fill METRICS)
from zarrboost.losses.base import METRICS, Loss, Metric
from zarrboost.model.outputs import family

_Made = TypeVar("_Made", bound=Metric)


def make_loss(name: str) -> Loss:
    return _make(name, {known: kind for known, kind in METRICS.items() if issubclass(kind, Loss)}, "loss")


def make_metric(name: str) -> Metric:
    return _make(name, METRICS, "metric")


def higher_is_better(metric: str) -> bool:
    return METRICS.get(family(metric), Metric).higher_is_better


def _make(name: str, kinds: dict[str, type[_Made]], what: str) -> _Made:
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
