"""The likelihood of an accelerated failure time: log(time) is the score plus `scale` times a standard noise."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.maths import exp, log, sigmoid

NORMAL, LOGISTIC, EXTREME = range(3)
_LOG_ROOT_TAU = 0.9189385332046728
_FAR = 30.0  # standard units, beyond which the extreme value's tail would overflow a histogram
_NARROW = 1e-6  # an interval of fewer counts as a point


@inline
def _log_one_less(log_share: float) -> float:
    """Give log(1 - exp(log_share))."""
    return log(max(-log_share * (1 + log_share / 2), 1e-300) if log_share > -1e-5 else 1 - exp(log_share))


@inline
def _density(kind: int, z: float) -> tuple[float, float, float]:
    """Give the logarithm of the density, and its first two derivatives."""
    if kind == NORMAL:
        return -z * z / 2 - _LOG_ROOT_TAU, -z, -1.0
    if kind == LOGISTIC:
        return -abs(z) - 2 * log(1 + exp(-abs(z))), sigmoid(-z) - sigmoid(z), -2 * sigmoid(z) * sigmoid(-z)
    return z - exp(z), 1 - exp(z), -exp(z)


@inline
def _log_normal_tail(z: float) -> float:
    """Give the log of a normal tail, by a series near the middle and by a continued fraction beyond."""
    size, log_density = abs(z), -z * z / 2 - _LOG_ROOT_TAU
    if size < 3:
        term = total = z
        for n in range(1, 36):
            term *= z * z / (2 * n + 1)
            total += term
        return log(0.5 - exp(log_density) * total)
    fraction = size
    for n in range(40, 0, -1):
        fraction = size + n / fraction
    beyond = log_density - log(fraction)
    return beyond if z > 0 else _log_one_less(beyond)


@inline
def _log_tail(kind: int, z: float, above: bool) -> float:
    if kind == EXTREME:
        return -exp(z) if above else _log_one_less(-exp(z))
    z = z if above else -z
    return _log_normal_tail(z) if kind == NORMAL else -max(z, 0.0) - log(1 + exp(-abs(z)))


@kernel
def failure_times(kind: int, scale: float, near: float, scores: Array, lower: Array, upper: Array) -> Array:
    """Give (3, rows): the negative log-likelihood, its gradient and its Hessian. A bound that is not above 0 is none.

    Further than `near` standard units outside its bounds, a row's true Hessian would send it much too far, or hardly
    move it. There it gets the one whose step ends at the nearer bound.
    """
    out = np.zeros((3, len(scores)))
    for row in range(len(scores)):
        has_low, has_high = lower[row] > 0, upper[row] > 0
        low = (log(np.float64(lower[row])) - scores[row]) / scale if has_low else 0.0
        high = (log(np.float64(upper[row])) - scores[row]) / scale if has_high else 0.0
        distance = max(low, -high)
        if kind == EXTREME:
            low, high = min(low, _FAR), min(high, _FAR)
        if has_low and has_high and high - low < _NARROW:
            log_density, slope, bend = _density(kind, low)
            out[0, row] = log(scale * lower[row]) - log_density
            out[1, row], out[2, row] = -slope / scale, -bend / (scale * scale)
        elif has_low or has_high:
            above = has_low and (low > 0 or not has_high)  # of the two tails, the one that loses no digits
            log_mass = _log_tail(kind, low if above else high, above)
            if has_low and has_high:
                log_mass += _log_one_less(_log_tail(kind, high if above else low, above) - log_mass)
            first = second = 0.0
            for z, sign in (low, -1.0 * has_low), (high, 1.0 * has_high):
                log_density, slope, _ = _density(kind, z)
                ratio = sign * exp(log_density - log_mass) if sign else 0.0
                first, second = first + ratio, second + ratio * slope
            out[0, row], out[1, row] = -log_mass, -first / scale
            out[2, row] = max(first * first - second, 0.0) / (scale * scale)
        if distance > near:
            out[2, row] = abs(out[1, row]) / (distance * scale)
    return out


@kernel
def concordant_pairs(
    earliest: Array, latest: Array, by_earliest: Array, by_latest: Array, ranks: Array, weight: Array
) -> tuple[float, float]:
    """Weigh the pairs in which one row's latest time is before the other's earliest: those in order, and all.

    They are in order if the first has the lower rank, and a tie counts half. A Fenwick tree has the weights by rank.
    """
    tree, n_passed, passed, in_order, pairs = np.zeros(len(ranks) + 1), 0, 0.0, 0.0, 0.0
    for row in by_earliest:
        while n_passed < len(ranks) and latest[by_latest[n_passed]] < earliest[row]:
            other = by_latest[n_passed]
            at = ranks[other] + 1
            while at < len(tree):
                tree[at] += weight[other]
                at += at & -at
            n_passed, passed = n_passed + 1, passed + weight[other]
        pairs += weight[row] * passed
        for end in range(ranks[row], ranks[row] + 2):
            at = end
            while at:
                in_order += weight[row] * tree[at] / 2
                at -= at & -at
    return in_order, pairs
