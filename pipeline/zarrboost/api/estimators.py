"""The three estimators, and `load_model`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sklearn.base import ClassifierMixin, RegressorMixin

from zarrboost.api.estimator import ZarrBoost
from zarrboost.api.parameters import Parameters, Path
from zarrboost.arrays import Array
from zarrboost.model.outputs import class_array
from zarrboost.params import CLASSIFY, RANK, REGRESS
from zarrboost.store.location import Location, StorageOptions
from zarrboost.store.models import read_model

_Estimator = TypeVar("_Estimator", bound=type[ZarrBoost])


def _public(kind: _Estimator) -> _Estimator:
    """Gives the class the name that users know, which pickles then use too, and its parameters' descriptions."""
    kind.__module__ = "zarrboost"
    description, heading, examples = inspect.cleandoc(kind.__doc__ or "").partition("Examples\n")
    kind.__doc__ = f"{description}{inspect.getdoc(Parameters.__init__)}\n\n{heading}{examples}"
    return kind


def _score(model: ZarrBoost, metric: Callable[..., float], table: Any, label: Any, weight: Any) -> float:
    from zarrboost.pool.pool import Pool

    if isinstance(table, Pool) and label is not None:  # then the label is for the rows that the pool keeps
        return float(metric(label, model.predict(table), sample_weight=weight))
    labels, predicted, weights = model._fitted(None).paired(table, label, weight)
    return float(metric(labels, predicted, sample_weight=weights))


@_public
class ZarrBoostClassifier(ClassifierMixin, ZarrBoost):
    """Boosted trees for classes. Unless it is given, the loss is Logloss for two, and else MultiClass.

    Examples
    --------
    >>> import zarrboost as zb
    >>> X = [[0.5], [1.5], [2.5]]
    >>> model = zb.ZarrBoostClassifier(iterations=5, verbose=0).fit(X, ["cat", "dog", "dog"])
    >>> model.predict([[9]]).tolist()
    ['dog']
    """

    _task = CLASSIFY

    @property
    def classes_(self) -> Array:
        return class_array(self._require_model())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Work out the accuracy, as scikit-learn does. The labels and predictions are held in memory.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> zb.ZarrBoostClassifier(iterations=50, verbose=0).fit(X, [0, 1, 1]).score(X, [0, 1, 1])
        1.0
        """
        from sklearn.metrics import accuracy_score

        return _score(self, accuracy_score, X, y, sample_weight)

    def predict_proba(
        self,
        X: Any,
        ntree_start: int = 0,
        ntree_end: int = 0,
        *,
        keep: Sequence[str] | None = None,
        storage_options: StorageOptions = None,
    ) -> Any:
        """Predict the probability of each of `classes_`.

        Parameters
        ----------
        X, ntree_start, ntree_end, keep, storage_options
            As for `predict`.

        Returns
        -------
        (rows, classes), which is lazy when `predict` would be.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostClassifier(iterations=5, verbose=0).fit(X, ["cat", "dog", "dog"])
        >>> model.predict_proba(X).shape
        (3, 2)
        """
        return self.predict(X, "Probability", ntree_start, ntree_end, keep=keep, storage_options=storage_options)


@_public
class ZarrBoostRegressor(RegressorMixin, ZarrBoost):
    """Boosted trees for a numeric label. The loss is RMSE unless given.

    Examples
    --------
    >>> import zarrboost as zb
    >>> X = [[0.5], [1.5], [2.5]]
    >>> model = zb.ZarrBoostRegressor(iterations=200, learning_rate=0.3, verbose=0).fit(X, [1, 2, 4])
    >>> model.predict(X).round(1)
    array([1., 2., 4.])
    """

    _task = REGRESS

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Work out R2, as scikit-learn does. The labels and predictions are held in memory.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=200, learning_rate=0.3, verbose=0).fit(X, [1, 2, 4])
        >>> round(model.score(X, [1, 2, 4]), 2)
        1.0
        """
        from sklearn.metrics import r2_score

        return _score(self, r2_score, X, y, sample_weight)


@_public
class ZarrBoostRanker(ZarrBoost):
    """Boosted trees that order the rows of each group, which must be contiguous. The loss is LambdaMart unless given.

    Examples
    --------
    >>> import zarrboost as zb
    >>> X = [[0.5], [1.5], [2.5]]
    >>> model = zb.ZarrBoostRanker(iterations=50, verbose=0).fit(X, [0, 2, 1], group_id=[7, 7, 7])
    >>> model.predict(X).argsort().tolist()
    [0, 2, 1]
    """

    _task = RANK

    def score(self, X: Any, y: Any = None, group_id: Any = None, top: int | None = None) -> float:
        """Work out the mean NDCG of the groups.

        Parameters
        ----------
        X, y, group_id
            As for `fit`.
        top
            The rows of a group that count, if not all.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRanker(iterations=50, verbose=0).fit(X, [0, 2, 1], group_id=[7, 7, 7])
        >>> model.score(X, [0, 2, 1], [7, 7, 7])
        1.0
        """
        metric, pool = f"NDCG:top={top or -1}", self._fitted(None).pool(X, label=y, group_id=group_id)
        return self.eval_metrics(pool, [metric], eval_period=self.tree_count_)[metric][-1]


def load_model(path: Path, *, storage_options: StorageOptions = None) -> ZarrBoost:
    """Open a model as the fitted estimator that suits its loss. No code is run from the file.

    Parameters
    ----------
    path
        A .zbm file, or CatBoost's .json or .cbm.
    storage_options
        Passed to fsspec.

    Examples
    --------
    >>> import zarrboost as zb
    >>> X = [[0.5], [1.5], [2.5]]
    >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
    >>> model.save_model("model.zbm")
    >>> zb.load_model("model.zbm").tree_count_
    5
    """
    model = read_model(Location.of(path, storage_options))
    estimators: list[ZarrBoost] = [ZarrBoostClassifier(), ZarrBoostRegressor(), ZarrBoostRanker()]
    return next(estimator for estimator in estimators if estimator._suits(model))._become(model)
