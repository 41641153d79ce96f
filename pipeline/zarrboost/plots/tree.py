"""One tree: its questions from the root down, and under them the value and the weight of each leaf.

In a symmetric tree all nodes of a level ask the same question, so a level is one band of alternating answers, however
deep the tree is. In any other, each node is a box above its leaves.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from zarrboost.arrays import Array
from zarrboost.model.borders import are_for_missing, are_narrow
from zarrboost.model.ensemble import Model
from zarrboost.model.pairs import Pair
from zarrboost.model.splits import (
    FREQUENCIES,
    CtrSplit,
    FloatSplit,
    OneHotSplit,
    PairSplit,
    SidedSplit,
    Split,
    levels_of,
)
from zarrboost.model.tree import Tree
from zarrboost.plots.figures import BLUE, GREY, ORANGE, label, new_figure, tidy

_ANSWERS = ListedColormap(["#e9edf1", "#a9c6e4"])
_WORDED_LEVELS = 5  # whose answers are wide enough for a word
_RULED_LEVELS = 7
_LETTERS_ACROSS = 170
_MOST_BARS = 256
_MOST_NAMED_CLASSES = 12


def tree(model: Model, number: int, weights: Array | None, levels: Mapping[OneHotSplit, str]) -> Figure:
    """Draw a tree. `weights` are a table's in each leaf, to show beside training's; `levels` are the known texts."""
    drawn = model.trees[number]
    heights = [0.36 * max(drawn.depth, 1), 1.6 if model.dimensions == 1 else 2.4, 1.6]
    figure = new_figure(11, sum(heights) + 1)
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=heights)
    top.set_title(f"Tree {number}")
    questions = [question(model, split, levels) for split in drawn.splits]
    leaves = list(range(drawn.n_leaves))
    if drawn.symmetric:
        _answers(top, questions[::-1])
    else:
        leaves = [leaf for leaf, _ in drawn.paths()]
        _nodes(top, drawn, questions)
    _values(middle, drawn.values[leaves] * model.scale, model.outputs)
    _weights(bottom, drawn.weights[leaves], None if weights is None else weights[leaves])
    bottom.set(xlabel="leaf", xlim=(-0.5, drawn.n_leaves - 0.5))
    bottom.xaxis.set_major_formatter(lambda x, _: str(leaves[int(x)]) if 0 <= x < len(leaves) else "")
    bottom.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 4, 8], min_n_ticks=1))
    return figure


def question(model: Model, split: Split, levels: Mapping[OneHotSplit, str]) -> str:
    names = model.schema.names
    if isinstance(split, CtrSplit):
        ctr = split.ctr
        parts = [label(names[feature], 24) for feature in dict.fromkeys(ctr.tensor.categories or ctr.tensor.features)]
        if not ctr.tensor.is_numeric_key:
            parts += [question(model, part, levels) for part in ctr.tensor.conditions]
        statistic = "frequency" if ctr.kind in FREQUENCIES else "label statistic"
        border = split.border / (ctr.scale or 1) - ctr.shift
        listed = _first(parts)
        return f"{statistic} of" + ("\n" if len(listed) > 24 else " ") + f"({listed}) > {border:.3g}"
    if isinstance(split, PairSplit):
        name = _combination(split.pair, names)
        return f"{name} is not missing" if are_for_missing(split.border) else f"{name} > {split.border:.6g}"
    name = label(names[split.feature])
    if isinstance(split, FloatSplit):
        if are_for_missing(split.border):
            return f"{name} is {'missing' if split.border > 0 else 'not missing'}"
        return f"{name} > {_border_text(split.border)}"
    if isinstance(split, SidedSplit):
        return f"{name} > {_border_text(split.border)}" + (
            ", not missing" if split.feature in model.nan_high else " or missing"
        )
    texts = [label(levels[part], 24) if part in levels else f"level #{part.value:08x}" for part in levels_of(split)]
    return f"{name} = {texts[0]}" if len(texts) == 1 else f"{name} in ({_first(sorted(texts), 36)})"


def _border_text(border: float) -> str:
    return f"{border:.6g}" if are_narrow(border) else f"{border:.15g}"


def _combination(pair: Pair, names: Sequence[str]) -> str:
    first, second = (label(names[feature], 24) for feature in pair.features)
    size = abs(pair.factor)
    operation = "-" if pair.factor < 0 else pair.operation
    return f"{first} {operation} {second}" if size == 1 else f"{first} {operation} {size:g} * {second}"


def _first(parts: Sequence[str], width: int = 60) -> str:
    """Join as many whole parts as fit the width, and count the rest."""
    count = max(int(np.searchsorted(np.cumsum([len(part) + 2 for part in parts]), width)), 1)
    return ", ".join(parts[:count]) + f", {len(parts) - count} more" * (count < len(parts))


def _answers(axes: Axes, questions: Sequence[str]) -> None:
    depth, n_leaves = len(questions), 1 << len(questions)
    for level in range(depth):
        answers = np.arange(2 << level) % 2
        edges = np.linspace(0, n_leaves, (2 << level) + 1) - 0.5
        extent = (edges[0], edges[-1], level + 0.46, level - 0.46)
        axes.imshow(answers[None], _ANSWERS, aspect="auto", extent=extent)
        if level < _RULED_LEVELS:
            axes.vlines(edges[2:-1:2], level - 0.5, depth - 0.5, color="white", linewidth=1.5)
        if level < _WORDED_LEVELS:
            for answer, middle in zip(answers, (edges[1:] + edges[:-1]) / 2):
                axes.text(middle, level, "yes" if answer else "no", ha="center", va="center", fontsize=9 - level // 2)
    axes.set_yticks(range(depth), questions, fontsize="small")
    axes.set_ylim(max(depth, 1) - 0.5, -0.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _nodes(axes: Axes, drawn: Tree, questions: Sequence[str]) -> None:
    """Draw each node as a box, which is light above the leaves on its "no" side, with its question if that fits."""
    widths = drawn.side_sums(np.ones(drawn.n_leaves))
    first_leaves: dict[tuple[int, int], int] = {}  # by level and node
    for position, (_, path) in enumerate(drawn.paths()):
        for level, turn in enumerate(path):
            first_leaves.setdefault((level, turn.node), position)
    for (level, node), first in first_leaves.items():
        (no, yes), left, text = widths[node], first - 0.5, questions[node].replace("\n", " ")
        axes.barh(level, [no, yes], 0.92, [left, left + no], color=_ANSWERS([0, 1]))
        axes.vlines([left, left + no + yes], level - 0.5, level + 0.5, color="white", linewidth=1.5)
        if len(text) <= _LETTERS_ACROSS * (no + yes) / drawn.n_leaves:
            axes.text(left + (no + yes) / 2, level, text, ha="center", va="center", fontsize=7)
    axes.set(yticks=[], ylabel="no | yes", ylim=(drawn.depth - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _values(axes: Axes, values: Array, outputs: Sequence[object]) -> None:
    if values.shape[1] == 1:
        _columns(axes, np.maximum(values[:, 0], 0), ORANGE)
        _columns(axes, np.minimum(values[:, 0], 0), BLUE)
        axes.set_ylabel("leaf value")
        tidy(axes, "y")
        return
    image = axes.imshow(values.T, "RdBu_r", CenteredNorm(), aspect="auto", interpolation="nearest")
    named = range(0, len(outputs), -(-len(outputs) // _MOST_NAMED_CLASSES))
    axes.set_yticks(named, [label(outputs[at]) for at in named], fontsize="small")
    axes.figure.colorbar(image, axes.inset_axes((1.01, 0, 0.015, 1)), label="leaf value")


def _weights(axes: Axes, in_training: Array, in_table: Array | None) -> None:
    if in_training.any():
        _columns(axes, in_training / in_training.sum(), GREY, f"training: {_total(in_training)}")
    if in_table is not None and in_table.any():
        name = f"this table: {_total(in_table)}"
        axes.plot(in_table / in_table.sum(), "o", color="black", markersize=3, label=name)
    if axes.has_data():
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.95), ncols=2, frameon=False, fontsize="small")
    else:
        axes.text(0.5, 0.5, "The model has no leaf weights. Pass a table.", ha="center", transform=axes.transAxes)
    axes.set_ylabel("leaf weight")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(axes, "y")


def _total(weights: Array) -> str:
    return f"{weights.sum():,.0f} in all" if weights.sum() >= 100 else f"{weights.sum():.3g} in all"


def _columns(axes: Axes, heights: Array, colour: str, name: str = "") -> None:
    if len(heights) <= _MOST_BARS:
        axes.bar(range(len(heights)), heights, color=colour, label=name)
    else:  # a bar narrower than a pixel may not be drawn at all
        axes.vlines(np.flatnonzero(heights), 0, heights[heights != 0], color=colour, linewidth=0.8, label=name)
