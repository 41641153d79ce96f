"""Selecting rows with filters in the form that `read_parquet` takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.readers.batch import Batch
from zarrboost.readers.columns import is_text, to_arrow

_COMPARISONS = {
    "=": pc.equal,
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
Condition = tuple[str, str, Any]


@dataclass(frozen=True)
class Filter:
    """Keeps the rows that meet all conditions of any alternative."""

    alternatives: list[list[Condition]]

    @classmethod
    def parse(cls, filters: Any) -> Filter | None:
        try:
            if filters is None or not len(filters):
                return None
            nested = [filters] if isinstance(filters[0][0], str) else filters
            alternatives = [[(str(name), operator, value) for name, operator, value in both] for both in nested]
            if all(operator in (*_COMPARISONS, "in", "not in") for both in alternatives for _, operator, _ in both):
                return cls(alternatives)
        except (TypeError, ValueError, IndexError):
            pass
        raise InputError(
            f"filters must be a list of (column, operator, value), or a list of such lists, with the operators "
            f"{', '.join(_COMPARISONS)}, in and not in. It is {filters!r}."
        )

    @property
    def names(self) -> list[str]:
        return [name for conditions in self.alternatives for name, _, _ in conditions]

    def spelled(self, names: Sequence[str]) -> Filter:
        """With other spellings of its `names`."""
        spelling = dict(zip(self.names, names))
        return Filter(
            [[(spelling[name], operator, value) for name, operator, value in both] for both in self.alternatives]
        )

    def may_match(self, partition: Mapping[str, pa.Scalar]) -> bool:
        """Whether any row can be kept from a file whose folders give these values."""
        batch = Batch(1, {name: pa.repeat(value, 1) for name, value in partition.items()})
        return any(
            all(_meets(batch, *condition)[0] for condition in conditions if condition[0] in partition)
            for conditions in self.alternatives
        )

    def mask(self, batch: Batch) -> Array:
        kept = np.zeros(batch.n_rows, bool)
        for conditions in self.alternatives:
            kept |= np.logical_and.reduce([_meets(batch, *condition) for condition in conditions])
        return kept


def _meets(batch: Batch, name: str, operator: str, value: Any) -> Array:
    column = to_arrow(batch.column(name))
    try:
        if operator in _COMPARISONS:
            result = _COMPARISONS[operator](column, _comparable(value, column.type))
        else:
            result = pc.is_in(column, pa.array([_comparable(item, column.type).as_py() for item in value]))
            result = pc.invert(result) if operator == "not in" else result
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"{batch.describe(name)} has the type {column.type}, so the filter {operator} {value!r} cannot be applied "
            f"({error})."
        ) from None
    return result.fill_null(False).to_numpy(zero_copy_only=False)


def _comparable(value: Any, type_: pa.DataType) -> pa.Scalar:
    """The value in the column's terms, since the command line has only text, and folder names have no dates."""
    if pa.types.is_timestamp(type_):
        time = pd.Timestamp(value)
        return pa.scalar(time.tz_localize(type_.tz) if time.tz is None else time).cast(type_)
    if pa.types.is_date(type_):
        return pa.scalar(pd.Timestamp(value).date())
    if is_text(type_):
        return pa.scalar(str(value).removesuffix(" 00:00:00"))
    if isinstance(value, str):
        return pa.scalar(value).cast(pa.float64() if pa.types.is_integer(type_) and "." in value else type_)
    return pa.scalar(value)
