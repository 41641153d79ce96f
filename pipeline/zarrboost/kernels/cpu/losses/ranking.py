"""Losses and metrics over groups of rows. Group g is rows starts[g] to starts[g + 1], less those without weight."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.losses.formulas import LN2
from zarrboost.kernels.cpu.maths import draw, exp, float_bits, log, mix, sigmoid
from zarrboost.kernels.cpu.vectors import prefer_widest

PRECISION, RECALL, AVERAGE_PRECISION, RECIPROCAL_RANK = range(4)
_ONE = np.uint64(1)
_LEAST_GAP = 0.01  # between two scores, by which a pair's pull is divided


@kernel
def centred(values: Array, weight: Array, starts: Array) -> tuple[Array, Array]:
    """Give the values less their group's weighted mean, and the share of its group's weight that each row lacks."""
    out, others = np.zeros_like(values), np.zeros_like(values)
    for group in range(len(starts) - 1):
        total = mass = 0.0
        for row in range(starts[group], starts[group + 1]):
            total += weight[row] * values[row]
            mass += weight[row]
        for row in range(starts[group], starts[group + 1] if mass > 0 else 0):
            out[row], others[row] = values[row] - total / mass, 1 - weight[row] / mass
    return out, others


@kernel
def _falling_order(values: Array, ties: Array) -> Array:
    """Sort positions by falling `values`, then by rising `ties`, and then as they came.

    It is a merge sort without branches, since those of NumPy's sorts cannot be foreseen and take most of their time.
    """
    count, width = np.uint64(len(values)), _ONE
    order, merged = np.arange(len(values)).astype(np.uint32), np.empty(len(values), np.uint32)
    while width < count:
        end = np.uint64(0)
        while end < count:
            left, at = end, end
            middle = right = min(left + width, count)
            end = min(middle + width, count)
            while left < middle and right < end:
                one, other = order[left], order[right]
                is_tied = values[one] == values[other]
                passes = (values[other] > values[one]) | (is_tied & (ties[other] < ties[one]))
                merged[at] = other if passes else one
                left, right, at = left + np.uint64(not passes), right + np.uint64(passes), at + _ONE
            rest = left if left < middle else right
            while at < end:
                merged[at] = order[rest]
                rest, at = rest + _ONE, at + _ONE
        order, merged, width = merged, order, width + width
    return order


@kernel
def _ranked(scores: Array, gains: Array, weight: Array, start: int, stop: int) -> tuple[Array, Array]:
    """Give a group's rows by falling score, the least relevant of tied ones first, and its falling gains."""
    rows = start + np.flatnonzero(weight[start:stop])
    own = gains[rows]
    return rows[_falling_order(scores[rows], own)], own[_falling_order(own, own)]


@kernel
def _discounts(starts: Array) -> Array:
    longest = 0
    for group in range(len(starts) - 1):
        longest = max(longest, starts[group + 1] - starts[group])
    out = np.empty(longest)
    for position in range(longest):
        out[position] = LN2 / log(position + 2.0)
    return out


@kernel
def ndcg(scores: Array, gains: Array, weight: Array, starts: Array, top: int) -> tuple[Array, Array]:
    """Give each group's NDCG, which is 1 if nothing is relevant, and the mean weight of its rows."""
    out, group_weight = np.ones(len(starts) - 1), np.zeros(len(starts) - 1, np.float32)
    discounts = _discounts(starts)
    for group in range(len(out)):
        rows, ideal = _ranked(scores, gains, weight, starts[group], starts[group + 1])
        reached = best = mass = 0.0
        for position in range(len(rows)):
            mass += weight[rows[position]]
            if position < top:
                reached += gains[rows[position]] * discounts[position]
                best += ideal[position] * discounts[position]
        out[group], group_weight[group] = reached / best if best > 0 else 1.0, mass / max(len(rows), 1)
    return out, group_weight


