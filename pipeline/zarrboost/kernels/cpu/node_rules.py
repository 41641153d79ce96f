"""What a node's splits are judged by, and what is known of each node. All sums are in fixed point."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import bare_inline
from zarrboost.kernels.cpu.maths import bits_float, draw, float_bits

# What is known of a node, in whole numbers and in floats. Its best split so far has a gain above zero, if any.
COLUMN, THRESHOLD, VARIANT, DEPTH, KEPT, PACKED, N_FIELDS = range(7)
GAIN, RANK, RIGHT_SHARE, MIDDLE, LOWEST, HIGHEST, ROWS, N_FIGURES = range(8)
FEW_LEVELS = 8  # in a node. With more, its heaviest is also tried against the rest, with no charge for chance.
_ROUNDING = 2.0**-40  # of a score, below which a gain is none
u64: Any = np.uint64


class Rules(NamedTuple):
    """What the nodes of one tree share. The *mass* is the lane after the gradients: weights, or else Hessians."""

    kinds: Array  # these six by column
    directions: Array
    missing: Array  # the bin of missing values, where their side is learned, or -1
    factors: Array
    weights: Array  # on the gain
    lists: Array  # of interaction constraints that have the column, as bits
    quantiles: Array  # of the noise
    dimensions: int
    hessian_lane: int
    count_lane: int
    regularizer: float
    alpha: float
    least_hessian: int
    least_rows: int
    least_gain: float
    cosine: bool
    monotone: bool
    smoothing: float  # the mass that draws a level's mean to its node's
    optimism: float  # the gain that each level would give a set by chance
    noise_scale: float  # on the root of a gain
    share: float  # of the columns, for each node
    stream: int


class Found(NamedTuple):
    """By place."""

    fields: Array
    figures: Array
    members: Array
    lists: Array  # that have all columns on the way there


class Work(NamedTuple):
    total: Array
    left: Array  # (lanes, splits)
    bins: Array  # the last on the left of each split
    cells: Array  # (bins, lanes), unpacked
    floats: Array
    keys: Array


def work_for(lanes: int) -> Work:
    left, cells = np.empty((lanes, 264), np.int64), np.empty((256, lanes), np.int64)
    keys = np.empty((2, 256), np.int32)
    return Work(np.empty(lanes, np.int64), left, np.empty(257, np.int64), cells, np.empty((2, 256)), keys)


@bare_inline
def _draw(rules: Rules, place: int, column: int, purpose: int) -> Any:
    return draw(rules.stream, 2 * (place * len(rules.kinds) + column) + purpose)


@bare_inline
def is_offered(column: int, place: int, most_draw: Any, rules: Rules, found: Found) -> bool:
    return _is_allowed(column, place, rules, found) and (
        rules.share >= 1 or _draw(rules, place, column, 0) <= most_draw
    )


@bare_inline
def _is_allowed(column: int, place: int, rules: Rules, found: Found) -> bool:
    listed = not rules.lists.shape[1]
    for word in range(rules.lists.shape[1]):
        listed |= (rules.lists[column, word] & found.lists[place, word]) != 0
    return listed and rules.factors[column] > 0


@bare_inline
def most_draw_of(place: int, rules: Rules, found: Found) -> Any:
    """With which a column is offered to the node. One always is."""
    least = ~u64(0)
    for column in range(len(rules.kinds) if rules.share < 1 else 0):
        least = min(least, _draw(rules, place, column, 0)) if _is_allowed(column, place, rules, found) else least
    return max(least, u64(rules.share * 2.0**63) << u64(1))


@bare_inline
def split_key(split: int, one: float, one_mass: float, other: float, other_mass: float, regularizer: float) -> int:
    """The bits of its worth, with 255 less its number as the lowest eight, or 0 if a side has no mass."""
    fits = (one_mass >= 1) & (other_mass >= 1)
    one_mass, other_mass = one_mass + regularizer, other_mass + regularizer
    worth = (one * one * other_mass + other * other * one_mass) / (one_mass * other_mass)
    return ((float_bits(worth) & ~255) | (255 - split)) if fits else 0


@bare_inline
def level_key(mean: float, number: int) -> int:
    """32 bits that put levels in the order of their means, and then of their numbers."""
    bits = float_bits(mean) >> 32
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)) & ~255) | number


@bare_inline
def judge(key: int, whole: float, chance: float, place: int, column: int, rules: Rules) -> tuple[float, float]:
    """The weighted gain of a column's best split beyond `chance`, and its rank. `whole` is the node's own worth."""
    gain = bits_float(key & ~255) - whole
    if not key or gain <= max(rules.least_gain, whole * _ROUNDING):
        return 0.0, -np.inf
    noise = rules.quantiles[_draw(rules, place, column, 1) & u64(len(rules.quantiles) - 1)] * rules.noise_scale
    gain, weight = gain - chance, rules.weights[column]
    rank = (math.copysign(math.sqrt(abs(gain)), gain) + noise) * rules.factors[column]
    if weight == 1:
        return gain, rank
    return gain * weight if gain > 0 else gain, rank * math.sqrt(weight) if rank > 0 else rank
