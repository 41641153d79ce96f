"""CatBoost's way to name a loss or metric: `metrics.Quantile(alpha=0.9)` is "Quantile:alpha=0.9"."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from zarrboost.losses.base import METRICS
from zarrboost.losses.names import make_metric


def _name(family: str, **settings: object) -> str:
    texts = {name: str(value).lower() if isinstance(value, bool) else value for name, value in settings.items()}
    listed = ";".join(f"{name}={value}" for name, value in texts.items())
    return make_metric(f"{family}:{listed}" if listed else family).name


def __getattr__(name: str) -> Callable[..., str]:
    if name not in METRICS:
        raise AttributeError(f"zarrboost has no metric {name!r}. docs/parameters.md lists those that it has.")
    return partial(_name, name)


def __dir__() -> list[str]:
    return list(METRICS)
