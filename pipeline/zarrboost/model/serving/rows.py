"""What a caller passes, as a matrix with a column for each of the model's fields."""

from __future__ import annotations

import itertools
import math
import operator
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten, suggest
from zarrboost.model.ensemble import Model
from zarrboost.model.inputs import value_types
from zarrboost.model.inputs.levels import Levels
from zarrboost.model.inputs.values import to_number, to_value
from zarrboost.model.serving.scorer import Scorer
from zarrboost.model.splits import wide_features

_PLAIN = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32}  # which NumPy converts as we would
_SINGLE = _PLAIN | {str}
_NESTED = list, tuple, dict, Mapping, np.ndarray
_NO_BASELINE = 'It is the baseline. To add that to the scores yourself, pass prediction_type="RawFormulaVal".'


class Rows(NamedTuple):
    values: Array  # (rows, fields), of numbers or of objects
    single: bool


class Fields:
    """The model's features, and then any columns of its baseline that are not among them."""

    def __init__(self, model: Model, baseline: Sequence[str], scorer: Scorer) -> None:
        """Lay out the fields, so that `plain_row` gives the features that the `scorer` takes."""
        schema, numbers, categories = model.schema, scorer.numbers, scorer.categories
        self._schema, self._dtype = schema, np.dtype(scorer.dtype)
        self._wide = wide_features(model.splits) if self._dtype == np.float64 else set()
        self.names = [*schema.names, *(name for name in baseline if name not in schema.names)]
        self.baseline = list(map(self.names.index, baseline))
        self._needed = sorted({*schema.numbers, *schema.categories, *self.baseline})
        self._getter: Callable[[Any], Any] = operator.itemgetter(
            *(self.names[at] for at in self._needed), *self.names[self._needed[0] :][:1]
        )
        self._levels = {at: Levels(schema, at) for at in schema.categories}
        self._types = {at: value_types.of_feature(schema, at) for at in schema.numbers}
        self._times = {at for at, own in self._types.items() if own in value_types.TIMES}
        # A plain number cannot stand for a time, nor a float32 for a feature with wide borders.
        self._plain = (_PLAIN - {np.float32} if self._wide else _PLAIN) if self._times.isdisjoint(numbers) else set()
        self._in_list, self._in_mapping = (
            [np.searchsorted(order, own).tolist() for own in (numbers, categories)]
            for order in (range(len(self.names)), self._needed)
        )
        self._used_hashes = [self._levels[at] for at in categories]

    def plain_row(self, given: Any) -> tuple[Array, Array] | None:
        """Give the numbers and hashes of one list or dict of plain values, sooner than `rows` would, or else None."""
        try:
            if type(given) is dict:
                given, (numeric, categorical) = self._getter(given), self._in_mapping
            elif type(given) is list and len(given) == len(self.names):
                numeric, categorical = self._in_list
            else:
                return None
            numbers = [math.nan if (value := given[at]) is None else value for at in numeric]
            if type(given[0]) not in _SINGLE or not self._plain.issuperset(map(type, numbers)):
                return None
            hashes = [of_feature[given[at]] for of_feature, at in zip(self._used_hashes, categorical)]
            floats = np.frombuffer(array(self._dtype.char, numbers), self._dtype)
            return floats[:, None], np.frombuffer(b"".join(hashes), np.int64)[:, None]
        except (KeyError, TypeError, ValueError, OverflowError):
            return None

    def rows(self, given: Any) -> Rows:
        if isinstance(given, np.ndarray) and not given.dtype.names:
            given = np.where(given.mask, np.array(None), given.data) if isinstance(given, np.ma.MaskedArray) else given
            return Rows(self._positional(np.atleast_2d(np.asarray(given))), given.ndim == 1)
        if isinstance(given, list | tuple):
            single = bool(given) and not isinstance(given[0], _NESTED)
            return Rows(self._of_records([given] if single else given), single)
        if isinstance(given, dict | Mapping):
            first = given.get(self.names[self._needed[0]], next(iter(given.values()), None))
            if isinstance(first, str | float | int) or not hasattr(first, "__len__") or isinstance(first, bytes):
                return Rows(self._of_records([given]), True)
            return Rows(self._of_columns(given), False)
        return self._of_frame(given)

    def lack_baseline(self, given: Any) -> bool:
        """Tell whether no row has any of the fields that are only the baseline's."""
        n_features = len(self._schema.names)
        if isinstance(given, list | tuple) and given and isinstance(given[0], _NESTED):
            return all(map(self.lack_baseline, given))
        names = getattr(given, "column_names", None) if hasattr(given, "to_pydict") else None
        if hasattr(given, "keys"):
            names = list(given.keys())
        elif names is None:
            names = getattr(given, "columns", None) or getattr(getattr(given, "dtype", None), "names", None)
        if names is None or list(names) == list(range(len(names))):
            return (np.shape(given)[-1:] if hasattr(given, "shape") else (len(given),)) == (n_features,)
        return set(map(str, names)).isdisjoint(self.names[n_features:])

    def numbers(self, values: Array, fields: Sequence[int], dtype: type) -> Array:
        """Convert these fields to numbers, as (fields, rows)."""
        if not fields:
            return np.empty((0, len(values)), dtype)
        part = values.T[fields]
        for field in self._wide.intersection(fields) if part.dtype != np.float64 else ():
            narrow = np.array([value for value in values[:, field] if isinstance(value, np.float32 | np.float16)])
            value_types.require_float64(f"The field {self.names[field]!r}", narrow)
        with np.errstate(over="ignore"):
            if self._times.isdisjoint(fields) and (found := _as_floats(part, dtype)) is not None:
                return found
            found = np.empty(part.shape, dtype)
            for row, field, own in zip(found, fields, part):
                plain = None if field in self._times else _as_floats(own, dtype)
                row[:] = [self._number(value, field) for value in own] if plain is None else plain
            return found

    def hashes(self, values: Array, features: Sequence[int]) -> Array:
        """Hash the levels of these features, as signed int64 (features, rows)."""
        part = values.T if len(features) == values.shape[1] else values.T[features]
        keeps_type = part.dtype.kind in "Mm" or part.dtype in (np.float16, np.float32)
        found: list[bytes] = []
        for feature, own in zip(features, part if keeps_type else part.tolist()):
            found += self._levels[feature].of_column(own)
        return np.frombuffer(b"".join(found), np.int64).reshape(part.shape)

    def _number(self, given: object, field: int) -> float:
        what = f"The field {self.names[field]!r}"
        trained = self._types.get(field, value_types.NUMBERS)
        try:
            number = to_number(value := to_value(given))
        except (TypeError, ValueError, OverflowError):
            wanted = "a number" if field not in self._times else "a date, a time or its ISO text"
            raise InputError(f"{what} should be {wanted}, or None, but is {given!r:.80}.") from None
        value_types.require(what, trained, [value_types.of_value(value)])
        return number

    def _positional(self, values: Array) -> Array:
        if values.ndim != 2 or values.shape[1] != len(self.names):
            lacking = self.names[values.shape[-1] :]
            raise InputError(
                f"A row has {values.shape[-1]} values{f', and so none for {shorten(lacking)}' if lacking else ''}, but "
                f"needs {len(self.names)}, in this order: {shorten(self.names)}."
            )
        return values

    def _of_records(self, records: Sequence[Any]) -> Array:
        n_rows, width = len(records), len(self.names)
        if all(isinstance(record, dict | Mapping) for record in records):
            found = _objects(list(map(self._from_mapping, records)), len(self._needed) + 1)[:, :-1]
            if len(self._needed) == width:
                return found
            values = np.empty((n_rows, width), object)
            values[:, self._needed] = found
            return values
        listed = [self._of_records([record])[0] if isinstance(record, dict | Mapping) else record for record in records]
        for record in listed:
            if not isinstance(record, _NESTED):
                raise InputError(f"Each row must be a list or a dict, but one is {record!r:.80}.")
            if len(record) != width:
                self._positional(np.empty((0, len(record))))
        return _objects(listed, width)

    def _from_mapping(self, record: Mapping[Any, Any]) -> Any:
        """Give the values of the needed fields, and one more, since `itemgetter` gives a lone value bare."""
        try:
            return self._getter(record if type(record) is dict else dict(record))  # a default would hide a gap
        except KeyError:
            by_name = {str(name): value for name, value in record.items()}
        if lacking := [self.names[at] for at in self._needed if self.names[at] not in by_name]:
            others = [name for name in by_name if name not in self.names]
            hint = suggest(lacking[0], others) if others else ""
            if not hint.startswith("Did"):
                hint = "Pass None for a value that is not known." if lacking[0] in self._schema.names else _NO_BASELINE
            raise InputError(f"The field {shorten(lacking)} is missing. {hint}")
        return self._getter(by_name)

    def _of_columns(self, columns: Mapping[Any, Any]) -> Array:
        needed = self._from_mapping(columns)
        if any(isinstance(column, Mapping) for column in needed):
            needed = self._by_row_label(needed)
        values = np.empty((len(needed[0]), len(self.names)), object)
        for at, column in zip(self._needed, needed):
            if isinstance(column, str) or not hasattr(column, "__len__") or len(column) != len(values):
                raise InputError(
                    f"The field {self.names[self._needed[0]]!r} has {len(values)} values, but {self.names[at]!r} "
                    "has not. Pass one value in each field, or lists of one length."
                )
            values[:, at] = np.fromiter(column, object, len(values))
        return values

    def _by_row_label(self, columns: Sequence[Any]) -> list[list[Any]]:
        """Line up columns that are dicts from the labels of rows to their values, as `DataFrame.to_dict` gives."""
        for at, column in zip(self._needed, columns):
            if not isinstance(column, Mapping) or column.keys() != columns[0].keys():
                raise InputError(
                    f"The field {self.names[at]!r} is not a dict of the same rows as the other fields. Pass a list "
                    "in each field, or a list of rows."
                )
        return [[column[label] for label in columns[0]] for column in columns]

    def _of_frame(self, frame: Any) -> Rows:
        """Take the rows of a table, which is known by its methods so that no library is imported."""
        if hasattr(frame, "iloc") and frame.ndim == 1:
            is_named = frame.index.inferred_type == "string" or set(map(str, frame.index)) == set(self.names)
            return self.rows(frame.to_dict() if is_named else frame.tolist())
        if isinstance(frame, np.ndarray):
            return Rows(self._of_columns({name: frame[name] for name in frame.dtype.names or ()}), False)
        if hasattr(frame, "to_pydict"):
            return Rows(self._of_columns(dict(zip(frame.column_names, map(_of_arrow, frame.columns)))), False)
        if hasattr(frame, "to_dicts"):
            return Rows(self._of_columns(frame.to_dict(as_series=False)), False)
        if not hasattr(frame, "iloc") or hasattr(frame, "npartitions"):
            raise InputError(
                f"A {type(frame).__name__} is not rows in memory. Pass a dict, a list, an array or a DataFrame."
            )
        return Rows(self._values_of(frame, self._positions(frame.columns.tolist())), False)

    def _positions(self, labels: list[Any]) -> list[int]:
        """Find each field among a DataFrame's columns. One that is not needed may have any position."""
        positions = list(range(len(labels)))
        if labels == self.names:
            return positions
        numbered, labels = labels == positions, list(map(str, labels))
        if not self._schema.goes_by_name(labels, not numbered, numbered):
            self._positional(np.empty((0, len(labels))))
            return positions
        if len(set(labels)) < len(labels) and (repeated := [name for name in self.names if labels.count(name) > 1]):
            raise InputError(f"The table has several columns named {shorten(repeated)}. Rename or drop them.")
        found = dict(zip(self._needed, self._from_mapping(dict(zip(labels, positions)))))
        return [found.get(field, 0) for field in range(len(self.names))]

    def _values_of(self, frame: Any, positions: Sequence[int]) -> Array:
        """Give the fields at these positions of a pandas DataFrame, with long ids exact and float32 as such."""
        if not (self._levels or self._wide):
            return frame.to_numpy()[:, positions]
        if frame.shape[1] == 1:  # whose categorical ids pandas would pass through floats
            values = np.fromiter(frame.iloc[:, 0], object, len(frame))[:, None][:, positions]
        else:
            values = frame.to_numpy(object)[:, positions]
        dtypes = frame.dtypes.tolist()
        for field in (*self._levels, *self._wide):
            if (dtype := dtypes[positions[field]]).kind == "f" and dtype.itemsize < 8:
                values[:, field] = list(frame.iloc[:, positions[field]].to_numpy())
        return values


def _as_floats(values: Array, dtype: type) -> Array | None:
    """Convert an array at once if it has only plain numbers and gaps, and otherwise give None."""
    if values.dtype.kind in "fiub" or (
        values.dtype == object and _PLAIN.issuperset(map(type, values.ravel().tolist()))
    ):
        try:
            return values.astype(dtype, order="C", copy=False)
        except OverflowError:
            return None
    return None


def _of_arrow(column: Any) -> list[Any]:
    """List an Arrow column's values, restoring pandas' periods and intervals from the numbers that store them."""
    if "<pandas." not in str(column.type):
        return column.to_pylist()
    chunks = getattr(column, "chunks", [column])
    chunks = [chunk.dictionary_decode() if hasattr(chunk, "dictionary") else chunk for chunk in chunks]
    values = (value for chunk in chunks for value in chunk.drop_null().to_pandas())
    return [next(values) if is_valid else None for is_valid in column.is_valid().to_pylist()]


def _objects(records: Sequence[Sequence[object]], width: int) -> Array:
    return np.fromiter(itertools.chain.from_iterable(records), object, len(records) * width).reshape(-1, width)
