"""Losses and metrics by the names that CatBoost gives them, such as "Quantile:alpha=0.9"."""

from __future__ import annotations

import inspect
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from zarrboost import input_warnings
from zarrboost.errors import ParameterError, shorten, suggest
from zarrboost.kernels.cpu.transforms import exponentials
from zarrboost.losses import (  # noqa: F401  (for METRICS)
    classification,
    curves,
    distributions,
    hazards,
    measures,
    ranking,
    regression,
)
from zarrboost.losses.adapted import Adapted, logarithms_of_means, without_class_weights, without_weights
from zarrboost.losses.base import DECISIONS, LOGARITHMS, METRICS, PREDICTIONS, Loss, Metric
from zarrboost.losses.custom_metrics import SummedMetric, WholeMetric
from zarrboost.model.outputs import CUSTOM_LOSS, family, predicts_exponent, settings
from zarrboost.param_rules import OwnMetric

_OF_ANY_METRIC = re.compile(r"(?<=[:;])(use_weights|hints)=[^;]*")
_NEAREST = {  # to those of CatBoost's that we lack
    "MultiCrossEntropy": "MultiLogloss",
    "PairLogitPairwise": "PairLogit",
    "YetiRankPairwise": "YetiRank",
    "QueryCrossEntropy": "QuerySoftMax",
    "StochasticRank": "LambdaMart",
}
_Made = TypeVar("_Made", bound=Metric)


def make_loss(name: str) -> Loss:
    return _make(name, {known: kind for known, kind in METRICS.items() if issubclass(kind, Loss)}, "loss")


def make_metric(name: str | OwnMetric, class_weights: Sequence[float] | None = None) -> Metric:
    """Make a metric from its name. Any takes the setting use_weights, and CatBoost's hints, which change no result."""
    if not isinstance(name, str):
        return SummedMetric(name)
    kinds = METRICS | {"AUC": curves.RankingAUC} if settings(name).get("type") == "Ranking" else METRICS
    metric = _make(_OF_ANY_METRIC.sub("", name), kinds, "metric")
    if (answer := settings(name).get("use_weights", "true").lower()) not in ("true", "false", "rows"):
        raise ParameterError(f"The metric {name!r} has a bad setting: use_weights must be true, false or rows.")
    metric.name = name
    if answer == "rows" and class_weights:
        return Adapted(metric, reweigh=partial(without_class_weights, np.array(class_weights, np.float32)))
    return Adapted(metric, reweigh=without_weights) if answer == "false" else metric


def higher_is_better(metric: str) -> bool:
    return METRICS.get(family(metric), Metric).higher_is_better


def _make(name: str, kinds: dict[str, type[_Made]], what: str) -> _Made:
    if not isinstance(name, str) or family(name) not in kinds:
        raise ParameterError(f"The {what} {name!r} is not supported. {_nearest(family(str(name)), kinds)}")
    kind = kinds[family(name)]
    given, signature = settings(name), inspect.signature(kind)
    try:
        signature.bind(**given)
    except TypeError as error:
        known = (
            f"It takes {shorten(signature.parameters)}, as in Quantile:alpha=0.9"
            if signature.parameters
            else "It takes none"
        )
        raise ParameterError(f"The {what} {name!r} has the wrong settings ({error}). {known}.") from None
    try:
        made = kind(**given)
    except ValueError as error:
        raise ParameterError(f"The {what} {name!r} has a bad setting: {error}.") from None
    made.name = name
    return made


def _nearest(name: str, known: Iterable[str]) -> str:
    return f"The nearest is {_NEAREST[name]}." if name in _NEAREST else suggest(name, known)


class Scored(NamedTuple):
    """The model that metrics are to judge."""

    loss: str | None
    labels: str
    dimensions: int
    n_labels: int
    dividing_score: float = 0.0
    class_weights: Sequence[float] | None = None  # which are part of the rows' weights


def suitable_metrics(names: Sequence[str | OwnMetric], model: Scored, has_groups: bool) -> list[Metric]:
    """Make each of the named metrics once, adapted to take the model's raw scores."""
    made = (make_metric(name, model.class_weights) for name in names)
    metrics = list({metric.name: metric for metric in made}.values())
    for at, metric in enumerate(metrics):
        if family(model.loss) == "RMSEWithUncertainty" != family(metric.name) and not metric.own:
            metric = metrics[at] = Adapted(metric, operator.itemgetter(slice(1)))  # which judges the mean
            suits = metric.suits(model.labels, 1, model.n_labels)
        else:
            suits = metric.suits(model.labels, model.dimensions, model.n_labels)
        if isinstance(metric, SummedMetric) and not metric.gives_sums(model.dimensions, model.n_labels):
            metrics[at] = WholeMetric(metric.source)
        if not suits:
            raise ParameterError(
                f"The metric {metric.name} cannot score a model of {model.labels} with {model.dimensions} "
                "dimension(s). docs/losses.md lists those that can."
            )
        if metric.needs_groups and not has_groups:
            raise ParameterError(f"{metric.name} needs groups. Pass group_id for every data set that it scores.")
    return [metric if metric.own else _for_raw_scores(metric, model) for metric in metrics]


def _for_raw_scores(metric: Metric, model: Scored) -> Metric:
    if metric.takes == DECISIONS and model.dividing_score:
        return Adapted(metric, partial(np.add, -model.dividing_score))
    if metric.takes == PREDICTIONS and predicts_exponent(model.loss):
        return Adapted(metric, exponentials)
    if metric.takes == LOGARITHMS and not predicts_exponent(model.loss) and model.loss not in (None, CUSTOM_LOSS):
        return Adapted(metric, logarithms_of_means)
    return metric


def warn_if_undefined(by_name: Mapping[str, Sequence[float]], data_set: str) -> None:
    for name, curve in by_name.items():
        if curve and math.isnan(curve[-1]):
            kind = METRICS.get(family(name), Metric)
            lack = "no group has two different labels" if kind.needs_groups else "a class is absent"
            cause = lack if kind.costly or kind.needs_groups else "no row has weight, or a score is not finite"
            input_warnings.warn(
                f"{name} is undefined (NaN) on {data_set}, as {cause}. Use other rows, or another metric."
            )
