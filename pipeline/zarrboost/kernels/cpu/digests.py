"""A digest of rows that is a sum over them, and so does not depend on how they are chunked."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.maths import draws, mix


def digest(stream: int, first_row: int, n_rows: int, arrays: Iterable[Array]) -> Array:
    """Give one uint64, to be added with wraparound. Each array is (columns, rows) or (rows,)."""
    state = draws(stream, first_row, n_rows)
    for array in arrays:
        words = np.ascontiguousarray(np.atleast_2d(array)).view(f"u{array.itemsize}")
        words.flags.writeable = False  # one compiled version then serves writable and read-only input
        _absorb(state, words)
    return state.sum(keepdims=True)


@kernel
def _absorb(state: Array, columns: Array) -> None:
    for column in range(len(columns)):
        for row in range(len(state)):
            state[row] = mix(state[row] + np.uint64(columns[column, row]))
