"""The rules that say which values a parameter or an argument accepts, and turn those into plain Python values."""

from __future__ import annotations

import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

ClassWeights = dict[object, float] | list[float]  # by class, or in the order of the sorted classes
_Value = TypeVar("_Value")
ByFeature = dict[str | int, _Value] | list[_Value]  # by name or position, or in the features' order
Columns = Sequence[str | int] | str
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Rule:
    """A rule says what a parameter accepts. `clean` returns the value as a plain Python one, or raises ValueError."""

    expected: str
    clean: Callable[[Any], Any]
    flag: str = "text"  # how the command line reads it: a key of `cli.options._TYPES`
    takes: str | None = None  # the constructor's annotation, where it is wider than that of the clean value
    choices: tuple[str, ...] = ()


class Objective(Protocol):
    """A user's own loss has this method."""

    def calc_ders_range(self, scores: Any, labels: Any, weights: Any, /) -> Any: ...


class RowObjective(Protocol):
    """A user's own loss of several dimensions has this method."""

    def calc_ders_multi(self, scores: Any, label: Any, weight: Any, /) -> Any: ...


class OwnMetric(Protocol):
    def evaluate(self, scores: Any, labels: Any, weights: Any, /) -> Any: ...

    def get_final_error(self, error: float, weight: float, /) -> float: ...

    def is_max_optimal(self) -> bool: ...


def require(condition: bool, value: _Value) -> _Value:
    if not condition:
        raise ValueError
    return value


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def whole(low: int, high: float = math.inf) -> Rule:
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    return Rule(
        f"a whole number {span}",
        lambda value: int(require(_is_number(value) and value == int(value) and low <= value <= high, value)),
        "number",
    )


def choice(*choices: str) -> Rule:
    return Rule(" or ".join(map(repr, choices)), lambda value: str(require(value in choices, value)), choices=choices)


class Contradiction(ValueError):
    """A setting has two values for one key."""


def _is_keyed(value: Any) -> bool:
    """Tell a dict, or a Series with an index of its own, from values that are only in a row."""
    if type(index := getattr(value, "index", None)).__name__ == "RangeIndex":
        return list(index) != list(range(len(index)))  # type: ignore[arg-type]
    return hasattr(value, "items")


def _by_keys(keys: Iterable[Any], values: Iterable[Any], each: Rule) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for key, value in zip(keys, map(each.clean, values)):
        if found.setdefault(key, value) != value:
            raise Contradiction(f"two values for {key!r}, {found[key]} and {value}")
    return found


def clean_class_weights(value: Any) -> ClassWeights:
    if _is_keyed(value):
        return _by_keys(value.keys(), (weight for _, weight in value.items()), NOT_NEGATIVE)
    return [NOT_NEGATIVE.clean(weight) for weight in value]


def clean_size(value: Any) -> int:
    from dask.utils import parse_bytes

    size = parse_bytes(value) if isinstance(value, str) else int(require(_is_number(value), value))
    return require(size > 0, size)


def clean_thread_count(value: object) -> int | None:
    return None if value == -1 else whole(1).clean(value)


def clean_device(value: Any) -> int:
    [number] = value if isinstance(value, list | tuple) else [value]
    return whole(0).clean(int(number) if isinstance(number, str) else number)


def _metric(value: Any) -> str | OwnMetric:
    own = all(hasattr(value, method) for method in ("evaluate", "get_final_error", "is_max_optimal"))
    return value if own else str(require(isinstance(value, str), value))


def _metrics(value: Any) -> list[str | OwnMetric]:
    """List the metrics. In a text, commas separate them, except those between the numbers of a setting."""
    names = re.split(r",\s*(?=[A-Za-z])", value) if isinstance(value, str) else value
    return [_metric(name) for name in (names if isinstance(names, Iterable) else [names])]


def clean_class_names(value: Any) -> list[Any]:
    names = [getattr(name, "item", lambda name=name: name)() for name in require(not isinstance(value, str), value)]
    return require(len(names) > 1 and all(isinstance(name, str | int | float) for name in names), names)


