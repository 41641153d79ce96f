"""A block's arrays as kernels see them. This is the one module that handles raw addresses.

One kernel may go through any number of blocks, and numba has no cheap list of arrays. So a block is passed as a
*handle*, which is a row of addresses and sizes, and is turned into typed pointers here. Its owner keeps the arrays.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import BlockArrays
from zarrboost.kernels.cpu.jit import bare_inline
from zarrboost.kernels.cpu.pointers import Pointer, advanced, pointer_at, start_of

_BINS, _DERIVED, _BY_ROWS, _GRADIENTS, _SAMPLED, _RANGES, _N_BINNED, _N_ROWS, _ROW_BYTES, _N_CHANNELS = range(10)


class BinMatrix(NamedTuple):
    """A block's byte columns: those that it was loaded with, and then those that its fit derives."""

    bins: Pointer
    derived: Pointer
    n_binned: int
    n_rows: int


class Block(NamedTuple):
    """Pointers to the `BlockArrays`.

    Two channels of gradients lie in the order of `sampled`, and move with it. More stay in the order of the rows.
    """

    matrix: BinMatrix
    by_rows: Pointer
    gradients: Pointer
    sampled: Pointer
    ranges: Pointer
    row_bytes: int
    n_channels: int


def make_handle(arrays: BlockArrays) -> Array:
    sizes = *arrays.bins.shape, arrays.by_rows.shape[1], arrays.gradients.shape[1]
    return np.array([*(array.ctypes.data for array in arrays), *sizes], np.int64)


def with_rows(handle: Array, gradients: Array, sampled: Array, ranges: Array) -> Array:
    """Give a handle to the same bins, with the sampled rows grouped in another way."""
    other = handle.copy()
    other[_GRADIENTS], other[_SAMPLED], other[_RANGES] = gradients.ctypes.data, sampled.ctypes.data, ranges.ctypes.data
    return other


@bare_inline
def open_block(handle: Array) -> Block:
    bins, derived = pointer_at(handle[_BINS], np.uint8), pointer_at(handle[_DERIVED], np.uint8)
    return Block(
        BinMatrix(bins, derived, handle[_N_BINNED], handle[_N_ROWS]),
        pointer_at(handle[_BY_ROWS], np.uint8),
        pointer_at(handle[_GRADIENTS], np.float32),
        pointer_at(handle[_SAMPLED], np.uint32),
        pointer_at(handle[_RANGES], np.int32),
        handle[_ROW_BYTES],
        handle[_N_CHANNELS],
    )


@bare_inline
def matrix_of(bins: Array, derived: Array) -> BinMatrix:
    """Join two arrays of (columns, rows)."""
    return BinMatrix(start_of(bins), start_of(derived), bins.shape[0], bins.shape[1])


@bare_inline
def column_of(matrix: BinMatrix, column: int) -> Pointer:
    if column < matrix.n_binned:
        return advanced(matrix.bins, column * matrix.n_rows)
    return advanced(matrix.derived, (column - matrix.n_binned) * matrix.n_rows)
