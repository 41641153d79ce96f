"""Finding the device that a number names, or that an array lives on."""

from __future__ import annotations

import functools
from functools import partial

from zarrboost.arrays import Array, is_on_gpu
from zarrboost.kernels.cpu import (
    binning,
    exact,
    forest,
    histograms,
    keys,
    leaves,
    levels,
    memory,
    pointwise,
    routing,
    sampling,
    statistics,
)
from zarrboost.kernels.cuda.gpu import find_gpu, gpu_of
from zarrboost.kernels.protocol import Device

CPU = Device(
    memory,
    histograms.HistogramBuilder,
    binning,
    exact,
    forest,
    keys,
    leaves,
    levels,
    pointwise,
    routing,
    sampling,
    statistics,
)


@functools.cache
def find_device(gpu: int | None) -> Device:
    """The GPU with this number, or for None the CPU. Only a GPU imports CuPy."""
    if gpu is None:
        return CPU
    from zarrboost.kernels.cuda import (
        binning,
        exact,
        forest,
        histograms,
        keys,
        leaves,
        levels,
        pointwise,
        routing,
        sampling,
        statistics,
    )

    memory = find_gpu(gpu)
    builder = partial(histograms.HistogramBuilder, memory)
    return Device(
        memory, builder, binning, exact, forest, keys, leaves, levels, pointwise, routing, sampling, statistics
    )


def device_of(array: Array) -> Device:
    return find_device(gpu_of(array).number) if is_on_gpu(array) else CPU


def to_host(array: Array) -> Array:
    return gpu_of(array).read(array) if is_on_gpu(array) else array


def when_written(array: Array) -> Array:
    """A user's array, once nothing that was started on its GPU is still running."""
    if is_on_gpu(array):
        gpu_of(array).wait()
    return array
