"""Where arrays live, and the kernels that work on them there.

A kernel has one signature on every device. Its arrays with an entry per row are on the device. Its tables and sums are
NumPy arrays everywhere, so callers need not know where it runs.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from zarrboost.arrays import Array, is_on_gpu
from zarrboost.kernels.cpu import (
    binning,
    exact,
    forest,
    histograms,
    keys,
    leaves,
    pointwise,
    routing,
    sampling,
    statistics,
)


class Device:
    """The CPU. `kernels.cuda.gpu.Gpu` replaces every member."""

    binning: Any = binning
    exact: Any = exact
    forest: Any = forest
    keys: Any = keys
    leaves: Any = leaves
    pointwise: Any = pointwise
    routing: Any = routing
    sampling: Any = sampling
    statistics: Any = statistics

    def histogram_builder(self, n_slots: int, offsets: Array, lanes: int) -> Any:
        return histograms.HistogramBuilder(n_slots, offsets, lanes)

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def clear(self, array: Array) -> Array:
        """Set the array to zero, and return it."""
        array.fill(0)
        return array

    def copy(self, array: Array) -> Array:
        return array.copy()

    def write(self, target: Array, values: Any) -> None:
        """target[...] = values, which are on the host."""
        target[...] = values

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.clear(self.empty(shape, dtype))


CPU = Device()


@functools.cache
def find_device(gpu: int | None) -> Device:
    """The GPU with this number, or for None the CPU. Only a GPU imports CuPy."""
    if gpu is None:
        return CPU
    from zarrboost.kernels.cuda.gpu import Gpu

    return Gpu(gpu)


def device_of(array: Any) -> Device:
    return find_device(array.device.id) if is_on_gpu(array) else CPU


def to_host(array: Any) -> Any:
    return device_of(array).read(array) if is_on_gpu(array) else array  # type: ignore[attr-defined]
