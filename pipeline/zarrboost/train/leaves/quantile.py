"""Leaves that are weighted quantiles of their rows' residuals, found a few bits at a time from histograms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import Rounds
from zarrboost.train.leaves.base import Leaves
from zarrboost.train.leaves.sums import LeafMeter
from zarrboost.train.state import FitState, Shape
from zarrboost.train.tally import KernelSum, Tally

_BITS = (9, 8, 8)  # of a float32, by round: the sign and exponent, and then enough for five digits


@dataclass(frozen=True, eq=False)
class ResidualHistogram(KernelSum[Array]):
    """Sums weights by (dimension, leaf, next bits) of the residuals that start with their leaf's `prefixes`."""

    shape: Shape
    order: int
    prefixes: Array
    known_bits: int
    next_bits: int
    scale: float
    name = "residuals"

    def zero(self) -> Array:
        return np.zeros((*self.prefixes.shape, 1 << self.next_bits), np.int64)

    def add(self, tally: Tally[Array], state: FitState) -> Tally[Array]:
        if state.learns_in(self.order):
            block, leaf, shift = state.block, state.leaves(self.shape), 32 - self.known_bits - self.next_bits
            sums = tally.on(state.device, tally.total)
            state.device.leaves.add_by_residual(
                sums, leaf, state.scores, block.label, block.weight, self.scale, self.prefixes, shift
            )
        return tally


@dataclass(frozen=True)
class QuantileSolver:
    meter: LeafMeter
    alphas: Array

    def solve(self, shape: Shape, order: int) -> Leaves:
        sizes = self.meter.measure(shape, order)
        return Leaves(
            _quantiles(self.meter.rounds, shape, order, self.alphas, self.meter.scale),
            sizes.weights,
            sizes.rows,
            sizes.gradient,
        )


def _quantiles(rounds: Rounds[FitState], shape: Shape, order: int, alphas: Array, scale: float) -> Array:
    """(leaves, alphas): the least residual at which the cumulative weight reaches each share, cut towards zero."""
    prefixes, known, wanted = np.zeros((len(alphas), shape.n_leaves), np.int64), 0, None
    for bits in _BITS:
        cumulative = rounds.reduce(ResidualHistogram(shape, order, prefixes, known, bits, scale)).cumsum(axis=-1)
        if wanted is None:
            empty = cumulative[..., -1] == 0
            wanted = np.minimum(np.ceil(cumulative[..., -1] * alphas[:, None]).astype(np.int64), cumulative[..., -1])
        bucket = (cumulative < wanted[..., None]).sum(axis=-1)
        wanted = (
            wanted - np.take_along_axis(np.pad(cumulative, ((0, 0), (0, 0), (1, 0))), bucket[..., None], -1)[..., 0]
        )
        prefixes, known = (prefixes << bits) | bucket, known + bits
    # The keys have the sign bit flipped, and for negative residuals all other bits too, so that they sort as floats.
    keys = np.where(prefixes >> (known - 1), prefixes ^ (1 << (known - 1)), ~prefixes)
    values = (keys << (32 - known)).astype(np.uint32).view(np.float32)
    return np.where(empty, np.float32(0), values).T.astype(np.float64, order="C")
