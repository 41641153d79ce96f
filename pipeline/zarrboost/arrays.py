"""The type of the arrays that all layers pass."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Where a docstring says that an array is on a device, it may be CuPy's, which has the same members.
Array = NDArray[Any]


def is_on_gpu(array: object) -> bool:
    return type(array) is not np.ndarray and isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def read_only(array: Array) -> Array:
    """Give a read-only view, so that one compiled kernel takes any array that it only reads. CuPy has no such flag."""
    if isinstance(array, np.ndarray) and array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array
