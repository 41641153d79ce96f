"""Which statistics each tensor gets, and how each becomes one byte per row."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import statistics
from zarrboost.kernels.devices import device_of
from zarrboost.model.splits import Ctr, CtrSplit, Tensor
from zarrboost.train.cuts import PRIORS, joint_bins, statistic_borders

_MEAN_UNIT = 1024  # a numeric label is counted as a whole number from 0 to this
_MEAN_BINS = 64
_TAIL = 0.01  # the share of labels at each end that count as the most extreme of the rest
_MAX_CLASS_GROUPS = 16


@functools.cache
def _joint_codes() -> Array:
    """The code of any three bins, as digits in base 16. Those that never occur together get the nearest."""
    triples = np.array(list(itertools.product(range(16), repeat=3)))
    return np.abs(triples[:, :, None] - joint_bins()).sum(axis=1).argmin(axis=1).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Statistic:
    """One byte column of a tensor: (sum of `lane` + prior) / (rows + 1) in steps of `unit`, or for lane 0 the rows."""

    kind: str
    target: int
    lane: int
    unit: int
    priors: tuple[float, ...]  # three share a joint code
    n_bins: int  # under each prior

    @property
    def joint(self) -> bool:
        return len(self.priors) > 1

    @property
    def n_codes(self) -> int:
        return joint_bins().shape[1] if self.joint else self.n_bins

    @functools.cached_property
    def borders(self) -> Array:
        return statistic_borders(self.n_bins)

    def encode_frequencies(self, rows: Array, out: Array) -> None:
        """Fill out (keys, slots + 1) from each key's number of rows, which every slot sees in full."""
        shares = rows.astype(np.float32) / (np.float32(rows.max()) + np.float32(1))
        out[:] = np.searchsorted(self.borders, shares * np.float32(self.n_bins - 1))[:, None]

    def encode(self, counts: Array, out: Array) -> None:
        """Fill out (keys, slots + 1) from counts (keys, slots, lanes). The last slot is for rows not trained on."""
        code_of = _joint_codes() if self.joint else np.arange(256, dtype=np.uint8)
        priors, borders = np.array(self.priors, np.float32), np.append(self.borders, np.float32(np.inf))
        statistics.encode_history(counts, self.lane, self.unit, priors, self.n_bins - 1.0, borders, code_of, out)

    def split(self, tensor: Tensor, prior: int, bin_: int) -> CtrSplit:
        ctr = Ctr(tensor, self.kind, self.target, self.priors[prior], float(self.unit), 0.0, self.n_bins - 1.0)
        return CtrSplit(ctr, float(self.borders[bin_]))


_COUNTER = Statistic("Counter", 0, 0, 1, (0.0,), 16)


@dataclass(frozen=True, eq=False)
class Scheme:
    """A row adds 1 to lane 0 and its targets to the others: from `by_class`, or else scaled from `label_range`."""

    statistics: tuple[Statistic, ...]  # the last is the frequency, which only single features get
    by_class: Array | None = None  # (lanes - 1, classes)
    label_range: tuple[float, float] = (0.0, 1.0)

    @property
    def lanes(self) -> int:
        return max(statistic.lane for statistic in self.statistics) + 1

    def targets(self, label: Array) -> Array:
        kernels = device_of(label).statistics
        if self.by_class is not None:
            return kernels.class_targets(label, self.by_class)
        return kernels.mean_targets(label, *self.label_range, _MEAN_UNIT)

    def counts(self, totals: Array) -> dict[str, Array]:
        """The model's counts, from each key's sums (keys, lanes). A mean is kept as two classes that share its unit."""
        counts = {"Counter": (totals[:, :1] >> max(int(totals[:, 0].max()).bit_length() - 30, 0)).astype(np.int32)}
        if buckets := [statistic.lane for statistic in self.statistics if statistic.kind == "Buckets"]:
            counts["Buckets"] = _within_int32(totals[:, buckets])
        for statistic in self.statistics:
            if statistic.kind == "Borders":
                good = totals[:, statistic.lane]
                counts["Borders"] = _within_int32(np.column_stack([totals[:, 0] * statistic.unit - good, good]))
        return counts


def _within_int32(counts: Array) -> Array:
    """CatBoost adds counts as int32. Halving a key's keeps their ratios, and no prior matters at that size."""
    if int(counts.max(initial=0)) * counts.shape[1] < 2**30:
        return counts.astype(np.int32)
    halvings = np.maximum(np.frexp(counts.sum(axis=1))[1] - 30, 0)
    return (counts >> halvings[:, None]).astype(np.int32)


def _mean(lane: int, prior: float) -> Statistic:
    return Statistic("Borders", 0, lane, _MEAN_UNIT, (float(round(prior)),), _MEAN_BINS)


def class_scheme(class_weights: Array) -> Scheme:
    """The share of each class. Many classes are dealt into groups by weight, and the mean class number tells more."""
    n_classes = len(class_weights)
    if n_classes == 2:
        return Scheme((Statistic("Borders", 0, 1, 1, PRIORS, 16), _COUNTER), np.array([[0, 1]], np.int32))
    n_groups = min(n_classes, _MAX_CLASS_GROUPS)
    place = np.argsort(np.argsort(-class_weights, kind="stable"))
    by_class = (place % n_groups == np.arange(n_groups)[:, None]).astype(np.int32)
    shares = [Statistic("Buckets", group, group + 1, 1, PRIORS, 16) for group in range(n_groups)]
    if n_classes > n_groups:
        by_class = np.vstack([by_class, (place * _MEAN_UNIT // (n_classes - 1)).astype(np.int32)])
        shares.append(_mean(n_groups + 1, _MEAN_UNIT / 2))
    return Scheme((*shares, _COUNTER), by_class)


def number_scheme(sample: Array) -> Scheme:
    """The mean label, from a sample of the first label column. CatBoost's share above the median would merge levels."""
    sample = np.sort(sample)
    tail = int(len(sample) * _TAIL)
    low, high = float(sample[tail]), float(sample[-1 - tail])
    if low == high:  # nearly all labels are one value, as for rare claims
        low, high = float(sample[0]), float(sample[-1])
    scaled = Scheme((), label_range=(low, high if high > low else low + max(abs(low), 1.0)))
    prior = int(scaled.targets(sample[None]).sum(dtype=np.int64)) / len(sample)
    return Scheme((_mean(1, prior), _COUNTER), label_range=scaled.label_range)
