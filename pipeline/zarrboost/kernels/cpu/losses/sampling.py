"""From gradients to the integers that histograms add: the bootstrap, then stochastic rounding."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import BAYESIAN, BERNOULLI, MVS, N_HESSIANS, N_MAGNITUDES, NO_ROWS, Sampling
from zarrboost.kernels.cpu.jit import bare_inline, bare_kernel, inline, kernel
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cpu.losses.pointwise import TILE, derive, evaluate
from zarrboost.kernels.cpu.maths import bits_float, draw, exp, float_bits, log
from zarrboost.kernels.cpu.vectors import interleave, prefer_widest

# Squares are counted in 16 buckets per power of two, from 2**-256 up. Bucket 0 holds the zeros.
_FIRST_MAGNITUDE = (1023 - 256) * 16
_LARGEST = 2.0**60
_COPIES = 4  # of the Hessians' counts, since most rows share a bucket and would wait for one another
u64 = np.uint64


@bare_inline
def magnitude_of(square: float) -> np.uint64:
    bucket = ((float_bits(square) >> 48) & 0x7FFF) - _FIRST_MAGNITUDE
    return u64(min(max(bucket, 0), N_MAGNITUDES - 1))


@bare_inline
def hessian_magnitude_of(term: float) -> np.uint64:
    bucket = ((float_bits(term * term) >> 52) & 0x7FF) - _FIRST_MAGNITUDE // 16
    return u64(min(max(bucket, 0), N_HESSIANS - 1))


@bare_kernel
def count_magnitudes(counts: Array, squares: Array) -> None:
    for row in range(len(squares)):
        counts[magnitude_of(squares[row])] += 1


@kernel
def read_magnitudes(counts: Array, n_rows: int) -> tuple[Array, Array]:
    """Give the middle square and the count of each bucket in use, in ascending order. Zeros make up the `n_rows`.

    The `counts` are `N_MAGNITUDES`, or `N_HESSIANS`.
    """
    squares, sizes, used, step = np.empty(len(counts)), np.empty(len(counts)), 1, N_MAGNITUDES // len(counts)
    for bucket in range(1, len(counts)):
        if counts[bucket]:
            middle = bucket * step + (step - 1) // 2
            squares[used], sizes[used] = bits_float(((middle + _FIRST_MAGNITUDE) << 48) | (1 << 47)), counts[bucket]
            used, n_rows = used + 1, n_rows - counts[bucket]
    squares[0], sizes[0] = 0.0, n_rows
    return (squares[:used], sizes[:used]) if n_rows else (squares[1:used], sizes[1:used])


@kernel
def magnitude_sums(squares: Array, sizes: Array, n_smallest: float) -> tuple[float, float, float]:
    """Add up the squares, their roots, and the `n_smallest` smallest roots above zero."""
    of_squares = of_roots = of_smallest = 0.0
    for bucket in range(len(squares)):
        root = math.sqrt(squares[bucket])
        of_squares += squares[bucket] * sizes[bucket]
        of_roots += root * sizes[bucket]
        if root > 0:
            taken = min(sizes[bucket], n_smallest)
            of_smallest += root * taken
            n_smallest -= taken
    return of_squares, of_roots, of_smallest


@kernel
def mvs_threshold(squares: Array, sizes: Array, regularizer: float, n_rows: float, n_wanted: float) -> float:
    """Find the threshold at which the chances min(1, sqrt(square + regularizer) / threshold) sum to `n_wanted`."""
    threshold, below, above = 0.0, 0.0, n_rows
    for bucket in range(len(squares)):
        size = math.sqrt(squares[bucket] + regularizer)
        if above < n_wanted and threshold <= size:
            break
        below += size * sizes[bucket]
        above -= sizes[bucket]
        if above < n_wanted:
            threshold = below / (n_wanted - above)
    return threshold


@kernel
def quantize_gradients(
    formula: Formula,
    scores: Array,
    label: Array,
    weight: Array,
    first_row: int,
    places: Array,
    sampling: Sampling,
    magnitudes: Array,
    gradients: Array,
    sampled: Array,
    with_losses: bool,
) -> tuple[int, Array]:
    """Count the magnitudes of all rows' weighted gradients, sample the rows, and return how many were taken.

    Their numbers go to `sampled`, and to `gradients` their scaled gradients and, last, weights, rounded up or down at
    random. They are whole numbers held as float32: exact up to 2**24, and with room for any outlier beyond.
    The rows' losses come second, if they are asked for. `first_row` and `places` are their block's.
    """
    prefer_widest()
    last, n_sampled = len(scores), 0
    derivatives, squares, weights = np.empty((last, 2, TILE)), np.empty(TILE), np.empty(TILE)
    uniform, rounded, hessians = np.empty((3, TILE)), np.ones((gradients.shape[1], TILE), np.float32), np.empty(TILE)
    taken, losses = np.empty(TILE, np.uint16), np.empty(len(weight) * with_losses)
    of_hessians = np.zeros((len(magnitudes) - N_MAGNITUDES, _COPIES), np.int64)
    for first in range(0, len(weight), TILE):
        row_weights = weight[first : first + TILE]
        count = len(row_weights)
        derive_tile(formula, scores, label, row_weights, first, derivatives, squares, losses)
        count_magnitudes(magnitudes, squares[:count])
        if sampling.kind == NO_ROWS:
            continue
        _draw_uniforms(sampling.stream, first_row, places, first, count, uniform)
        _bootstrap(sampling, squares, row_weights, uniform[0], weights)
        for k in range(last):
            for row in range(count):
                term = derivatives[k, 0, row] * weights[row] * sampling.gradient_scale
                rounded[k, row] = np.floor(min(max(term, -_LARGEST), _LARGEST) + uniform[1, row])
        for row in range(count):
            rounded[last, row] = np.floor(min(weights[row] * sampling.weight_scale, _LARGEST) + uniform[2, row])
        if sampling.newton or sampling.hessian_channel:
            _mean_hessians(derivatives, row_weights, hessians, of_hessians.reshape(-1))
        for row in range(count if sampling.newton else 0):
            term = min(hessians[row] * weights[row] * sampling.hessian_scale, _LARGEST)
            rounded[last, row] = np.floor(term + uniform[2, row])
        for row in range(count if sampling.hessian_channel else 0):
            term = min(hessians[row] * row_weights[row] * sampling.hessian_scale, _LARGEST)
            rounded[sampling.hessian_channel, row] = np.floor(term + uniform[2, row])
        for row in range(count if sampling.hessian_channel or sampling.count_channel else 0):
            weights[row] = row_weights[row]
        n_sampled += _keep(sampling.grouped, rounded, weights[:count], first, n_sampled, taken, gradients, sampled)
    for bucket in range(len(of_hessians)):
        for copy in range(_COPIES):
            magnitudes[N_MAGNITUDES + bucket] += of_hessians[bucket, copy]
    return n_sampled, losses


@inline
def derive_tile(
    formula: Formula, scores: Array, label: Array, weights: Array, first: int, out: Array, squares: Array, losses: Array
) -> None:
    """Find the derivatives of the rows from `first` on, their weighted gradients' `squares`, and any `losses`."""
    prefer_widest()
    if len(losses):
        of_tile = losses[first : first + TILE]
        for row in range(len(of_tile)):
            of_tile[row] = 0.0
        evaluate(formula, scores, label, first, out, of_tile)
    else:
        derive(formula, scores, label, first, len(weights), out)
    for row in range(len(weights)):
        squares[row] = 0.0
    for k in range(len(scores)):
        for row in range(len(weights)):
            term = out[k, 0, row] * weights[row]
            squares[row] += term * term


