"""Arithmetic for the rules that choose parameters. It gives the same values on every machine."""

from __future__ import annotations

from zarrboost.kernels.host import maths


def power(base: float, exponent: float) -> float:
    return maths.scalar_exp(exponent * maths.scalar_log(base))


def two_digits(value: float) -> float:
    return float(f"{value:.2g}")
