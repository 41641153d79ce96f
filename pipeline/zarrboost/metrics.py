"""CatBoost's way to name a loss or metric: `metrics.Quantile(alpha=0.9)` is "Quantile:alpha=0.9"."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from zarrboost.api.scoring import eval_metric
from zarrboost.losses.base import METRICS
from zarrboost.losses.names import make_metric
from zarrboost.model.outputs import family, settings

__all__ = sorted(METRICS)


class _Name(str):
    """This is a metric's name as a text, with the metric's settings as its attributes."""

    def eval(self, label: Any, approx: Any, *more: Any, **named: Any) -> list[float]:
        """Work out this metric of raw scores in memory, as `utils.eval_metric` does."""
        return eval_metric(label, approx, str(self), *more, **named)

    def set_hints(self, **hints: object) -> Self:
        """Accept CatBoost's hints and ignore them, since they change no result there either."""
        return self

    def params_with_defaults(self) -> dict[str, dict[str, object]]:
        return {
            name: {"default_value": None if needed else _typed(own.default), "is_mandatory": needed}
            for name, own in inspect.signature(METRICS[family(self)]).parameters.items()
            for needed in [own.default is own.empty]
        }

    def __getattr__(self, name: str) -> object:
        if name in (given := settings(self)):
            return _typed(given[name])
        if name in (known := self.params_with_defaults()):
            return known[name]["default_value"]
        raise AttributeError(f"{self} has no setting {name!r}.")

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def _typed(text: str) -> object:
    for kind in int, float:
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def _name(of_family: str, /, **given: object) -> _Name:
    texts = {name: str(value).lower() if isinstance(value, bool) else value for name, value in given.items()}
    listed = ";".join(f"{name}={value}" for name, value in texts.items())
    return _Name(make_metric(f"{of_family}:{listed}" if listed else of_family).name)


def __getattr__(name: str) -> Callable[..., _Name]:
    if name not in METRICS:
        raise AttributeError(f"zarrboost has no metric {name!r}. docs/losses.md lists those that it has.")
    return partial(_name, name)


def __dir__() -> list[str]:
    return __all__
