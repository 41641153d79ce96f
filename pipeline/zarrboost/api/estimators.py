"""The estimators, and `load_model`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from zarrboost import input_warnings
from zarrboost.api.classifier import BaseClassifier
from zarrboost.api.estimator import Estimator
from zarrboost.model import links
from zarrboost.model.ensemble import Model
from zarrboost.param_rules import Path
from zarrboost.params import CLASSIFY, PLAIN, RANK, REGRESS
from zarrboost.store.location import Location, StorageOptions
from zarrboost.store.models import read_model

_Estimator = TypeVar("_Estimator", bound=type[Estimator])


def _public(kind: _Estimator) -> _Estimator:
    """Give a class the name that users know, which pickles then use too, and its parameters' descriptions."""
    kind.__module__ = "zarrboost"
    description, heading, examples = inspect.cleandoc(kind.__doc__ or "").partition("Examples\n")
    kind.__doc__ = f"{description}{inspect.getdoc(Estimator.__init__)}\n\n{heading}{examples}"
    return kind


@input_warnings.job()
def _score(model: Estimator, table: Any, label: Any, weight: Any) -> float:
    from zarrboost.api.scoring import usual_score
    from zarrboost.apply.predictions import paired_predictions
    from zarrboost.pool.pairing import require_same_index_order
    from zarrboost.pool.pool import Pool, as_pool
    from zarrboost.pool.rows.batches import DATA

    is_for_kept_rows = isinstance(table, Pool) and not isinstance(label, str | None)
    if is_for_kept_rows and (table.label is not None or table.filters is not None):
        require_same_index_order({DATA: table.data, "label": label, "weight": weight})
        predicted = model.predict(table)
    else:
        applier = model._applier(has_gpu_kernels=True)
        label, predicted, weight = paired_predictions(applier, as_pool(table, label=label, weight=weight))
    return usual_score(model._require_model(), label, predicted, weight)


# Editors take the constructor from the first base, and scikit-learn wants its mixin before `BaseEstimator`.
@_public
class ZarrBoostClassifier(BaseClassifier, ClassifierMixin, BaseEstimator):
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
        return _score(self, X, y, sample_weight)


@_public
class ZarrBoostRegressor(Estimator, RegressorMixin, BaseEstimator):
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
        """Work out R2, as scikit-learn does, or its like for the loss. The labels and predictions are held in memory.

        Quantiles and expectiles get the share of the best constant's loss that they remove, and Cox and SurvivalAft
        the concordance index.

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
        return _score(self, X, y, sample_weight)


@_public
class ZarrBoostRanker(Estimator):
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
        metric = f"NDCG:top={top or -1}"
        pool = self._pool(X, None, label=y, group_id=group_id)
        return self.eval_metrics(pool, [metric], eval_period=self.tree_count_)[metric][-1]


class ZarrBoost(BaseClassifier):
    """Boosted trees for any loss, as CatBoost's plain class. `predict` gives raw scores unless told otherwise.

    Parameters
    ----------
    params, **more_params
        Those of the other estimators, as a dict or as keywords. The loss is RMSE unless given.

    Examples
    --------
    >>> import zarrboost as zb
    >>> model = zb.ZarrBoost({"loss_function": "Logloss", "iterations": 5, "verbose": 0})
    >>> model.fit([[0.5], [1.5], [2.5]], [0, 1, 1]).predict([[9]], "Class").tolist()
    [1]
    """

    __module__ = "zarrboost"
    _task = PLAIN
    _usual_type = links.PLAIN

    def __init__(self, params: Mapping[str, Any] | None = None, **more_params: Any) -> None:
        from_dict = {name: value for name, value in (params or {}).items() if name not in more_params}
        super().__init__(**from_dict, **more_params)  # from which editors list the keywords

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return Estimator._get_param_names()

    def __repr__(self) -> str:
        given = {
            name: value for name, value in self.get_params(deep=False).items() if value is not getattr(Estimator, name)
        }
        return f"ZarrBoost({given!r})"

    def _suits(self, model: Model) -> bool:
        return True


def load_model(path: Path, *, storage_options: StorageOptions = None) -> Estimator:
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
    return fitted_estimator(read_model(Location.of(path, storage_options)))


def fitted_estimator(model: Model) -> Estimator:
    estimators: list[Estimator] = [ZarrBoostClassifier(), ZarrBoostRegressor(), ZarrBoostRanker()]
    return next(estimator for estimator in estimators if estimator._suits(model))._become(model)
