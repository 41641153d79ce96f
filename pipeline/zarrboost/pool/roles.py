"""Finding the label, the weights and the other roles: among a table's columns, or in arrays beside it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zarrboost.engine.current import computed
from zarrboost.errors import InputError, shorten
from zarrboost.param_rules import COLUMNS
from zarrboost.params import clean
from zarrboost.pool.features import require_columns
from zarrboost.pool.folds import FOLD
from zarrboost.pool.pairing import kept_in_step, require_fixed_order
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import DATA
from zarrboost.readers.grids.tables import table_on_grid
from zarrboost.readers.grids.variables import is_data_array
from zarrboost.readers.opening import open_table
from zarrboost.readers.request import Request
from zarrboost.readers.stored import ROLES
from zarrboost.readers.table import Table

_WIDE_ROLES = ("label", "baseline")  # may have several columns
_OPTIONAL_ROLES = ("weight", "group_weight", "baseline")  # which False turns off


class Opened(NamedTuple):
    table: Table
    roles: dict[str, list[str]]  # the columns of each, in the table or beside it
    beside: dict[str, Table]  # by role
    given: dict[str, object]  # those, and the table, as the user has them


def open_roles(pool: Pool, table: Table, usual_roles: Mapping[str, list[str]], n_features: int = 0) -> Opened:
    """Find each role's columns or array. `usual_roles` apply if the table has them beside its `n_features`."""
    roles = dict(table.roles)
    beside, arrays = {}, {DATA: pool.data}
    for role in *ROLES, FOLD:
        if (given := getattr(pool, role, None)) is None:
            continue
        if given is False and role in _OPTIONAL_ROLES:
            roles.pop(role, None)
            continue
        if table.header and role in table.roles and isinstance(given, str):
            if (stored_as := table.header.role_columns.get(role, [given])) != [given]:
                raise InputError(f"The stored pool's {role} is {shorten(stored_as)}, not {given!r}. Leave it out.")
        elif (names := _column_names(table, role, given)) is not None:
            roles[role] = require_columns(table, names, f"the {role}")
        else:
            require_fixed_order(pool.data, role, given)
            # It is smaller than a table that is in memory.
            arrays[role] = computed(given) if table.held and hasattr(given, "compute") else given
            beside[role] = _open_beside(table, role, arrays[role])
            roles[role] = list(beside[role].types)
    taken = {name for role, names in roles.items() if role not in beside for name in names}
    roles = _found_by_name(pool, table, usual_roles, taken, n_features) | roles
    if beside:
        require_same_lengths(table, beside)
        beside = kept_in_step(arrays, {DATA: table, **beside})
        table = beside.pop(DATA)
    return Opened(table, roles, beside, arrays)


def _found_by_name(
    pool: Pool, table: Table, usual_roles: Mapping[str, list[str]], taken: set[str], n_features: int
) -> dict[str, list[str]]:
    """Give those of the usual roles that the pool says nothing about, and whose columns have no other use here."""
    # A stored pool has only the bins of its columns, and where names are positions, none may be left for a role.
    if table.header or not usual_roles or not (table.named or len(table.types) - len(taken) > n_features):
        return {}
    free = table.types.keys() - taken - set(table.spelled(clean("features", pool.features, COLUMNS) or ()))
    spelled = {role: table.spelled(names) for role, names in usual_roles.items() if getattr(pool, role) is None}
    return {role: names for role, names in spelled.items() if free >= set(names)}


def _column_names(table: Table, role: str, given: object) -> list[str] | None:
    if role in _WIDE_ROLES and isinstance(given, list) and 0 < len(given) <= len(table.types):
        are_columns = all(isinstance(item, str) and item in table.types for item in table.spelled(given))
        return given if are_columns and len(set(given)) == len(given) else None
    return [given] if isinstance(given, str) else None


def _open_beside(table: Table, role: str, given: Any) -> Table:
    if np.isscalar(given):
        raise InputError(f"The {role} must be a column's name or an array with an entry per row, not {given!r}.")
    grid = table.grid
    if grid and (is_data_array(given) or (len(grid.shape) > 1 and getattr(given, "shape", ()) == grid.shape)):
        beside = table_on_grid(given, grid, role)
    else:
        beside = open_table(given, Request(single_column=True))
    if len(beside.types) != 1 and not (role in _WIDE_ROLES and beside.types):
        raise InputError(f"The {role} must be one column, but has {len(beside.types)}.")
    return beside


def require_same_lengths(table: Table, beside: Mapping[str, Table]) -> None:
    """Refuse an array whose length differs from the table's, as far as both are known."""
    for role, other in beside.items():
        if other.measured and table.measured and other.offsets[-1] != table.offsets[-1]:
            raise InputError(
                f"The table has {table.offsets[-1]} rows, but the {role} has {other.offsets[-1]}. Their lengths must "
                "be the same."
            )
