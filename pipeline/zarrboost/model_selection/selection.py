"""Selecting features: fit, drop the least important, and fit again."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.arrays import Array
from zarrboost.engine.current import current_executor
from zarrboost.errors import ParameterError
from zarrboost.explain import importance
from zarrboost.jobs.fit import Outcome, fit, training
from zarrboost.model.ensemble import Model
from zarrboost.model_selection.trials import TreeCounter
from zarrboost.param_rules import COLUMNS, choice, whole
from zarrboost.params import Params, clean
from zarrboost.pool.pool import Pool, eval_pools, with_roles
from zarrboost.train.checkpoints.checkpointer import Checkpointer
from zarrboost.train.monitoring.monitor import IterationInfo

_ALGORITHMS = {f"RecursiveBy{kind}": kind for kind in ("ShapValues", "LossFunctionChange", "PredictionValuesChange")}
_STEPS = 3


class Selection(NamedTuple):
    found: dict[str, Any]  # under CatBoost's keys
    last: Outcome  # of the fit without all that were eliminated
    checkpointers: list[Checkpointer]  # of all fits, to be discarded once the result is safe


class _Counting(NamedTuple):
    counter: TreeCounter

    def after_iteration(self, info: IterationInfo) -> None:
        self.counter.add(1, info.metrics)


def select(
    pool: Pool,
    eval_set: object,
    params: Params,
    task: str,
    offered: object,
    n_selected: int | None,
    algorithm: object,
    steps: int | None,
) -> Selection:
    """Keep `n_selected` of the `offered` features. The arguments are those of `select_features`."""
    if n_selected is None:
        raise ParameterError("num_features_to_select is needed. Give the number of features to keep.")
    n_selected = clean("num_features_to_select", n_selected, whole(0))
    algorithm = clean("algorithm", getattr(algorithm, "name", algorithm), choice(*_ALGORITHMS))
    kind = _ALGORITHMS.get(str(algorithm), "ShapValues")
    n_steps = clean("steps", steps, whole(1)) or _STEPS
    listed = clean("features_for_select", _positions(offered), COLUMNS)
    evals = eval_pools(eval_set, pool)
    judged = with_roles(evals[-1], pool) if evals else pool
    with training(params) as (_, progress):
        counting = _Counting(TreeCounter(progress, (n_steps + 1) * params.iterations))
        eliminated: list[int] = []  # in the order in which they went
        counts: list[int] = []  # of features that were gone at each fit
        losses: list[float] = []
        checkpointers: list[Checkpointer] = []

        def refit() -> Outcome:
            ignored = [*(params.ignored_features or ()), *sorted(eliminated)] or None
            outcome = fit(pool, evals, replace(params, ignored_features=ignored, verbose=0), task, [counting])
            checkpointers.extend(outcome.checkpointers)
            counts.append(len(eliminated))
            losses.append(next(iter([*outcome.model.scores.values()][-1].values())))
            return outcome

        last = refit()
        schema = last.model.schema
        usable = sorted(schema.numbers + schema.categories)
        asked = usable if listed is None else schema.find(listed, "features_for_select")
        left = [feature for feature in usable if feature in asked]
        if not (len(left) == len(usable)) <= n_selected <= len(left):
            raise ParameterError(
                f"num_features_to_select is {n_selected}, but there are {len(left)} features to select from."
            )
        # Early steps drop more, while the features are many and the choice is easy.
        n_gone = len(left) - n_selected
        ends = sorted({n_gone - n_gone * (n_steps - step) ** 2 // n_steps**2 for step in range(1, n_steps + 1)} - {0})
        for end in ends:
            sizes = _importances(last.model, params, kind, judged)
            order = np.argsort(sizes[left], kind="stable")[: end - len(eliminated)]
            eliminated.extend(left[at] for at in order)
            left = [feature for feature in left if feature not in eliminated]
            del last  # whose model and rows would take the next fit's memory
            last = refit()
    found = {
        "selected_features": left,
        "selected_features_names": [schema.names[at] for at in left],
        "eliminated_features": eliminated,
        "eliminated_features_names": [schema.names[at] for at in eliminated],
        "loss_graph": {
            "removed_features_count": counts,
            "loss_values": losses,
            "main_indices": list(range(len(counts))),
        },
    }
    return Selection(found, last, checkpointers)


def _positions(offered: Any) -> Any:
    """Turn a text such as "0-9,12" into a list. Anything else is left as it is."""
    if not isinstance(offered, str):
        return offered
    found: list[str | int] = []
    for item in map(str.strip, offered.split(",")):
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
        found += range(int(span[1]), int(span[2] or span[1]) + 1) if span else [item]
    return found


def _importances(model: Model, params: Params, kind: str, pool: Pool) -> Array:
    applier = Applier.of(model, current_executor(params.thread_count, params.memory_limit))
    return importance.shap_sizes(applier, pool) if kind == "ShapValues" else importance.importances(applier, kind, pool)
