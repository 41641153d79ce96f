"""Short fits on the sample, each of which scores one candidate."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from zarrboost import input_warnings
from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.engine.executor import Executor
from zarrboost.jobs.preset.held_out import HeldOut
from zarrboost.jobs.preset.sample import Sample
from zarrboost.losses.base import Metric
from zarrboost.losses.custom import CustomLoss
from zarrboost.model.ensemble import Model
from zarrboost.params import Params, overridden, with_choices
from zarrboost.pool.pool import Pool
from zarrboost.train.fits import Fit
from zarrboost.train.monitoring.progress import Progress

logger = logging.getLogger(__name__)
Begin = Callable[[ExitStack, Pool, Pool, Params], Fit]  # on a fold's training and held-out rows

_HELD_OUT_ROWS, _MOST_FOLDS = 3000, 3  # further folds are tried until so many rows have judged
_RATE, _MOST_RATE, _TREES, _PATIENCE = 0.2, 0.5, 200, 20
_FINER, _LONGER = 2, 5  # the steps and the trees of the trial that finds the winner's length
# The sample has these built in, or they are for the real fit alone.
_NOT_FOR_TRIALS = (
    "preset blend class_weights auto_class_weights class_names cat_features ignored_features custom_metric "
    "eval_fraction checkpoint_dir"
)


class Result(NamedTuple):
    loss: float  # lower is better
    length: float  # the best number of trees times the learning rate
    scores: list[Array]  # of each fold's held-out rows, if a blend is to be chosen


class Trials:
    def __init__(self, sample: Sample, begin: Begin, executor: Executor, progress: Progress | None) -> None:
        self._begin, self._progress = begin, progress
        self.prepared = prepared = sample.prepared
        params, objective = prepared.params, prepared.objective
        n_folds = 1 if params.has_time else min(math.ceil(5 * _HELD_OUT_ROWS / max(sample.n_rows, 1)), _MOST_FOLDS)
        self.folds = [pools for fold in range(n_folds) if (pools := sample.divided(fold))]
        self._n_trees = params.asked.get("iterations", _TREES * _LONGER)
        custom = isinstance(objective.loss, CustomLoss)
        for_trials = {
            "loss_function": params.loss_function if custom else objective.loss.name,
            "eval_metric": params.eval_metric if custom else None,
            "boost_from_average": objective.from_average,
            "use_best_model": True,
            "verbose": 0,
        }
        self._params = overridden(params, dict.fromkeys(_NOT_FOR_TRIALS.split()) | for_trials)
        self._metric: Metric = prepared.metrics[0] if custom else objective.loss
        self._results: dict[str, Result] = {}
        self._held_out = [HeldOut(pool, executor) for _, pool in self.folds] if params.leaves_blend_open else []
        self.leader: Model | None = None  # the first fold's model of the best short trial, if a blend is to be chosen

    def loss(self, candidate: Document) -> float:
        return self.result(candidate).loss

    def result(self, candidate: Document) -> Result:
        n_trees = min(self._n_trees, _TREES)
        return self._result(candidate, n_trees, min(_RATE * _TREES / n_trees, _MOST_RATE), _PATIENCE, self._held_out)

    def loss_of_mean(self, candidates: Sequence[Document]) -> float:
        """Give the loss of the mean of these candidates' models, summed over the folds."""
        by_fold = zip(*(self.result(candidate).scores for candidate in candidates))
        means = (np.sum(scores, axis=0) / len(scores) for scores in by_fold)
        values = [rows.value(self._metric, mean) for rows, mean in zip(self._held_out, means)]
        return sum(self._as_losses(np.array(values)).tolist())

    def length(self, candidate: Document) -> float:
        n_trees = min(self._n_trees, _TREES * _LONGER)
        rate = min(max(_RATE / _FINER, _RATE * _TREES / n_trees), _MOST_RATE)
        return self._result(candidate, n_trees, rate, _PATIENCE * _LONGER, []).length

    def _result(self, candidate: Document, n_trees: int, rate: float, patience: int, scored: list[HeldOut]) -> Result:
        """Run a candidate's trial, unless it has been run. The user's own settings stand, but for the seed.

        The folds' models are only made if there are held-out rows to be `scored`.
        """
        steps = {"iterations": n_trees, "learning_rate": rate, "early_stopping_rounds": patience}
        seed = {"random_seed": candidate.get("random_seed", self._params.random_seed)}
        settings = overridden(with_choices(self._params, candidate), steps | seed)
        if (key := repr(settings.model_settings())) not in self._results:
            with input_warnings.unsaid():
                curves, models = zip(*(self._fit(pools, settings, bool(scored)) for pools in self.folds))
                scores = [rows.scores_of(model) for rows, model in zip(scored, models)]
            longest = max(map(len, curves))
            mean = np.mean([np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves], axis=0)
            best = int(np.argmin(mean))
            if scored and all(mean[best] < result.loss for result in self._results.values()):
                self.leader = models[0]
            self._results[key] = Result(float(mean[best]), (best + 1) * rate, scores)
            logger.info("Trial of %s: a loss of %g at a length of %g", candidate, *self._results[key][:2])
            least = min(result.loss for result in self._results.values())
            if self._progress:
                self._progress.update(len(self._results), "best", {"held out": abs(least)})
        return self._results[key]

    def _fit(self, pools: tuple[Pool, Pool], settings: Params, gives_model: bool) -> tuple[Array, Model | None]:
        """Train on one fold, and give the held-out loss after each tree."""
        with ExitStack() as stack:
            fit = self._begin(stack, *pools, settings)
            fit.advance(settings.iterations)
            curve = next(iter(fit.monitor.history["validation"].values()))
            return self._as_losses(np.array(curve)), fit.model() if gives_model else None

    def _as_losses(self, values: Array) -> Array:
        """Turn values of the metric so that lower is better."""
        return np.nan_to_num(-values if self._metric.higher_is_better else values, nan=np.inf)
