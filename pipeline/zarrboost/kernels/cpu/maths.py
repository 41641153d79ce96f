"""`exp`, `log` and random bits from IEEE arithmetic alone, since libm's last digit differs between machines."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.model.maths import ATANH_SERIES, EXP_SERIES, LN2_HIGH, LN2_LOW, LOG2_E, ROUNDER, polynomial

ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))  # a sum with it has the rounded term in its low bits

_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_GOLDEN = 0x9E3779B97F4A7C15


@inline
def float_bits(x: float) -> Any:
    return np.float64(x).view(np.int64)


@inline
def bits_float(bits: int) -> Any:
    return np.int64(bits).view(np.float64)


@inline
def truncate(x: float) -> Any:
    """Give int(x), for sizes below 2**51. Before AVX-512, x86 has no vector instruction for that."""
    return float_bits(np.trunc(x) + ROUNDER) - ROUNDER_BITS


_polynomial = inline(polynomial)


@inline
def exp(x: float) -> float:
    """Give e**x to within two units in the last place, with x held to [-700, 700]."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * LOG2_E + ROUNDER
    twos = shifted - ROUNDER
    rest = x - twos * LN2_HIGH - twos * LN2_LOW
    total = 1.0 + (rest + rest * rest * _polynomial(rest, EXP_SERIES))
    return total * bits_float((float_bits(shifted) + 1023) << 52)


@inline
def log(x: float) -> float:
    """Give the natural logarithm of a positive, normal x."""
    twos = (float_bits(x) - _SQRT_HALF_BITS) >> 52
    mantissa = bits_float(float_bits(x) - (twos << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    total = _polynomial(ratio * ratio, ATANH_SERIES)
    exponent = bits_float(twos + ROUNDER_BITS) - ROUNDER
    return exponent * LN2_HIGH + (2.0 * ratio * total + exponent * LN2_LOW)


@inline
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


@inline
def mix(bits: Any) -> Any:
    """Scramble 64 bits one to one, with SplitMix64's finalizer."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def draw(stream: Any, position: Any) -> Any:
    """Give the 64 random bits at one position, such as a global row number, of a stream."""
    return mix(np.uint64(stream) + np.uint64(position) * np.uint64(_GOLDEN))


@kernel
def draws(stream: int, start: int, count: int) -> Array:
    """Give `count` consecutive draws of a stream."""
    out = np.empty(count, np.uint64)
    for i in range(count):
        out[i] = draw(stream, start + i)
    return out


@kernel
def scalar_exp(x: float) -> float:
    return exp(x)


@kernel
def scalar_log(x: float) -> float:
    return log(x)


@kernel
def draws_at(stream: int, positions: Array) -> Array:
    out = np.empty(len(positions), np.uint64)
    for i in range(len(positions)):
        out[i] = draw(stream, positions[i])
    return out
