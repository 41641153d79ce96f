"""Arrays on the host."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from zarrboost.arrays import Array


def empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    return np.empty(shape, dtype)


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    return np.zeros(shape, dtype)


def clear(array: Array) -> None:
    array.fill(0)


def copy(array: Array) -> Array:
    return array.copy()


def write(target: Array, values: ArrayLike) -> None:
    target[...] = values
