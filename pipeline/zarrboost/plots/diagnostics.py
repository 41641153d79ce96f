"""Pictures of how a model fits, and of how it was chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from zarrboost.arrays import Array
from zarrboost.plots.figures import BLUE, GREY, ORANGE, label, new_figure, tidy

_MOST_GROUPS, _MOST_WRITTEN = 30, 12


def line(x: Sequence[float] | Array, y: Sequence[float] | Array, x_name: str, y_name: str) -> Figure:
    figure = new_figure(6, 4)
    axes = figure.add_subplot(xlabel=label(x_name), ylabel=label(y_name))
    axes.plot(x, y, color=BLUE, marker="." if len(x) <= _MOST_GROUPS else "")
    if np.asarray(x).dtype.kind == "i":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    tidy(axes, "both")
    return figure


def roc(curve: pd.DataFrame) -> Figure:
    figure = line(curve["fpr"].to_numpy(), curve["tpr"].to_numpy(), "false positive rate", "true positive rate")
    figure.axes[0].plot([0, 1], [0, 1], color=GREY, linestyle="--")
    figure.axes[0].set(title=f"AUC {np.trapezoid(curve['tpr'], curve['fpr']):.4f}", aspect="equal")
    return figure


def heat(matrix: pd.DataFrame, unit: str) -> Figure:
    figure = new_figure(6.5, 5)
    axes = figure.add_subplot(xlabel=label(matrix.columns.name), ylabel=label(matrix.index.name))
    values = matrix.to_numpy()
    figure.colorbar(axes.imshow(values, cmap="Blues", aspect="auto"), label=unit)
    _name_ticks(axes, matrix.columns)
    axes.set_yticks(range(len(matrix)), _texts(matrix.index))
    for (row, column), value in np.ndenumerate(values) if max(values.shape) <= _MOST_WRITTEN else ():
        dark = value > (values.min() + values.max()) / 2
        text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        axes.text(column, row, text, ha="center", va="center", color="white" if dark else "black", fontsize="small")
    return figure


def actual_vs_expected(table: pd.DataFrame) -> Figure:
    shown = table[:_MOST_GROUPS]
    rest = f": the {len(shown)} largest of {len(table):,}" * (len(table) > len(shown))
    figure, weights, axes = _means_over_bars(label(table.index.name) + rest, shown["weight"].to_numpy(), "weight")
    _name_ticks(weights, shown.index)
    for name, colour in ("actual", ORANGE), ("expected", BLUE):
        axes.plot(range(len(shown)), shown[name], color=colour, marker="o", label=name)
    axes.legend(frameon=False)
    return figure


def feature_statistics(name: str, groups: Sequence[str], found: Mapping[str, Array]) -> Figure:
    figure, rows, axes = _means_over_bars(label(name), found["objects_per_bin"], "rows")
    _name_some_ticks(rows, groups)
    for key, title, colour in (
        ("mean_target", "actual", ORANGE),
        ("mean_prediction", "expected", BLUE),
        ("predictions_on_varying_feature", "if all rows were here", "black"),
    ):
        axes.plot(found[key], color=colour, marker=".", linestyle="-" * ("borders" in found), label=title)
    axes.legend(frameon=False)
    return figure


def sweep(name: str, bins: Sequence[str], predictions: Array, own_bins: Array) -> Figure:
    """Draw a curve for each row, with a dot in its own bin."""
    figure = new_figure(7, 4.5)
    axes = figure.add_subplot(xlabel=label(name), ylabel="prediction")
    for row, (curve, own) in enumerate(zip(predictions, own_bins.tolist())):
        axes.plot(curve, marker="o", markevery=[own], label=f"row {row}")
    if len(predictions) <= _MOST_WRITTEN:
        axes.legend(frameon=False)
    _name_some_ticks(axes, bins)
    tidy(axes, "y")
    return figure


def _means_over_bars(x_name: str, heights: Array, unit: str) -> tuple[Figure, Axes, Axes]:
    """Draw low bars, and give the figure, the bars' axes, and axes in front of those on which to draw means."""
    figure = new_figure(7, 4.5)
    bars = figure.add_subplot(xlabel=x_name, ylabel=unit, ylim=(0, 3 * (heights.max(initial=0) or 1)))
    bars.bar(range(len(heights)), heights, color=GREY, alpha=0.3)
    axes = bars.twinx()
    for side, own in ("left", axes), ("right", bars):
        own.yaxis.set(ticks_position=side, label_position=side)
    axes.set_ylabel("mean")
    return figure, bars, axes


def _name_some_ticks(axes: Axes, names: Sequence[str]) -> None:
    step = -(-len(names) // _MOST_WRITTEN)
    _name_ticks(axes, pd.Index(names[::step]), step)


def dependence(table: pd.DataFrame) -> Figure:
    values = table["prediction"]
    if table.index.nlevels == 2:
        return heat(values.unstack(sort=False), "mean prediction")
    if table.index.dtype.kind == "f":
        return line(table.index.to_numpy(), values.to_numpy(), str(table.index.name), "mean prediction")
    return dots(values.sort_values(), "mean prediction")


def dots(values: pd.Series, unit: str) -> Figure:
    shown = values[:_MOST_GROUPS]
    figure = new_figure(7, 1.2 + 0.27 * len(shown))
    axes = figure.add_subplot(xlabel=label(unit), ylabel=label(values.index.name or ""))
    axes.plot(shown, range(len(shown)), "o", color=BLUE)
    axes.set_yticks(range(len(shown)), [label(name, 60) for name in shown.index])
    axes.invert_yaxis()
    tidy(axes, "both")
    return figure


def _texts(index: pd.Index) -> list[str]:
    return [label(f"{value:.4g}" if isinstance(value, float) else value, 24) for value in index]


def _name_ticks(axes: Axes, index: pd.Index, step: int = 1) -> None:
    texts = _texts(index)
    crowded = len("".join(texts)) > 50
    axes.set_xticks(step * np.arange(len(texts)), texts, rotation=45 * crowded, ha="right" if crowded else "center")
