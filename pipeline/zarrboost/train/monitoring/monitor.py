"""Watching a fit: the metrics after each tree, callbacks, progress and early stopping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from zarrboost import input_warnings
from zarrboost.documents import Document
from zarrboost.errors import ParameterError
from zarrboost.losses.names import warn_if_undefined
from zarrboost.model.ensemble import History
from zarrboost.model.outputs import family
from zarrboost.train.monitoring.progress import Progress
from zarrboost.train.monitoring.stopping import Stopping
from zarrboost.train.setup.preparation import Prepared

_ONE_SIDED = ("Precision", "Recall", "PRAUC")  # which are 1 for a poor model too, on rows of one class


@dataclass(frozen=True)
class IterationInfo:
    """What a callback sees: the number of trees so far, each data set's metrics after each, and the parameters."""

    iteration: int
    metrics: History
    params: Document


class Callback(Protocol):
    def after_iteration(self, info: IterationInfo) -> bool | None:
        """Look at the fit after a tree, and return False to stop it."""


def require_callbacks(callbacks: Sequence[Callback]) -> None:
    for callback in callbacks:
        if not callable(getattr(callback, "after_iteration", None)):
            raise ParameterError(f"A callback must have a method after_iteration(info), which {callback!r} lacks.")


def all_go_on(callbacks: Sequence[Callback], info: IterationInfo) -> bool:
    """Tell every callback of a tree, and say whether none stops the fit."""
    answers = [callback.after_iteration(info) for callback in callbacks]
    return all(answer is None or answer for answer in answers)


def tell_of_end(callbacks: Sequence[Callback], history: History, settings: Document) -> None:
    info = IterationInfo(len(next(iter(history["learn"].values()), ())), history, settings)
    for callback in callbacks:
        if hasattr(callback, "after_fit"):
            callback.after_fit(info)


def first_of(history: History, n_trees: int) -> History:
    """Copy the metrics of the first `n_trees` trees. For no trees the history is empty."""
    if not n_trees:
        return {}
    return {name: {metric: curve[:n_trees] for metric, curve in curves.items()} for name, curves in history.items()}


class Monitor:
    """A monitor records metrics and runs callbacks. The first metric on the last eval set decides the best tree."""

    def __init__(self, prepared: Prepared, callbacks: Sequence[Callback], progress: Progress | None) -> None:
        params, metrics, n_eval_sets = prepared.params, prepared.metrics, prepared.n_eval_sets
        self.settings, self._callbacks, self._progress = prepared.settings(), callbacks, progress
        evals = ["validation"] if n_eval_sets == 1 else [f"validation_{number}" for number in range(n_eval_sets)]
        self.metrics = prepared.metrics_by_data_set
        self.history: History = {
            name: {metric.name: [] for metric in recorded} for name, recorded in zip(["learn", *evals], self.metrics)
        }
        self._stopping = Stopping(metrics[0].higher_is_better, params.early_stopping_rounds) if evals else None
        if prepared.earlier and prepared.n_inherited:  # whose last tree is scored with the fit's first
            self.restore(first_of(prepared.earlier.model.history, prepared.n_inherited - 1))

    @property
    def n_trees(self) -> int:
        """The number of trees that are scored."""
        return len(self._decisive_curve)

    def conclude(self, keeps_best: bool) -> int | None:
        """Give the best tree, or None without an eval set. It is the last tree if the metric cannot tell them apart."""
        for name, curves in self.history.items():
            warn_if_undefined(curves, "the training rows" if name == "learn" else "the eval set")
        if not self._stopping:
            return None
        name, curve = self.metrics[-1][0].name, self._decisive_curve
        perfect = curve[0] == (1 if self._stopping.higher_is_better else 0) and family(name) not in _ONE_SIDED
        if len(curve) > 1 and not perfect and all(score == curve[0] for score in curve):
            if keeps_best or self._stopping.patience:
                input_warnings.warn(
                    f"{name} is {curve[0]:.4g} on the eval set after each tree, so it cannot tell which is best, and "
                    "all are kept. Check that set's labels, or choose another eval_metric."
                )
            return len(curve) - 1
        return len(curve) - 1 if self._stopping.best_iteration is None else self._stopping.best_iteration

    def record(self, values: Sequence[Sequence[float]]) -> bool:
        """Take each data set's metrics after one more tree, and say whether to go on."""
        for curves, metrics, of_data_set in zip(self.history.values(), self.metrics, values):
            for metric, value in zip(metrics, of_data_set):
                curves[metric.name].append(value)
        decisive = self.metrics[-1][0].name
        latest = {name: curves[decisive][-1] for name, curves in self.history.items() if decisive in curves}
        curve = self._decisive_curve
        if self._progress:
            self._progress.update(len(curve), decisive, latest)
        is_wanted = all_go_on(self._callbacks, IterationInfo(len(curve), self.history, self.settings))
        improving = self._stopping is None or self._stopping.goes_on(curve[-1])
        return improving and is_wanted

    def restore(self, history: History) -> None:
        """Go on from this history of metrics. An empty one leaves the current history in place."""
        self.history = history or self.history
        if self._stopping:
            self._stopping = Stopping(self._stopping.higher_is_better, self._stopping.patience)
            for score in self._decisive_curve:
                self._stopping.goes_on(score)

    def cut(self, n_trees: int) -> None:
        """Forget the metrics of all trees after the first `n_trees`, of which there is at least one."""
        self.restore(first_of(self.history, n_trees))

    @property
    def _decisive_curve(self) -> list[float]:
        return [*self.history.values()][-1][self.metrics[-1][0].name]
