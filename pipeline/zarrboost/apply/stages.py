"""Predictions after each of several numbers of trees, for which every tree is applied once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.apply.predictions import MATHS, Predictions, with_baseline
from zarrboost.apply.results import results
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.errors import ParameterError
from zarrboost.model import links, outputs
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch

ENSEMBLE_TYPES = "VirtEnsembles", "TotalUncertainty"
_LEAST_SHARE = 1e-200  # of a tree, from which it can still be restored


def _staged_scores(
    forest: Forest, ends: Sequence[int], batch: PoolBatch, shrunk_to: Sequence[float] = ()
) -> Iterator[Array]:
    """Yield the scores at each end, with a prediction's bits unless the share in `shrunk_to` is undone."""
    bins, sums = forest.binarizer.bins(batch), np.zeros((batch.n_rows, len(forest.bias)))
    for (start, end), share in zip(itertools.pairwise([0, *ends]), shrunk_to or itertools.repeat(1.0)):
        forest.between(start, end).add_leaf_values(bins, sums)
        yield with_baseline(sums * (forest.scale / share) + forest.bias, batch)


class Stages(RowFunction):
    name = "predict"

    def __init__(self, applier: Applier, prediction_type: str | None, ends: Sequence[int]) -> None:
        self._each = Predictions(applier, prediction_type)
        self._forest = applier.forest
        self._ends = ends
        self.title, self.dtype, self.axes = self._each.title, self._each.dtype, {"trees": ends, **self._each.axes}
        self.columns = [f"{name}_{end}" for end in ends for name in self._each.columns]

    @property
    def fixed_dtype(self) -> np.dtype:
        return self._each.fixed_dtype

    def in_turn(self, batch: PoolBatch) -> Iterator[Array]:
        return map(self._each.link, _staged_scores(self._forest, self._ends, batch))

    def __call__(self, batch: PoolBatch) -> Array:
        return np.stack(list(self.in_turn(batch)), axis=1)


def staged_predictions(applier: Applier, pool: Pool, prediction_type: str | None, period: int) -> Iterator[Any]:
    """Give the predictions every `period` trees. Lazy ones share a graph, so together they read the table once."""
    n_trees = len(applier.forest.trees)
    function = Stages(applier, prediction_type, [*range(period, n_trees, period), n_trees])
    dataset = applier.asked_for(prediction_type).open(pool, ["baseline"])
    if not (dataset.table.lazy or dataset.table.grid):
        return _in_memory(function, dataset)
    whole = results(function, applier.narrowed(dataset, ["baseline"], row_bytes=16 * len(function.columns)), pool.data)
    if dataset.table.grid:
        return (
            whole.isel({whole.dims[len(dataset.table.grid.shape)]: at}, drop=True) for at in range(function.shape[0])
        )
    return (whole[:, at] for at in range(function.shape[0]))


def _in_memory(function: Stages, dataset: Dataset) -> Iterator[Array]:
    """Yield each stage's results, holding only the rows' bins, their running sums and one stage."""
    running = [function.in_turn(batch) for span in dataset.spans() for batch in span.batches()]
    none = np.empty((0, *function.shape[1:]), function.dtype)
    for _ in range(function.shape[0]):
        yield np.concatenate([none, *map(next, running)])


class VirtualEnsembles(RowFunction):
    """The model as it was at `count` points in the later half of its trees."""

    name = title = "uncertainty"
    dtype = np.dtype(np.float64)

    def __init__(self, applier: Applier, kind: str, count: int) -> None:
        model, n_trees = applier.model, len(applier.forest.trees)
        if kind not in ENSEMBLE_TYPES:
            raise ParameterError(f"prediction_type must be {' or '.join(map(repr, ENSEMBLE_TYPES))}, not {kind!r}.")
        if not (step := n_trees // (2 * count)):
            raise ParameterError(f"{count} virtual ensembles need {2 * count} trees, not {n_trees}. Ask for fewer.")
        self._forest = applier.forest
        self._ends = range(n_trees - step * (count - 1), n_trees + 1, step)
        kept_share = 1 - model.params.get("model_shrink_rate", 0) * model.params.get("learning_rate", 0)
        self._shrunk_to = [math.prod([kept_share] * (n_trees - end)) for end in self._ends]
        if self._shrunk_to[0] < _LEAST_SHARE:
            raise ParameterError("The earlier trees have shrunk to nothing. Train with a lower model_shrink_rate.")
        self._total, self._classifies = kind == "TotalUncertainty", outputs.classifies(model)
        spread = links.usual_type(model) == links.WITH_VARIANCE
        if self._total and (model.dimensions > 1 and not (spread or model.classes)):
            raise ParameterError(f"TotalUncertainty is not defined for {model.loss}. Use 'VirtEnsembles'.")
        member = (
            links.PROBABILITY if self._total and self._classifies else links.WITH_VARIANCE if spread else links.PLAIN
        )
        self._link = links.Link(model, member, MATHS)
        names = ["data", "total"] if self._classifies else ["mean", "knowledge", *["data"] * spread]
        self.axes = {"uncertainty": names} if self._total else {"trees": self._ends, "output": range(model.dimensions)}
        self.columns = ["_".join(map(str, labels)) for labels in itertools.product(*self.axes.values())]

    def __call__(self, batch: PoolBatch) -> Array:
        stages = _staged_scores(self._forest, self._ends, batch, self._shrunk_to)
        members = [self._link(raw).reshape(batch.n_rows, -1).T for raw in stages]
        if not self._total:
            return np.moveaxis(np.array(members), -1, 0)
        mean = _mean(members)
        if self._classifies:
            return np.column_stack([_mean(list(map(_entropy, members))), _entropy(mean)])
        return np.column_stack([mean[0], _mean([np.square(own[0] - mean[0]) for own in members]), *mean[1:]])


def virtual_ensembles(applier: Applier, pool: Pool, kind: str, count: int) -> Any:
    function = VirtualEnsembles(applier, kind, count)
    dataset = applier.open(pool, ["baseline"], row_bytes=24 * count * max(applier.model.dimensions, 2))
    return results(function, dataset, pool.data)


def _mean(arrays: Sequence[Array]) -> Array:
    return sum(arrays[1:], arrays[0]) / len(arrays)


def _entropy(probabilities: Array) -> Array:
    return -sum(probabilities * MATHS.logarithms(np.ascontiguousarray(probabilities)), np.zeros(1))
