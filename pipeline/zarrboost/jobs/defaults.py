"""Defaults that follow the table: a large one gets leaf-wise trees, and a fit that stops by itself.

The rules go by the rows and the labels, and never by the machine. They are written into the parameters, so a model's
own parameters give the same model again.
"""

from __future__ import annotations

import math

from zarrboost.documents import Document
from zarrboost.jobs.rules import power, two_digits
from zarrboost.losses.classification import Logloss, MultiClass
from zarrboost.params import LOSSGUIDE, Params, refuse_misfits, with_choices
from zarrboost.train.objective import ROWS_PER_EVENT, highest_later_rate
from zarrboost.train.setup.opening import Opened

LARGE_ROWS = 100_000  # below which symmetric trees overfit less
_LEAST_EVENTS = 1000  # rows of the rarer of two classes, of which enough must be held out to stop by
_FEWEST_LEAVES, _MOST_LEAVES = 63, 255  # more would slow a tall table's one pass, or rule it out
_ROWS_PER_LEAF = 1500
_MOST_VALUES = 4096  # in the leaves of one tree, over all of its dimensions
_SIGNIFICANCE = 14.0
_LOWEST_RATE, _HIGHEST_RATE = 0.08, 0.25
_ROWS_AT_LOWEST_RATE = 100_000
_TREES, _TREES_WITH_STOPPING, _PATIENCE = 300, 600, 40  # at the usual rate
_MOST_TREES = 10_000
_LEAST_FACTOR = 0.5  # on the usual rate, for a fit that stops early
_MOST_HELD_OUT, _HELD_OUT_PER_ROOT = 0.05, 50  # the share of the rows, and their number over the root of all


def for_table(params: Params, opened: Opened, is_scored: bool) -> Params:
    """Fill in what the user left out, if the table is large. A fit that `is_scored` has rows to stop by already."""
    if not follows_table(params, opened):
        refuse_misfits(params)
        return params
    steps = _steps(params, opened, is_scored or bool(params.eval_fraction))
    return with_choices(params, _shape(params, opened) | steps)


def follows_table(params: Params, opened: Opened) -> bool:
    """Tell whether the table decides the trees' shape. A model of symmetric trees is continued with such trees."""
    continues_symmetric = opened.earlier is not None and opened.earlier.model.symmetric
    if not params.leaves_shape_open or continues_symmetric or opened.found.n_weighted < LARGE_ROWS:
        return False
    return _n_telling_rows(opened) >= min(ROWS_PER_EVENT * _LEAST_EVENTS, opened.found.n_weighted)


def _n_telling_rows(opened: Opened) -> int:
    """Count the rows. Where one of two classes is rare its rows hold the information, and the table counts as less."""
    found = opened.found
    if opened.has_classes and len(found.class_rows) == 2:
        return min(found.n_weighted, ROWS_PER_EVENT * found.n_rarest)
    return found.n_weighted


def _shape(params: Params, opened: Opened) -> Document:
    """Allow large trees, which stay small where the labels are too noisy for more splits to be significant."""
    n_outputs = len(opened.found.classes or ()) if opened.has_classes else opened.learn.width("label")
    n_leaves = min(opened.found.n_weighted // _ROWS_PER_LEAF, _MOST_VALUES // n_outputs, _MOST_LEAVES)
    n_leaves = max(n_leaves, _FEWEST_LEAVES)
    chosen: Document = {"grow_policy": LOSSGUIDE, "max_leaves": n_leaves, "split_significance": _SIGNIFICANCE}
    if sum(hashes is None for hashes in opened.levels.values()) > 1:
        chosen["max_ctr_complexity"] = 2  # since sets cannot find the pairs of so many levels that go together
    starts_from_scores = opened.earlier is not None or opened.learn.width("baseline") > 0
    if isinstance(opened.loss_for(params), Logloss | MultiClass) and not starts_from_scores:
        chosen["boost_from_average"] = True  # or else learning the classes' shares would pass for explaining them
    return chosen


def _steps(params: Params, opened: Opened, is_scored: bool) -> Document:
    """Choose the learning rate, the number of trees, and the rows that end the fit sooner.

    None are held out where they would be the latest rows, which matter most, or whole groups, which may be few.
    """
    highest_rate = highest_later_rate(opened.earlier.model) if opened.earlier else _HIGHEST_RATE
    n_rows = _n_telling_rows(opened)
    usual_rate = min(_usual_rate(n_rows), highest_rate)
    if "iterations" not in params.left_out:
        factor = _TREES / params.iterations
        if is_scored and params.early_stopping_rounds:  # beside which many trees are only a bound
            factor = max(_TREES_WITH_STOPPING / params.iterations, _LEAST_FACTOR)
        return {"learning_rate": min(two_digits(usual_rate * factor), highest_rate)}

    def at_own_rate(n_trees: int) -> int:
        return min(math.ceil(n_trees * (usual_rate / (params.learning_rate or usual_rate))), _MOST_TREES)

    if not is_scored and (params.has_time or opened.learn.width("group_id")):
        return {"learning_rate": usual_rate, "iterations": at_own_rate(_TREES)}
    chosen: Document = {
        "learning_rate": usual_rate,
        "iterations": at_own_rate(_TREES_WITH_STOPPING),
        "early_stopping_rounds": at_own_rate(_PATIENCE),
    }
    share = min(_HELD_OUT_PER_ROOT / math.sqrt(n_rows), _MOST_HELD_OUT)
    return chosen if is_scored else chosen | {"eval_fraction": two_digits(share)}


def _usual_rate(n_rows: int) -> float:
    """Give a rate that grows with the cube root of the rows."""
    return two_digits(_LOWEST_RATE * power(max(n_rows / _ROWS_AT_LOWEST_RATE, 1.0), 1 / 3))
