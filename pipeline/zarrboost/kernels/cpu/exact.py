"""Exact sums of floats, as rows of integers that can be added in any order.

A sum is `WIDTH` int64 limbs. Limb i counts units of 2**(28 i - 280), and a term adds 28 bits to each of three limbs,
so 2**35 terms fit without a carry. No scale has to be agreed beforehand. Bits below 2**-280 are dropped. The last
limb counts terms that are not finite or exceed 2**360, and turns the sum into NaN.
"""

from __future__ import annotations

import numpy as np

from zarrboost.kernels.cpu.jit import Array, inline, kernel
from zarrboost.kernels.cpu.maths import float_bits

WIDTH = 24
_BITS = 28
_MASK = (1 << _BITS) - 1
_LOWEST = -280
_UNITS = np.ldexp(1.0, _LOWEST + _BITS * np.arange(WIDTH))


def zeros(*shape: int) -> Array:
    return np.zeros((*shape, WIDTH), np.int64)


def to_float(sums: Array) -> Array:
    """The value of each sum, to within a unit in the last place."""
    return _to_float(np.ascontiguousarray(sums).reshape(-1, WIDTH)).reshape(sums.shape[:-1])


@inline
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


@kernel
def add_weighted(total: Array, terms: Array, weight: Array) -> None:
    """Add weight * term of every row to one sum."""
    for row in range(len(terms)):
        add(total, 0, terms[row] * weight[row])


@kernel
def add_weights(total: Array, weight: Array) -> None:
    """Add every row's weight to one sum."""
    ones = 0
    for row in range(len(weight)):
        ones += weight[row] == 1
    add(total, 0, np.float64(ones))
    if ones < len(weight):
        for row in range(len(weight)):
            if weight[row] != 1:
                add(total, 0, np.float64(weight[row]))


@kernel
def add_by_cell(sums: Array, cell: Array, terms: Array, weight: Array) -> None:
    """Add weight * terms[j, row] to sums[j, cell[row]]."""
    for j in range(len(terms)):
        limbs = sums[j].reshape(-1)
        for row in range(len(cell)):
            add(limbs, cell[row], terms[j, row] * weight[row])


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
