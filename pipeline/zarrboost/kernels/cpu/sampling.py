"""From gradients to the integers that histograms add: the bootstrap, then stochastic rounding."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.kernels.cpu.jit import Array, kernel
from zarrboost.kernels.cpu.maths import bits_float, draw, exp, float_bits, log

NO_BOOTSTRAP, BERNOULLI, BAYESIAN, MVS = range(4)

# Squares are counted in 16 buckets per power of two, from 2**-256 up. Bucket 0 holds the zeros.
N_MAGNITUDES = 768 * 16
_FIRST_MAGNITUDE = (1023 - 256) * 16
_LARGEST = 2.0**60
_TILE = 256


@kernel
def squared_norms(gradient: Array, weight: Array) -> Array:
    out = np.zeros(len(weight))
    for k in range(len(gradient)):
        for row in range(len(weight)):
            term = gradient[k, row] * weight[row]
            out[row] += term * term
    return out


@kernel
def count_magnitudes(counts: Array, squares: Array) -> None:
    for square in squares:
        bucket = ((float_bits(square) >> 48) & 0x7FFF) - _FIRST_MAGNITUDE
        counts[np.uint64(min(max(bucket, 0), N_MAGNITUDES - 1))] += 1


@kernel
def read_magnitudes(counts: Array) -> tuple[Array, Array]:
    """The middle square and the count of each bucket in use, in ascending order."""
    squares, sizes, used = np.empty(len(counts)), np.empty(len(counts)), 0
    for bucket in range(len(counts)):
        if counts[bucket]:
            squares[used] = bits_float(((bucket + _FIRST_MAGNITUDE) << 48) | (1 << 47)) if bucket else 0.0
            sizes[used] = counts[bucket]
            used += 1
    return squares[:used], sizes[:used]


@kernel
def magnitude_sums(squares: Array, sizes: Array, n_smallest: float) -> tuple[float, float, float]:
    """The sum of the squares, the sum of their roots, and the sum of the `n_smallest` smallest roots above zero."""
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
    """The threshold at which the probabilities min(1, sqrt(square + regularizer) / threshold) sum to `n_wanted`."""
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
def uniforms(stream: int, first_row: int, n_rows: int) -> Array:
    """Three uniform numbers per row: in (0, 1) for the bootstrap, in [0, 1) for rounding gradients and weights."""
    out = np.empty((3, n_rows), np.float32)
    for row in range(n_rows):
        bits = draw(stream, first_row + row)
        out[0, row] = np.float32(np.int32(bits >> np.uint64(40)) | np.int32(1)) * np.float32(2.0**-24)
        out[1, row] = np.float32(np.int32((bits >> np.uint64(20)) & np.uint64(0xFFFFF))) * np.float32(2.0**-20)
        out[2, row] = np.float32(np.int32(bits & np.uint64(0xFFFFF))) * np.float32(2.0**-20)
    return out


@kernel
def bootstrap(kind: int, setting: float, regularizer: float, squares: Array, weight: Array, uniform: Array) -> Array:
    """Each row's weight times its multiplier. `setting` is the share, the temperature or the MVS threshold."""
    out = np.empty(len(weight))
    if kind == MVS:
        for row in range(len(out)):
            size = math.sqrt(squares[row] + regularizer)
            out[row] = weight[row] * max(setting / size, 1.0) if size > uniform[row] * setting else 0.0
    elif kind == BAYESIAN:
        for row in range(len(out)):
            out[row] = weight[row] * exp(setting * log(-log(np.float64(uniform[row]))))
    else:
        share = setting if kind == BERNOULLI else 1.0
        for row in range(len(out)):
            out[row] = weight[row] if uniform[row] < share else 0.0
    return out


@kernel
def round_terms(
    gradient: Array, weight: Array, uniform: Array, gradient_scale: float, weight_scale: float, terms: Array
) -> None:
    """Fill terms (rows, dimensions + 1) with scaled gradients and, last, weights, rounded up or down at random.

    The terms are whole numbers held as float32: exact up to 2**24, and with room for any outlier beyond.
    """
    tile = np.empty(_TILE, np.float32)
    for first in range(0, len(weight), _TILE):  # rounded a lane at a time, in vectors, and stored a row at a time
        weights = weight[first : first + _TILE]
        for lane in range(len(gradient) + 1):
            if lane < len(gradient):
                values, dither = gradient[lane, first:], uniform[1, first:]
                for row in range(len(weights)):
                    term = values[row] * weights[row] * gradient_scale
                    tile[row] = np.floor(min(max(term, -_LARGEST), _LARGEST) + dither[row])
            else:
                dither = uniform[2, first:]
                for row in range(len(weights)):
                    tile[row] = np.floor(min(weights[row] * weight_scale, _LARGEST) + dither[row])
            for row in range(len(weights)):
                terms[np.uint64(first + row), lane] = tile[row]


@kernel
def mean_norm(vectors: Array) -> float:
    total = 0.0
    for vector in vectors:
        square = 0.0
        for value in vector:
            square += value * value
        total += math.sqrt(square)
    return total / len(vectors)


@kernel
def list_sampled(weight: Array, out: Array) -> int:
    """Write the numbers of the rows with weight to `out`, and return how many they are."""
    count = np.uint64(0)
    for row in range(len(weight)):
        out[count] = row
        count += np.uint64(weight[row] > 0)
    return int(count)