@bare_inline
def _mean_hessians(derivatives: Array, weight: Array, out: Array, counts: Array) -> None:
    prefer_widest()
    for row in range(len(weight)):
        out[row] = derivatives[0, 1, row]
    for k in range(1, len(derivatives)):
        for row in range(len(weight)):
            out[row] += derivatives[k, 1, row]
    share = 1 / len(derivatives)
    for row in range(len(weight)):
        out[row] = max(out[row] * share, 0.0)
    for row in range(len(weight)):
        counts[hessian_magnitude_of(out[row] * weight[row]) * u64(_COPIES) + u64(row) % u64(_COPIES)] += 1


@bare_inline
def _keep(
    grouped: bool, rounded: Array, weights: Array, first: int, at: int, taken: Array, gradients: Array, sampled: Array
) -> int:
    """Write a tile's rows that have weight after the `at` rows before, and say how many they are."""
    n_taken, count = u64(0), len(weights)
    if len(rounded) == 2:  # in one pass, in which the next row replaces one that is not taken
        pairs, rows = gradients.reshape(-1)[2 * at :], sampled[at:]
        for row in range(count):
            rows[n_taken] = first + row
            pairs[n_taken + n_taken], pairs[n_taken + n_taken + u64(1)] = rounded[0, row], rounded[1, row]
            n_taken += u64(weights[row] > 0)
        return int(np.int64(n_taken))
    for row in range(count):
        taken[n_taken] = row
        n_taken += u64(weights[row] > 0)
    n_rows = int(np.int64(n_taken))
    for i in range(n_rows):
        sampled[u64(at + i)] = first + taken[i]
    for channel in range(len(rounded)):
        for row in range(count if grouped else 0):
            gradients[u64(first + row), channel] = rounded[channel, row]
        for i in range(0 if grouped else n_rows):
            gradients[u64(at + i), channel] = rounded[channel, taken[i]]
    return n_rows


@bare_inline
def _draw_uniforms(stream: int, first_row: int, places: Array, first: int, count: int, out: Array) -> None:
    """Draw three uniform numbers a row: in (0, 1) for the bootstrap, in [0, 1) to round gradients and weights."""
    prefer_widest()
    for row in range(count):
        bits = draw(stream, first_row + (places[u64(first + row)] if len(places) else first + row))
        out[0, row] = np.int32((bits >> u64(40)) | u64(1)) * 2.0**-24
        out[1, row] = np.int32((bits >> u64(20)) & u64(0xFFFFF)) * 2.0**-20
        out[2, row] = np.int32(bits & u64(0xFFFFF)) * 2.0**-20
        interleave()


@bare_inline
def _bootstrap(sampling: Sampling, squares: Array, weight: Array, uniform: Array, out: Array) -> None:
    """Fill `out` with each row's weight times the bootstrap's multiplier."""
    prefer_widest()
    setting = sampling.setting
    if sampling.kind == MVS:
        for row in range(len(weight)):
            size = math.sqrt(squares[row] + sampling.regularizer)
            value = weight[row] * max(setting / size, 1.0)
            out[row] = value if size > uniform[row] * setting else 0.0
    elif sampling.kind == BAYESIAN:
        for row in range(len(weight)):
            out[row] = -log(uniform[row])
        for row in range(len(weight) if setting != 1 else 0):
            out[row] = exp(setting * log(out[row]))
        for row in range(len(weight)):
            out[row] *= weight[row]
    else:
        share = setting if sampling.kind == BERNOULLI else 1.0
        for row in range(len(weight)):
            value = weight[row]
            out[row] = value if uniform[row] < share else 0.0


@kernel
def mean_norm(vectors: Array) -> float:
    total = 0.0
    for vector in vectors:
        square = 0.0
        for value in vector:
            square += value * value
        total += math.sqrt(square)
    return total / len(vectors)
