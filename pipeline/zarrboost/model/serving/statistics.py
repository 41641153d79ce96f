"""Looking up all of a model's statistics at once."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model
from zarrboost.model.layout import Layout

_END = np.iinfo(np.uint64).max
_SPARE_BITS = 2  # for a directory, beyond those that count its keys
_MOST_DIRECTORY_BITS = 22


class Statistics:
    """The tables lie end to end, each with a last key for all others. A directory by leading bits leads into each."""

    def __init__(self, model: Model, layout: Layout) -> None:
        tables, self._terms = [model.tables[tensor] for tensor in layout.tensors], layout.terms
        self._keys = np.concatenate([part for table in tables for part in (table.keys, np.array([_END], np.uint64))])
        starts = np.cumsum([0, *(len(table.keys) + 1 for table in tables)])
        self._absent = starts[1:, None] - 1
        bits = [min(len(table.keys).bit_length() + _SPARE_BITS, _MOST_DIRECTORY_BITS) for table in tables]
        self._shifts = 64 - np.array(bits, np.uint64)[:, None]
        self._first_buckets = np.cumsum([0, *(1 << own for own in bits[:-1])])[:, None]
        self._directory = np.empty(sum(1 << own for own in bits), np.int32 if starts[-1] < 2**31 else np.int64)
        for table, start, own, [first] in zip(tables, starts, bits, self._first_buckets):
            counts = np.bincount((table.keys >> np.uint64(64 - own)).view(np.int64), minlength=1 << own)
            self._directory[first : first + len(counts)] = np.cumsum(counts) - counts + start
        number_of = {tensor: number for number, tensor in enumerate(layout.tensors)}
        self._tensors = np.array([number_of[ctr.tensor] for ctr in layout.ctrs], np.intp)
        values = [model.tables[ctr.tensor].values(ctr) for ctr in layout.ctrs]
        self._values = np.concatenate(values)
        self._offsets = (np.cumsum([0, *map(len, values[:-1])]) - starts[self._tensors])[:, None]

    def __call__(self, sources: Array) -> Array:
        """From uint64 (sources, rows) to float32 (statistics, rows)."""
        keys = sources.take(self._terms[0].sources, 0) * self._terms[0].factors[:, None]
        for term in self._terms[1:]:
            keys[: len(term.sources)] += sources.take(term.sources, 0) * term.factors[:, None]
        places = self._directory.take((keys >> self._shifts).view(np.int64) + self._first_buckets).astype(np.intp)
        found, wanted, flat = self._keys.take(places).ravel(), keys.ravel(), places.ravel()
        behind = (found < wanted).nonzero()[0]
        while len(behind):
            flat[behind] = further = flat.take(behind) + 1
            found[behind] = met = self._keys.take(further)
            behind = behind[met < wanted.take(behind)]
        places = np.where(found.reshape(keys.shape) == keys, places, self._absent)
        return self._values.take(places.take(self._tensors, 0) + self._offsets)
