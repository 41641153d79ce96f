"""How the scores of a few rows change as one feature at a time passes through the model's bins."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError
from zarrboost.explain.dependence import Altered
from zarrboost.model.borders import Borders, border_array, in_order, one_in_each_bin
from zarrboost.model.limits import MAX_BORDERS
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span

_MOST_ROWS = 1000


def model_borders(forest: Forest, feature: int) -> Array:
    """List all borders at which any split cuts a numeric feature, also within a combination."""
    binarizer = forest.binarizer
    own = itertools.compress(binarizer.borders.values, (at == feature for at in binarizer.numbers))
    return in_order(np.concatenate([np.empty(0, np.float32), *own]))


def bins_of(batch: PoolBatch, feature: int, borders: Array, nan_high: bool) -> Array:
    """Bin a feature by any number of borders. A model that was continued may have more than a byte counts."""
    parts = [border_array(borders[first : first + MAX_BORDERS]) for first in range(0, len(borders), MAX_BORDERS)]
    out = np.zeros((len(parts), batch.n_rows), np.uint8)
    batch.bin([feature] * len(parts), Borders(parts, [nan_high] * len(parts)), out)
    return out.sum(axis=0, dtype=np.int32)


class Sweep(NamedTuple):
    """The scores of some rows as one numeric feature moves through all its bins."""

    borders: Array
    own_bins: Array  # by row
    scores: Array  # (rows, bins, dimensions)


def sweep(applier: Applier, pool: Pool, features: list[int]) -> dict[int, Sweep]:
    model, dataset = applier.model, applier.open(pool, ["baseline"])
    if categories := [model.schema.names[at] for at in features if at in model.schema.categories]:
        raise InputError(f"{categories[0]!r} is a category, which has no bins. Use calc_feature_statistics for it.")
    if not 0 < dataset.n_rows <= _MOST_ROWS:
        raise InputError(
            f"Each row gets a curve, so the table needs 1 to {_MOST_ROWS:,}, and has {dataset.n_rows:,}. Pass a few, "
            "or use partial_dependence."
        )
    borders = {feature: model_borders(applier.forest, feature) for feature in features}
    scores = _scores_with(applier.forest, dataset, {at: one_in_each_bin(own) for at, own in borders.items()})
    found = dataset.executor.map("bins", partial(_bins_of_span, borders, model.nan_high), dataset.spans())
    own_bins = np.concatenate(list(itertools.chain.from_iterable(found)), axis=1)
    return {at: Sweep(borders[at], bins, scores[at]) for at, bins in zip(borders, own_bins)}


def prediction_diff(applier: Applier, pool: Pool) -> Array:
    """Measure how far a change of each feature alone can move two rows' scores towards each other, summed.

    A category is tried with the other row's level.
    """
    forest, model = applier.forest, applier.model
    if model.dimensions > 1:
        raise ParameterError(f"PredictionDiff needs one output, but the model has {model.dimensions}. Use ShapValues.")
    dataset = applier.open(pool, ["baseline"])
    if dataset.n_rows != 2:
        raise InputError(f"PredictionDiff compares two rows, but the table has {dataset.n_rows:,}. Pass two.")
    found = dataset.executor.map("predict", partial(_scores_and_hashes, forest), dataset.spans())
    scores, hashes = map(np.concatenate, zip(*itertools.chain.from_iterable(found)))
    tried = {at: one_in_each_bin(model_borders(forest, at)) for at in set(forest.binarizer.numbers)}
    tried |= dict(zip(forest.binarizer.categories, hashes.T))
    towards, reach = np.where(scores < scores[::-1], 1, -1), np.zeros(len(model.schema.names))
    for feature, changed in _scores_with(forest, dataset, tried).items():
        reach[feature] = ((changed[:, :, 0] - scores) * towards).max(axis=1).sum()
    return reach


def _scores_with(forest: Forest, dataset: Dataset, tried: Mapping[int, Array]) -> dict[int, Array]:
    """Score the rows with each feature set to each of its `tried` values, as (rows, values, dimensions)."""
    found = dataset.executor.map("sweep", partial(_of_each_row, forest, tried), dataset.spans())
    return dict(zip(tried, map(np.array, zip(*itertools.chain.from_iterable(found)))))


def _of_each_row(forest: Forest, tried: Mapping[int, Array], span: Span) -> list[list[Array]]:
    return [
        [Altered(batch.select(slice(row, row + 1)), {at: own}, len(own)).scores(forest) for at, own in tried.items()]
        for batch in span.batches()
        for row in range(batch.n_rows)
    ]


def _bins_of_span(borders: Mapping[int, Array], nan_high: frozenset[int], span: Span) -> list[Array]:
    return [
        np.array([bins_of(batch, at, own, at in nan_high) for at, own in borders.items()]) for batch in span.batches()
    ]


def _scores_and_hashes(forest: Forest, span: Span) -> list[tuple[Array, Array]]:
    categories = forest.binarizer.categories
    return [(Altered(batch, {}).scores(forest), batch.hashes(categories).T) for batch in span.batches()]
