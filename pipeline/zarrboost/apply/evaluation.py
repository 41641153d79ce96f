"""Metrics of a finished model on a labelled table, after each of some numbers of trees."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from zarrboost.apply.applier import Applier, BlockReader
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.engine.reduction import Sum, add_up
from zarrboost.errors import InputError
from zarrboost.losses import names
from zarrboost.losses.base import CLASSES, NUMBERS, PROBABILITIES, TWO_CLASSES, Metric, MetricSums
from zarrboost.model.outputs import dividing_score, label_columns, predicts_each_label
from zarrboost.param_rules import OwnMetric
from zarrboost.pool import groups
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target

_COSTLY_STAGES_PER_PASS = 16


def open_labelled(
    applier: Applier, pool: Pool, metric_names: Sequence[str | OwnMetric], row_bytes: int = 0
) -> tuple[Dataset, list[Metric]]:
    model = applier.model
    by_group = any(names.make_metric(name).needs_groups for name in metric_names)
    roles = ["label", "weight", "group_weight", "baseline", *["group_id"] * by_group]
    dataset = applier.open(pool, roles, row_bytes=row_bytes)
    labels = NUMBERS if model.classes is None else CLASSES if model.dimensions > 1 else TWO_CLASSES
    labels = PROBABILITIES if predicts_each_label(model.loss) else labels
    width = dataset.width("label") if model.loss is None and dataset.width("label") == 1 else label_columns(model)
    scored = names.Scored(model.loss, labels, model.dimensions, width, dividing_score(model), model.class_weights)
    metrics = names.suitable_metrics(metric_names, scored, bool(dataset.width("group_id")))
    if dataset.width("label") != width:
        raise InputError(
            f"The label needs {width} column(s), but has {dataset.width('label')}. Pass Pool(X, y), or --label."
        )
    if not dataset.n_rows:
        raise InputError("Metrics need rows, but the table has none.")
    if by_group:
        groups.require_contiguous(dataset)
    return dataset, metrics


def start_scores(block: Block) -> Array:
    """Give the baseline, or zeros, to which the block's raw predictions (dimensions, rows) are added."""
    return block.baseline if len(block.baseline) else np.zeros((1, block.n_rows))


@dataclass(frozen=True)
class StagedMetrics(Sum[Block, list[MetricSums]]):
    """The sums of the metrics after each number of trees in `ends`."""

    forest: Forest
    metrics: Sequence[Metric]
    ends: list[int]
    name = "metrics"

    def start(self) -> list[MetricSums]:
        return [[None] * len(self.metrics) for _ in self.ends]

    def add(self, stages: list[MetricSums], block: Block) -> list[MetricSums]:
        scores = start_scores(block)
        for stage, (start, end) in enumerate(itertools.pairwise([0, *self.ends])):
            scores = np.ascontiguousarray(scores + self.forest.between(start, end).raw_predictions(block.bins).T)
            stages[stage] = add_up(stages[stage], [metric.summarize(scores, block) for metric in self.metrics])
        return stages


def stage_ends(n_trees: int, period: int) -> list[int]:
    return sorted({*range(1, n_trees, period), n_trees}) if period else [n_trees]


def staged_summaries(
    forest: Forest, blocks: BlockReader, dataset: Dataset, metrics: Sequence[Metric], ends: list[int]
) -> Iterator[MetricSums]:
    """Yield the metrics' sums after each number of trees in `ends`. Costly ones take several passes."""
    at_once = _COSTLY_STAGES_PER_PASS if any(metric.costly for metric in metrics) else len(ends)
    spans = groups.whole_spans(dataset)
    for first in range(0, len(ends), at_once):
        yield from dataset.executor.reduce(StagedMetrics(forest, metrics, ends[first : first + at_once]), blocks, spans)


def evaluate(
    applier: Applier, pool: Pool, metric_names: Sequence[str | OwnMetric], period: int, detailed: bool = False
) -> dict[str, list[float]]:
    """Compute each metric after the first tree, every `period` trees on, and the last; with 0, only the last."""
    dataset, metrics = open_labelled(applier, pool, metric_names)
    n_trees, blocks = len(applier.forest.trees), applier.blocks(Target.of(applier.model))
    curves: dict[str, list[float]] = {}
    for summaries in staged_summaries(applier.forest, blocks, dataset, metrics, stage_ends(n_trees, period)):
        for metric, summary in zip(metrics, summaries):
            details = metric.details(summary) if detailed else {}
            for name, value in ({metric.name: metric.value(summary)} | details).items():
                curves.setdefault(name, []).append(value)
    names.warn_if_undefined(curves, "these rows")
    return curves
