"""A metric of scores that are already in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu.transforms import softmax
from zarrboost.losses.base import CLASSES, NUMBERS, PROBABILITIES, TWO_CLASSES, HostRows
from zarrboost.losses.names import Scored, make_metric, suitable_metrics


def eval_metric(
    label: Any,
    approx: Any,
    metric: str,
    weight: Any = None,
    group_id: Any = None,
    group_weight: Any = None,
    thread_count: int = -1,
) -> list[float]:
    """A metric of raw scores in memory, as a list. Classes are numbered from 0.

    Scores are (rows, outputs), or the other way round where only that fits. Several labels may get a value each, and
    under "AUC:type=OneVsAll" so does each class.
    """
    labels, scores, weights = _arrays(label, approx, weight, group_weight)
    name = metric.replace(":type=PerClass", "")
    asked, several = make_metric(name), len(labels) > 1
    ids = np.zeros(len(label)) if group_id is None else np.asarray(group_id)
    starts = np.r_[0, np.flatnonzero(ids[1:] != ids[:-1]) + 1, len(ids)]
    if len(ids) != len(label) or (asked.needs_groups and len(set(ids.tolist())) < len(starts) - 1):
        raise InputError("group_id needs an entry for each row, and a group's rows must be contiguous. Sort by it.")
    kind = CLASSES if len(scores) > len(labels) and asked.suits(CLASSES, len(scores), 1) else asked.labels
    kind = PROBABILITIES if several and not asked.suits(kind, len(scores), len(labels)) else kind
    kind = TWO_CLASSES if kind == NUMBERS and not asked.suits(kind, len(scores), len(labels)) else kind
    highest = {CLASSES: len(scores) - 1, TWO_CLASSES: 1, PROBABILITIES: 1}.get(kind)
    if highest and asked.name != "NormalizedGini" and not 0 <= labels.min() <= labels.max() <= highest:
        raise InputError(f"{name} needs labels from 0 to {highest}. Number the classes in the order of classes_.")
    if kind == CLASSES and name == "AUC:type=OneVsAll":
        return [eval_metric(labels[0] == at, own, "AUC", weights)[0] for at, own in enumerate(softmax(scores))]
    if several and (name != metric or not asked.suits(kind, len(scores), len(labels))):
        return [eval_metric(*own, name, weights, group_id)[0] for own in zip(labels, scores, strict=True)]
    [made] = suitable_metrics([name], Scored(None, kind, len(scores), len(labels)), group_id is not None)
    return [made.value(made.summarize(scores, HostRows(labels, weights, starts)))]


def _arrays(label: Any, approx: Any, *factors: Any) -> tuple[Array, Array, Array]:
    """The labels, scores and weights, with the rows last."""
    try:
        labels, scores = np.atleast_2d(np.array(label, np.float32).T, np.array(approx, np.float64).T)
        scores = scores if scores.shape[1] == len(label) else scores.T
        weights = np.ones(len(label), np.float32)
        for factor in factors:
            weights *= np.array(1 if factor is None else factor, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"label, approx and any weights must be numbers, with an entry for each row ({error})."
        ) from None
    finite = all(np.isfinite(own).all() for own in (labels, scores, weights))
    if not (len(label) and scores.shape[1:] == labels.shape[1:] == weights.shape and finite and weights.min() >= 0):
        raise InputError("label, approx and any weights must be finite and of one length, and no weight negative.")
    return labels.copy(), scores.copy(), weights