def _by_feature(each: Rule, value: Any) -> ByFeature[Any]:
    if isinstance(value, str):
        items = [item.strip().strip('"') for item in value.strip("()[]{} ").split(",")]
        if ":" in value:
            names, _, texts = zip(*(item.rpartition(":") for item in items))
            return _by_keys((name.strip('" ') for name in names), map(float, texts), each)
        value = list(map(float, items))
    if _is_keyed(value):
        keys = _columns(value.keys())
        # A Series may be indexed by a frame's integer column names. As text, they are positions only if no names.
        keys = keys if isinstance(value, Mapping) else list(map(str, keys))
        return _by_keys(keys, (own for _, own in value.items()), each)
    return [each.clean(own) for own in value]


def by_key(values: ByFeature[_Value] | None) -> dict[str | int, _Value]:
    return values if isinstance(values, dict) else dict(enumerate(values or ()))


def _columns(value: Any) -> list[str | int]:
    items = [value] if isinstance(value, str) else list(value)
    return [item if isinstance(item, str) else whole(0).clean(item) for item in items]


def lists(value: Any) -> list[list[str | int]]:
    lists = json.loads(value) if isinstance(value, str) else value
    return [_columns(require(not isinstance(features, str), features)) for features in lists]


def _keys(value: Any) -> list[list[str | int]]:
    listed = [value] if isinstance(value, str) else value
    keys = [_columns(own if isinstance(own, Iterable) else [own]) for own in listed]
    return require(all(len(features) in (1, 2) for features in keys), keys)


KEYS = Rule(
    "a list of names or positions, and of pairs of them", _keys, "names or json", takes="Sequence[str | int | Columns]"
)
NOT_NEGATIVE = Rule("a number of at least 0", lambda v: float(require(_is_number(v) and v >= 0, v)), "number")
POSITIVE = Rule("a number above 0", lambda v: float(require(_is_number(v) and v > 0, v)), "number")
SHARE = Rule("a number above 0 and at most 1", lambda v: float(require(_is_number(v) and 0 < v <= 1, v)), "number")
NUMBERS = Rule("a list of numbers", lambda values: [float(require(_is_number(v), v)) for v in values])
SWITCH = Rule("True or False", lambda value: bool(require(value in (True, False), value)), "switch")
PROBABILITY = Rule("a number from 0 to 1", lambda v: float(require(_is_number(v) and 0 <= v <= 1, v)), "number")
FRACTION = Rule("a number above 0 and below 1", lambda v: float(require(_is_number(v) and 0 < v < 1, v)), "number")
LOSS = Rule(
    "a name, or an object with calc_ders_range or calc_ders_multi",
    lambda v: (
        str(v) if isinstance(v, str) else require(hasattr(v, "calc_ders_range") or hasattr(v, "calc_ders_multi"), v)
    ),
)
_OWN_METRIC = "an object with evaluate, get_final_error and is_max_optimal"
METRIC = Rule(f"a name, or {_OWN_METRIC}", _metric)
METRICS = Rule(
    f"a metric's name, {_OWN_METRIC}, or a list of them",
    _metrics,
    "metrics",
    takes="str | OwnMetric | Sequence[str | OwnMetric]",
)
DIRECTIONS = Rule(
    "a list or dict of -1, 0 and 1, or text such as '(1,0,-1)' or 'age:1,debt:-1'",
    partial(_by_feature, whole(-1, 1)),
    "by feature",
    takes="str | Sequence[int] | Mapping[Any, int]",
)
_WEIGHT = Rule("a weight", lambda v: float(require(_is_number(v) and 0 <= v <= 1e6, v)))  # whose products stay finite
WEIGHTS = Rule(
    "a list or dict of numbers from 0 to a million, or text such as '(1,0.5,2)' or 'age:0.5,debt:2'",
    partial(_by_feature, _WEIGHT),
    "by feature",
    takes="str | Sequence[float] | Mapping[Any, float]",
)
FOLDER = Rule("a path", os.fspath, takes="Path")
VERBOSE = Rule("True, False or a number of trees", lambda v: v if isinstance(v, bool) else whole(0).clean(v), "number")
COLUMNS = Rule("a list of column names or positions", _columns, "names", takes="Columns")
