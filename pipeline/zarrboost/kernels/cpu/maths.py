"""`exp`, `log` and random bits from IEEE arithmetic alone, since libm's last digit differs between machines."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel

# Adding this to a small float rounds it to an integer, which then stands in the low bits of the sum.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))

_LOG2_E = 1.4426950408889634
_LN2_HIGH = 0.693145751953125  # few bits, so that its multiples are exact
_LN2_LOW = 1.4286068203094173e-06
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(2, 14))
_ATANH_SERIES = tuple(1 / n for n in range(1, 25, 2))
_GOLDEN = 0x9E3779B97F4A7C15


@inline
def float_bits(x: float) -> Any:
    return np.float64(x).view(np.int64)


@inline
def bits_float(bits: int) -> Any:
    return np.int64(bits).view(np.float64)


@inline
def _polynomial(x: float, c: tuple[float, ...]) -> float:
    """The sum of c[n] x**n over twelve terms, grouped so that few multiplications wait for one another."""
    square = x * x
    fourth = square * square
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * square
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * square
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * square
    return (low + middle * fourth) + high * (fourth * fourth)


@inline
def exp(x: float) -> float:
    """e**x to within two units in the last place, with x held to [-700, 700]."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * _LOG2_E + ROUNDER
    twos = shifted - ROUNDER
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    total = 1.0 + (rest + rest * rest * _polynomial(rest, _EXP_SERIES))
    return total * bits_float((float_bits(shifted) + 1023) << 52)


@inline
def log(x: float) -> float:
    """The natural logarithm of a positive, normal x."""
    twos = (float_bits(x) - _SQRT_HALF_BITS) >> 52
    mantissa = bits_float(float_bits(x) - (twos << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    total = _polynomial(ratio * ratio, _ATANH_SERIES)
    exponent = bits_float(twos + ROUNDER_BITS) - ROUNDER
    return exponent * _LN2_HIGH + (2.0 * ratio * total + exponent * _LN2_LOW)


@inline
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


@inline
def mix(bits: Any) -> Any:
    """SplitMix64's finalizer: a one-to-one scramble of 64 bits."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def draw(stream: Any, position: Any) -> Any:
    """The 64 random bits at one position, such as a global row number, of a stream."""
    return mix(np.uint64(stream) + np.uint64(position) * np.uint64(_GOLDEN))


@kernel
def draws(stream: int, start: int, count: int) -> Array:
    """`count` consecutive draws of a stream."""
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
