"""Finding the device that a number names, or that an array lives on."""

from __future__ import annotations

import functools
from dataclasses import replace
from functools import partial

from zarrboost.arrays import Array, is_on_gpu
from zarrboost.kernels.cpu import exact, memory
from zarrboost.kernels.cpu.features import binning, keys, statistics
from zarrboost.kernels.cpu.growth.trees import NodeGrowth
from zarrboost.kernels.cpu.histogram.builders import ColumnBuilder, RowBuilder
from zarrboost.kernels.cpu.losses import drawing, leaves, pointwise, sampling
from zarrboost.kernels.cpu.partition import forest, routing
from zarrboost.kernels.cpu.row_major import RowMajorBlock
from zarrboost.kernels.cpu.split import levels
from zarrboost.kernels.cuda.gpu import find_gpu, gpu_of
from zarrboost.kernels.protocol import Device

CPU = Device(
    memory=memory,
    column_builder=ColumnBuilder,
    row_builder=RowBuilder,
    row_major_block=RowMajorBlock,
    node_growth=NodeGrowth,
    binning=binning,
    drawing=drawing,
    exact=exact,
    forest=forest,
    keys=keys,
    leaves=leaves,
    levels=levels,
    pointwise=pointwise,
    routing=routing,
    sampling=sampling,
    statistics=statistics,
)


@functools.cache
def find_device(gpu: int | None) -> Device:
    """Give the GPU with this number, or for None the CPU. Only a GPU imports CuPy.

    A GPU has no row-major bins, and leaves the choice of nodes' splits to the CPU.
    """
    if gpu is None:
        return CPU
    from zarrboost.kernels.cuda import (
        binning,
        drawing,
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
    return replace(
        CPU,
        memory=memory,
        column_builder=partial(histograms.HistogramBuilder, memory),
        binning=binning,
        drawing=drawing,
        exact=exact,
        forest=forest,
        keys=keys,
        leaves=leaves,
        levels=levels,
        pointwise=pointwise,
        routing=routing,
        sampling=sampling,
        statistics=statistics,
    )


def device_of(array: Array) -> Device:
    return find_device(gpu_of(array).number) if is_on_gpu(array) else CPU


def to_host(array: Array) -> Array:
    return gpu_of(array).read(array) if is_on_gpu(array) else array


def when_written(array: Array) -> Array:
    """Give a user's array back, once nothing that was started on its GPU is still running."""
    if is_on_gpu(array):
        gpu_of(array).wait()
    return array
