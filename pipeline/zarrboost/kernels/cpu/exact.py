"""Exact sums of floats, as rows of integers that can be added in any order.

A sum is `WIDTH` int64 limbs. Limb i counts units of 2**(28 i - 280), and a term adds 28 bits to each of three limbs,
so 2**35 terms fit without a carry. No scale has to be agreed beforehand. Bits below 2**-280 are dropped. The last
limb counts terms that are not finite or exceed 2**360, and turns the sum into NaN.

Terms of like size, the usual case, take a faster way to the same sum: vector code cuts each into two integers under a
common exponent, and only their totals are added to the limbs.
"""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import bare_inline, bare_kernel, inline, kernel
from zarrboost.kernels.cpu.maths import ROUNDER, ROUNDER_BITS, bits_float, float_bits
from zarrboost.kernels.cpu.pointers import advanced, start_of
from zarrboost.kernels.cpu.vectors import add_vector, prefer_widest

WIDTH = 24
_BITS = 28
_MASK = (1 << _BITS) - 1
_LOWEST = -280
_PART_BITS = 44
_TILE = 1024
TALLY_ROWS = 1 << 18  # whose parts int64 can add up
_UNITS = np.ldexp(1.0, _LOWEST + _BITS * np.arange(WIDTH))


def zeros(*shape: int) -> Array:
    return np.zeros((*shape, WIDTH), np.int64)


def to_float(sums: Array) -> Array:
    """Give the value of each sum, to within a unit in the last place."""
    return _to_float(np.ascontiguousarray(sums).reshape(-1, WIDTH)).reshape(sums.shape[:-1])


def to_fraction(total: Array) -> Fraction:
    """Give the exact value of one finite sum."""
    return Fraction(sum(limb << _BITS * at for at, limb in enumerate(total[:-1].tolist())), 1 << -_LOWEST)


@bare_inline
def add(limbs: Array, cell: int, term: float) -> None:
    """Add a term to sum number `cell` of a flattened array of sums."""
    bits = float_bits(term)
    position = ((bits >> 52) & 2047) - 1075 - _LOWEST
    mantissa = (bits & ((1 << 52) - 1)) | (1 << 52)
    if np.uint64(position) >= np.uint64(_BITS * (WIDTH - 3)):
        if position > 0:
            limbs[cell * WIDTH + WIDTH - 1] += 1
        mantissa = mantissa >> -position if -53 < position < 0 else 0
        position = 0
    sign = bits >> 63
    mantissa = (mantissa ^ sign) - sign
    limb = (position * 2341) >> 16  # position // 28, for positions below 600
    shift = position - limb * _BITS
    upper = mantissa >> (_BITS - shift)
    at = np.uint64(cell * WIDTH + limb)
    limbs[at] += (mantissa << shift) & _MASK
    limbs[at + np.uint64(1)] += upper & _MASK
    limbs[at + np.uint64(2)] += upper >> _BITS


@bare_inline
def _exponent(terms: Array, count: int) -> int:
    """Give an exponent whose power of two exceeds the terms, within a range where no part leaves the limbs."""
    prefer_widest()
    largest = 0
    for row in range(count):
        largest = max(largest, float_bits(terms[row]) & 0x7FFFFFFFFFFFFFFF)
    return min(max((largest >> 52) - 1022, -150), 300)


@inline
def _power(exponent: int) -> float:
    return bits_float((exponent + 1023) << 52)


@inline
def _parts(term: float, exponent: int) -> tuple[int, int, bool]:
    """Give a term's upper and lower `_PART_BITS` below an exponent, or zeros and `lost` if it has other bits."""
    scaled = term * _power(_PART_BITS - exponent)
    upper = scaled + ROUNDER
    rest = (scaled - (upper - ROUNDER)) * 2.0**_PART_BITS
    lower = rest + ROUNDER
    fits = (lower - ROUNDER == rest) & (abs(scaled) <= 2.0**_PART_BITS)
    return float_bits(upper) - ROUNDER_BITS if fits else 0, float_bits(lower) - ROUNDER_BITS if fits else 0, not fits


@bare_kernel
def _add_parts(limbs: Array, cell: int, upper: int, lower: int, exponent: int) -> None:
    for total, unit in (upper, exponent - _PART_BITS), (lower, exponent - 2 * _PART_BITS):
        add(limbs, cell, (total >> 32) * _power(unit + 32))
        add(limbs, cell, (total & 0xFFFFFFFF) * _power(unit))


