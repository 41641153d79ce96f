"""Drawing a tall table's sample by MVS. All that can wait is done only for the few rows that are taken."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import COUNT_UNIT, N_MAGNITUDES, Sampling
from zarrboost.kernels.cpu.jit import bare_inline, bare_kernel, kernel
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cpu.losses.pointwise import TILE
from zarrboost.kernels.cpu.losses.sampling import derive_tile, hessian_magnitude_of, magnitude_of
from zarrboost.kernels.cpu.pointers import advanced, as_words, start_of
from zarrboost.kernels.cpu.vectors import pick_eight_rows, prefer_widest, scrambled

_BYTES_TO_BITS = 0x0102040810204080  # times eight bytes of 0 or 1, this has them as the bits of its top byte


@kernel
def draw_rows(
    formula: Formula,
    scores: Array,
    label: Array,
    weight: Array,
    first_row: int,
    places: Array,
    sampling: Sampling,
    magnitudes: Array,
    with_losses: bool,
) -> tuple[Array, Array, Array]:
    """Give the rows that are taken and their weights over their chances, on the host and in any order.

    Each is counted in `magnitudes` for as many rows as it stands for, times `COUNT_UNIT`. All rows' losses come third,
    if they are asked for. `first_row` and `places` are their block's.
    """
    prefer_widest()
    derivatives, squares = np.empty((len(scores), 2, TILE)), np.empty(TILE)
    uniform, flags = np.empty(TILE, np.int32), np.empty(TILE, np.uint8)
    in_order, taken = np.arange(TILE, dtype=np.uint32), np.empty(TILE + 8, np.uint32)
    rows, new_weights = np.empty(len(weight), np.uint32), np.empty(len(weight), np.float32)
    losses, n_rows = np.empty(len(weight) * with_losses), 0
    for first in range(0, len(weight), TILE):
        weights = weight[first : first + TILE]
        derive_tile(formula, scores, label, weights, first, derivatives, squares, losses)
        _draw_integers(sampling.stream, first_row, places, first, uniform[: len(weights)])
        for i in range(_take(sampling, squares, weights, uniform, flags, in_order, taken)):
            row = taken[i]
            factor = sampling.setting / math.sqrt(squares[row] + sampling.regularizer)
            factor = factor if factor > 1 else 1.0
            rows[n_rows], new_weights[n_rows] = first + row, weights[row] * factor
            n_rows += 1
            count = np.int64(factor * COUNT_UNIT)
            magnitudes[magnitude_of(squares[row])] += count
            if sampling.newton:
                term = _mean_hessian(derivatives, row) * weights[row]
                magnitudes[np.uint64(N_MAGNITUDES) + hessian_magnitude_of(term)] += count
    return rows[:n_rows], new_weights[:n_rows], losses


@bare_inline
def _draw_integers(stream: int, first_row: int, places: Array, first: int, out: Array) -> None:
    """Draw an odd number below 2**31 for each row."""
    prefer_widest()
    start, listed = stream + first_row, places[first:]
    for row in range(len(out) if len(places) else 0):
        out[row] = scrambled(start + listed[row], stream >> 32)
    for row in range(0 if len(places) else len(out)):
        out[row] = scrambled(start + first + row, stream >> 32)


@bare_inline
def _take(
    sampling: Sampling, squares: Array, weights: Array, uniform: Array, flags: Array, in_order: Array, taken: Array
) -> int:
    """List the rows whose size is above their uniform share of the threshold, or is no number, and count them."""
    prefer_widest()
    step, n_taken = sampling.setting * 2.0**-31, 0
    for row in range(len(weights)):
        least = uniform[row] * step
        flags[row] = (not squares[row] + sampling.regularizer <= least * least) & (weights[row] > 0)
    for row in range(len(weights), TILE):
        flags[row] = 0
    for eight in range(TILE // 8):
        mask = (as_words(start_of(flags))[eight] * _BYTES_TO_BITS >> 56) & 255
        n_taken += pick_eight_rows(advanced(start_of(in_order), 8 * eight), mask, advanced(start_of(taken), n_taken))
    return n_taken


@bare_inline
def _mean_hessian(derivatives: Array, row: int) -> float:
    total = 0.0
    for k in range(len(derivatives)):
        total += derivatives[k, 1, row]
    return max(total * (1 / len(derivatives)), 0.0)


@bare_kernel
def copy_rows(target: Array, at: int, source: Array, rows: Array) -> None:
    """Copy some rows of each of the source's columns into the target's, from the row `at` on."""
    for column in range(len(source)):
        into, values = target[column, at:], source[column]
        for i in range(len(rows)):
            into[i] = values[rows[i]]
