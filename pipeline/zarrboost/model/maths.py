"""`exp` and `log` from IEEE arithmetic alone, in NumPy. They give the bits of `kernels/cpu/maths.py`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zarrboost.arrays import Array

ROUNDER = 1.5 * 2.0**52  # adding this to a small float rounds it to an integer
LOG2_E = 1.4426950408889634
LN2_HIGH = 0.693145751953125  # few bits, so that its multiples are exact
LN2_LOW = 1.4286068203094173e-06
EXP_SERIES = tuple(1 / math.factorial(n) for n in range(2, 14))
ATANH_SERIES = tuple(1 / n for n in range(1, 25, 2))
_EVEN, _ODD = np.reshape(EXP_SERIES, (6, 2)).T[:, :, None, None]
_FEW = 16  # values, which Python's own floats get through sooner


def polynomial(x: Any, c: tuple[float, ...]) -> Any:
    """Sum c[n] x**n over twelve terms, grouped so that few multiplications wait for one another."""
    square = x * x
    fourth = square * square
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * square
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * square
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * square
    return (low + middle * fourth) + high * (fourth * fourth)


def _exp_series(x: Any) -> Any:
    """Evaluate the series of exp as `polynomial` does, but for an array in half the calls."""
    if isinstance(x, float):
        return polynomial(x, EXP_SERIES)
    square = x * x
    pairs = _EVEN + _ODD * x
    low, middle, high = pairs[::2] + pairs[1::2] * square
    fourth = square * square
    return (low + middle * fourth) + high * (fourth * fourth)


def _exp_parts(x: Any) -> tuple[Any, Any]:
    twos = (x * LOG2_E + ROUNDER) - ROUNDER
    rest = x - twos * LN2_HIGH - twos * LN2_LOW
    return 1.0 + (rest + rest * rest * _exp_series(rest)), twos


def exponential(x: float) -> float:
    total, twos = _exp_parts(-700.0 if x < -700.0 else 700.0 if x > 700.0 else x)
    return math.ldexp(total, int(twos))


def exponentials(values: Array) -> Array:
    if values.size <= _FEW:
        return np.array(list(map(exponential, values.ravel().tolist()))).reshape(values.shape)
    total, twos = _exp_parts(np.minimum(np.maximum(values, -700.0), 700.0))
    return np.ldexp(total, twos.astype(np.int32))


def logarithms(values: Array) -> Array:
    mantissa, twos = np.frexp(values)
    low = mantissa < math.sqrt(0.5)
    mantissa, twos = np.where(low, 2 * mantissa, mantissa), (twos - low).astype(np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return twos * LN2_HIGH + (2.0 * ratio * polynomial(ratio * ratio, ATANH_SERIES) + twos * LN2_LOW)
