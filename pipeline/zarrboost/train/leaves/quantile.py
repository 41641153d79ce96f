"""Leaves that are weighted quantiles of their rows' residuals, found a few bits at a time from histograms."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.devices import to_host
from zarrboost.losses.regression import relative_weights
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.leaves.base import Leaves
from zarrboost.train.leaves.sums import LeafMeter
from zarrboost.train.state import FitState
from zarrboost.train.tally import KernelSum, Tally

_BITS = (9, 8, 8)  # of a float32, by round: the sign and exponent, and then enough for five digits


@dataclass(frozen=True, eq=False)
class ResidualHistogram(KernelSum[Array]):
    """A reduction that sums weights by (dimension, leaf, next bits) of residuals with their leaf's `prefixes`."""

    tree: BinnedTree
    order: int
    prefixes: Array
    known_bits: int
    next_bits: int
    scale: float
    relative: bool  # whether a row weighs less by the size of its label
    name = "residuals"

    def zero(self) -> Array:
        return np.zeros((*self.prefixes.shape, 1 << self.next_bits), np.int64)

    def add(self, tally: Tally[Array], state: FitState) -> Tally[Array]:
        if state.learns_in(self.order):
            block, leaf = state.block, state.leaves(self.tree)
            shift = 32 - self.known_bits - self.next_bits
            sums = tally.on(state.device, tally.total)
            weight = block.weight
            if self.relative:
                weight = state.device.memory.copy(weight)
                state.device.memory.write(weight, relative_weights(to_host(block.label)[0], to_host(block.weight)))
            state.device.leaves.add_by_residual(
                sums, leaf, state.scores, block.label, weight, self.scale, self.prefixes, shift
            )
        return tally


@dataclass(frozen=True)
class QuantileSolver:
    meter: LeafMeter
    alphas: Array
    relative: bool

    def solve(self, tree: BinnedTree, order: int) -> Leaves:
        sizes, scale = self.meter.measure(tree, order), self.meter.scale
        if self.relative:  # then the Hessians are those weights
            scale = math.ldexp(1.0, 50 - math.frexp(math.fsum(sizes.hessian[:, 0]))[1])
        values = _quantiles(self.meter.rounds, tree, order, self.alphas, scale, self.relative)
        return Leaves(values, sizes.weights, sizes.rows, sizes.gradient)


def _quantiles(
    rounds: Rounds[FitState], tree: BinnedTree, order: int, alphas: Array, scale: float, relative: bool
) -> Array:
    """Find, as (leaves, alphas), the least residual whose cumulative weight reaches each share, cut towards zero."""
    prefixes = np.zeros((len(alphas), tree.n_leaves), np.int64)
    known, wanted = 0, None
    for bits in _BITS:
        summing = ResidualHistogram(tree, order, prefixes, known, bits, scale, relative)
        cumulative = rounds.reduce(summing).cumsum(axis=-1)
        if wanted is None:
            empty = cumulative[..., -1] == 0
            wanted = np.minimum(np.ceil(cumulative[..., -1] * alphas[:, None]).astype(np.int64), cumulative[..., -1])
        bucket = (cumulative < wanted[..., None]).sum(axis=-1)
        below = np.take_along_axis(np.pad(cumulative, ((0, 0), (0, 0), (1, 0))), bucket[..., None], -1)
        wanted = wanted - below[..., 0]
        prefixes, known = (prefixes << bits) | bucket, known + bits
    # The keys have the sign bit flipped, and for negative residuals all other bits too, so that they sort as floats.
    keys = np.where(prefixes >> (known - 1), prefixes ^ (1 << (known - 1)), ~prefixes)
    values = (keys << (32 - known)).astype(np.uint32).view(np.float32)
    return np.where(empty, np.float32(0), values).T.astype(np.float64, order="C")