@kernel
def lambda_derivatives(scores: Array, gains: Array, weight: Array, starts: Array, top: int) -> tuple[Array, Array]:
    """Derive LambdaMart: a logistic loss on each pair with a row in the `top`, weighted by its effect on NDCG.

    A pair counts the more, the closer its scores are, since a tree can still turn it. A group's total pull is damped to
    its logarithm, so that large groups do not drown small ones.
    """
    gradient, hessian, discounts = np.zeros_like(scores), np.zeros_like(scores), _discounts(starts)
    for group in range(len(starts) - 1):
        rows, ideal = _ranked(scores, gains, weight, starts[group], starts[group + 1])
        best = 0.0
        for position in range(min(top, len(rows))):
            best += ideal[position] * discounts[position]
        if best > 0:
            pulls, bends, total = _pull_pairs(scores[rows], gains[rows] / best, discounts, min(top, len(rows)))
            factor = log(1 + total) / LN2 / total if total > 1e-9 else 1 / LN2
            for position, row in enumerate(rows):
                gradient[row], hessian[row] = pulls[position] * factor, bends[position] * factor
    return gradient, hessian


@kernel
def _pull_pairs(scores: Array, gains: Array, discounts: Array, top: int) -> tuple[Array, Array, float]:
    """Give the gradients and Hessians of one group's rows, which are ranked, and the sum of all pulls on them."""
    prefer_widest()
    odds, pulls, bends = np.empty_like(scores), np.zeros_like(scores), np.zeros_like(scores)
    for row in range(len(scores)):
        odds[row] = exp(scores[row] - scores[0])
    least_gap = _LEAST_GAP if scores[0] > scores[-1] else 1.0
    of_pairs, bends_of_pairs, total = np.empty_like(scores), np.empty_like(scores), 0.0
    for upper in range(top):
        below = np.uint64(upper + 1)
        gain, score, chance, discount = gains[upper], scores[upper], odds[upper], discounts[upper]
        for lower in range(below, np.uint64(len(scores))):  # which runs in vectors, as its sums are taken apart
            lead = gain - gains[lower]
            wrong = (odds[lower] if lead > 0 else chance) / (chance + odds[lower])
            pull = lead * (discount - discounts[lower]) * wrong / (least_gap + (score - scores[lower]))
            of_pairs[lower], bends_of_pairs[lower] = pull, abs(pull) * (1 - wrong)
            pulls[lower] -= pull
            bends[lower] += bends_of_pairs[lower]
        own_pull = own_bend = 0.0
        for lower in range(below, np.uint64(len(scores))):
            own_pull += of_pairs[lower]
            own_bend += bends_of_pairs[lower]
            total += abs(of_pairs[lower])
        pulls[upper] += own_pull
        bends[upper] += own_bend
    return pulls, bends, 2 * total


@inline
def _mean_weight(weight: Array, rows: Array) -> float:
    total = 0.0
    for row in rows:
        total += weight[row]
    return total / max(len(rows), 1)


@kernel
def among_the_top(
    kind: int, scores: Array, relevant: Array, weight: Array, starts: Array, top: int
) -> tuple[Array, Array]:
    """Give each group's measure of where its relevant rows stand, and the mean weight of its rows."""
    out, group_weight = np.zeros(len(starts) - 1), np.zeros(len(starts) - 1, np.float32)
    for group in range(len(out)):
        rows, ideal = _ranked(scores, relevant, weight, starts[group], starts[group + 1])
        n_relevant, shown, hits, precisions, first = ideal.sum(), min(top, len(rows)), 0.0, 0.0, 0.0
        for position in range(shown):
            if relevant[rows[position]]:
                hits += 1
                precisions += hits / (position + 1)
                first = max(first, 1 / (position + 1))
        group_weight[group] = _mean_weight(weight, rows)
        if kind == PRECISION:
            out[group] = hits / max(shown, 1)
        elif kind == RECALL:
            out[group] = hits / n_relevant if n_relevant else 1.0
        else:
            out[group] = first if kind == RECIPROCAL_RANK else precisions / max(min(n_relevant, shown), 1)
    return out, group_weight


@kernel
def gain_from_the_top(
    cascades: bool, decay: float, scores: Array, gains: Array, weight: Array, starts: Array, top: int
) -> tuple[Array, Array]:
    """Do as `ndcg` for the top rows' mean gain. If it `cascades`, a gain is the chance that a reader stops there
    content, who otherwise goes on with the chance `decay`, and the value is the chance of stopping so."""
    out, group_weight = np.zeros(len(starts) - 1), np.zeros(len(starts) - 1, np.float32)
    for group in range(len(out)):
        rows, _ = _ranked(scores, gains, weight, starts[group], starts[group + 1])
        share = 1.0 if cascades else 1 / max(min(top, len(rows)), 1)
        for row in rows[:top]:
            out[group] += share * gains[row]
            share *= (1 - gains[row]) * decay if cascades else 1.0
        group_weight[group] = _mean_weight(weight, rows)
    return out, group_weight


