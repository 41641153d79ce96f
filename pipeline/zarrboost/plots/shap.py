"""A summary of SHAP values: a dot for each row and feature, or for several classes a bar."""

from __future__ import annotations

from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model
from zarrboost.plots.figures import BLUE, GREY, ORANGE, label, new_figure, tidy

_LOW_TO_HIGH = LinearSegmentedColormap.from_list("low to high", [BLUE, "#9a6fa0", ORANGE]).with_extremes(bad=GREY)
_MOST_CLASSES = 9  # with a colour of their own
_STEPS = 100  # along the axis, within each of which dots pile up


def summary(model: Model, values: Array, features: pd.DataFrame, n_rows: int, output: object, most: int) -> Figure:
    """Draw a sample of a table of `n_rows`, for one `output` or all. `values` is (rows, outputs, features)."""
    outputs: Sequence[object] = model.outputs
    title = f"{len(values):,}" + f" of {n_rows:,}" * (len(values) < n_rows) + " rows"
    if output is None and len(outputs) > 1:
        return _by_class(values, model.schema.names, outputs, title, most)
    at = 0 if output is None else outputs.index(output)
    if model.classes or len(outputs) > 1:
        title += f", for {'class' if model.classes else 'output'} {outputs[at]}"
    return _swarms(values[:, at], features, title, most)


def _swarms(values: Array, features: pd.DataFrame, title: str, max_features: int) -> Figure:
    """Draw a swarm of SHAP values for each of the largest features. `values` is (rows, features), like `features`."""
    figure, axes, shown = _by_feature(np.abs(values).mean(axis=0), features.columns, title, max_features)
    step = np.ptp(values[:, shown]) / _STEPS or 1.0
    for position, feature in enumerate(shown):
        effects, column = values[:, feature], features.iloc[:, feature]
        ranks = column.rank(pct=True) if column.dtype.kind == "f" else np.full(len(effects), np.nan)
        axes.scatter(
            effects, position + _offsets(effects, step), s=9, c=_LOW_TO_HIGH(np.asarray(ranks)), linewidths=0, alpha=0.8
        )
    axes.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    axes.set_xlabel("SHAP value: the feature's part in the raw prediction")
    key = figure.colorbar(ScalarMappable(cmap=_LOW_TO_HIGH), ax=axes, aspect=12 + len(shown))
    key.set_ticks([0, 1], labels=["low", "high"])
    key.set_label("value (grey: category or missing)", labelpad=-14, fontsize="small")
    return figure


def _by_class(values: Array, names: Sequence[str], classes: Sequence[object], title: str, max_features: int) -> Figure:
    """Draw the features' mean absolute SHAP values by class. `values` is (rows, classes, features)."""
    sizes = np.abs(values).mean(axis=0)
    figure, axes, shown = _by_feature(sizes.sum(axis=0), names, title, max_features)
    order = np.argsort(-sizes.sum(axis=1), kind="stable")
    largest, others = np.sort(order[:_MOST_CLASSES]), order[_MOST_CLASSES:]
    colours = matplotlib.colormaps["tab10"]([0, 1, 2, 3, 4, 5, 6, 8, 9])  # without its grey
    parts = [(label(classes[at], 20), sizes[at], colour) for at, colour in zip(largest, colours)]
    if len(others):
        parts.append((f"{len(others):,} more", sizes[others].sum(axis=0), GREY))
    left, bars = np.zeros(len(shown)), []
    for _, widths, colour in parts:
        bars.append(axes.barh(range(len(shown)), widths[shown], left=left, color=colour)[0])
        left = left + widths[shown]
    legend = figure.legend(bars, ["class"] * len(bars), loc="outside right upper", frameon=False, fontsize="small")
    for text, (name, _, _) in zip(legend.get_texts(), parts):  # a label that starts with "_" would be dropped above
        text.set_text(name)
    axes.set_xlabel("mean absolute SHAP value")
    return figure


def _by_feature(sizes: Array, names: Sequence[str], title: str, most: int) -> tuple[Figure, Axes, Array]:
    """Make axes with a line for each of the largest features, and which those are."""
    shown = np.argsort(-sizes, kind="stable")[:most]
    figure = new_figure(8, 1.3 + 0.36 * max(len(shown), 4))
    axes = figure.add_subplot(title=label(title, 70), ylim=(len(shown) - 0.4, -0.6))
    axes.set_yticks(range(len(shown)), [label(names[at]) for at in shown])
    tidy(axes, "x")
    return figure, axes, shown


def _offsets(values: Array, step: float) -> Array:
    """Scatter dots across their line, the wider the more of them have about the same value."""
    _, piles, counts = np.unique(np.round(values / step), return_inverse=True, return_counts=True)
    return np.random.default_rng(0).uniform(-0.4, 0.4, len(values)) * np.sqrt((counts[piles] - 1) / counts.max())
