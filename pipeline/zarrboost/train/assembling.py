"""Putting a fit's trees together with all else that a model holds."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from zarrboost.model.ensemble import History, Model
from zarrboost.model.splits import CtrTable, Tensor
from zarrboost.model.tree import Tree
from zarrboost.train import record
from zarrboost.train.features.base import FeatureGenerator
from zarrboost.train.setup.preparation import Prepared
from zarrboost.train.shrinkage import shrunk

_KEPT_ROLES = "weight", "group_weight", "baseline"  # whose columns a model looks for in later tables


def assemble_model(
    prepared: Prepared, trees: Sequence[Tree], generators: Sequence[FeatureGenerator], n_trees: int, history: History
) -> Model:
    """Make the model of a job's first `n_trees` trees, after those of any `init_model`.

    `trees` are the fit's own. The job's earlier ones came with a checkpoint's model, which may have more than wanted.
    """
    n_own = n_trees - prepared.n_inherited
    trees = trees[: max(n_own, 0)]
    tables: dict[Tensor, CtrTable] = {}
    for generator in generators:
        tables |= generator.model_tables(trees)
    model = _own_model(prepared, trees, tables, history)
    if not prepared.earlier:
        return model
    model = prepared.earlier.followed_by(model)
    return model if n_own >= 0 else replace(model.between(0, len(model.trees) + n_own), history=history)


def _own_model(prepared: Prepared, trees: Sequence[Tree], tables: dict[Tensor, CtrTable], history: History) -> Model:
    objective, columns, learn = prepared.objective, prepared.columns, prepared.learn
    return Model(
        schema=learn.schema,
        trees=shrunk(trees, objective.kept_share) if objective.shrink_rate else list(trees),
        tables=tables,
        bias=objective.bias,
        loss=objective.loss.name,
        nan_high=frozenset(itertools.compress(columns.numbers, columns.borders.nan_high)),
        classes=objective.classes,
        class_weights=objective.target.class_weights,
        params=prepared.settings(),
        history=history,
        roles={role: learn.role_columns.get(role, []) for role in _KEPT_ROLES if learn.width(role)},
        maximized=[metric.name for metric in prepared.metrics if metric.own and metric.higher_is_better],
        targets=record.target_names(prepared),
        seen=prepared.seen,
    )
