"""Learning curves: of a finished fit, and of one that is running."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from zarrboost.display import in_notebook
from zarrboost.errors import InputError, suggest
from zarrboost.model.ensemble import History
from zarrboost.plots.figures import BLUE, GREY, ORANGE, as_png, label, new_figure, tidy

_COLOURS = (BLUE, ORANGE, "#3a9a5c", "#8a5fb0", "#c44e52")
_PANELS_ACROSS = 3
_LEAST_PAUSE = 1.0  # seconds between live pictures
_MOST_SHARE = 0.1  # of a fit's time that drawing may take


def learning_curves(history: History, best_iteration: int | None, metrics: Sequence[str] | None = None) -> Figure:
    """Draw a panel per metric, with a line per data set."""
    known = list(dict.fromkeys(metric for curves in history.values() for metric in curves))
    if not known:
        raise InputError("The model has no learning curves, since CatBoost's formats keep none. Save models as .zbm.")
    for metric in metrics or ():
        if metric not in known:
            raise InputError(f"The metric {metric!r} was not recorded in training. {suggest(metric, known)}")
    metrics = metrics or known
    across, down = min(len(metrics), _PANELS_ACROSS), -(-len(metrics) // _PANELS_ACROSS)
    figure = new_figure(2.8 + 3.6 * across, 3.6 * down)
    for panel, metric in enumerate(metrics):
        axes = figure.add_subplot(down, across, panel + 1, xlabel="trees", ylabel=label(metric))
        for number, (name, curves) in enumerate(history.items()):
            if curve := curves.get(metric):
                style: Any = {"color": _COLOURS[number % len(_COLOURS)], "marker": "." if len(curve) < 20 else ""}
                score = curve[-1 if best_iteration is None else best_iteration]
                axes.plot(range(1, len(curve) + 1), curve, label=f"{label(name)}: {score:.5g}", **style)
        if best_iteration is not None:
            axes.axvline(
                best_iteration + 1, color=GREY, linestyle="--", label=f"at the best tree, {best_iteration + 1}"
            )
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        axes.legend(frameon=False)
        tidy(axes, "y")
    return figure


class LiveCurves:
    """A callback that redraws the curves in a notebook. Elsewhere it leaves the last picture for `pyplot.show()`."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._due = 0.0

    def after_iteration(self, info: Any) -> None:
        if (start := time.monotonic()) >= self._due and in_notebook():
            self.show(info.metrics, None)
            self._due = start + max((time.monotonic() - start) / _MOST_SHARE, _LEAST_PAUSE)

    def show(self, history: History, best_iteration: int | None) -> None:
        figure = learning_curves(history, best_iteration)
        if not in_notebook():
            return
        from IPython.display import display

        picture = as_png(figure)
        pyplot.close(figure)
        if self._handle is None:
            self._handle = display(picture, raw=True, display_id=True)
        else:
            self._handle.update(picture, raw=True)
