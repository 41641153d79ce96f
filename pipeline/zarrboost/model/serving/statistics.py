"""Looking up all of a model's statistics at once."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model
from zarrboost.model.flat import FlatModel

_END = np.iinfo(np.uint64).max
_SPARE_BITS = 2  # for a directory, beyond those that count its keys
_MOST_DIRECTORY_BITS = 22


class Statistics:
    """A model's tables end to end, each with a last key for all others, and a directory by the keys' leading bits.

    Waiting for memory takes most of the time. So a statistic is kept as the number of its borders that it is above,
    beside its key's others, and `borders` are the flat model's with those of statistics as such numbers.
    """

    def __init__(self, model: Model, flat: FlatModel) -> None:
        tables, self._terms = [model.tables[tensor] for tensor in flat.tensors], flat.terms
        starts = np.cumsum([0, *(len(table.keys) + 1 for table in tables)])
        self._index([table.keys for table in tables], starts)
        of_terms = np.concatenate([np.arange(len(term.sources)) for term in self._terms])
        order = np.argsort(of_terms)
        self._sources, self._factors = (np.concatenate(parts)[order] for parts in zip(*self._terms))
        self._first_terms = np.searchsorted(of_terms[order], np.arange(len(tables)))

        number_of = {tensor: number for number, tensor in enumerate(flat.tensors)}
        self._tensors = np.array([number_of[ctr.tensor] for ctr in flat.ctrs], np.intp)
        width = int(np.bincount(self._tensors).max())
        most = np.bincount(flat.rows)[flat.first_ctr :].max()
        width += width == 3  # NumPy takes four bytes at once
        self._values = np.zeros((starts[-1], width), np.min_scalar_type(most))
        self._channels, self.borders = np.empty_like(self._tensors), flat.borders.copy()
        for at, (ctr, number) in enumerate(zip(flat.ctrs, self._tensors)):
            splits = flat.rows == flat.first_ctr + at
            borders, self.borders[splits] = np.unique(flat.borders[splits], return_inverse=True)
            self._channels[at] = channel = np.count_nonzero(self._tensors[:at] == number)
            values = np.fmax(tables[number].values(ctr), -np.inf)  # NaN is above no border
            self._values[starts[number] : starts[number + 1], channel] = borders.searchsorted(values)
        self._among_all = self._tensors * width + self._channels

    def _index(self, keys: list[Array], starts: Array) -> None:
        bits = [min(len(own).bit_length() + _SPARE_BITS, _MOST_DIRECTORY_BITS) for own in keys]
        self._shifts = 64 - np.array(bits, np.uint64)[:, None]
        self._absent = starts[1:, None] - 1
        self._first_buckets = np.cumsum([0, *(1 << own for own in bits[:-1])])[:, None]
        fullest = 0
        self._directory = np.empty(sum(1 << own for own in bits), np.int32 if starts[-1] < 2**31 else np.int64)
        for of_table, start, own, [first] in zip(keys, starts, bits, self._first_buckets):
            counts = np.bincount((of_table >> np.uint64(64 - own)).view(np.int64), minlength=1 << own)
            self._directory[first : first + len(counts)] = np.cumsum(counts) - counts + start
            fullest = max(fullest, int(counts.max()))
        ends, self._steps = np.full(fullest + 1, _END, np.uint64), np.arange(fullest + 1)
        self._keys = np.concatenate([*(part for own in keys for part in (own, ends[:1])), ends])
        self._of_one = self._shifts[:, 0], self._first_buckets[:, 0], self._absent[:, 0]

    def __call__(self, sources: Array) -> Array:
        """Look up the (statistics, rows) for uint64 (sources, rows)."""
        if sources.shape[1] == 1:
            return self._values.take(self._positions_of_one(sources), 0).take(self._among_all)[:, None]
        return self._values.take(self._positions(sources), 0)[self._tensors, :, self._channels]

    def _positions_of_one(self, sources: Array) -> Array:
        """Find one row's keys in few calls, which cost more than their work: each is compared with a whole bucket."""
        shifts, first_buckets, absent = self._of_one
        keys = np.add.reduceat(sources.take(self._sources) * self._factors, self._first_terms)
        positions = self._directory.take((keys >> shifts).view(np.int64) + first_buckets).astype(np.intp)
        positions += (self._keys.take(positions[:, None] + self._steps) >= keys[:, None]).argmax(1)
        return np.where(self._keys.take(positions) == keys, positions, absent)

    def _positions(self, sources: Array) -> Array:
        keys = sources.take(self._terms[0].sources, 0) * self._terms[0].factors[:, None]
        for term in self._terms[1:]:
            keys[: len(term.sources)] += sources.take(term.sources, 0) * term.factors[:, None]
        positions = self._directory.take((keys >> self._shifts).view(np.int64) + self._first_buckets).astype(np.intp)
        found = self._keys.take(positions).ravel()
        wanted = keys.ravel()
        in_a_row = positions.ravel()
        behind = (found < wanted).nonzero()[0]
        while len(behind):
            in_a_row[behind] = further = in_a_row.take(behind) + 1
            found[behind] = met = self._keys.take(further)
            behind = behind[met < wanted.take(behind)]
        return np.where(found.reshape(keys.shape) == keys, positions, self._absent)
