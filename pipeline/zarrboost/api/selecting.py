"""From the arguments of `select_features` to a selection."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from zarrboost.api.constructor import Constructor
from zarrboost.api.fitted import Fitted, plots_if
from zarrboost.arrays import Array
from zarrboost.errors import ParameterError
from zarrboost.explain import importance
from zarrboost.jobs.fit import Outcome
from zarrboost.model.ensemble import Model
from zarrboost.model_selection.selection import select
from zarrboost.params import Params, choice, clean, whole
from zarrboost.pool.pool import Pool, as_pool, eval_pools, with_roles

_ALGORITHMS = {f"RecursiveBy{kind}": kind for kind in ("ShapValues", "LossFunctionChange", "PredictionValuesChange")}
_STEPS = 3


class Asked(NamedTuple):
    offered: Any
    n_selected: int | None
    algorithm: object
    steps: int | None
    plot: bool


@contextmanager
def selected(
    parameters: Constructor, task: str, table: object, label: object, eval_set: object, settings: Params, asked: Asked
) -> Iterator[tuple[dict[str, Any], Outcome]]:
    """Select features, and yield the results and the last fit. Checkpoints are removed after the block."""
    if asked.n_selected is None:
        raise ParameterError("num_features_to_select is needed. Give the number of features to keep.")
    n_selected = clean("num_features_to_select", asked.n_selected, whole(0))
    plots = plots_if(asked.plot)
    algorithm = clean("algorithm", getattr(asked.algorithm, "name", asked.algorithm), choice(*_ALGORITHMS))
    steps = clean("steps", asked.steps, whole(1)) or _STEPS
    pool = as_pool(table, label=label)
    evals = eval_pools(eval_set, pool)
    judged = with_roles(evals[-1], pool) if evals else pool
    importances = partial(_importances, parameters, _ALGORITHMS.get(algorithm, "ShapValues"), judged)
    found = select(pool, evals, settings, task, _positions(asked.offered), n_selected, steps, importances)
    last = found.last
    names = last.model.schema.names
    results = {
        "selected_features": found.selected,
        "selected_features_names": [names[at] for at in found.selected],
        "eliminated_features": found.eliminated,
        "eliminated_features_names": [names[at] for at in found.eliminated],
        "loss_graph": {
            "removed_features_count": found.counts,
            "loss_values": found.losses,
            "main_indices": list(range(len(found.counts))),
        },
    }
    yield results, last
    for checkpointer in found.checkpointers:
        checkpointer.discard()
    if plots:
        plots.line(found.counts, found.losses, "features removed", next(iter([*last.model.history.values()][-1])))


def _positions(offered: Any) -> Any:
    if not isinstance(offered, str):
        return offered
    found: list[str | int] = []
    for item in map(str.strip, offered.split(",")):
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
        found += range(int(span[1]), int(span[2] or span[1]) + 1) if span else [item]
    return found


def _importances(parameters: Constructor, kind: str, pool: Pool, model: Model) -> Array:
    applier = Fitted(model, parameters, None).applier()
    return importance.shap_sizes(applier, pool) if kind == "ShapValues" else importance.importances(applier, kind, pool)
