"""The rows that trials run on. They are taken as bins and hashes, so a table and its stored pool give the same."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from zarrboost.arrays import Array
from zarrboost.engine.memory.arrays import Arrays
from zarrboost.engine.reduction import Gather
from zarrboost.kernels.host import maths
from zarrboost.kernels.streams import stream
from zarrboost.model.pairs import middles
from zarrboost.pool import groups
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.spans import Span
from zarrboost.train.setup.loading import Binning
from zarrboost.train.setup.preparation import Prepared

N_FOLDS = 5
_MOST_ROWS, _MOST_VALUES = 100_000, 4_000_000
_VALUES_AT_ONCE = 1 << 21


class _Part(NamedTuple):
    """Some drawn rows. Each array has the rows on its last axis."""

    numbers: Array
    units: Array  # the first row of each row's group, or else its own number
    bins: Array
    hashes: Array
    label: Array
    weight: Array
    baseline: Array


@dataclass(frozen=True, eq=False)
class _DrawRows(Gather[Span, _Part]):
    """Draws a `share` of the rows, in whole groups, and bins them. A row has `width` values."""

    binning: Binning
    width: int
    share: float
    stream: int
    name = "sample"

    def take(self, span: Span) -> Iterator[_Part]:
        grouped = "group_id" in span.reading.roles
        for source in groups.divide(span, max(_VALUES_AT_ONCE // self.width, 1)):
            starts = source.group_starts
            arrays = Arrays({name: np.zeros(*kind) for name, kind in self.binning.shapes(span, starts[-1]).items()})
            for batch in source.batches:
                self.binning.fill(arrays, batch.first_row - source.first_row, batch)
            numbers = source.first_row + np.arange(starts[-1])
            units = np.repeat(numbers[starts[:-1]], np.diff(starts)) if grouped else numbers
            drawn = maths.draws_at(self.stream, units.astype(np.uint64)) / 2.0**64
            rows = (drawn <= self.share) & (arrays["weight"] > 0)
            yield _Part(numbers[rows], units[rows], *(arrays[name][..., rows] for name in _Part._fields[2:]))


def _undivided(span: Span) -> list[Span]:
    return [span]


def _of_bins(borders: Array) -> Array:
    """Give the middle of each bin, in the borders' own precision."""
    return middles(borders).clip(-3e38, 3e38).astype(np.float32) if borders.dtype == np.float32 else middles(borders)


@dataclass(frozen=True, eq=False)
class Sample:
    prepared: Prepared
    _binning: Binning
    _rows: _Part
    _folds: Array

    @classmethod
    def of(cls, prepared: Prepared) -> Sample:
        """Draw the rows in one pass. Folds go by a hash of the row or group; with `has_time` fold 0 is the latest."""
        columns, objective = prepared.columns, prepared.objective
        learn, params = prepared.learn, prepared.params
        binning = Binning(
            numbers=columns.numbers,
            borders=columns.borders,
            levels={},
            categories=sorted({*columns.levels, *columns.categories}),
            target=objective.target,
            dimensions=objective.dimensions,
            earlier=prepared.earlier.forest if prepared.earlier else None,
        )
        width = len(learn.schema.names) + 2 * objective.dimensions
        share = min(_MOST_ROWS, _MOST_VALUES / width) / objective.n_rows
        drawing = _DrawRows(binning, width, share, stream(params.random_seed, "preset"))
        unordered = learn.executor.reduce(drawing, _undivided, groups.whole_spans(learn))
        parts = sorted(unordered, key=lambda part: part.numbers[:1].tolist())
        rows = _Part(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts)))
        if params.has_time:
            folds = N_FOLDS - 1 - np.searchsorted(rows.units, rows.units) * N_FOLDS // max(len(rows.units), 1)
        else:
            folds = maths.draws_at(stream(params.random_seed, "trials"), rows.units.astype(np.uint64)) % N_FOLDS
        return cls(prepared, binning, rows, folds)

    @property
    def n_rows(self) -> int:
        return len(self._folds)

    def divided(self, fold: int) -> tuple[Pool, Pool] | None:
        """Give the rows to train on and those held out, if there is anything to learn from them."""
        rows = self._rows
        learned, held = self._folds != fold, self._folds == fold
        outputs: Array | slice = slice(None)
        if self.prepared.objective.target.classes is not None:
            classes = np.unique(rows.label[0, learned]).astype(np.int64)
            held &= np.isin(rows.label[0], classes)
            outputs = classes if len(rows.baseline) > 1 else outputs
        varying = [(np.diff(array[:, learned]) != 0).any() for array in (rows.label, rows.bins, rows.hashes)]
        if self.prepared.ranks:
            varying[0] = np.diff(rows.label[0, learned])[np.diff(rows.units[learned]) == 0].any()
        if not (held.any() and varying[0] and any(varying[1:])):
            return None
        return self._pool(learned, outputs), self._pool(held, outputs)

    def _pool(self, chosen: Array, outputs: Array | slice) -> Pool:
        """Make a pool of the chosen rows. Features that cannot be split keep their positions, as constants."""
        rows = _Part(*(array[..., chosen] for array in self._rows))
        binning, learn = self._binning, self.prepared.learn
        columns = dict.fromkeys(range(len(learn.schema.names)), np.zeros(len(rows.weight), np.float32))
        for feature, borders, bins in zip(binning.numbers, binning.borders.values, rows.bins):
            columns[feature] = _of_bins(borders)[bins]
        columns |= dict(zip(binning.categories, rows.hashes))
        label = rows.label if binning.target.classes is None else rows.label.astype(np.int64)
        return Pool(
            pd.DataFrame(dict(zip(learn.schema.names, columns.values())), copy=False),
            label[0] if len(label) == 1 else label.T,
            binning.categories,
            weight=rows.weight,
            group_id=rows.units if learn.width("group_id") else None,
            baseline=rows.baseline[outputs].T if len(rows.baseline) else None,
        )
