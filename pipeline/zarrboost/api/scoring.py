"""Metrics of scores that are already in memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu.losses import survival
from zarrboost.kernels.cpu.transforms import softmax
from zarrboost.losses.base import CLASSES, NUMBERS, PROBABILITIES, TWO_CLASSES, HostRows, Loss, mean_of
from zarrboost.losses.hazards import has_event
from zarrboost.losses.names import Scored, make_loss, make_metric, suitable_metrics
from zarrboost.model.ensemble import Model
from zarrboost.model.outputs import classifies, family, settings
from zarrboost.pool.pairing import require_same_index_order
from zarrboost.pool.profiling.weights import HEAVIEST, LIGHTEST, unit_for


def eval_metric(
    label: Any,
    approx: Any,
    metric: str,
    weight: Any = None,
    group_id: Any = None,
    group_weight: Any = None,
    thread_count: int = -1,
) -> list[float]:
    """Work out a metric of raw scores in memory, as a list. Classes are numbered from 0.

    Scores are (rows, outputs), or the other way round where only that fits. Several labels may get a value each, and
    under "AUC:type=OneVsAll" so does each class.
    """
    given = {"label": label, "approx": approx, "weight": weight, "group_id": group_id, "group_weight": group_weight}
    require_same_index_order(given)
    if isinstance(label, pd.DataFrame) and isinstance(approx, pd.DataFrame) and set(label) == set(approx):
        approx = approx[label.columns]
    labels, scores, weights = _arrays(label, approx, weight, group_weight)
    name = metric.replace(":type=PerClass", "")
    asked = make_metric(name)
    several = len(labels) > 1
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


def usual_score(model: Model, label: Any, predicted: Any, weight: Any) -> float:
    """Give an estimator's `score`: the accuracy or R2, or what stands in for those under its loss. More is better."""
    from sklearn.metrics import accuracy_score, r2_score

    loss = family(model.loss)
    alpha = settings(model.loss).get("alpha", "0.5")
    if classifies(model):
        classes = np.asarray(label) > 0.5 if loss in ("CrossEntropy", "MultiLogloss") else label
        return float(accuracy_score(classes, predicted, sample_weight=weight))
    if loss == "RMSEWithUncertainty":
        predicted = np.asarray(predicted)[:, 0]
    is_off_centre = loss in ("Quantile", "MultiQuantile", "Expectile") and set(map(float, alpha.split(","))) != {0.5}
    if not is_off_centre and loss not in ("Cox", "SurvivalAft"):
        return float(r2_score(label, predicted, sample_weight=weight))

    labels, scores = (np.ascontiguousarray(np.atleast_2d(np.asarray(own, np.float64).T)) for own in (label, predicted))
    weights = np.ones(scores.shape[1]) if weight is None else np.asarray(weight, np.float64)
    if not labels.shape[1:] == scores.shape[1:] == weights.shape:
        raise InputError("The labels and any weights need an entry for each row.")
    weights = weights / weights.max()
    if loss == "Cox":
        return _concordance(np.abs(labels[0]), np.where(has_event(labels[0]), labels[0], np.inf), -scores[0], weights)
    if loss == "SurvivalAft":
        return _concordance(labels[0].clip(0), np.where(labels[1] < 0, np.inf, labels[1]), scores[0], weights)
    rows = HostRows(labels, weights.astype(np.float32), np.array([0, len(weights)]))
    return _share_explained(make_loss(f"{loss}:alpha={alpha}"), scores, rows)


def _share_explained(loss: Loss, scores: Array, rows: HostRows) -> float:
    best = loss.best_constant(np.array([mean_of(rows.label[0], rows.weight)]), rows.label[0], rows.weight)
    assert best is not None
    constant = best[:, None].repeat(scores.shape[1], axis=1)
    left, whole = (loss.value(loss.summarize(own, rows)) for own in (scores, constant))
    return 1 - left / whole if whole else float(left == 0)


def _concordance(earliest: Array, latest: Array, lateness: Array, weight: Array) -> float:
    """Give the share of the pairs of rows whose events are known to have come in turn that are predicted so."""
    ranks = np.unique(lateness, return_inverse=True)[1]
    # A row that is censored at the time of an event has outlived it.
    earliest = np.where(np.isinf(latest), np.nextafter(earliest, np.inf), earliest)
    in_order, pairs = survival.concordant_pairs(
        earliest, latest, np.argsort(earliest), np.argsort(latest), ranks, weight
    )
    if not pairs:
        raise InputError("The score needs an event that is known to come before another row's. Pass more rows.")
    return in_order / pairs


def _arrays(label: Any, approx: Any, *factors: Any) -> tuple[Array, Array, Array]:
    """Check the labels, scores and weights, and make arrays of them with the rows last."""
    try:
        labels, scores = np.atleast_2d(np.array(label, np.float64).T, np.array(approx, np.float64).T)
        scores = scores if scores.shape[1] == len(label) else scores.T
        weights = np.ones(len(label), np.float32)
        for factor in (np.array(own, np.float64) for own in factors if own is not None):
            largest = factor.max(initial=0.0)
            weights *= (factor if LIGHTEST <= largest <= HEAVIEST else factor / unit_for(largest)).astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"label, approx and any weights must be numbers, with an entry for each row ({error})."
        ) from None
    finite = all(np.isfinite(own).all() for own in (labels, scores, weights))
    if not (len(label) and scores.shape[1:] == labels.shape[1:] == weights.shape and finite and weights.min() >= 0):
        raise InputError("label, approx and any weights must be finite and of one length, and no weight negative.")
    return labels.copy(), scores.copy(), weights
