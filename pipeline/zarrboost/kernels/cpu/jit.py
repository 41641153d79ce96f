"""How kernels are compiled.

Fast-math stays off, so LLVM neither reorders sums nor fuses a multiply with an add: every processor gives the same
bits. Dask supplies the threads, so kernels release the GIL.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk."""
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def inline(function: Function) -> Function:
    """A scalar helper that becomes part of each loop that calls it, so that the loop can be vectorized."""
    return cast(Function, numba.njit(nogil=True, error_model="numpy", forceinline=True)(function))
