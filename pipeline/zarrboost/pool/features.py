"""Deciding which columns of a table are features, and matching them to a model's."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa

from zarrboost.errors import InputError, shorten, suggest
from zarrboost.model.inputs import value_types
from zarrboost.model.schema import CATEGORY, NUMBER, Schema
from zarrboost.param_rules import COLUMNS
from zarrboost.params import clean
from zarrboost.pool.pool import Pool
from zarrboost.readers.table import Table
from zarrboost.readers.types.arrow import is_categorical


def require_columns(table: Table, names: Sequence[str], purpose: str) -> list[str]:
    """Give the names as the table spells them, or refuse one that it lacks."""
    for name in (names := table.spelled(names)):
        if name not in table.types:
            raise InputError(f"The table has no column {name!r} for {purpose}. {suggest(name, table.types)}")
    return names


def require_kept(table: Table, keep: Sequence[str]) -> list[str]:
    keep = require_columns(table, keep, "keep")
    if keep and table.header:
        raise InputError("A stored pool has bins, not values, so no column can be kept. Pass the table itself.")
    return keep


def find_features(table: Table, pool: Pool, taken: Collection[str]) -> tuple[Schema, list[str]]:
    """Give the schema of the features, and the column of each. `taken` are the columns that have another role."""
    columns = [name for name in (table.types if table.features is None else table.features) if name not in taken]
    names, named = columns, table.named
    if pool.feature_names is not None:
        names, named = [str(name) for name in pool.feature_names], True
        if len(names) != len(columns) or len(set(names)) < len(names):
            raise InputError(f"feature_names must be {len(columns)} different names, but is {shorten(names)}.")
    if table.header:
        kinds = table.header.schema.kinds
    else:
        kinds = tuple(CATEGORY if is_categorical(table.types[column]) else NUMBER for column in columns)
    ignored = table.header.schema.ignored if table.header else frozenset()
    schema = Schema(tuple(names), kinds, named, ignored)

    if pool.features is not None:
        wanted = table.spelled(clean("features", pool.features, COLUMNS))
        if clash := [name for name in wanted if name in taken]:
            raise InputError(f"features names {clash[0]!r}, which is already the label, weight, baseline or group.")
        extra = [name for name in wanted if name in table.types and name not in columns]  # such as a stored index
        columns = columns + extra
        kinds += tuple(CATEGORY if is_categorical(table.types[name]) else NUMBER for name in extra)
        schema = Schema((*names, *extra), kinds, named, ignored)
        chosen = list(dict.fromkeys(schema.find(wanted, "features")))
        if table.named and not table.header:
            schema = Schema(tuple(schema.names[at] for at in chosen), tuple(kinds[at] for at in chosen))
            columns = [columns[at] for at in chosen]
        else:  # an array or stored pool keeps its width, so that it can be passed whole for prediction
            schema = schema.marking(ignored=set(range(len(columns))) - set(chosen))
    if table.header:
        own = table.header.schema
        schema = replace(schema, spellings=own.spellings, value_types=own.value_types, gap_levels=own.gap_levels)
    return refine(schema, table, pool.cat_features, pool.ignored_features), columns


def refine(schema: Schema, table: Table, cat_features: object, ignored_features: object) -> Schema:
    """Give the schema with more of its features marked as categories, or as ignored."""
    categories = named_features(schema, table, "cat_features", cat_features)
    changed = [feature for feature in categories if schema.uses[feature] == NUMBER]
    if changed and table.header:
        raise InputError(
            f"The stored pool has {schema.names[changed[0]]!r} as a number. Quantize again with it in cat_features."
        )
    ignored = named_features(schema, table, "ignored_features", ignored_features)
    return schema.marking(categories, ignored) if categories or ignored else schema


def named_features(schema: Schema, table: Table, parameter: str, given: object) -> list[int]:
    if given is None:
        return []
    return schema.find(table.spelled(clean(parameter, given, COLUMNS) or (), set(schema.names)), parameter)


def trained_types(schema: Schema, columns: Sequence[str], n_settled: int) -> dict[str, str | None]:
    """Give by column the types that a model or pool has for its `n_settled` features. Later categories take any."""
    types = {
        columns[at]: value_types.of_feature(schema, at) for at in schema.numbers + schema.categories if at < n_settled
    }
    types.update({columns[at]: value_types.TEXT for at in schema.categories if at >= n_settled})
    return types


def match_features(model: Schema, found: Schema, columns: Sequence[str], table: Table) -> list[str]:
    """Find the column of each of a model's features: by name where both have names, and otherwise by position."""
    needed = model.numbers + model.categories
    by_name = dict(zip(found.names, columns))
    if (found.named or table.numbered) and not table.header:
        by_name = {name: name for name in table.types} | by_name
    if table.loose_names:
        nameless = [name for name in by_name if re.fullmatch(r"<column \d+>", name)]
        by_name |= {"": nameless[0]} if len(nameless) == 1 else {}
        by_name |= {
            name: by_name[alike]
            for name, alike in zip(model.names, table.spelled(model.names, by_name))
            if alike in by_name
        }
    if model.goes_by_name(by_name, found.named, table.numbered):
        if missing := [model.names[feature] for feature in needed if model.names[feature] not in by_name]:
            raise InputError(
                f"The table lacks the column {shorten(missing)}, which the model needs. {suggest(missing[0], by_name)}"
            )
        matched = [by_name.get(name, name) for name in model.names]
    elif len(columns) == len(model.names):
        matched = list(columns)
    else:
        raise InputError(
            f"X has {len(columns)} features, but zarrboost is expecting {len(model.names)} features as input. "
            "Columns without names are matched by position, so pass all of them in the order of training."
        )
    stored = dict(zip(table.header.schema.names, table.header.schema.uses)) if table.header else {}
    for feature in needed:
        name, kind = matched[feature], model.kinds[feature]
        if stored.get(name, kind) != kind:
            raise InputError(
                f"The model has {name!r} as a {kind}, but the stored pool as {stored[name]}. Quantize again."
            )
        if kind == NUMBER and pa.types.is_nested(table.types[name]):
            raise InputError(f"The column {name!r} has the type {table.types[name]}, but the model needs numbers.")
    return matched
