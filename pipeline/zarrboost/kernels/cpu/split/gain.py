"""The gain of a split, from the gradient and Hessian sums of its two sides."""

from __future__ import annotations

import math

from zarrboost.kernels.cpu.jit import bare_inline


@bare_inline
def split_gain(left: float, left_hessian: float, right: float, right_hessian: float, l2: float) -> tuple[float, float]:
    """Give the gain over leaves of value zero, and the squared norm of the leaves' values, which a cosine divides by.

    `left` and `right` are the squared gradient sums, added up over the dimensions. A side without rows adds nothing.
    """
    left_divisor = left_hessian + l2 if left_hessian > 0 else 1.0
    right_divisor = right_hessian + l2 if right_hessian > 0 else 1.0
    inverse = 1.0 / (left_divisor * right_divisor)  # one division serves both sides
    left_inverse = right_divisor * inverse if left_hessian > 0 else 0.0
    right_inverse = left_divisor * inverse if right_hessian > 0 else 0.0
    left, right = left * left_inverse, right * right_inverse
    return left + right, left * left_inverse * left_hessian + right * right_inverse * right_hessian


@bare_inline
def shrunk(gradient: float, l1: float) -> float:
    """Give the size of a gradient sum that the L1 penalty leaves."""
    return max(abs(gradient) - l1, 0.0)


@bare_inline
def bounded_leaf(
    gradient: float, hessian: float, l1: float, l2: float, lowest: float, highest: float
) -> tuple[float, float]:
    """Give the value and the gain of a leaf that monotone constraints keep between two bounds."""
    value = min(max(math.copysign(shrunk(gradient, l1), gradient) / (hessian + l2), lowest), highest)
    return value, 2 * (gradient * value - l1 * abs(value)) - (hessian + l2) * value * value
