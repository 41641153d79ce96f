"""From a row's features to byte columns in which every split of a model is one comparison."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import SET_BYTES
from zarrboost.kernels.cpu.features import keys
from zarrboost.kernels.devices import find_device
from zarrboost.model.borders import Borders, bins_among, border_array, in_order, thresholds
from zarrboost.model.splits import (
    CtrSplit,
    CtrTable,
    FloatSplit,
    OneHotSplit,
    PairSplit,
    SetSplit,
    SidedSplit,
    Split,
    Tensor,
)

_BORDERS_PER_COLUMN = 255

Bordered = TypeVar("Bordered", FloatSplit, PairSplit, CtrSplit)
Source = TypeVar("Source")


class Features(Protocol):
    """Rows whose features can be asked for by position."""

    @property
    def n_rows(self) -> int: ...

    def bin(self, features: Sequence[int], borders: Borders, out: Array) -> None: ...

    def hashes(self, features: Sequence[int]) -> Array: ...


class Binarizer:
    """`places` gives each split's column, and the threshold that a byte must exceed or ~ its row of `members`.

    The first columns are the bins of the features in `numbers` under `borders`. One-hot splits, statistics, the
    levels in sets and numeric combinations follow. Only what the splits use is there, and a feature with many borders
    takes several columns.
    """

    gpu: int | None = None  # on which the columns are made

    def __init__(self, splits: Iterable[Split], tables: Mapping[Tensor, CtrTable], nan_high: frozenset[int]) -> None:
        distinct = set(splits)
        ctr_splits = sorted(split for split in distinct if isinstance(split, CtrSplit))
        tensors = list(dict.fromkeys(split.ctr.tensor for split in ctr_splits))
        distinct.update(part for tensor in tensors for part in tensor.splits)
        one_hots = sorted(split for split in distinct if isinstance(split, OneHotSplit))
        sets = sorted(split for split in distinct if isinstance(split, SetSplit))
        asked = [split.feature for split in one_hots] + [split.feature for split in sets]
        self.categories = sorted({*asked, *(feature for tensor in tensors for feature in tensor.categories)})
        self.places: dict[Split, tuple[int, int]] = {}
        self.n_columns = 0
        self._members: list[bytes] = []

        floats = _by_threshold([split for split in distinct if isinstance(split, FloatSplit)])
        numeric = list(self._columns(floats, lambda split: split.feature))
        numeric += self._sided_columns(sorted(split for split in distinct if isinstance(split, SidedSplit)), nan_high)
        of_pairs = sorted(split for split in distinct if isinstance(split, PairSplit))
        rounded = sorted({part for split in of_pairs for part in (split.pair.first, split.pair.second)})
        sources = {part: column for column, part in enumerate(rounded, self.n_columns)}
        numeric += [(part.feature, part.borders) for part in rounded]
        self.n_columns += len(rounded)
        self.numbers = [feature for feature, _ in numeric]
        self.borders = Borders([borders for _, borders in numeric], [feature in nan_high for feature in self.numbers])

        rows = {feature: row for row, feature in enumerate(self.categories)}
        self._one_hots = np.array([(rows[split.feature], split.value) for split in one_hots], np.int64).reshape(-1, 2)
        self.places.update({split: (self.n_columns + at, 0) for at, split in enumerate(one_hots)})
        self.n_columns += len(one_hots)

        parts, indexes, codes = [], [], []
        for tensor, of_tensor in itertools.groupby(ctr_splits, lambda split: split.ctr.tensor):
            # A part is a row of hashes, marked by -1, or a byte column and its threshold.
            parts.append(
                [(rows[feature], -1) for feature in tensor.categories] + [self.places[s] for s in tensor.splits]
            )
            indexes.append(keys.index_keys(tables[tensor].keys))
            columns = self._columns(of_tensor, lambda split: split.ctr)
            codes.append(np.array([_bins(borders, tables[tensor].values(ctr)) for ctr, borders in columns]).T.ravel())
        packed = (
            [np.array(of_tensor, np.int64) for of_tensor in parts],
            [sorted_keys for sorted_keys, _ in indexes],
            [directory for _, directory in indexes],
            codes,
        )
        self._starts = np.array([np.cumsum([0, *map(len, arrays)]) for arrays in packed]).T.copy()
        self._packed = [np.concatenate(arrays) for arrays in packed] if tensors else []
        self._levels = [(self.n_columns - 1, rows[feature], levels) for feature, levels in self._set_columns(sets)]
        self._pairs = [
            (self.n_columns - 1, sources[pair.first], sources[pair.second], pair.bins(borders))
            for pair, borders in self._columns(of_pairs, lambda split: split.pair)
        ]
        self.members = np.frombuffer(b"".join(self._members), np.uint8).reshape(-1, SET_BYTES).copy()

    def _columns(
        self, ascending: Iterable[Bordered], source: Callable[[Bordered], Source]
    ) -> Iterator[tuple[Source, Array]]:
        """Give places to splits with borders, and yield each new column's source and borders."""
        for key, group in itertools.groupby(ascending, source):
            splits = list(group)
            for start in range(0, len(splits), _BORDERS_PER_COLUMN):
                together = splits[start : start + _BORDERS_PER_COLUMN]
                self.places.update({split: (self.n_columns, threshold) for threshold, split in enumerate(together)})
                self.n_columns += 1
                yield key, border_array([split.border for split in together])

    def _sided_columns(self, ascending: Iterable[SidedSplit], nan_high: frozenset[int]) -> Iterator[tuple[int, Array]]:
        """Like `_columns`. Each also has the border that sets missing values apart."""
        source = operator.attrgetter("feature", "limit")
        for (feature, limit), group in itertools.groupby(sorted(ascending, key=source), source):
            splits, high = list(group), feature in nan_high
            for start in range(0, len(splits), _BORDERS_PER_COLUMN - 1):
                together = splits[start : start + _BORDERS_PER_COLUMN - 1]
                asked = [split.border for split in together]
                borders = in_order([limit if high else -limit, *asked])
                for split, place in zip(together, bins_among(borders, asked)):
                    right = np.arange(256) > place
                    right[len(borders) * high] ^= True
                    self._place_set(split, right)
                self.n_columns += 1
                yield feature, borders

    def _set_columns(self, ascending: Iterable[SetSplit]) -> Iterator[tuple[int, Array]]:
        """Like `_columns`, with each column's levels. A row's byte is its level's place among them, or their number."""
        for feature, group in itertools.groupby(ascending, lambda split: split.feature):
            runs = [list(group)]
            while runs:
                levels = np.unique(np.frombuffer(b"".join(split.packed for split in runs[-1]), "<u4"))
                if len(levels) > _BORDERS_PER_COLUMN:  # as when a fit was continued on other rows
                    runs[-1:] = runs[-1][: len(runs[-1]) // 2], runs[-1][len(runs[-1]) // 2 :]
                    continue
                for split in runs.pop():
                    right = np.zeros(256, bool)
                    right[levels.searchsorted(split.levels)] = True
                    self._place_set(split, right)
                self.n_columns += 1
                yield feature, levels

    def _place_set(self, split: Split, right: Array) -> None:
        self.places[split] = self.n_columns, ~len(self._members)
        self._members.append(np.packbits(right, bitorder="little").tobytes())

    def bins(self, rows: Features) -> Array:
        """(columns, rows)."""
        device = find_device(self.gpu)
        bins = device.memory.empty((self.n_columns, rows.n_rows), np.uint8)
        rows.bin(self.numbers, self.borders, bins)
        first, hashes = len(self.numbers), rows.hashes(self.categories)
        if len(self._one_hots):
            device.keys.mark_levels(bins, first, hashes, self._one_hots)
        if self._packed:
            device.keys.look_up_tensors(bins, first + len(self._one_hots), hashes, self._starts, *self._packed)
        for column, row, levels in self._levels:
            device.memory.write(bins[column], keys.level_codes(levels, hashes[row]))
        for column, one, other, table in self._pairs:
            device.routing.combine_bins(bins[column], bins[one], bins[other], table)
        if self.gpu is None:
            bins.flags.writeable = False  # as a block's are, so that one compiled version of a kernel serves both
        return bins


def _by_threshold(splits: list[FloatSplit]) -> list[FloatSplit]:
    """Sort by feature, and by where they cut. A continued model may have narrow and wide borders for one feature."""
    borders, features = np.array([split.border for split in splits]), np.array([split.feature for split in splits])
    return [splits[at] for at in np.lexsort((borders, thresholds(borders), features))]


def _bins(borders: Array, values: Array) -> Array:
    return np.where(np.isnan(values), 0, np.searchsorted(borders, values)).astype(np.uint8)
