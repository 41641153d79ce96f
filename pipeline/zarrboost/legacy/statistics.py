"""Statistics of categories as 0.1.0 had them: even bins of a class's share under three priors, or of the mean label."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, field

import numpy as np

from zarrboost.arrays import Array
from zarrboost.losses.base import HostRows
from zarrboost.model.splits import Ctr, CtrSplit, Tensor
from zarrboost.pool.profiling.profiles import Profile
from zarrboost.train.binned_tree import BinnedSplit
from zarrboost.train.categories.encoding import Encoder
from zarrboost.train.categories.scheme import Frequency, Scheme, Statistic
from zarrboost.train.objective import Objective, class_totals

_PRIORS, _SHARE_BINS = (0.0, 0.5, 1.0), 16
_MEAN_UNIT, _MEAN_BINS = 1024, 64  # a numeric label is counted as a whole number from 0 to the first
_TAIL = 0.01  # the share of labels at each end that count as the most extreme of the rest
_MOST_GROUPS = 16  # of classes
_LONG_HISTORY = 32  # rows, from which on the priors are less than half a bin apart


def joint_split(column: int, threshold: int, prior: int) -> BinnedSplit:
    """Make a split of a column of joint codes. Its variant says under which prior the bins are compared."""
    goes_right = _joint_bins()[prior] > threshold
    return BinnedSplit(column, threshold, prior, np.packbits(goes_right, bitorder="little").tobytes())


def _borders(n_bins: int) -> Array:
    return (np.arange(1, n_bins) - 0.001).astype(np.float32)


def _bins(good: Array, total: Array, unit: int, prior: float, n_bins: int) -> Array:
    ratios = (good.astype(np.float32) + np.float32(prior)) / ((total * unit).astype(np.float32) + np.float32(unit))
    return np.searchsorted(_borders(n_bins), ratios * np.float32(n_bins - 1))


@functools.cache
def _joint_bins() -> Array:
    """Give (priors, codes): the bin that each joint code stands for under each of the three priors."""
    total, good = np.tril_indices(_LONG_HISTORY)
    of_short = zip(*(_bins(good, total, 1, prior, _SHARE_BINS).tolist() for prior in _PRIORS))
    of_long = [(a, b, c) for a, b, c in itertools.combinations_with_replacement(range(_SHARE_BINS), 3) if c - a <= 1]
    return np.array(sorted({*of_short, *of_long}), np.uint8).T.copy()


@functools.cache
def _joint_codes() -> Array:
    """Give the code of any three bins. Those that never occur together get the nearest."""
    triples = np.array(list(itertools.product(range(_SHARE_BINS), repeat=3)))
    return np.abs(triples[:, :, None] - _joint_bins()).sum(axis=1).argmin(axis=1).reshape((_SHARE_BINS,) * 3)


@dataclass(frozen=True, eq=False)
class _Share(Statistic):
    kind: str = "Buckets"

    def split(self, tensor: Tensor, threshold: int, variant: int) -> CtrSplit:
        ctr = Ctr(tensor, self.kind, self.target, _PRIORS[variant], 1.0, 0.0, _SHARE_BINS - 1.0)
        return CtrSplit(ctr, float(_borders(_SHARE_BINS)[threshold]))

    def codes(self, good: Array, total: Array) -> Array:
        return _joint_codes()[tuple(_bins(good, total, 1, prior, _SHARE_BINS) for prior in _PRIORS)]


@dataclass(frozen=True, eq=False)
class _Mean(Statistic):
    prior: float = 0.0
    kind = "Borders"

    def split(self, tensor: Tensor, threshold: int, variant: int) -> CtrSplit:
        ctr = Ctr(tensor, self.kind, 0, self.prior, float(_MEAN_UNIT), 0.0, _MEAN_BINS - 1.0)
        return CtrSplit(ctr, float(_borders(_MEAN_BINS)[threshold]))

    def codes(self, good: Array, total: Array) -> Array:
        return _bins(good, total, _MEAN_UNIT, self.prior, _MEAN_BINS)


@dataclass(frozen=True, eq=False)
class _CountScheme(Scheme):
    """The scheme in which a row with weight counts once, and adds its column of `by_class` or its scaled label."""

    of_label: tuple[_Share | _Mean, ...] = ()
    by_class: Array | None = None  # (targets, classes)
    label_range: tuple[float, float] = (0.0, 1.0)
    is_centred = False
    frequency = Frequency(n_halvings=0)

    @property
    def statistics(self) -> tuple[Statistic, ...]:
        return *self.of_label, self.frequency

    def terms(self, rows: HostRows, baseline: Array, centres: Array) -> Array:
        label, counted = rows.label[0], rows.weight > 0
        targets = [_scaled(label, *self.label_range)] if self.by_class is None else self.by_class[:, label.astype(int)]
        return np.array([counted, *(own * counted for own in targets), counted], np.float64)

    def encoder(self, n_keys: int, scales: Array, row_weight: float) -> Encoder:
        return _CountEncoder(self.of_label, scales.astype(np.int64))


@dataclass
class _CountEncoder:
    statistics: tuple[_Share | _Mean, ...]
    scales: Array
    totals: list[Array] = field(default_factory=list)

    def observe(self, counts: Array, keys: slice) -> None:
        self.totals.append(counts.sum(axis=1) // self.scales[: counts.shape[2]])

    def encode(self, counts: Array, codes: Array) -> None:
        def earlier(channel: int) -> Array:
            return np.pad(counts[:, :, channel].cumsum(axis=1) // self.scales[channel], ((0, 0), (1, 0)))

        for channel, (statistic, out) in enumerate(zip(self.statistics, codes), 1):
            out[:] = statistic.codes(earlier(channel), earlier(0))

    def model_counts(self, codes: Array) -> dict[str, Array]:
        totals, counts = np.concatenate(self.totals), {}
        if buckets := [channel for channel, own in enumerate(self.statistics, 1) if own.kind == "Buckets"]:
            counts["Buckets"] = _within_int32(totals[:, buckets])
        if (last := self.statistics[-1]).kind == "Borders":
            good = totals[:, len(self.statistics)]
            unit = _MEAN_UNIT if isinstance(last, _Mean) else 1
            counts["Borders"] = _within_int32(np.column_stack([totals[:, 0] * unit - good, good]))
        return counts


def _within_int32(counts: Array) -> Array:
    if int(counts.max(initial=0)) * counts.shape[1] < 2**30:
        return counts.astype(np.int32)
    halvings = np.maximum(np.frexp(counts.sum(axis=1))[1] - 30, 0)
    return (counts >> halvings[:, None]).astype(np.int32)


def _scaled(label: Array, low: float, high: float) -> Array:
    return np.rint(np.clip((label - low) / (high - low), 0, 1) * _MEAN_UNIT)


def count_scheme(found: Profile, objective: Objective) -> Scheme:
    """Make the scheme that 0.1.0 had for these labels."""
    if (classes := objective.target.classes) is None:
        mean, label_range = _of_numbers(np.sort(found.label_sample()[0]))
        return _CountScheme(objective.loss, objective.bias, 1, of_label=(mean,), label_range=label_range)
    of_label, by_class = _of_classes(class_totals(found, classes))
    return _CountScheme(objective.loss, objective.bias, len(of_label), of_label=of_label, by_class=by_class)


def _of_numbers(sample: Array) -> tuple[_Mean, tuple[float, float]]:
    tail = int(len(sample) * _TAIL)
    low, high = float(sample[tail]), float(sample[-1 - tail])
    if low == high:
        low, high = float(sample[0]), float(sample[-1])
    high = high if high > low else low + max(abs(low), 1.0)
    prior = round(int(_scaled(sample, low, high).sum()) / len(sample))
    return _Mean(0, 1, _MEAN_BINS, float(prior)), (low, high)


def _of_classes(weights: Array) -> tuple[tuple[_Share | _Mean, ...], Array]:
    n_classes, n_codes = len(weights), _joint_bins().shape[1]
    if n_classes == 2:
        return (_Share(0, 1, n_codes, "Borders"),), np.array([[0, 1]])
    n_groups = min(n_classes, _MOST_GROUPS)
    rank = np.argsort(np.argsort(-weights, kind="stable"))
    shares = tuple(_Share(group, n_groups, n_codes) for group in range(n_groups))
    by_class = (rank % n_groups == np.arange(n_groups)[:, None]).astype(np.int64)
    if n_classes == n_groups:
        return shares, by_class
    return (*shares, _Mean(0, 1, _MEAN_BINS, _MEAN_UNIT / 2)), np.vstack(
        [by_class, rank * _MEAN_UNIT // (n_classes - 1)]
    )
