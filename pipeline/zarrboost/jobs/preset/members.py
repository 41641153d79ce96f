"""Choosing a blend's members: those candidates whose mean has the least loss on the trials' held-out rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from zarrboost.documents import Document
from zarrboost.explain.structure import prediction_values_change
from zarrboost.jobs.preset.trials import Trials
from zarrboost.model.borders import ordinary
from zarrboost.model.ensemble import Model
from zarrboost.train.setup.preparation import Prepared

_MOST_MEMBERS = 4
_LEAST_GAIN = 0.003  # of the loss, since a mean helps the trials' coarse fits more than the final ones
_SINGLE_KEYS, _PAIRED_FEATURES = 8, 4  # of the most important numbers
_MOST_KEYED_OUTPUTS = 8  # since a key has a column for each, and each column a sum for each
_FEW_BORDERS = 20  # which trees tell apart by themselves


def further_members(best: Document, others: list[Document], trials: Trials) -> list[Document]:
    """Choose what to average with the `best` candidate.

    The same with another seed comes first. Then unlike candidates are added one at a time, for as long as one lowers
    the held-out loss of the mean.
    """
    params = trials.prepared.params
    unlike = list(others)
    may_derive = params.asked.get("numeric_combinations") != 0  # which asks for the table's own features alone
    may_derive &= trials.prepared.objective.dimensions <= _MOST_KEYED_OUTPUTS
    if may_derive and trials.leader and (keys := _numeric_keys(trials.prepared, trials.leader)):
        unlike += [candidate | {"numeric_keys": keys} for candidate in [best, *others[:1]]]
    members = [best, best | {"random_seed": params.random_seed + 1}]
    while unlike and len(members) < _MOST_MEMBERS:
        losses = [trials.loss_of_mean([*members, candidate]) for candidate in unlike]
        loss = trials.loss_of_mean(members)
        if loss - min(losses) <= _LEAST_GAIN * abs(loss):
            break
        members.append(unlike.pop(losses.index(min(losses))))
    return members[1:]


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
