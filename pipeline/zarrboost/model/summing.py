"""One model whose raw scores are the weighted sum of several models' scores."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.model.ensemble import Model
from zarrboost.model.outputs import meaning_of_scores
from zarrboost.model.schema import Schema
from zarrboost.model.seen import Seen
from zarrboost.model.splits import CtrSplit, CtrTable, Split, Tensor
from zarrboost.model.tree import Tree

# What the models must agree in for their scores to add up. None agrees with anything.
_SHARED: dict[str, Callable[[Model], Any]] = {
    "features": lambda model: list(model.schema.names),
    "numbers of outputs": lambda model: model.dimensions,
    "meanings of their raw scores": lambda model: meaning_of_scores(model.loss),
    "classes": lambda model: model.classes,
    "labels": lambda model: model.targets or None,
    "baselines": lambda model: model.roles.get("baseline", "none"),
}
# The same for each feature that their trees use, which a model reads in one way
_SHARED_BY_FEATURE: dict[str, Callable[[Model, int], Any]] = {
    "kinds": lambda model, feature: model.schema.kinds[feature],
    "spellings of levels": lambda model, feature: model.schema.spellings.get(feature),
    "spellings of gaps": lambda model, feature: list(model.schema.gap_levels.get(feature, ())) or None,
    "types": lambda model, feature: model.schema.value_types[feature],
    "sides for missing values": lambda model, feature: "Max" if feature in model.nan_high else "Min",
}


def weighted_sum(models: Sequence[Model], weights: Sequence[float]) -> Model:
    """Put the models' trees one after another, with their leaves times the weights. It has no record of training."""
    for what, find in _SHARED.items():
        _require_alike(what, map(find, models))
    readers = _readers(models)
    trees, tables, bias = weighted_parts(models, weights)
    first, seen = models[0], [model.seen for model in models if model.seen]
    return Model(
        schema=_schema(models, readers),
        trees=trees,
        bias=bias,
        loss=first.loss,
        tables=tables,
        nan_high=frozenset(feature for feature, model in enumerate(readers) if feature in model.nan_high),
        classes=first.classes,
        roles=first.roles,
        threshold=first.threshold if all(model.threshold == first.threshold for model in models) else None,
        targets=first.targets,
        seen=functools.reduce(Seen.joined, seen) if len(seen) == len(models) else None,
    )


def weighted_parts(
    models: Sequence[Model], weights: Sequence[float]
) -> tuple[list[Tree], dict[Tensor, CtrTable], Array]:
    """Give the trees, the tables and the bias of the sum, for models that are known to read rows alike."""
    tables: dict[Tensor, CtrTable] = {}
    trees: list[Tree] = []
    bias = np.zeros(models[0].dimensions)
    for model, weight in zip(models, weights):
        names = {tensor: _add_table(tables, tensor, table) for tensor, table in model.tables.items()}
        trees += _weighted_trees(model, weight, names)
        bias += weight * model.bias
    return trees, tables, bias


def _require_alike(what: str, values: Iterable[Any]) -> None:
    first, *others = [value for value in values if value is not None] or [None]
    for other in others:
        if other != first:
            one, another = (shorten(own) if isinstance(own, list) else own for own in (first, other))
            raise InputError(
                f"The models cannot be added, since they have different {what}: {one}, and {another}. Train them "
                "alike in that, or add up their predictions."
            )


def _readers(models: Sequence[Model]) -> list[Model]:
    """Find for each feature a model that the sum can read it like, which is one that uses it, if any does."""
    readers = []
    for feature, name in enumerate(models[0].schema.names):
        users = [model for model in models if feature in model.used_features]
        for what, find in _SHARED_BY_FEATURE.items():
            _require_alike(f"{what} for {name!r}", (find(model, feature) for model in users))
        readers.append(max(users or models, key=lambda model: feature in model.schema.gap_levels))
    return readers


def _schema(models: Sequence[Model], readers: Sequence[Model]) -> Schema:
    schemas = list(enumerate(model.schema for model in readers))
    return Schema(
        names=models[0].schema.names,
        kinds=tuple(schema.kinds[at] for at, schema in schemas),
        named=models[0].schema.named,
        ignored=frozenset(at for at, schema in schemas if at in schema.ignored),
        spellings={at: schema.spellings[at] for at, schema in schemas if at in schema.spellings},
        value_types=tuple(schema.value_types[at] for at, schema in schemas),
        gap_levels={at: schema.gap_levels[at] for at, schema in schemas if at in schema.gap_levels},
    )


def _add_table(tables: dict[Tensor, CtrTable], tensor: Tensor, table: CtrTable) -> Tensor:
    """Put a table among the sum's, and give the tensor that it is under."""
    while tensor in tables and not _agree(tables[tensor], table):
        renamed = tensor.renamed()
        tensor, table = renamed, table.with_idle_parts(renamed.n_idle_parts - tensor.n_idle_parts)
    known = tables.get(tensor, table)
    both = replace(known, counts=table.counts | known.counts, denominators=table.denominators | known.denominators)
    tables[tensor] = both.only(both.counts)
    return tensor


def _agree(first: CtrTable, second: CtrTable) -> bool:
    """Tell whether two tables have the same keys, and the same counts of each kind that both have."""
    kinds = first.counts.keys() & second.counts.keys()
    return np.array_equal(first.keys, second.keys) and all(
        np.array_equal(first.counts[kind], second.counts[kind])
        and first.denominators.get(kind) == second.denominators.get(kind)
        for kind in kinds
    )


def _weighted_trees(model: Model, weight: float, names: dict[Tensor, Tensor]) -> list[Tree]:
    @functools.cache
    def renamed(split: CtrSplit) -> Split:
        return replace(split, ctr=replace(split.ctr, tensor=names[split.ctr.tensor]))

    return [
        replace(
            tree,
            splits=tuple(renamed(split) if isinstance(split, CtrSplit) else split for split in tree.splits),
            values=tree.values * (weight * model.scale),
        )
        for tree in model.trees
    ]
