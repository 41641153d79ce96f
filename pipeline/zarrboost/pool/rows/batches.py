"""Rows in memory with the label and weights lined up beside them, and `Reading`, which says what to read."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from zarrboost.arrays import Array
from zarrboost.engine.memory.budget import MB
from zarrboost.errors import InputError
from zarrboost.model.borders import Borders
from zarrboost.model.schema import WORDS, WRITTEN
from zarrboost.pool.folds import FOLD, Dealing
from zarrboost.pool.rows.filters import Filter
from zarrboost.readers.batch import Batch
from zarrboost.readers.table import Wanted
from zarrboost.readers.types.arrow import is_text
from zarrboost.readers.types.columns import Column, to_arrow, to_numbers, without_decimals

DATA, FOLD_ID = "data", "fold_id"
ZEROS_MASKED = (
    "xarray has taken the store's fill value of 0 for missing. Pass the store's path, or open it with "
    "mask_and_scale=False and drop the _FillValue attribute."
)


@dataclass(frozen=True)
class Reading:
    """The columns of the table that are to be read, and what each is read for."""

    columns: Sequence[str] = ()  # of every feature, read or not
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    spellings: Mapping[str, str] = field(default_factory=dict)  # of the categories that a model or pool has settled
    value_types: Mapping[str, str | None] = field(default_factory=dict)  # likewise, of features of either kind
    gap_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # likewise, of categories of text
    roles: Mapping[str, list[str]] = field(default_factory=dict)  # the columns of the label, the weight and so on
    keep: Sequence[str] = ()
    filter: Filter | None = None
    drop_missing_labels: bool = False
    label_as: str | None = None  # "text" or "numbers", once the loss or the classes tell
    label_masks_zeros: bool = False
    masked_zeros: Collection[str] = ()  # the table's columns whose zeros xarray has turned into missing values
    dealing: Dealing | None = None
    fold_weights: Array | None = None  # which multiply the weights of their rows
    weight_units: Mapping[str, float] = field(default_factory=dict)  # by role, powers of two that divide the weights
    precision: type = np.float64  # of labels and of the sample for borders; float32 only to open old checkpoints
    batch_rows: int = 1 << 16
    read_bytes: int = 0
    slack: int = 16 * MB

    @property
    def selects(self) -> bool:
        return bool(self.filter or self.drop_missing_labels)

    def only(self, roles: Iterable[str], **changes: Any) -> Reading:
        """Keep only these roles, and those that decide which rows are kept and their fold ids."""
        wanted = {*roles, *["label"] * self.drop_missing_labels, *(self.dealing.roles if self.dealing else ())}
        return replace(self, roles={role: names for role, names in self.roles.items() if role in wanted}, **changes)

    def wanted_of_table(self, beside: frozenset[str]) -> Wanted:
        """List what to ask of the table, if these roles come from beside it. All spans share the long list."""
        if beside not in self._wanted:
            own_roles = {role: names for role, names in self.roles.items() if role not in beside}
            values = [*(self.filter.names if self.filter else ()), *self.keep, *own_roles.get(FOLD, ())]
            names = dict.fromkeys([*self.numbers, *self.categories, *values, *itertools.chain(*own_roles.values())])
            categories = dict.fromkeys(own_roles.get("group_id", ()), WORDS)
            categories |= dict.fromkeys(own_roles.get("label", ()) if self.label_as == "text" else (), WRITTEN)
            categories |= {name: self.spellings.get(name, WORDS) for name in self.categories}
            self._wanted[beside] = Wanted(list(names), categories, self.read_bytes, self.slack, frozenset(values))
        return self._wanted[beside]

    @cached_property
    def _wanted(self) -> dict[frozenset[str], Wanted]:
        return {}


@dataclass(frozen=True)
class PoolBatch:
    """Rows in memory. `by_role` has the table's under DATA, and under its role each array that was passed beside it."""

    reading: Reading
    by_role: Mapping[str, Batch]
    first_row: int = 0

    @property
    def data(self) -> Batch:
        return self.by_role[DATA]

    @property
    def n_rows(self) -> int:
        return self.data.n_rows

    def select(self, rows: slice | Array) -> PoolBatch:
        first_row = self.first_row + (rows.start if isinstance(rows, slice) else 0)
        return PoolBatch(self.reading, {key: batch.select(rows) for key, batch in self.by_role.items()}, first_row)

    def has(self, role: str) -> bool:
        return role in self.reading.roles

    def numbers(self, role: str, dtype: type = np.float64) -> Array:
        """Give a role's columns as numbers, in the shape (columns, rows)."""
        batch = self.by_role.get(role, self.data)
        with np.errstate(over="ignore"):
            return np.array([batch.numbers(name) for name in self.reading.roles[role]], dtype)

    def bin(self, features: Sequence[int], borders: Borders, out: Array, at: int = 0) -> None:
        """Write the bins of numeric features to out[:, at:]."""
        self.data.bin([self.reading.columns[feature] for feature in features], borders, out, at)

    def hashes(self, features: Collection[int]) -> Array:
        """Give the hashes of categorical features as uint32 (features, rows)."""
        out = np.empty((len(features), self.n_rows), np.uint32)
        for row, feature in zip(out, features):
            name = self.reading.columns[feature]
            row[:] = self.data.hashes(name, self.reading.spellings.get(name, WORDS))
        return out

    def levels(self, name: str, limit: int) -> dict[int, str] | None:
        return self.data.levels(name, limit, self.reading.spellings.get(name, WORDS))

    def role_hashes(self, role: str) -> Array:
        return self.by_role.get(role, self.data).hashes(self.reading.roles[role][0])

    @property
    def fold_ids(self) -> Array:
        """The fold id that each row is dealt."""
        return self.by_role[FOLD_ID].columns[FOLD_ID]

    def weighed(self, fold_weights: Array) -> PoolBatch:
        return replace(self, reading=replace(self.reading, fold_weights=fold_weights))

    def fold_hashes(self) -> Array:
        batch, name = self._fold_column()
        return batch.hashes(name).astype(np.uint32)

    def fold_values(self, limit: int) -> dict[int, str] | None:
        batch, name = self._fold_column()
        return batch.levels(name, limit)

    def _fold_column(self) -> tuple[Batch, str]:
        """Give the batch and name of the column of folds, to be read as values even if it is also a category."""
        return replace(self.by_role.get(FOLD, self.data), written={}), self.reading.roles[FOLD][0]

    def factor(self, role: str) -> Array:
        """Give the row weights or the group weights, checked and divided by their unit, or ones if there are none."""
        if not self.has(role):
            return np.ones(self.n_rows, np.float32)
        with np.errstate(over="ignore"):
            weight = (self.exact_factor(role) / self.reading.weight_units.get(role, 1.0)).astype(np.float32)
        self.require(np.isfinite(weight), f"{role} is beyond float32", "Divide all weights by a constant.")
        return weight

    def exact_factor(self, role: str) -> Array:
        """Give a role's weights, checked, as float64 in the user's own unit. The role must be present."""
        weight = self.numbers(role)[0]
        self.require(np.isfinite(weight), f"{role} is missing or infinite", "Weights must be finite numbers.")
        self.require(weight >= 0, f"{role} is negative", "Weights must be at least 0.")
        return weight

    @cached_property
    def weight(self) -> Array:
        weight = self.factor("weight")
        weight = weight * self.factor("group_weight") if self.has("group_weight") else weight
        return weight if self.reading.fold_weights is None else weight * self.reading.fold_weights[self.fold_ids]

    @property
    def is_weightless(self) -> Array:
        """Whether each row counts for nothing, whatever the unit of the weights."""
        zeros = [self.exact_factor(role) == 0 for role in ("weight", "group_weight") if self.has(role)]
        if self.reading.fold_weights is not None:
            zeros.append(self.reading.fold_weights[self.fold_ids] == 0)
        return np.logical_or.reduce([np.zeros(self.n_rows, bool), *zeros])

    def baseline(self) -> Array:
        """Give the baseline, checked, as (dimensions, rows). It is zero for a row without weight."""
        baseline = self.numbers("baseline")
        baseline[:, self.is_weightless] = 0
        self.require(np.isfinite(baseline.sum(axis=0)), "baseline is missing or infinite", "It must be finite.")
        return baseline

    @cached_property
    def label_column(self) -> Column:
        """The label's first column, without any dictionary."""
        column = self.by_role.get("label", self.data).category(self.reading.roles["label"][0])
        if isinstance(column, np.ndarray):
            return column
        column = without_decimals(to_arrow(column))
        if is_text(column.type) and self.reading.label_as == "numbers":
            try:
                return to_numbers(column, "")
            except InputError:
                raise InputError(
                    "The loss needs numbers, but the label is text. Convert it, or classify instead."
                ) from None
        return column

    @cached_property
    def label_numbers(self) -> Array:
        """The labels as float64 (columns, rows), for reading only."""
        return self.numbers("label")

    def exact_labels(self) -> Array:
        """Give a numeric label's first column, with whole numbers unrounded. A missing one may come as 0."""
        if self.label_type != "int":
            return self.label_numbers[0]
        column = self.label_column
        return column if isinstance(column, np.ndarray) else column.fill_null(0).to_numpy()

    def plain_labels(self) -> Array:
        """Give the labels as a user would hold them in NumPy."""
        if len(self.reading.roles["label"]) > 1:
            return self.numbers("label").T
        return np.asarray(self.label_column) if self.label_type == "text" else self.exact_labels()

    @property
    def label_type(self) -> str:
        column = self.label_column
        if isinstance(column, np.ndarray):
            return {"b": "bool", "f": "float"}.get(column.dtype.kind, "int")
        if is_text(column.type):
            return "text"
        return "bool" if pa.types.is_boolean(column.type) else "int" if pa.types.is_integer(column.type) else "float"

    def has_label(self) -> Array:
        if self.label_type == "text":
            return self.label_column.is_valid().to_numpy(zero_copy_only=False)
        return ~np.isnan(self.label_numbers.max(axis=0))

    def require_no_masked_zeros(self) -> None:
        """Refuse gaps that may be zeros, where they would be used as missing values or be dropped."""
        reading, advice = self.reading, f"That may be a true zero: {ZEROS_MASKED}"
        if reading.label_masks_zeros and reading.drop_missing_labels:
            self.require(self.has_label(), "label is missing (NaN)", advice)
        for name in reading.masked_zeros:
            if name in reading.numbers or name in reading.categories:
                known = to_arrow(self.data.column(name)).is_valid().to_numpy(zero_copy_only=False)
                self.require(known, f"feature {name!r} is missing (NaN)", advice)

    def require(self, sound: Array, fault: str, advice: str) -> None:
        """Refuse the first row that is not sound."""
        if not sound.all():
            origin = f", in {self.data.origin}" if self.data.origin else ""
            raise InputError(f"The {fault} at row {self.first_row + int(np.argmin(sound))}{origin}. {advice}")
