"""Leaves that are weighted quantiles of their rows' residuals, found a few bits at a time from histograms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.cache import Step
from zarrboost.engine.rounds import Rounds
from zarrboost.train.chunks import Chunk, Cut

_BITS = (9, 8, 8)  # of a float32, by round: the sign and exponent, and then enough for five digits


@dataclass(frozen=True, eq=False)
class ResidualHistogram(Step):
    """Sums weights by (dimension, leaf, next bits) of the residuals that start with their leaf's `prefixes`."""

    cuts: tuple[Cut, ...]
    order: int
    prefixes: Array
    known_bits: int
    next_bits: int
    scale: float
    name = "residuals"

    def start(self, group: int) -> Array:
        return np.zeros((*self.prefixes.shape, 1 << self.next_bits), np.int64)

    def add(self, accumulator: Array, chunk: Chunk, group: int) -> None:
        if chunk.learns_in(self.order):
            leaf, shift = chunk.leaves(self.cuts), 32 - self.known_bits - self.next_bits
            chunk.device.leaves.add_by_residual(
                accumulator, leaf, chunk.scores, chunk.label, chunk.weight, self.scale, self.prefixes, shift
            )


def quantile_leaves(rounds: Rounds, cuts: tuple[Cut, ...], order: int, alphas: Array, scale: float) -> Array:
    """(leaves, alphas): the least residual at which the cumulative weight reaches each share, cut towards zero."""
    prefixes, known, wanted = np.zeros((len(alphas), 1 << len(cuts)), np.int64), 0, None
    for bits in _BITS:
        cumulative = rounds.run(ResidualHistogram(cuts, order, prefixes, known, bits, scale))[0].cumsum(axis=-1)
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
