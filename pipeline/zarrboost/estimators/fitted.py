"""An estimator's fitted model, and the attributes that describe it."""

from __future__ import annotations

from typing import Self

import numpy as np
from sklearn.exceptions import NotFittedError

from zarrboost import params
from zarrboost.engine.runtime import Runtime
from zarrboost.model.forest import Forest
from zarrboost.model.trees import Model


class Fitted(params.Params):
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
    def learning_rate_(self) -> float | None:
        return self._fitted().params.get("learning_rate")

    @property
    def evals_result_(self) -> dict[str, dict[str, list[float]]]:
        """Each metric after each tree, by data set: "learn", and "validation" or "validation_0" and so on."""
        return self._fitted().history

    @property
    def best_iteration_(self) -> int | None:
        """The tree, counted from 0, after which the last eval set scored best. None without an eval set."""
        return self._fitted().best_iteration

    @property
    def best_score_(self) -> dict[str, dict[str, float]]:
        return {
            name: {metric: float(np.min(curve)) for metric, curve in curves.items()}
            for name, curves in self.evals_result_.items()
        }

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _adopt(self, model: Model) -> Self:
        self._model, self._forest = model, Forest(model)
        return self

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
