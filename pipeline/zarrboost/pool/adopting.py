"""A table under the features and roles of an earlier model or pool, with a word on whatever that leaves out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from zarrboost import doubts
from zarrboost.errors import shorten
from zarrboost.model.schema import NUMBER, Schema
from zarrboost.pool.dataset import Dataset

WEIGHTS = ("weight", "group_weight")


def adopt(dataset: Dataset, schema: Schema, owner: str, way_out: str, *, adds_new: bool = False) -> None:
    """`owner` has the schema, and `way_out` tells how to use other columns. `adds_new` appends those instead."""
    own, columns = dataset.own
    dataset.match(schema)
    uses = dict(zip(columns, own.uses))
    for name, column, use in zip(schema.names, dataset.columns, schema.uses):
        dropped = use != "ignored" and uses.get(column, "ignored") == "ignored"
        revived = adds_new and use == "ignored" and uses.get(column, use) != use
        if dropped or revived or (use == NUMBER and column in dataset.declared):
            doubts.warn(
                f"{name!r} stays {use if revived else f'a {use}'}, as {owner} has it, whatever this pool says. Start "
                "afresh to change that."
            )
    taken = set(dataset.columns)
    new = [at for at in sorted(own.numbers + own.categories) if columns[at] not in taken]
    if new and adds_new:
        names, kinds = (tuple(of_all[at] for at in new) for of_all in (own.names, own.kinds))
        spellings = {to: own.spellings[at] for to, at in enumerate(new, len(schema.names)) if at in own.spellings}
        dataset.columns = [*dataset.columns, *(columns[at] for at in new)]
        dataset.retype(
            replace(
                schema,
                names=schema.names + names,
                kinds=schema.kinds + kinds,
                spellings={**schema.spellings, **spellings},
            )
        )
    elif new:
        doubts.warn(
            f"The columns {shorten(own.names[at] for at in new)} are left out, as {owner} lacks them. {way_out}"
        )


def warn_of_absent_roles(dataset: Dataset, in_training: Mapping[str, list[str]], roles: Iterable[str]) -> None:
    """Of weights only if they were a column, since an array of them often serves training alone."""
    for role in roles:
        if role in in_training and not dataset.width(role) and ((names := in_training[role]) or role == "baseline"):
            value = repr(names[0]) if len(names) == 1 else repr(names) if names else "..."
            doubts.warn(
                f"The model was trained with {f'the {role} {shorten(names)}' if names else f'a {role}'}, which is left "
                f"out here, so {'its scores lack that offset' if role == 'baseline' else 'it has no effect'}. Pass "
                f"Pool(..., {role}={value}), or --{role.replace('_', '-')} {','.join(names) or 'COLUMN'}."
            )


def warn_of_unused_weights(dataset: Dataset, in_training: Mapping[str, list[str]]) -> None:
    """Only if the table has their columns. Rows without them may be meant to count alike."""
    table = dataset.table
    at_hand = {role: names for role, names in in_training.items() if table.types.keys() >= set(table.spelled(names))}
    warn_of_absent_roles(dataset, at_hand, WEIGHTS)
