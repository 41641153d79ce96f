"""A number per feature, as bars: importances and drift."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from zarrboost.arrays import Array
from zarrboost.plots.figures import BLUE, ORANGE, label, new_figure, tidy

_UNITS = {
    "PredictionValuesChange": "share of the change in predictions (%)",
    "LossFunctionChange": "how much worse the loss is without the feature",
    "PredictionDiff": "how far it can move the two scores towards each other",
    "Interaction": "share of all interactions (%)",
}


def importances(names: Sequence[str], kind: str, values: Array, max_features: int) -> Figure:
    """Draw the largest importances as bars. `values` are as `get_feature_importance` gives them."""
    if kind == "Interaction":
        labels = [
            " \N{MULTIPLICATION SIGN} ".join(label(names[int(feature)], 24) for feature in row[:2]) for row in values
        ]
        values = values[:, 2]
    else:
        labels = [label(name) for name in names]
    figure = _bars(labels, values, max_features, kind, "{:.3g}", "No two features interact")
    figure.axes[0].set_xlabel(_UNITS[kind])
    return figure


def named(values: Mapping[str, float], most: int, title: str, style: str) -> Figure:
    return _bars([label(name) for name in values], np.array([*values.values()], float), most, title, style, "None")


def drift(score: float, features: pd.Series, max_features: int) -> Figure:
    labels, title = [label(name) for name in features.index], f"Drift score {score:.3f}"
    figure = _bars(labels, features.to_numpy(), max_features, title, "{:.1%}", "No feature moved beyond chance")
    # A scale that never shrinks far keeps a slight drift from looking like a large one.
    figure.axes[0].set(xlabel="share of rows that moved", xlim=(0, max(1.15 * score, 0.2)))
    figure.axes[0].locator_params("x", steps=[1, 2, 5, 10])
    figure.axes[0].xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _bars(labels: Sequence[str], values: Array, most: int, title: str, style: str, if_empty: str) -> Figure:
    """Draw a bar for each of the `most` largest values, with the value written in this `style` of `str.format`."""
    shown = np.argsort(-values, kind="stable")[:most]
    figure = new_figure(7, 1.3 + 0.27 * max(len(shown), 2))
    axes = figure.add_subplot(title=title + f": the top {most} of {len(values):,}" * (len(values) > most))
    bars = axes.barh(range(len(shown)), values[shown], color=[BLUE if values[at] >= 0 else ORANGE for at in shown])
    axes.bar_label(bars, [style.format(values[at]) for at in shown], padding=3, fontsize="small")
    axes.set_yticks(range(len(shown)), [labels[at] for at in shown])
    axes.set_ylim(max(len(shown), 2) - 0.4, -0.6)
    axes.margins(x=0.15)
    if not len(shown):
        axes.text(0.5, 0.5, if_empty, ha="center", va="center", transform=axes.transAxes)
    tidy(axes, "x")
    return figure
