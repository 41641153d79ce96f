"""Choosing a blend's members: those candidates whose mean has the least loss on the trials' held-out rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from zarrboost import input_warnings
from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import start_scores
from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.engine.executor import Executor
from zarrboost.engine.reduction import add_up
from zarrboost.explain.structure import prediction_values_change
from zarrboost.jobs.preset.trials import Trials
from zarrboost.model.borders import ordinary
from zarrboost.model.ensemble import Model
from zarrboost.pool import groups
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target
from zarrboost.train.setup.preparation import Prepared

_MOST_MEMBERS = 4
_LEAST_GAIN = 0.003  # of the loss, since a mean helps the trials' coarse fits more than the final ones
_SINGLE_KEYS, _PAIRED_FEATURES = 8, 4  # of the most important numbers
_FEW_BORDERS = 20  # which trees tell apart by themselves


def further_members(best: Document, others: list[Document], trials: Trials, executor: Executor) -> list[Document]:
    """Choose what to average with the `best` candidate.

    The same with another seed comes first. Then unlike candidates are added one at a time, for as long as one lowers
    the held-out loss of the mean.
    """
    params = trials.prepared.params
    unlike = list(others)
    may_derive = params.asked.get("numeric_combinations") != 0  # which asks for the table's own features alone
    if may_derive and (keys := _numeric_keys(trials.prepared, trials.result(best).models[0])):
        unlike += [candidate | {"numeric_keys": keys} for candidate in [best, *others[:1]]]
    candidates = [best, best | {"random_seed": params.random_seed + 1}, *unlike]
    with input_warnings.unsaid():
        folds = [
            _HeldOut([trials.result(candidate).models[fold] for candidate in candidates], pool, trials, executor)
            for fold, (_, pool) in enumerate(trials.folds)
        ]

    def loss_of(members: list[int]) -> float:
        return sum(fold.loss_of_mean(members) for fold in folds)

    chosen = [0, 1]
    while len(chosen) < min(_MOST_MEMBERS, len(candidates)):
        more = min(([*chosen, at] for at in range(len(candidates)) if at not in chosen), key=loss_of)
        if loss_of(chosen) - loss_of(more) <= _LEAST_GAIN * abs(loss_of(chosen)):
            break
        chosen = more
    return [candidates[at] for at in chosen[1:]]


def _numeric_keys(prepared: Prepared, model: Model) -> list[list[str]]:
    """Propose keys of the numbers that matter most to a trial's model: by themselves, and in pairs."""
    columns, importances = prepared.columns, prediction_values_change(model, model.leaf_weights)
    used = [column for column in columns.pairable if importances[columns.numbers[column]] > 0]
    ranked = sorted(used, key=lambda column: -importances[columns.numbers[column]])
    keys: list[Sequence[int]] = [
        [column] for column in ranked[:_SINGLE_KEYS] if len(ordinary(columns.borders.values[column])) > _FEW_BORDERS
    ]
    keys += itertools.combinations(ranked[:_PAIRED_FEATURES], 2)
    return [[prepared.learn.schema.names[columns.numbers[column]] for column in key] for key in keys]


class _HeldOut:
    """One fold's held-out rows, with each candidate's scores for them."""

    def __init__(self, models: Sequence[Model], pool: Pool, trials: Trials, executor: Executor) -> None:
        self._trials = trials
        self._scores: list[Array] = []
        for model in models:
            applier = Applier.of(model, executor)
            self._blocks = _blocks_of(applier, pool)
            self._scores.append(np.concatenate([applier.forest.raw_predictions(own.bins) for own in self._blocks]).T)

    def loss_of_mean(self, members: Sequence[int]) -> float:
        mean, metric = sum(self._scores[at] for at in members) / len(members), self._trials.metric
        by_block = np.split(mean, [block.first_row for block in self._blocks[1:]], axis=1)
        summaries = (
            metric.summarize(np.ascontiguousarray(start_scores(block) + scores), block)
            for block, scores in zip(self._blocks, by_block)
        )
        return float(self._trials.as_losses(np.array(metric.value(reduce(add_up, summaries)))))


def _blocks_of(applier: Applier, pool: Pool) -> list[Block]:
    dataset = applier.open(pool, ["label", "weight", "baseline", "group_id"])
    read = applier.blocks(Target.of(applier.model))
    return [block for span in groups.whole_spans(dataset) for block in read(span)]
