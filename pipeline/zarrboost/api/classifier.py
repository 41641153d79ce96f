"""The methods that only a model of classes has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from zarrboost import input_warnings
from zarrboost.api.catboost.keywords import applying
from zarrboost.api.estimator import Estimator
from zarrboost.arrays import Array
from zarrboost.model.outputs import class_array, with_threshold
from zarrboost.param_rules import PROBABILITY
from zarrboost.params import clean
from zarrboost.store.location import StorageOptions

if TYPE_CHECKING:
    import pandas as pd


class BaseClassifier(Estimator):
    """`ZarrBoostClassifier` has these methods, and so does the plain `ZarrBoost`, whose loss may be for classes."""

    @property
    def classes_(self) -> Array:
        """The classes, in the order of the columns of `predict_proba`."""
        return class_array(self._require_model())

    @applying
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

    @applying
    def predict_log_proba(
        self, data: Any, ntree_start: int = 0, ntree_end: int = 0, *, storage_options: StorageOptions = None
    ) -> Any:
        """Predict the logarithm of each of `predict_proba`.

        Parameters
        ----------
        data, ntree_start, ntree_end, storage_options
            As for `predict`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> zb.ZarrBoostClassifier(iterations=5, verbose=0).fit(X, [0, 1, 1]).predict_log_proba(X).shape
        (3, 2)
        """
        return self.predict(data, "LogProbability", ntree_start, ntree_end, storage_options=storage_options)

    @applying
    def staged_predict_proba(
        self,
        data: Any,
        ntree_start: int = 0,
        ntree_end: int = 0,
        eval_period: int = 1,
        *,
        storage_options: StorageOptions = None,
    ) -> Iterator[Any]:
        """Predict probabilities in stages.

        Parameters
        ----------
        data, ntree_start, ntree_end, eval_period, storage_options
            As for `staged_predict`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> next(zb.ZarrBoostClassifier(iterations=5, verbose=0).fit(X, [0, 1, 1]).staged_predict_proba(X)).shape
        (3, 2)
        """
        return self.staged_predict(
            data, "Probability", ntree_start, ntree_end, eval_period, storage_options=storage_options
        )

    @input_warnings.job()
    def roc_curve(
        self, X: Any, y: Any = None, *, plot: bool = False, storage_options: StorageOptions = None
    ) -> pd.DataFrame:
        """Find the rates of false and true positives at each threshold, for a model of two classes.

        Parameters
        ----------
        X, y, storage_options
            As for `fit`.
        plot
            Draw it too.

        Returns
        -------
        `fpr`, `tpr` and a falling `threshold`, at up to 32,769 points.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostClassifier(iterations=5, depth=1, verbose=0).fit(X, [0, 1, 1])
        >>> model.roc_curve(X, [0, 1, 1]).columns.tolist()
        ['fpr', 'tpr', 'threshold']
        """
        from zarrboost.explain.diagnostics import roc_curve

        curve = roc_curve(self._applier(), self._pool(X, storage_options, label=y))
        if plot:
            from zarrboost.plots.diagnostics import roc

            roc(curve)
        return curve

    @input_warnings.job()
    def confusion_matrix(
        self, X: Any, y: Any = None, *, plot: bool = False, storage_options: StorageOptions = None
    ) -> pd.DataFrame:
        """Add up the rows' weights by actual class, down, and by predicted class, across.

        Parameters
        ----------
        X, y, plot, storage_options
            As for `roc_curve`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostClassifier(iterations=50, verbose=0).fit(X, [0, 1, 1])
        >>> model.confusion_matrix(X, [0, 1, 1]).to_numpy().tolist()
        [[1.0, 0.0], [0.0, 2.0]]
        """
        from zarrboost.explain.diagnostics import confusion_matrix

        matrix = confusion_matrix(self._applier(), self._pool(X, storage_options, label=y))
        if plot:
            from zarrboost.plots.diagnostics import heat

            heat(matrix, "weight")
        return matrix

    def set_probability_threshold(self, binclass_probability_threshold: float | None = None) -> None:
        """Have `predict` give the second of two classes above this probability. It is saved with the model.

        Parameters
        ----------
        binclass_probability_threshold
            From 0 to 1, or None for a half.

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostClassifier(iterations=5, verbose=0).fit([[0.5], [1.5], [2.5]], [0, 1, 1])
        >>> model.set_probability_threshold(0.999)
        >>> model.predict([[2.5]]).tolist()
        [0]
        """
        self._model = with_threshold(
            self._require_model(), clean("threshold", binclass_probability_threshold, PROBABILITY)
        )

    def get_probability_threshold(self) -> float:
        """Give the probability above which `predict` gives the second of two classes."""
        threshold = self._require_model().threshold
        return 0.5 if threshold is None else threshold
