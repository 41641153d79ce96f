"""Giving a table the features of an earlier model or pool, without overruling what its own pool says."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from zarrboost import input_warnings
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.model.schema import NUMBER, Schema
from zarrboost.params import Params
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.features import named_features


class _Owner(NamedTuple):
    """The model or pool that the features come from, in the words that a message uses for it."""

    name: str
    afresh: str  # how to be free of it


_MODEL = _Owner("init_model", "Train a new model")
_POOL = _Owner("the pool in like=", "Leave out like=")


def continue_features(dataset: Dataset, schema: Schema, params: Params, *, listed: bool) -> None:
    """Take on the features of `init_model`, and after them the table's others.

    `listed` tells whether the pool has `features`. Those that the model ignores stay so unless they are listed.
    """
    own, columns = dataset.own
    new = _match(dataset, schema, listed, _MODEL)
    dataset.columns = [*dataset.columns, *(columns[at] for at in new)]
    dataset.retype(_extended(schema, own, new))
    dataset.refine(params.cat_features, params.ignored_features)
    for name, before, now in zip(schema.names, schema.uses, dataset.schema.uses):
        if now != before:
            raise ParameterError(
                f"{'ignored_features' if now == 'ignored' else 'cat_features'} names {name!r}, which init_model has as "
                f"a {before}. Train a new model to change that, or take it off the list."
            )
    if listed:
        still_ignored = named_features(dataset.schema, dataset.table, "ignored_features", params.ignored_features)
        _refuse_revived(dataset, schema.ignored.difference(still_ignored), _MODEL)


def reuse_features(dataset: Dataset, schema: Schema, *, listed: bool) -> None:
    """Take on the features of the pool in `like=`, and no others. `listed` tells whether this pool has `features`."""
    own, _ = dataset.own
    new = [own.names[at] for at in _match(dataset, schema, listed, _POOL)]
    if listed:
        _refuse_revived(dataset, schema.ignored, _POOL)
    if new and listed:
        raise InputError(
            f"features names {shorten(new)}, which the pool in like= lacks. Leave out like= to use them, or take "
            "them off the list."
        )
    if new:
        input_warnings.warn(
            f"The columns {shorten(new)} are left out, as the pool in like= lacks them. Leave out like= to use them."
        )


def _match(dataset: Dataset, schema: Schema, listed: bool, owner: _Owner) -> list[int]:
    """Take on the owner's features unless the pool asks otherwise, and give those of its own that are left over."""
    own, columns = dataset.own
    dataset.match(schema)
    uses = dict(zip(columns, own.uses))
    roles = {name for names in dataset.role_columns_of_table.values() for name in names}
    for name, column, use in zip(schema.names, dataset.columns, schema.uses):
        # A coordinate or a stored index is a feature only on request, so to say nothing of one is not to leave it out.
        asked = uses.get(column, "ignored" if listed or column in roles else use)
        if use != "ignored" and asked == "ignored":
            raise InputError(
                f"{name!r} is a feature of {owner.name}, but here it is in ignored_features, is not in features, or "
                f"has another role. {owner.afresh} to do without it, or keep it as a feature."
            )
        if use == NUMBER and column in dataset.declared:
            raise InputError(
                f"cat_features names {name!r}, which {owner.name} has as a number. {owner.afresh} to make it a "
                "category, or take it off the list."
            )
    taken = set(dataset.columns)
    return [at for at in sorted(own.numbers + own.categories) if columns[at] not in taken]


def _extended(schema: Schema, other: Schema, features: Sequence[int]) -> Schema:
    """Append some features of another schema."""

    def moved(by_feature: Mapping[int, Any]) -> dict[int, Any]:
        return {to: by_feature[at] for to, at in enumerate(features, len(schema.names)) if at in by_feature}

    return replace(
        schema,
        names=(*schema.names, *(other.names[at] for at in features)),
        kinds=(*schema.kinds, *(other.kinds[at] for at in features)),
        spellings={**schema.spellings, **moved(other.spellings)},
        value_types=(*schema.value_types, *(other.value_types[at] for at in features)),
        gap_levels={**schema.gap_levels, **moved(other.gap_levels)},
    )


def _refuse_revived(dataset: Dataset, ignored: Iterable[int], owner: _Owner) -> None:
    """Refuse a pool that wants to use any of these features."""
    own, columns = dataset.own
    wanted = {columns[at] for at in own.numbers + own.categories}
    if revived := [dataset.schema.names[at] for at in sorted(ignored) if dataset.columns[at] in wanted]:
        raise InputError(
            f"features names {shorten(revived)}, which {owner.name} ignores. {owner.afresh} to use them, or take "
            "them off the list."
        )