@inline
def _add_pair(out: Array, scores: Array, good: int, bad: int, pull: float) -> None:
    """Add one pair to the gradients in out[0] and the Hessians in out[1]."""
    wrong = sigmoid(scores[bad] - scores[good])
    out[0, good] += pull * wrong
    out[0, bad] -= pull * wrong
    out[1, good] += pull * wrong * (1 - wrong)
    out[1, bad] += pull * wrong * (1 - wrong)


@inline
def _per_weight(out: Array, weight: Array, rows: Array) -> None:
    """Give pairs their group's mean weight, in place of the row's own that its derivatives will be multiplied by."""
    mean = _mean_weight(weight, rows)
    for row in rows:
        for lane in range(len(out)):
            out[lane, row] *= mean / weight[row]


@kernel
def all_pairs(scores: Array, label: Array, weight: Array, starts: Array, with_values: bool) -> Array:
    """Give a logistic loss on all pairs of unlike labels, as (4, rows): gradients, Hessians, and a row's wins' loss
    and their number."""
    out = np.zeros((4, len(scores)))
    for group in range(len(starts) - 1):
        rows = starts[group] + np.flatnonzero(weight[starts[group] : starts[group + 1]])
        for good in rows:
            for bad in rows:
                if label[good] > label[bad] and with_values:
                    lag = scores[bad] - scores[good]
                    out[2, good] += max(lag, 0.0) + log(1 + exp(-abs(lag)))
                    out[3, good] += 1
                elif label[good] > label[bad]:
                    _add_pair(out, scores, good, bad, 1.0)
        _per_weight(out, weight, rows)
    return out


@kernel
def noisy_neighbours(scores: Array, label: Array, weight: Array, starts: Array, n_orders: int, decay: float) -> Array:
    """Give YetiRank's (2, rows) derivatives of a logistic loss on rows that are neighbours once noise is added to
    their scores, the more the nearer the top.

    The noise is a hash of the score and of the row's place in its group, so it is new after each tree.
    """
    out = np.zeros((2, len(scores)))
    for group in range(len(starts) - 1):
        rows = starts[group] + np.flatnonzero(weight[starts[group] : starts[group + 1]])
        noisy = np.empty(len(rows))
        for number in range(n_orders):
            for at, row in enumerate(rows):
                bits = draw(mix(np.uint64(float_bits(scores[row] + 0.0))), at * n_orders + number + 1)
                uniform = (np.int64(bits >> np.uint64(12)) + 0.5) / 2.0**52
                noisy[at] = log((1 - uniform) / uniform) - scores[row]
            order, pull = rows[np.argsort(noisy, kind="mergesort")], 1 / n_orders
            for position in range(1, len(order)):
                first, second = order[position - 1], order[position]
                good, bad = (first, second) if label[first] > label[second] else (second, first)
                _add_pair(out, scores, good, bad, pull * (label[good] - label[bad]))
                pull *= decay
        _per_weight(out, weight, rows)
    return out


@kernel
def group_softmax(scores: Array, label: Array, weight: Array, starts: Array) -> Array:
    """Give (3, rows): the gradient, Hessian and loss, for shares of a group in proportion to weight * e**score."""
    out = np.zeros((3, len(scores)))
    for group in range(len(starts) - 1):
        rows = starts[group] + np.flatnonzero(weight[starts[group] : starts[group + 1]])
        highest, total, wanted = -np.inf, 0.0, 0.0
        for row in rows:
            highest = max(highest, scores[row])
        for row in rows:
            total += weight[row] * exp(scores[row] - highest)
            wanted += np.float64(weight[row]) * label[row]
        for row in rows:
            share = exp(scores[row] - highest) / total
            out[0, row], out[1, row] = label[row] - wanted * share, wanted * share * (1 - weight[row] * share)
            out[2, row] = -label[row] * (scores[row] - highest + log(weight[row] / total))
    return out
