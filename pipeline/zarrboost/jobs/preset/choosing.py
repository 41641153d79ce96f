"""Which candidates are tried, and how the winner is scaled from the sample to all the rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from zarrboost.documents import Document
from zarrboost.engine.executor import Executor
from zarrboost.jobs.preset.members import further_members
from zarrboost.jobs.preset.sample import N_FOLDS, Sample
from zarrboost.jobs.preset.trials import Begin, Trials
from zarrboost.jobs.rules import power, two_digits
from zarrboost.params import DEPTHWISE, LOSSGUIDE, SYMMETRIC, Params, differences, with_choices
from zarrboost.train.monitoring.progress import Progress
from zarrboost.train.setup.preparation import Prepared

_FEW_ROWS = 200  # on which a trial would judge by chance
# The parameter that sets a shape's size, and its values, of which the second is tried first
_SIZES = {
    SYMMETRIC: ("depth", (4, 6, 7, 8)),
    DEPTHWISE: ("depth", (4, 6, 8, 10)),
    LOSSGUIDE: ("max_leaves", (15, 63, 255, 1023)),
}
_PAIRS = 32
_MOST_TRIALS = 13
_FEWEST_TREES, _MOST_AT_OWN_RATE, _MOST_LEAVES = 300, 30_000, 2047
_LONGER = 1.1  # than a trial's best, as smaller steps overfit later
_LONGER_MEMBERS = 1.2  # than the first, as a mean bears more overfitting
_SLOWEST = 2.0  # the most that another shape may need of the first's length
_LEAVES_POWER, _LENGTH_POWER = 0.5, 0.25  # of the rows


class _Schedule(NamedTuple):
    rate: float  # unless that would take more than the most trees
    most_trees: int


_FINE, _COARSE = _Schedule(0.03, 3000), _Schedule(0.04, 2000)  # for the first member, and for the others


def choose(prepared: Prepared, begin: Begin, executor: Executor, progress: Progress | None) -> Params:
    params, sample = prepared.params, Sample.of(prepared)
    if progress:
        progress.restart(_MOST_TRIALS, "Trial")
    trials = Trials(sample, begin, executor, progress)
    if sample.n_rows < _FEW_ROWS or not trials.folds:
        return params
    best, others = _race(prepared, params.asked, trials)
    more_rows = prepared.objective.n_rows / (sample.n_rows * (N_FOLDS - 1) / N_FOLDS)
    length = trials.length(best) * _LONGER * power(more_rows, _LENGTH_POWER)
    first = with_choices(params, _enlarged(best, more_rows) | _steps(length, params.asked, _FINE))
    if not params.leaves_blend_open:
        return first

    blend = []
    for number, candidate in enumerate(further_members(best, others, trials), 1):
        slower = min(max(trials.result(candidate).length / trials.result(best).length, 1), _SLOWEST)
        steps = _steps(length * slower * _LONGER_MEMBERS, params.asked, _COARSE)
        member = with_choices(params, _enlarged(candidate, more_rows) | steps)
        changes = differences(first.model_settings(), member.model_settings())
        blend.append(changes | {"random_seed": params.random_seed + number})
    return with_choices(first, {"blend": blend})


def _race(prepared: Prepared, asked: Document, trials: Trials) -> tuple[Document, list[Document]]:
    """Find the best candidate, and those that are most unlike it.

    Each shape finds its size, and the winner tries one change at a time.
    """

    def best_of(candidates: Sequence[Document]) -> Document:
        return min(candidates, key=trials.loss)  # the earlier wins a tie

    columns, objective, winners = prepared.columns, prepared.objective, []
    start: Document = {"numeric_combinations": _PAIRS * bool(columns.pairable[1:])}
    if many_classes := objective.target.classes and objective.dimensions > 1:  # each has but a share of the Hessian
        start["l2_leaf_reg"] = round(3 / objective.dimensions, 3)
    for policy in [asked["grow_policy"]] if "grow_policy" in asked else [SYMMETRIC, LOSSGUIDE]:
        name, sizes = _SIZES[policy]
        small, usual, large, largest = (start | {"grow_policy": policy, name: size} for size in sizes)
        grows = policy == LOSSGUIDE or "grow_policy" in asked  # a deep symmetric tree is the dearer way to detail
        winners.append(best_of([large, largest] if grows and best_of([usual, large]) is large else [usual, small]))
    best = best_of(winners)
    others = [winner for winner in winners if winner is not best]
    best = best_of([best | {"numeric_combinations": 0}, best])
    best = best_of([best, best | {"rsm": 0.4}])
    if many_classes:
        best = best_of([best, best | {"l2_leaf_reg": 3}])
    if columns.categories or columns.has_set_splits:
        other = "sets" if best["grow_policy"] == SYMMETRIC else "statistics"
        best, loser = sorted([best, best | {"category_splits": other}], key=trials.loss)
        others.append(loser)
    return best, others


def _enlarged(best: Document, more_rows: float) -> Document:
    factor = power(more_rows, _LEAVES_POWER)
    if "depth" in best:
        return best | {"depth": min(best["depth"] + math.frexp(factor)[1] - 1, max(best["depth"], 8))}
    return best | {"max_leaves": min(round(best["max_leaves"] * factor), _MOST_LEAVES)}


def _steps(length: float, asked: Document, schedule: _Schedule) -> Document:
    """Choose the number of trees and the learning rate whose product is this `length`."""
    if "learning_rate" in asked:
        return {"iterations": min(math.ceil(length / asked["learning_rate"]), _MOST_AT_OWN_RATE)}
    n_trees = asked.get("iterations", min(max(math.ceil(length / schedule.rate), _FEWEST_TREES), schedule.most_trees))
    return {"iterations": n_trees, "learning_rate": two_digits(min(length / n_trees, 0.5))}
