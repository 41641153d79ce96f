"""Metrics of a finished model on a labelled table, after each of some numbers of trees."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zarrboost.apply.applier import open_for
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.engine import passes
from zarrboost.engine.cache import add_summaries
from zarrboost.engine.runtime import Runtime
from zarrboost.errors import InputError
from zarrboost.losses import names
from zarrboost.losses.base import CLASSES, NUMBERS, PROBABILITIES, TWO_CLASSES, Metric
from zarrboost.model.ensemble import Model
from zarrboost.model.outputs import predicts_each_label
from zarrboost.pool import groups
from zarrboost.pool.batches import Span
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.labels import Target
from zarrboost.pool.pool import Pool

_COSTLY_STAGES_PER_PASS = 16


class Rows(NamedTuple):
    """Whole groups of rows, ready to be scored."""

    bins: Array
    baseline: Array
    label: Array
    weight: Array
    group_starts: Array


def open_labelled(
    model: Model, forest: Forest, pool: Pool, runtime: Runtime, metric_names: list[str], row_bytes: int = 0
) -> tuple[Dataset, list[Metric]]:
    by_group = any(names.make_metric(name).needs_groups for name in metric_names)
    roles = ["label", "weight", "group_weight", "baseline", *["group_id"] * by_group]
    dataset = open_for(model, forest, pool, runtime, roles, row_bytes=row_bytes)
    labels = NUMBERS if model.classes is None else CLASSES if model.dimensions > 1 else TWO_CLASSES
    labels = PROBABILITIES if predicts_each_label(model.loss) else labels
    metrics = names.suitable_metrics(metric_names, labels, model.dimensions, bool(dataset.width("group_id")))
    width = (
        model.dimensions
        if any(getattr(metric, "many_labels", False) for metric in metrics) or labels == PROBABILITIES
        else 1
    )
    if dataset.width("label") != width:
        raise InputError(
            f"The label needs {width} column(s), but has {dataset.width('label')}. Pass Pool(X, y), or --label."
        )
    if not dataset.n_rows:
        raise InputError("Metrics need rows, but the table has none.")
    if by_group:
        groups.require_contiguous(dataset)
    return dataset, metrics


def labelled_rows(forest: Forest, target: Target, span: Span) -> Iterator[Rows]:
    for run in groups.runs(span, span.reading.batch_rows):
        parts = [
            (
                forest.binarizer.bins(batch),
                batch.baseline() if batch.has("baseline") else np.zeros((1, batch.n_rows)),
                *target.encode(batch),
            )
            for batch in run.batches
        ]
        bins, baseline, label, weight = (np.concatenate(own, axis=-1) for own in zip(*parts))
        yield Rows(bins, baseline, label, weight, run.group_starts)


def evaluate(
    model: Model, forest: Forest, pool: Pool, runtime: Runtime, metric_names: list[str], period: int
) -> dict[str, list[float]]:
    """Each metric after the forest's first tree, every `period` trees from there, and its last; with 0, only that."""
    dataset, metrics = open_labelled(model, forest, pool, runtime, metric_names)
    ends = sorted({*range(1, len(forest.trees), period), len(forest.trees)}) if period else [len(forest.trees)]
    at_once = _COSTLY_STAGES_PER_PASS if any(metric.costly for metric in metrics) else len(ends)
    spans, curves = groups.whole_spans(dataset), []
    for first in range(0, len(ends), at_once):
        task = partial(_summarize, forest, Target.of(model), metrics, ends[first : first + at_once])
        summaries = passes.map_reduce(dataset.runtime, "metrics", task, add_summaries, spans)
        curves += [[metric.value(summary) for metric, summary in zip(metrics, stage)] for stage in summaries]
    return {metric.name: list(curve) for metric, curve in zip(metrics, zip(*curves))}


def _summarize(forest: Forest, target: Target, metrics: Sequence[Metric], ends: list[int], span: Span) -> Any:
    totals: list[Any] = [None] * len(ends)
    for rows in labelled_rows(forest, target, span):
        scores = rows.baseline
        for stage, (start, end) in enumerate(itertools.pairwise([0, *ends])):
            scores = np.ascontiguousarray(scores + forest.between(start, end).raw_predictions(rows.bins).T)
            totals[stage] = add_summaries(totals[stage], [metric.summarize(scores, rows) for metric in metrics])
    return totals
