"""The statistics that each tensor gets, and the terms that each row adds to them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.devices import to_host
from zarrboost.losses.base import HostRows, Loss
from zarrboost.model.splits import Ctr, CtrSplit, Tensor
from zarrboost.pool.rows.blocks import Block
from zarrboost.train.categories.encoding import Encoder, MeanEncoder, bin_ctr

_BINS = 64
_MOST_TARGETS = 16
_FREQUENCY_STEPS = 15
_TILE_VALUES, _LEAST_TILE_ROWS = 1 << 15, 1 << 12


@dataclass(frozen=True, eq=False)
class Statistic:
    """One byte column of a tensor, which has the bins of a mean. It is the `target` among `n_targets`."""

    target: int
    n_targets: int
    n_bins: int
    kind = "Buckets"

    def split(self, tensor: Tensor, threshold: int, variant: int) -> CtrSplit:
        return CtrSplit(bin_ctr(tensor, self.target, self.n_targets, self.n_bins), threshold + 0.5)


def count_shift(most: int) -> int:
    """Give the bits that a model's counts of rows lose, so that they fit int32."""
    return max(most.bit_length() - 30, 0)


class Frequency(Statistic):
    """The column of a single feature that has each level's number of rows, as a share of the commonest level's.

    It has even steps, of which the lowest is halved `n_halvings` times, so that rare levels stay apart too.
    """

    kind = "Counter"

    def __init__(self, n_halvings: int = 16) -> None:
        super().__init__(0, 1, _FREQUENCY_STEPS + 1 + n_halvings)

    @property
    def _borders(self) -> Array:
        """The steps' borders lie just below whole numbers, so that no rounding moves a ratio such as a third across."""
        halves = np.ldexp(1.0, np.arange(_FREQUENCY_STEPS + 1 - self.n_bins, 0))
        return np.append(halves, np.arange(1, _FREQUENCY_STEPS + 1) - 0.001).astype(np.float32)

    def split(self, tensor: Tensor, threshold: int, variant: int) -> CtrSplit:
        ctr = Ctr(tensor, self.kind, 0, prior=0.0, prior_weight=1.0, shift=0.0, scale=float(_FREQUENCY_STEPS))
        return CtrSplit(ctr, float(self._borders[threshold]))

    def encode(self, rows: Array, most: int, out: Array) -> None:
        """Fill out (keys, slots + 1) from the counts of `rows` (keys, slots), relative to the `most` of any key.

        A common level's rows see its whole count. A rare one's see only the earlier slots, as for means: its count may
        follow from their own labels, and a new level must look like one that has no rows yet.
        """
        earlier = np.zeros(out.shape, np.int64)
        np.cumsum(rows, axis=1, out=earlier[:, 1:])
        out[:] = self._bins(earlier[:, -1:], most)
        rare = out[:, -1] < self.n_bins - _FREQUENCY_STEPS
        out[rare] = self._bins(earlier[rare], most)

    def _bins(self, rows: Array, most: int) -> Array:
        """Bin counts of rows with the same arithmetic as the finished model."""
        shift = count_shift(most)
        shares = (rows >> shift).astype(np.float32) / (np.float32(most >> shift) + np.float32(1))
        return np.searchsorted(self._borders, shares * np.float32(_FREQUENCY_STEPS)).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Scheme:
    """A scheme defines a tensor's statistics as weighted means of the loss's residuals at the starting scores.

    A row's terms are its weight, its `n_means` targets, the square of the first if a statistic follows their spread,
    and last a one that counts it.
    """

    loss: Loss
    bias: Array
    n_means: int
    ranks: Array | None = None  # of the residuals, if they are so many that they are dealt into groups
    is_centred = True
    frequency = Frequency()

    @classmethod
    def of(cls, loss: Loss, bias: Array, n_labels: int, class_weights: Array | None) -> Scheme:
        """Make the scheme for a loss, which gives each residual a mean or deals many into groups.

        The residuals' mean rank then tells a group's members apart.
        """
        weightless_row = HostRows(np.zeros((n_labels, 1)), np.zeros(1, np.float32), np.array([0, 1]))
        n_residuals = len(loss.residuals(bias[:, None].copy(), weightless_row).values)
        if n_residuals <= _MOST_TARGETS:
            return cls(loss, bias, n_residuals)
        order = np.arange(n_residuals) if class_weights is None else np.argsort(-class_weights, kind="stable")
        return cls(loss, bias, _MOST_TARGETS + 1, np.argsort(order))

    @property
    def statistics(self) -> tuple[Statistic, ...]:
        """The statistics of a tensor. The last is the frequency, which only single features get."""
        count = self.n_means + self.loss.depends_on_spread
        return *(Statistic(target, count, _BINS) for target in range(count)), self.frequency

    @property
    def n_channels(self) -> int:
        return len(self.statistics) + 1

    def terms_by_tile(self, block: Block, centres: Array) -> Iterator[tuple[slice, Array]]:
        """Yield runs of a block's rows with their `terms`. A run stays in the cache, unless the rows have groups."""
        label, baseline = (to_host(block.arrays.at_rest()[name]) for name in ("label", "baseline"))
        weight = to_host(block.weight)
        tile_rows = block.n_rows if block.grouped else max(_TILE_VALUES // len(self.bias), _LEAST_TILE_ROWS)
        for tile in (slice(first, first + tile_rows) for first in range(0, block.n_rows, tile_rows)):
            starts = block.group_starts if block.grouped else np.array([0, len(weight[tile])])
            rows = HostRows(label[:, tile].astype(np.float64), weight[tile], starts)
            yield tile, self.terms(rows, baseline[:, tile], centres)

    def terms(self, rows: HostRows, baseline: Array, centres: Array) -> Array:
        """Give the rows' terms (channels, rows), with each target centred on its entry of `centres`."""
        n_rows, bias = len(rows.weight), self.bias[:, None]
        scores = baseline + bias if len(baseline) else np.full((len(bias), n_rows), bias)
        residuals, weight = self.loss.residuals(scores, rows)
        terms = np.empty((self.n_channels, n_rows))
        terms[0] = weight
        means = terms[1 : 1 + self.n_means]
        np.subtract(self._grouped(residuals), centres[:, None] * weight, out=means)
        if self.loss.depends_on_spread:
            np.square(means[0], out=terms[-2])
        terms[-1] = rows.weight > 0
        terms[:-1, np.flatnonzero(rows.weight == 0)] = 0
        terms[:-1] *= rows.weight
        return terms

    def encoder(self, n_keys: int, scales: Array, row_weight: float) -> Encoder:
        """Make the encoder for a table whose sums are of the terms times their `scales`."""
        return MeanEncoder(n_keys, self.n_means, self.loss.depends_on_spread, _BINS, scales, row_weight)

    def _grouped(self, residuals: Array) -> Array:
        if self.ranks is None:
            return residuals
        groups = np.zeros((self.n_means, residuals.shape[1]))
        for rank, own in zip(self.ranks.tolist(), residuals):
            groups[rank % _MOST_TARGETS] += own
            groups[-1] += rank * own
        return groups
