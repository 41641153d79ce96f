"""Selecting features: fit, drop the least important, and fit again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import ParameterError
from zarrboost.jobs.fit import Outcome, fit, training
from zarrboost.model.ensemble import Model
from zarrboost.model_selection.study import TreeCounter
from zarrboost.params import COLUMNS, Params, clean
from zarrboost.pool.pool import Pool
from zarrboost.train.checkpoints.checkpointer import Checkpointer
from zarrboost.train.monitoring.monitor import IterationInfo


class Selection(NamedTuple):
    selected: list[int]
    eliminated: list[int]  # in the order in which they went
    counts: list[int]  # of features that were gone at each fit
    losses: list[float]
    checkpointers: list[Checkpointer]  # of all fits, to be discarded once the result is safe
    last: Outcome  # of the fit without all that were eliminated


class _Counting(NamedTuple):
    counter: TreeCounter

    def after_iteration(self, info: IterationInfo) -> None:
        self.counter.add(1, info.metrics)


def select(
    pool: Pool,
    eval_pools: Sequence[Pool],
    params: Params,
    task: str,
    offered: Sequence[str | int] | None,
    n_selected: int,
    steps: int,
    importances: Callable[[Model], Array],
) -> Selection:
    with training(params) as (_, progress):
        counting = _Counting(TreeCounter(progress, (steps + 1) * params.iterations))
        eliminated: list[int] = []
        counts: list[int] = []
        losses: list[float] = []
        checkpointers: list[Checkpointer] = []

        def refit() -> Outcome:
            ignored = [*(params.ignored_features or ()), *sorted(eliminated)] or None
            outcome = fit(pool, eval_pools, replace(params, ignored_features=ignored, verbose=0), task, [counting])
            checkpointers.extend(filter(None, [outcome.checkpointer]))
            counts.append(len(eliminated))
            losses.append(next(iter([*outcome.model.scores.values()][-1].values())))
            return outcome

        last = refit()
        schema = last.model.schema
        usable = sorted(schema.numbers + schema.categories)
        asked = (
            usable
            if offered is None
            else schema.find(clean("features_for_select", offered, COLUMNS), "features_for_select")
        )
        left = [feature for feature in usable if feature in asked]
        if not (len(left) == len(usable)) <= n_selected <= len(left):
            raise ParameterError(
                f"num_features_to_select is {n_selected}, but there are {len(left)} features to select from."
            )
        # Early steps drop more, while the features are many and the choice is easy.
        n_gone = len(left) - n_selected
        ends = sorted({n_gone - n_gone * (steps - step) ** 2 // steps**2 for step in range(1, steps + 1)} - {0})
        for end in ends:
            order = np.argsort(importances(last.model)[left], kind="stable")[: end - len(eliminated)]
            eliminated.extend(left[at] for at in order)
            left = [feature for feature in left if feature not in eliminated]
            del last  # whose model and rows would take the next fit's memory
            last = refit()
    return Selection(left, eliminated, counts, losses, checkpointers, last)
