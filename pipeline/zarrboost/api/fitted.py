"""An estimator's fitted model, and the attributes that describe it."""

from __future__ import annotations

from typing import ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from zarrboost import params
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.display import Summary
from zarrboost.engine.runtime import Runtime
from zarrboost.explain.summary import summarize
from zarrboost.losses.names import higher_is_better
from zarrboost.model.ensemble import History, Model
from zarrboost.model.outputs import CUSTOM_LOSS, classifies, ranks
from zarrboost.train.objective import CLASSIFY, RANK


class Fitted(params.Params):
    _task: ClassVar[str]

    @property
    def tree_count_(self) -> int:
        return len(self._fitted().trees)

    @property
    def feature_names_(self) -> list[str]:
        return list(self._fitted().schema.names)

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted().schema.names)

    @property
    def feature_names_in_(self) -> Array:
        if not self._fitted().schema.named:
            raise AttributeError("The model was trained on features without names.")
        return np.array(self.feature_names_, object)

    @property
    def learning_rate_(self) -> float | None:
        return self._fitted().params.get("learning_rate")

    @property
    def evals_result_(self) -> History:
        """Each metric after each tree, by data set: "learn", and "validation" or "validation_0" and so on."""
        return self._fitted().history

    @property
    def best_iteration_(self) -> int | None:
        """The tree, counted from 0, after which the last eval set scored best. None without an eval set."""
        return self._fitted().best_iteration

    @property
    def best_score_(self) -> dict[str, dict[str, float]]:
        return {
            name: {metric: (max if higher_is_better(metric) else min)(curve) for metric, curve in curves.items()}
            for name, curves in self.evals_result_.items()
        }

    def summary(self) -> Summary:
        """The fitted model's size, scores and most important features, to print."""
        return summarize(self._fitted(), type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _adopt(self, model: Model) -> Self:
        self._model, self._forest = model, Forest(model)
        return self

    def _adopt_saved(self, model: Model) -> Self:
        settable = self.model_settings()  # a file has no say in where or how the work is run
        saved = {name: value for name, value in model.params.items() if name in settable and value != CUSTOM_LOSS}
        vars(self).update(saved, use_best_model=None)  # a later fit may have no eval set
        return self._adopt(model)

    def _suits(self, model: Model) -> bool:
        return classifies(model) == (self._task == CLASSIFY) and (self._task == RANK or not ranks(model.loss))

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit, or use load_model.")
        return self._model

    def _runtime(self) -> Runtime:
        threads, limit = (
            params.clean("thread_count", self.thread_count),
            params.clean("memory_limit", self.memory_limit),
        )
        return Runtime.current(threads, limit)

    def _runtime_with_device(self) -> Runtime:
        """For the methods that have GPU kernels."""
        return self._runtime().on(params.clean("task_type", self.task_type), params.clean("devices", self.devices))
