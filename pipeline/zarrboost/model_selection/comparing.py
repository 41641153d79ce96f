"""Making sure that a search scores all of its candidates by one and the same measure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from zarrboost.errors import ParameterError, shorten
from zarrboost.model.outputs import predicts_exponent, settings
from zarrboost.params import Params
from zarrboost.train.setup.opening import Opened


def require_comparable(candidates: Sequence[Params]) -> None:
    """Refuse candidates whose scores would measure different things."""
    metrics = list(dict.fromkeys(str(params.eval_metric or params.loss_function) for params in candidates))
    if len(metrics) > 1:
        raise ParameterError(
            f"The candidates would be scored by different metrics: {shorten(metrics)}. Give all one eval_metric."
        )
    if len({repr(params.class_names) for params in candidates}) > 1:
        raise ParameterError("class_names decides what a metric measures, so it cannot be searched. Give all the same.")
    if _weigh_classes_differently(candidates) and not all(map(_counts_every_class, candidates)):
        raise ParameterError(
            "A candidate's class_weights has a zero, so it would be scored on fewer rows than the others. Give every "
            "class a weight above zero."
        )
    if isinstance(candidates[0].eval_metric, str | None):
        return
    links = {isinstance(params.loss_function, str) and predicts_exponent(params.loss_function) for params in candidates}
    if len(links) > 1 or _weigh_classes_differently(candidates):
        raise ParameterError(
            "Your own eval_metric gets each candidate's raw scores and class weights, which here differ in kind, so "
            "its values would not compare. Give one of our metrics by name."
        )


def comparable(params: Params, candidates: Sequence[Params], opened: Opened) -> Params:
    """Give a candidate a metric without class weights, if the candidates differ in those. Its own is still recorded."""
    if not _weigh_classes_differently(candidates):
        return params
    metric = str(params.eval_metric or opened.loss_for(params).name)
    if settings(metric).get("use_weights", "true").lower() != "true":
        return params
    name, _, given = metric.partition(":")
    kept = [setting for setting in given.split(";") if setting and not re.match(r"\s*use_weights", setting)]
    fair = f"{name}:{';'.join([*kept, 'use_weights=rows'])}"
    recorded = [metric] if params.eval_metric else []
    return replace(params, eval_metric=fair, custom_metric=[*recorded, *(params.custom_metric or ())])


def _weigh_classes_differently(candidates: Sequence[Params]) -> bool:
    return len({repr((params.class_weights, params.auto_class_weights or "None")) for params in candidates}) > 1


def _counts_every_class(params: Params) -> bool:
    weights = params.class_weights or []
    return all(weights.values() if isinstance(weights, dict) else weights)
