"""What pictures need from a table of any size: a sample of its rows with their SHAP values, and the texts of levels."""

from __future__ import annotations

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from zarrboost.apply.applier import Applier
from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.explain import importance
from zarrboost.explain.groupings import level_texts
from zarrboost.explain.shap import ShapValues
from zarrboost.model.borders import are_for_missing, missing_ends, ordinary
from zarrboost.model.schema import Schema
from zarrboost.model.splits import OneHotSplit, levels_of
from zarrboost.model.tree import Tree
from zarrboost.param_rules import whole
from zarrboost.params import clean
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.spans import Span

_DEFAULT_ROWS = 2000


class Sample(NamedTuple):
    values: Array  # (rows, dimensions, features and then the expected value)
    features: pd.DataFrame  # floats for numbers, and texts for categories
    n_table_rows: int


def explained_sample(applier: Applier, pool: Pool, max_rows: int | None) -> Sample:
    """Explain a sample that depends only on the count of rows. Without `max_rows`, one in memory is taken whole."""
    model = applier.model
    max_rows = clean("max_rows", max_rows, whole(1))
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


def shap_explanation(applier: Applier, pool: Pool, max_rows: int | None) -> object:
    try:
        import shap
    except ModuleNotFoundError as error:
        message = "shap_explanation needs the shap package. Run `pip install shap`, or use get_feature_importance."
        raise ModuleNotFoundError(message, name="shap") from error

    model = applier.model
    sample = explained_sample(applier, pool, max_rows)
    values = np.moveaxis(sample.values, 1, 2) if model.dimensions > 1 else sample.values[:, 0]
    return shap.Explanation(
        values[:, :-1],
        base_values=values[:, -1],
        data=sample.features.to_numpy(),
        feature_names=list(model.schema.names),
        output_names=list(map(str, model.outputs)) if model.dimensions > 1 else None,
    )


def one_hot_texts(applier: Applier, pool: Pool, tree: Tree) -> dict[OneHotSplit, str]:
    """Find the text of each level that the tree asks for, if the table has it. A model knows only its hash."""
    if not (splits := {level for split in tree.splits for level in levels_of(split)}):
        return {}
    dataset = applier.open(pool, [])
    levels = {split: (dataset.columns[split.feature], split.value) for split in splits}
    texts = level_texts(dataset, set(levels.values()))
    return {split: texts[level] for split, level in levels.items() if texts.get(level)}


def _within(chosen: Array, first_row: int, n_rows: int) -> Array:
    start, stop = np.searchsorted(chosen, [first_row, first_row + n_rows])
    return chosen[start:stop] - first_row


def _explain(function: ShapValues, schema: Schema, chosen: Array, span: Span) -> list[tuple[Array, pd.DataFrame]]:
    parts = []
    for full in span.batches():
        if len(rows := _within(chosen, full.first_row, full.n_rows)):
            batch = full.select(rows)
            floats, positions = batch.data.floats(batch.reading.numbers)
            columns = dict(zip(schema.numbers, floats[:, positions].T.astype(np.float64)))
            for feature, hashes in zip(schema.categories, batch.hashes(schema.categories)):
                texts = batch.levels(batch.reading.columns[feature], batch.n_rows) or {}
                columns[feature] = pd.Series(hashes).map(texts).astype(object)
            parts.append((function(batch), pd.DataFrame(columns)))
    return parts


def _from_bins(upper_borders: Array, borders: Array) -> Array:
    """Make plain values of the upper borders that a stored pool gives, which are extreme in the outer bins."""
    known, last_is_missing = ordinary(borders), missing_ends(borders)[1]
    missing = (are_for_missing(upper_borders) & (upper_borders < 0)) | (np.isinf(upper_borders) & last_is_missing)
    top = np.nextafter(known[-1], np.inf) if len(known) else 0
    return np.where(missing, np.nan, np.minimum(upper_borders, top))
