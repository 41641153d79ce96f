"""Each row's prediction by the model that was not trained on it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.predictions import Predictions
from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.model.ensemble import Model
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.splitting.folding import Folds


class OutOfFold(Predictions):
    def __init__(self, appliers: Sequence[Applier], folds: Folds, prediction_type: str | None) -> None:
        super().__init__(appliers[0], prediction_type)
        self._forests = [applier.forest for applier in appliers]
        self.bias = sum((forest.bias for forest in self._forests[1:]), self._forests[0].bias) / len(appliers)
        self._fold_of_id = np.argmax([fold.held_out for fold in folds.folds], axis=0)

    def scores(self, batch: PoolBatch) -> Array:
        raw = np.empty((batch.n_rows, len(self._forests[0].bias)))
        folds = self._fold_of_id[batch.fold_ids]
        for fold in np.unique(folds).tolist():
            rows, forest = np.flatnonzero(folds == fold), self._forests[fold]
            raw[rows] = forest.raw_predictions(forest.binarizer.bins(batch.select(rows)))
        return raw


def out_of_fold(
    models: Sequence[Model],
    folds: Folds,
    executor: Executor,
    prediction_type: str | None,
    keep: Sequence[str] = (),
    roles: Sequence[str] = ("baseline",),
) -> tuple[OutOfFold, Dataset]:
    """Give the function that scores each row with its fold's model, and the rows, read and dealt as in training."""
    appliers = [Applier.of(model, executor) for model in models]
    widest = max(appliers, key=lambda applier: applier.forest.binarizer.n_columns)
    dataset = widest.narrowed(folds.dataset.only(), roles, keep)
    binarizers = [own.forest.binarizer for own in appliers]
    dataset.read(
        sorted({at for own in binarizers for at in own.numbers}),
        sorted({at for own in binarizers for at in own.categories}),
    )
    return OutOfFold(appliers, folds, prediction_type), dataset
