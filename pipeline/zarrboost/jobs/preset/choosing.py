"""Which candidates are tried, and how the winner is scaled from the sample to all the rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from zarrboost.documents import Document
from zarrboost.jobs.preset.sample import N_FOLDS, Sample
from zarrboost.jobs.preset.trials import Train, Trials
from zarrboost.kernels.host import maths
from zarrboost.params import DEPTHWISE, LOSSGUIDE, SYMMETRIC, Params, asked_beside_preset, checked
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
_MOST_TRIALS = 10
_RATE, _FEWEST_TREES, _MOST_TREES, _MOST_LEAVES = 0.03, 300, 3000, 2047
_LONGER = 1.1  # than a trial's best, as smaller steps overfit later
_LEAVES_POWER, _LENGTH_POWER = 0.5, 0.25  # of the rows


def choose(prepared: Prepared, train: Train, progress: Progress | None) -> Params:
    asked, sample = asked_beside_preset(prepared.params), Sample.of(prepared)
    if progress:
        progress.restart(_MOST_TRIALS, "Trial")
    trials = Trials(sample, train, progress)
    if sample.n_rows < _FEW_ROWS or not trials.folds:
        return prepared.params
    best = _race(prepared, asked, trials)
    length = trials.length(best)
    more_rows = prepared.objective.n_rows / (sample.n_rows * (N_FOLDS - 1) / N_FOLDS)
    length *= _LONGER * _power(more_rows, _LENGTH_POWER)
    return checked(_enlarged(best, more_rows) | _steps(length, asked) | asked)


def _race(prepared: Prepared, asked: Document, trials: Trials) -> Document:
    """Find the best candidate. Each shape finds its size, and the winner tries one change at a time."""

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
    best = best_of([best | {"numeric_combinations": 0}, best])
    best = best_of([best, best | {"rsm": 0.4}])
    if many_classes:
        best = best_of([best, best | {"l2_leaf_reg": 3}])
    if columns.categories or columns.has_set_splits:
        other = "sets" if best["grow_policy"] == SYMMETRIC else "statistics"
        best = best_of([best, best | {"category_splits": other}])
    return best


def _enlarged(best: Document, more_rows: float) -> Document:
    factor = _power(more_rows, _LEAVES_POWER)
    if "depth" in best:
        return best | {"depth": min(best["depth"] + math.frexp(factor)[1] - 1, max(best["depth"], 8))}
    return best | {"max_leaves": min(round(best["max_leaves"] * factor), _MOST_LEAVES)}


def _steps(length: float, asked: Document) -> Document:
    """Choose the number of trees and the learning rate whose product is this `length`."""
    if "learning_rate" in asked:
        return {"iterations": min(math.ceil(length / asked["learning_rate"]), 10 * _MOST_TREES)}
    n_trees = asked.get("iterations", min(max(math.ceil(length / _RATE), _FEWEST_TREES), _MOST_TREES))
    return {"iterations": n_trees, "learning_rate": float(f"{min(length / n_trees, 0.5):.2g}")}


def _power(base: float, exponent: float) -> float:
    return maths.scalar_exp(exponent * maths.scalar_log(base))
