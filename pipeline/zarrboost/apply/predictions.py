"""Predictions of every type for a batch of rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.passes import map_batches
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import transforms
from zarrboost.model import links
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.inheriting import WEIGHTS, inherited
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.labels import require_labels

MATHS = links.Maths(transforms.exponentials, transforms.logarithms)


class Predictions(RowFunction):
    name = "predict"

    def __init__(self, applier: Applier, prediction_type: str | None) -> None:
        self._forest = applier.forest
        self.link = links.Link(applier.model, prediction_type, MATHS)
        self.dtype, labels = self.link.dtype, self.link.labels
        self.title = {"Probability": "probability", "LogProbability": "log_probability"}.get(
            self.link.type, "prediction"
        )
        self.axes = {} if labels is None else {"class": labels}
        self.columns = [self.title] if labels is None else [f"{self.title}_{value}" for value in labels]

    @property
    def fixed_dtype(self) -> np.dtype:
        return np.array(self.link.classes.tolist()).dtype if self.dtype == object else self.dtype

    def scores(self, batch: PoolBatch) -> Array:
        """Compute the raw scores without any baseline, as (rows, dimensions)."""
        return self._forest.raw_predictions(self._forest.binarizer.bins(batch))

    def __call__(self, batch: PoolBatch) -> Array:
        return self.link(with_baseline(self.scores(batch), batch))


def with_baseline(raw: Array, batch: PoolBatch) -> Array:
    if batch.has("baseline"):
        if len(baseline := batch.baseline()) != raw.shape[1]:
            raise InputError(f"The baseline must have {raw.shape[1]} column(s), but has {len(baseline)}.")
        raw += baseline.T
    return raw


def predictions(
    applier: Applier, pool: Pool, prediction_type: str | None, keep: Sequence[str]
) -> tuple[Predictions, Dataset]:
    return Predictions(applier, prediction_type), applier.asked_for(prediction_type).open(pool, ["baseline"], keep)


def paired_predictions(applier: Applier, pool: Pool) -> tuple[Array, Array, Array | None]:
    """Load the labels, the predictions and any weights of the rows that have weight, in memory."""
    function = Predictions(applier, None)
    dataset = applier.open(pool, ["label", "weight", "group_weight", "baseline"])
    if not dataset.width("label"):
        raise InputError("A score needs labels. Pass y, or a Pool with a label.")
    asks_for_no_weights = pool.label is not None and pool.weight is None and not inherited(applier.model.roles, WEIGHTS)
    if dataset.table.header and asks_for_no_weights:  # as score(X, y) does on a table
        dataset = dataset.only(["label", "baseline"])
    if not (parts := list(filter(None, map_batches(dataset, "score", partial(_paired, function))))):
        raise InputError("A score needs rows with weight, but the table has none.")
    labels, predicted, weights = map(np.concatenate, zip(*parts))
    return labels, predicted, weights if dataset.width("weight") or dataset.width("group_weight") else None


def _paired(function: Predictions, batch: PoolBatch) -> tuple[Array, Array, Array] | None:
    require_labels(batch)
    weight = np.ones(batch.n_rows)
    for role in filter(batch.has, ("weight", "group_weight")):
        weight *= batch.exact_factor(role)
    if not len(rows := np.flatnonzero(weight)):
        return None
    batch = batch.select(rows)
    return batch.plain_labels(), function(batch), weight[rows]
