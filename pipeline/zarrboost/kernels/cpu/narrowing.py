"""Holding floats in fewer bytes, where that loses nothing. Arrays are (columns, rows), with an offset by column."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import bare_kernel
from zarrboost.kernels.cpu.maths import float_bits
from zarrboost.kernels.cpu.vectors import prefer_widest


@bare_kernel
def narrow(values: Array, offsets: Array, lowest: float, highest: float, out: Array) -> bool:
    """Write the values less their offsets in the type of `out`, and tell whether `widen` will give the same bits."""
    prefer_widest()
    n_lost = 0
    for column in range(len(values)):
        own, into, offset = values[column], out[column], offsets[column]
        for row in range(len(own)):
            rest = own[row] - offset
            into[row] = rest if lowest <= rest <= highest else 0
            n_lost += float_bits(np.float64(into[row]) + offset) != float_bits(own[row])
    return n_lost == 0


@bare_kernel
def widen(narrowed: Array, offsets: Array, out: Array) -> None:
    prefer_widest()
    for column in range(len(out)):
        own, into, offset = narrowed[column], out[column], offsets[column]
        for row in range(len(own)):
            into[row] = np.float64(own[row]) + offset
