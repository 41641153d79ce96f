"""What pictures need from a table of any size: a sample of its rows with their SHAP values, and the texts of levels."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from zarrboost.apply.applier import Applier
from zarrboost.arrays import Array
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError
from zarrboost.explain import importance
from zarrboost.explain.shap import ShapValues
from zarrboost.model.borders import are_for_missing, missing_ends, ordinary
from zarrboost.model.schema import Schema
from zarrboost.model.splits import OneHotSplit
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span

_DEFAULT_ROWS = 2000

LevelTexts = dict[OneHotSplit, str]


class Sample(NamedTuple):
    values: Array  # (rows, dimensions, features and then the expected value)
    features: pd.DataFrame  # floats for numbers, and texts for categories
    n_table_rows: int


def explained_sample(applier: Applier, pool: Pool, max_rows: int | None) -> Sample:
    """Explain a sample that depends only on the count of rows. Without `max_rows`, one in memory is taken whole."""
    model = applier.model
    function, dataset = importance.shap_values(applier, pool)
    dataset.read(model.schema.numbers, model.schema.categories)
    if not (n_rows := dataset.n_rows):
        raise InputError("The table has no rows to explain. Pass one that has some.")
    size = min(max_rows or (_DEFAULT_ROWS if dataset.table.lazy else n_rows), n_rows)
    chosen = np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
    spans = [span for span in dataset.spans() if len(_within(chosen, span.first_row, span.n_rows or 0))]
    task = partial(_explain, function, model.schema, chosen)
    values, frames = zip(*itertools.chain.from_iterable(dataset.executor.map("shap-sample", task, spans)))
    features = pd.concat(frames, ignore_index=True)
    if header := dataset.table.header:
        stored = {header.schema.names[at]: row for row, at in enumerate(header.schema.numbers)}
        for feature in model.schema.numbers:
            borders = header.borders.values[stored[dataset.columns[feature]]]
            features[feature] = _from_bins(features[feature].to_numpy(), borders)
    features = features.reindex(columns=range(len(model.schema.names))).set_axis(model.schema.names, axis=1)
    return Sample(np.concatenate(values).reshape(size, model.dimensions, -1), features, n_rows)


def level_texts(applier: Applier, pool: Pool, splits: Collection[OneHotSplit]) -> LevelTexts:
    """Find the text of the level that each split asks for, if the table has it. A model knows only its hash."""
    if not splits:
        return {}
    dataset = applier.open(pool, [])
    dataset.read([], {split.feature for split in splits})
    return dataset.executor.reduce(_FindingTexts(frozenset(splits)), Span.batches, dataset.spans())


def _within(chosen: Array, first_row: int, n_rows: int) -> Array:
    start, stop = np.searchsorted(chosen, [first_row, first_row + n_rows])
    return chosen[start:stop] - first_row


def _explain(function: ShapValues, schema: Schema, chosen: Array, span: Span) -> list[tuple[Array, pd.DataFrame]]:
    parts = []
    for whole in span.batches():
        if len(rows := _within(chosen, whole.first_row, whole.n_rows)):
            batch = whole.select(rows)
            floats, positions = batch.data.floats(batch.reading.numbers)
            columns = dict(zip(schema.numbers, floats[:, positions].T.astype(np.float64)))
            for feature, hashes in zip(schema.categories, batch.hashes(schema.categories)):
                columns[feature] = pd.Series(hashes).map(_levels(batch, feature)).astype(object)
            parts.append((function(batch), pd.DataFrame(columns)))
    return parts


def _from_bins(upper_borders: Array, borders: Array) -> Array:
    """Make plain values of the upper borders that a stored pool gives, which are extreme in the outer bins."""
    known, last_is_missing = ordinary(borders), missing_ends(borders)[1]
    missing = (are_for_missing(upper_borders) & (upper_borders < 0)) | (np.isinf(upper_borders) & last_is_missing)
    top = np.nextafter(known[-1], np.inf) if len(known) else 0
    return np.where(missing, np.nan, np.minimum(upper_borders, top))


def _levels(batch: PoolBatch, feature: int) -> dict[int, str]:
    return batch.levels(batch.reading.columns[feature], batch.n_rows) or {}


@dataclass(frozen=True)
class _FindingTexts(Sum[PoolBatch, LevelTexts]):
    splits: frozenset[OneHotSplit]
    name = "levels"

    def start(self) -> LevelTexts:
        return {}

    def add(self, found: LevelTexts, batch: PoolBatch) -> LevelTexts:
        wanted = self.splits - found.keys()
        texts = {feature: _levels(batch, feature) for feature in {split.feature for split in wanted}}
        for split in wanted:
            if text := texts[split.feature].get(split.value):
                found[split] = text
        return found

    def merge(self, first: LevelTexts, second: LevelTexts) -> LevelTexts:
        return first | second
