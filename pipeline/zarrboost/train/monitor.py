"""Watching a fit: the metrics after each tree, callbacks, progress and early stopping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zarrboost.errors import ParameterError
from zarrboost.losses.base import Loss, Metric
from zarrboost.model.ensemble import History
from zarrboost.params import Params
from zarrboost.train.progress import Progress


@dataclass(frozen=True)
class IterationInfo:
    """What a callback sees: the number of trees so far, and each data set's metrics after each of them."""

    iteration: int
    metrics: History


def require_callbacks(callbacks: Sequence[Any]) -> None:
    for callback in callbacks:
        if not callable(getattr(callback, "after_iteration", None)):
            raise ParameterError(f"A callback must have a method after_iteration(info), which {callback!r} lacks.")


class Monitor:
    """The first metric on the last eval set decides which tree is best."""

    def __init__(self, params: Params, metrics: Sequence[Metric], n_eval_sets: int, callbacks: Sequence[Any]) -> None:
        evals = ["validation"] if n_eval_sets == 1 else [f"validation_{number}" for number in range(n_eval_sets)]
        on_learn = [metric for metric in metrics if not metric.costly or isinstance(metric, Loss) or not evals]
        self.metrics = [on_learn, *[metrics] * n_eval_sets]  # by data set
        self.history: History = {
            name: {metric.name: [] for metric in own} for name, own in zip(["learn", *evals], self.metrics)
        }
        self.best_iteration: int | None = None
        self._patience, self._callbacks = params.early_stopping_rounds, callbacks
        self._progress = Progress(params.iterations, params.verbose)

    def record(self, summaries: Sequence[Sequence[Any]]) -> bool:
        """Take the summaries after one more tree, and say whether to go on."""
        for curves, metrics, of_data_set in zip(self.history.values(), self.metrics, summaries):
            for metric, summary in zip(metrics, of_data_set or ()):
                curves[metric.name].append(metric.value(summary))
        decisive = self.metrics[-1][0].name
        latest = {name: curves[decisive][-1] for name, curves in self.history.items() if decisive in curves}
        curve = self._decisive_curve
        self._progress.update(len(curve), decisive, latest)

        answers = [callback.after_iteration(IterationInfo(len(curve), self.history)) for callback in self._callbacks]
        go_on = all(answer is None or answer for answer in answers)
        self._note_best(len(curve) - 1)
        waited = 0 if self.best_iteration is None else len(curve) - 1 - self.best_iteration
        return go_on and (self._patience is None or waited < self._patience)

    def restore(self, history: History) -> None:
        self.history = history
        for iteration in range(len(self._decisive_curve)):
            self._note_best(iteration)

    @property
    def _decisive_curve(self) -> list[float]:
        return [*self.history.values()][-1][self.metrics[-1][0].name]

    def _note_best(self, iteration: int) -> None:
        curve, sign = self._decisive_curve, 1 if self.metrics[-1][0].higher_is_better else -1
        if len(self.history) > 1 and (
            self.best_iteration is None or sign * curve[iteration] > sign * curve[self.best_iteration]
        ):
            self.best_iteration = iteration

    def close(self) -> None:
        self._progress.close()
