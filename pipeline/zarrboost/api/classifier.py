"""The estimator for class labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn.base import ClassifierMixin

from zarrboost.api.base import ZarrBoost
from zarrboost.arrays import Array
from zarrboost.model.outputs import class_array
from zarrboost.train.objective import CLASSIFY


class ZarrBoostClassifier(ClassifierMixin, ZarrBoost):
    """Boosted oblivious trees for classes. The loss is Logloss for two, and else MultiClass. See docs/parameters.md."""

    _task = CLASSIFY

    @property
    def classes_(self) -> Array:
        return class_array(self._fitted())

    def predict_proba(
        self,
        X: Any,
        ntree_start: int = 0,
        ntree_end: int = 0,
        *,
        keep: Sequence[str] | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> Any:
        """The probability of each of `classes_`, as (rows, classes). It is lazy when `predict` would be."""
        return self.predict(X, "Probability", ntree_start, ntree_end, keep=keep, storage_options=storage_options)
