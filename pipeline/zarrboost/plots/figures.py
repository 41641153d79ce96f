"""What all pictures share: the figure, the colours, and text from the data."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import Any, Literal

import matplotlib
from matplotlib import pyplot, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zarrboost.display import one_line

BLUE, ORANGE, GREY = "#2f6fb0", "#e07b27", "#a0a0a0"


class _InlineFigure(Figure):
    def _ipython_display_(self) -> None:
        """Show the figure once. A cell that ends in it would show it as its value, and again as one of pyplot's."""
        from IPython.display import display

        display(as_png(self), raw=True)
        pyplot.close(self)


def new_figure(width: float, height: float) -> Figure:
    """Make a figure that pyplot knows, so that `pyplot.show()` shows it."""
    kind = _InlineFigure if "inline" in matplotlib.get_backend() else Figure
    return pyplot.figure(figsize=(width, height), layout="constrained", FigureClass=kind)


def as_png(figure: Figure) -> dict[str, Any]:
    """Render a figure as the bundle of a PNG and a text that a notebook displays."""
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return {"image/png": content.getvalue(), "text/plain": repr(figure)}


def as_svg(draw: Callable[[], Figure]) -> str:
    """Draw a figure as an element for a web page, whatever the user's own settings of matplotlib. Text stays text."""
    content = io.StringIO()
    with style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": "zarrboost"}]), warnings.catch_warnings():
        # The browser chooses the fonts, so letters that matplotlib's own lack do no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = draw()
        figure.savefig(content, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    pyplot.close(figure)
    document = content.getvalue()
    return document[document.index("<svg") :]


def label(value: object, width: int = 36) -> str:
    """Turn a value into text that matplotlib draws as it is, and never as a formula."""
    return one_line(value, width).replace("$", r"\$")


def tidy(axes: Axes, grid: Literal["x", "y", "both"]) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, alpha=0.25)
    axes.set_axisbelow(True)
