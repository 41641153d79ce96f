"""Selecting features: fit, drop the least important, and fit again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import ParameterError
from zarrboost.model.ensemble import Model
from zarrboost.params import COLUMNS, Params, clean
from zarrboost.pool.pool import Pool
from zarrboost.train.fit import Outcome, fit, training
from zarrboost.train.monitor import IterationInfo
from zarrboost.train.validation.study import Tally


class Selection(NamedTuple):
    selected: list[int]
    eliminated: list[int]  # in the order in which they went
    counts: list[int]  # of features that were gone at each fit
    losses: list[float]
    outcomes: list[Outcome]  # of which the last is without all that were eliminated


class _Counting(NamedTuple):
    tally: Tally

    def after_iteration(self, info: IterationInfo) -> None:
        self.tally.add(1, info.metrics)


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
        counting, found = _Counting(Tally(progress, (steps + 1) * params.iterations)), Selection([], [], [], [], [])

        def refit() -> Model:
            ignored = [*(params.ignored_features or ()), *sorted(found.eliminated)] or None
            outcome = fit(pool, eval_pools, replace(params, ignored_features=ignored, verbose=0), task, [counting])
            found.outcomes.append(outcome)
            found.counts.append(len(found.eliminated))
            found.losses.append(next(iter([*outcome.model.scores.values()][-1].values())))
            return outcome.model

        model = refit()
        usable = sorted(model.schema.numbers + model.schema.categories)
        asked = (
            usable
            if offered is None
            else model.schema.find(clean("features_for_select", offered, COLUMNS), "features_for_select")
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
            order = np.argsort(importances(model)[left], kind="stable")[: end - len(found.eliminated)]
            found.eliminated.extend(left[at] for at in order)
            left = [feature for feature in left if feature not in found.eliminated]
            model = refit()
    return found._replace(selected=left)
