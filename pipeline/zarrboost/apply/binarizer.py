"""From a row's features to byte columns in which every split of a model is one comparison."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import SET_BYTES
from zarrboost.kernels.cpu.features.keys import index_keys, level_codes
from zarrboost.kernels.devices import find_device
from zarrboost.model.borders import Borders, bins_among, border_array, in_order, thresholds
from zarrboost.model.compiled import CompiledModel

_BORDERS_PER_COLUMN = 255


class Features(Protocol):
    """Rows whose features can be asked for by position."""

    @property
    def n_rows(self) -> int: ...

    def bin(self, features: Sequence[int], borders: Borders, out: Array) -> None: ...

    def hashes(self, features: Sequence[int]) -> Array: ...


class Binarizer:
    """The maker of a model's byte columns. Each test has a column, and a threshold to exceed or a row of `members`.

    The first columns are the bins of the features in `numbers` under `borders`. One-hot flags, statistics, the levels
    in sets and numeric combinations follow. Only what the tests use is there, and a feature with many borders takes
    several columns.
    """

    gpu: int | None = None  # on which the columns are made

    def __init__(self, compiled: CompiledModel) -> None:
        n_tests, self.categories = len(compiled.borders), compiled.categories
        self.columns = np.zeros(n_tests, np.int64)
        self.thresholds = np.zeros(n_tests, np.uint8)
        self.sets = np.full(n_tests, -1, np.int32)  # the row of `members`, or -1
        self.n_columns = 0
        self._n_sets = 0
        self._set_tables = [np.zeros((0, SET_BYTES), np.uint8)]
        hash_rows = {feature: row for row, feature in enumerate(self.categories)}

        numeric = [*self._number_columns(compiled), *self._sided_columns(compiled)]
        sources = {part: self._new_column() for part in compiled.rounded}
        numeric += [(part.feature, part.borders) for part in sources]
        self.numbers = [feature for feature, _ in numeric]
        nan_high = [feature in compiled.model.nan_high for feature in self.numbers]
        self.borders = Borders([borders for _, borders in numeric], nan_high)

        flags = [(hash_rows[feature], value) for feature, value in compiled.flags]
        self._one_hots = np.array(flags, np.int64).reshape(-1, 2)
        for tests in compiled.flags.values():
            self.columns[tests] = self._new_column()
        self._lay_out_statistics(compiled, hash_rows)
        self._levels = [
            (column, hash_rows[feature], levels)
            for feature, tests in compiled.sets.items()
            for column, levels in self._set_columns(compiled, tests)
        ]
        self._pairs = [
            (column, sources[pair.first], sources[pair.second], pair.bins(borders))
            for pair, tests in compiled.pairs.items()
            for column, borders in self._border_columns(compiled, tests)
        ]
        self.members = np.concatenate(self._set_tables)
        self._set_tables.clear()

    def _new_column(self) -> int:
        self.n_columns += 1
        return self.n_columns - 1

    def _border_columns(
        self, compiled: CompiledModel, tests: Array, by: Array | None = None
    ) -> Iterator[tuple[int, Array]]:
        """Give columns to the tests of one feature, in the order of their borders, and yield each with its borders.

        Where `by` is given, it comes first in that order.
        """
        borders = compiled.borders[tests]
        for run in _runs(tests[np.lexsort((borders, borders if by is None else by))], _BORDERS_PER_COLUMN):
            self.columns[run], self.thresholds[run] = self._new_column(), np.arange(len(run))
            yield self.n_columns - 1, border_array(compiled.borders[run])

    def _number_columns(self, compiled: CompiledModel) -> Iterator[tuple[int, Array]]:
        """Sort by where the borders cut, since a continued model may have narrow and wide ones for one feature."""
        for feature, tests in compiled.numbers.items():
            for _, borders in self._border_columns(compiled, tests, by=thresholds(compiled.borders[tests])):
                yield feature, borders

    def _sided_columns(self, compiled: CompiledModel) -> Iterator[tuple[int, Array]]:
        """Make these tests sets of bins. Each column also has the border that sets missing values apart."""
        for (feature, limit), tests in compiled.sided.items():
            high = feature in compiled.model.nan_high
            for run in _runs(tests[np.argsort(compiled.borders[tests])], _BORDERS_PER_COLUMN - 1):
                asked = compiled.borders[run].tolist()
                borders = in_order([limit if high else -limit, *asked])
                goes_right = np.arange(256) > np.array(bins_among(borders, asked))[:, None]
                goes_right[:, len(borders) * high] ^= True
                self._add_sets(run, goes_right)
                yield feature, borders

    def _set_columns(self, compiled: CompiledModel, tests: Array) -> Iterator[tuple[int, Array]]:
        """Yield columns with their levels. A row's byte is its level's position among those, or else their number."""
        hashes, owners = compiled.levels(tests)
        levels, codes = np.unique(hashes, return_inverse=True)
        if len(levels) > _BORDERS_PER_COLUMN:  # as when a fit was continued on other rows
            for half in np.array_split(tests, 2):
                yield from self._set_columns(compiled, half)
            return
        goes_right = np.zeros((len(tests), 256), bool)
        goes_right[owners, codes] = True
        yield self._add_sets(tests, goes_right), levels

    def _add_sets(self, tests: Array, goes_right: Array) -> int:
        """Give the tests a new column, whose bytes they send right as (tests, 256) says, and return it."""
        self.columns[tests] = self._new_column()
        self.sets[tests] = self._n_sets + np.arange(len(tests))
        self._set_tables.append(np.packbits(goes_right, axis=1, bitorder="little"))
        self._n_sets += len(tests)
        return self.n_columns - 1

    def _lay_out_statistics(self, compiled: CompiledModel, hash_rows: dict[int, int]) -> None:
        """Pack each tensor's parts, keys, directory and bytes by key, as `look_up_tensors` takes them."""
        by_tensor = []
        for tensor, statistics in itertools.groupby(compiled.statistics, lambda ctr: ctr.tensor):
            table = compiled.model.tables[tensor]
            # A part is a row of hashes, marked by -1, or a byte column and its threshold.
            parts = [(hash_rows[feature], -1) for feature in tensor.categories]
            parts += [(self.columns[test], self.thresholds[test]) for test in compiled.tensors[tensor]]
            codes = [
                _bins(borders, table.values(ctr))
                for ctr in statistics
                for _, borders in self._border_columns(compiled, compiled.statistics[ctr])
            ]
            by_tensor.append((np.array(parts, np.int64), *index_keys(table.keys), np.array(codes).T.ravel()))
        self._starts = np.cumsum([(0, 0, 0, 0), *(tuple(map(len, arrays)) for arrays in by_tensor)], axis=0)
        self._packed = [np.concatenate(arrays) for arrays in zip(*by_tensor)]

    def bins(self, rows: Features) -> Array:
        """Give the rows' bytes, as (columns, rows)."""
        device = find_device(self.gpu)
        bins = device.memory.empty((self.n_columns, rows.n_rows), np.uint8)
        rows.bin(self.numbers, self.borders, bins)
        first, hashes = len(self.numbers), rows.hashes(self.categories)
        if len(self._one_hots):
            device.keys.mark_levels(bins, first, hashes, self._one_hots)
        if self._packed:
            device.keys.look_up_tensors(bins, first + len(self._one_hots), hashes, self._starts, *self._packed)
        for column, row, levels in self._levels:
            device.memory.write(bins[column], level_codes(levels, hashes[row]))
        for column, one, other, table in self._pairs:
            device.routing.combine_bins(bins[column], bins[one], bins[other], table)
        if self.gpu is None:
            bins.flags.writeable = False  # as a block's are, so that one compiled version of a kernel serves both
        return bins


def _runs(tests: Array, most: int) -> list[Array]:
    return [tests[start : start + most] for start in range(0, len(tests), most)]


def _bins(borders: Array, values: Array) -> Array:
    return np.where(np.isnan(values), 0, np.searchsorted(borders, values)).astype(np.uint8)
