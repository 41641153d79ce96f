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
from zarrboost.model.cityhash import level_hash
from zarrboost.model.ensemble import Model
from zarrboost.model.schema import FIRST_RULES, NUMBER, TIME
from zarrboost.model.serving.values import to_level, to_number

_PLAIN = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32}  # which NumPy converts as we would
_SINGLE = _PLAIN | {str}
_NESTED = list, tuple, dict, Mapping, np.ndarray
_MOST_REMEMBERED = 1 << 14  # levels of a feature


class Rows(NamedTuple):
    values: Array  # (rows, fields), of numbers or of objects
    single: bool


class _Hashes(dict[Any, bytes]):
    """As int64, with their sign, by value. Values that are equal, as 7 and 7.0 are, have one level."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __missing__(self, value: Any) -> bytes:
        unsigned = level_hash(to_level(value, self._spelling))
        found = np.int64(unsigned - (unsigned >> 31 << 32)).tobytes()
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        if type(value) is int or value is None or (type(value) is str and len(value) < 200):
            self[value] = found
        return found


class Fields:
    """The model's features, and then any columns of its baseline that are not among them."""

    def __init__(self, model: Model, numbers: Sequence[int], categories: Sequence[int], dtype: type) -> None:
        """The `numbers` and `categories` are those that `plain_row` gives, the first as `dtype`."""
        self._dtype = np.dtype(dtype)
        schema, baseline = model.schema, model.roles.get("baseline", [])
        self.names = [*schema.names, *(name for name in baseline if name not in schema.names)]
        self.baseline = list(map(self.names.index, baseline))
        self._needed = sorted({*schema.numbers, *schema.categories, *self.baseline})
        self._named, self._numeric = schema.named, not schema.categories
        self._getter: Callable[[Any], Any] = operator.itemgetter(
            *(self.names[at] for at in self._needed), *self.names[self._needed[0] :][:1]
        )
        self._hashes = {at: _Hashes(schema.spellings.get(at, FIRST_RULES)) for at in schema.categories}
        # A model from before `seen` may not say which features were dates.
        dated = (
            at
            for at, kind in enumerate(schema.kinds)
            if kind == NUMBER and (not model.seen or schema.spellings.get(at) == TIME)
        )
        self._dated = frozenset(dated)
        self._in_list, self._in_mapping = (
            [np.searchsorted(order, own).tolist() for own in (numbers, categories)]
            for order in (range(len(self.names)), self._needed)
        )
        self._used_hashes = [self._hashes[at] for at in categories]

    def plain_row(self, given: Any) -> tuple[Array, Array] | None:
        """The numbers and hashes of one list or dict of plain values, sooner than by `rows`. Else None."""
        try:
            if type(given) is dict:
                given, (numeric, categorical) = self._getter(given), self._in_mapping
            elif type(given) is list and len(given) == len(self.names):
                numeric, categorical = self._in_list
            else:
                return None
            numbers = [math.nan if (value := given[at]) is None else value for at in numeric]
            if type(given[0]) not in _SINGLE or not _PLAIN.issuperset(map(type, numbers)):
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

    def numbers(self, values: Array, fields: Sequence[int], dtype: type) -> Array:
        """(fields, rows)."""
        if not fields:
            return np.empty((0, len(values)), dtype)
        part = values.T[fields]
        with np.errstate(over="ignore"):
            if part.dtype.kind in "fiub" or (
                part.dtype == object and _PLAIN.issuperset(map(type, part.ravel().tolist()))
            ):
                try:
                    return part.astype(dtype, order="C", copy=False)
                except OverflowError:
                    pass
            found = [[self._number(value, field) for value in own] for field, own in zip(fields, part)]
            return np.array(found).astype(dtype).reshape(part.shape)

    def hashes(self, values: Array, features: Sequence[int]) -> Array:
        """int64 (features, rows), with their sign."""
        part = values.T if len(features) == values.shape[1] else values.T[features]
        found: list[bytes] = []
        for feature, own in zip(features, part if part.dtype.kind in "Mm" else part.tolist()):
            try:
                found += map(self._hashes[feature].__getitem__, own)
            except (TypeError, ValueError, OverflowError):
                wrong = own[len(found) % len(own)]
                raise InputError(
                    f"The field {self.names[feature]!r} must be a level's text or number, not {wrong!r:.80}."
                ) from None
        return np.frombuffer(b"".join(found), np.int64).reshape(part.shape)

    def _number(self, value: object, field: int) -> float:
        try:
            return to_number(value, field in self._dated)
        except (TypeError, ValueError, OverflowError):
            wanted = "a number or an ISO date" if field in self._dated else "a number"
            raise InputError(
                f"The field {self.names[field]!r} should be {wanted}, or None, but is {value!r:.80}."
            ) from None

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
        """The values of the needed fields, and one more, since `itemgetter` gives a lone value bare."""
        try:
            return self._getter(record if type(record) is dict else dict(record))  # a default would hide a gap
        except KeyError:
            by_name = {str(name): value for name, value in record.items()}
        if lacking := [self.names[at] for at in self._needed if self.names[at] not in by_name]:
            others = [name for name in by_name if name not in self.names]
            hint = suggest(lacking[0], others) if others else ""
            hint = hint if hint.startswith("Did") else "Pass None for a value that is not known."
            raise InputError(f"The field {shorten(lacking)} is missing. {hint}")
        return self._getter(by_name)

    def _of_columns(self, columns: Mapping[Any, Any]) -> Array:
        needed = self._from_mapping(columns)
        values = np.empty((len(needed[0]), len(self.names)), object)
        for at, column in zip(self._needed, needed):
            if isinstance(column, str) or not hasattr(column, "__len__") or len(column) != len(values):
                raise InputError(
                    f"The field {self.names[self._needed[0]]!r} has {len(values)} values, but {self.names[at]!r} "
                    "has not. Pass one value in each field, or lists of one length."
                )
            values[:, at] = np.fromiter(column, object, len(values))
        return values

    def _of_frame(self, frame: Any) -> Rows:
        """Tables are known by their methods, so that no library is imported."""
        if hasattr(frame, "iloc") and frame.ndim == 1:
            return self.rows(frame.to_dict() if frame.index.inferred_type == "string" else frame.tolist())
        if isinstance(frame, np.ndarray):
            return Rows(self._of_columns({name: frame[name] for name in frame.dtype.names or ()}), False)
        if hasattr(frame, "to_pydict") or hasattr(frame, "to_dicts"):
            return Rows(
                self._of_columns(frame.to_pydict() if hasattr(frame, "to_pydict") else frame.to_dict(as_series=False)),
                False,
            )
        if not hasattr(frame, "iloc") or hasattr(frame, "npartitions"):
            raise InputError(
                f"A {type(frame).__name__} is not rows in memory. Pass a dict, a list, an array or a DataFrame."
            )
        labels, values = frame.columns.tolist(), frame.to_numpy(None if self._numeric else object)
        if (
            labels == self.names
            or labels == list(range(len(labels)))
            or not (self._named or set(self.names) <= set(labels))
        ):
            return Rows(self._positional(values), False)
        if (
            repeated := [name for name in self.names if labels.count(name) > 1]
            if len(set(labels)) < len(labels)
            else []
        ):
            raise InputError(f"The table has several columns named {shorten(repeated)}. Rename or drop them.")
        places = np.zeros(len(self.names), np.intp)
        places[self._needed] = self._from_mapping(dict(zip(labels, itertools.count())))[:-1]
        return Rows(values[:, places], False)


def _objects(records: Sequence[Sequence[object]], width: int) -> Array:
    return np.fromiter(itertools.chain.from_iterable(records), object, len(records) * width).reshape(-1, width)