@kernel
def add_weighted(total: Array, terms: Array, weight: Array) -> None:
    """Add weight * term of every row to one sum."""
    prefer_widest()
    tile = np.empty(_TILE)
    for first in range(0, len(terms), _TILE):
        tile_terms, weights = terms[first : first + _TILE], weight[first:]
        for row in range(len(tile_terms)):
            tile[row] = tile_terms[row] * weights[row]
        exponent, uppers, lowers, n_lost = _exponent(tile, len(tile_terms)), 0, 0, 0
        for row in range(len(tile_terms)):
            upper, lower, lost = _parts(tile[row], exponent)
            uppers, lowers, n_lost = uppers + upper, lowers + lower, n_lost + lost
        _add_parts(total, 0, uppers, lowers, exponent)
        for row in range(len(tile_terms) if n_lost else 0):
            if _parts(tile[row], exponent)[2]:
                add(total, 0, tile[row])


@bare_kernel
def tally(sums: Array, parts: Array, exponents: Array, terms: Array, cell: Array, work: Array) -> None:
    """Add terms[j, row] to sums[j, cell[row]], for j of 0 and 1, by way of the `parts` (cells, 4) under `exponents`.

    These start as zeros and -1000. Call `settle` at the end, and every `TALLY_ROWS`. `work` has 4 integers a row.
    """
    prefer_widest()
    count, first, second = len(cell), terms[0], terms[1]
    needed = _exponent(first, count), _exponent(second, count)
    if needed[0] > exponents[0] or needed[1] > exponents[1]:
        settle(sums, parts, exponents)
        exponents[0], exponents[1] = max(exponents[0], needed[0] + 1), max(exponents[1], needed[1] + 1)
    one, other, n_lost = exponents[0], exponents[1], 0
    for row in range(count):
        work[4 * row], work[4 * row + 1], first_lost = _parts(first[row], one)
        work[4 * row + 2], work[4 * row + 3], second_lost = _parts(second[row], other)
        n_lost += first_lost | second_lost
    for row in range(count):
        add_vector(advanced(start_of(parts), 4 * np.int64(cell[row])), advanced(start_of(work), 4 * row))
    for j in range(2 if n_lost else 0):
        limbs = sums[j].reshape(-1)
        for row in range(count):
            if _parts(terms[j, row], exponents[j])[2]:
                add(limbs, cell[row], terms[j, row])


@bare_kernel
def settle(sums: Array, parts: Array, exponents: Array) -> None:
    for j in range(2):
        limbs = sums[j].reshape(-1)
        for cell in range(len(parts)):
            if parts[cell, 2 * j] or parts[cell, 2 * j + 1]:
                _add_parts(limbs, cell, parts[cell, 2 * j], parts[cell, 2 * j + 1], exponents[j])
                parts[cell, 2 * j] = parts[cell, 2 * j + 1] = 0


@kernel
def count_ones(weight: Array) -> int:
    """Count the weights of one, or give -1 if any is neither zero nor one. Most fits and folds have no others."""
    prefer_widest()
    ones = zeros = 0
    for row in range(len(weight)):
        ones += weight[row] == 1
        zeros += weight[row] == 0
    return ones if ones + zeros == len(weight) else -1


@kernel
def add_weights(total: Array, weight: Array) -> None:
    """Add every row's weight to one sum."""
    ones = count_ones(weight)
    if ones >= 0:
        add(total, 0, np.float64(ones))
        return
    factors = np.ones(_TILE)
    for first in range(0, len(weight), _TILE):
        add_weighted(total, factors[: len(weight) - first], weight[first:])


@kernel
def add_each(sums: Array, terms: Array) -> None:
    """Add one term to each sum."""
    limbs = sums.reshape(-1)
    for cell in range(len(terms)):
        add(limbs, cell, terms[cell])


@kernel
def add_weights_by_cell(sums: Array, cell: Array, weight: Array) -> None:
    """Add each row's weight to sums[cell[row]]. Weights of one, the usual case, are counted first."""
    limbs = sums.reshape(-1)
    ones = np.zeros(len(sums), np.int64)
    for row in range(len(cell)):
        if weight[row] == 1:
            ones[cell[row]] += 1
        else:
            add(limbs, cell[row], np.float64(weight[row]))
    for index in range(len(sums)):
        add(limbs, index, np.float64(ones[index]))


@kernel
def _to_float(sums: Array) -> Array:
    out = np.empty(len(sums))
    for index in range(len(sums)):
        carry = 0
        for limb in range(WIDTH - 1):
            carry = (sums[index, limb] + carry) >> _BITS
        # Digits of one sign cannot cancel, so adding them from the smallest up loses nothing but the last bit.
        sign = -1 if carry < 0 else 1
        total, carry = 0.0, 0
        for limb in range(WIDTH - 1):
            carry += sign * sums[index, limb]
            total += (carry & _MASK) * _UNITS[limb]
            carry >>= _BITS
        out[index] = np.nan if sums[index, WIDTH - 1] else sign * (total + carry * _UNITS[WIDTH - 1])
    return out
