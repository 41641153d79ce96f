"""Charts as SVG, for the report. Whatever comes from the data is escaped."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping, Sequence

from zarrboost.display import one_line

_COLOURS = "#2f6fb0", "#e07b27", "#3a9a5c", "#8a5fb0", "#c44e52"
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM, _RIGHT = 460, 280, 64, 28, 44, 16
_MOST_POINTS, _MOST_BARS = 400, 25


def _text(x: float, y: float, text: object, anchor: str = "middle", colour: str = "#444") -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{html.escape(one_line(text, 36))}</text>'
    )


def _svg(width: int, height: int, title: str, parts: Sequence[str]) -> str:
    size = f'width="{width}" viewBox="0 0 {width} {height}"'
    return f'<svg role="img" aria-label="{html.escape(title)}" {size}>{"".join(parts)}</svg>'


def _ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    """Round numbers that enclose the range."""
    span = (high - low) or abs(high) or 1
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = max(next(power * factor for factor in (1, 2, 5, 10, 20) if span / (power * factor) <= 5), least_step)
    first = math.floor(low / step)
    return [step * at for at in range(first, max(math.ceil(high / step), first + 1) + 1)]


def lines(curves: Mapping[str, Sequence[float]], x_name: str, y_name: str) -> str:
    """Each against its values' numbers, from 1."""
    if not (known := [value for curve in curves.values() for value in curve if abs(value) < 1e300]):
        return ""
    xs, ys = _ticks(1, max(map(len, curves.values())), 1), _ticks(min(known), max(known))

    def across(x: float) -> float:
        return _LEFT + (x - xs[0]) / (xs[-1] - xs[0]) * (_WIDTH - _LEFT - _RIGHT)

    def down(y: float) -> float:
        return _TOP + (ys[-1] - y) / ((ys[-1] - ys[0]) or 1) * (_HEIGHT - _TOP - _BOTTOM)

    parts = [_text(4, 14, y_name, "start"), _text(across((xs[0] + xs[-1]) / 2), _HEIGHT - 6, x_name)]
    for y in ys:
        parts += [
            f'<path d="M{_LEFT} {down(y):.1f}H{_WIDTH - _RIGHT}" stroke="#e4e4e4"/>',
            _text(_LEFT - 6, down(y) + 4, f"{y:.6g}", "end"),
        ]
    parts += [_text(across(x), _HEIGHT - _BOTTOM + 18, f"{x:,.0f}") for x in xs]
    for number, (name, curve) in enumerate(curves.items()):
        colour, shown = (
            _COLOURS[number % len(_COLOURS)],
            sorted({*range(0, len(curve), len(curve) // _MOST_POINTS + 1), len(curve) - 1}),
        )
        points = [(round(across(at + 1), 1), round(down(curve[at]), 1)) for at in shown if abs(curve[at]) < 1e300]
        listed = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline fill="none" stroke="{colour}" stroke-width="2" points="{listed}"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points if len(points) <= 20]
        parts.append(_text(_WIDTH - _RIGHT - 84 * (len(curves) - 1 - number), 14, name, "end", colour))
    return _svg(_WIDTH, _HEIGHT, y_name, parts)


def bars(values: Mapping[str, float], title: str, style: str = "{:.3g}") -> str:
    """The first few, in their order."""
    shown = list(values.items())[:_MOST_BARS]
    largest, parts = max((abs(value) for _, value in shown), default=0) or 1, []
    for at, (name, value) in enumerate(shown):
        width, y = 300 * abs(value) / largest, 22 * at
        parts += [_text(250, y + 15, name, "end"), _text(264 + width, y + 15, style.format(value), "start")]
        parts.append(f'<rect x="258" y="{y + 3}" width="{width:.1f}" height="16" fill="{_COLOURS[value < 0]}"/>')
    if len(values) > len(shown):
        parts.append(_text(250, 22 * len(shown) + 15, f"and {len(values) - len(shown):,} more", "end"))
    return _svg(640, 22 * min(len(values), _MOST_BARS + 1) + 4, title, parts)
