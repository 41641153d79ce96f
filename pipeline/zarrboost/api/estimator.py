"""What all estimators share: a model, and methods that hand it to whoever does the work.

Those are imported when they are first needed, so that opening a model loads neither the trainer nor the kernels.
"""

from __future__ import annotations

import inspect
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, estimator_html_repr

from zarrboost import params
from zarrboost.api.aliases import (
    LACKING,
    OF_FIT,
    applying,
    for_one_fit,
    logging_to_streams,
    overruled,
    require_shap_calc_type,
)
from zarrboost.api.parameters import Columns, Parameters, Path
from zarrboost.arrays import Array
from zarrboost.display import Summary
from zarrboost.errors import InputError
from zarrboost.model import outputs
from zarrboost.model.ensemble import History, Model
from zarrboost.model.formats import zbm
from zarrboost.store.location import Location, StorageOptions
from zarrboost.store.models import model_output, read_model, write_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zarrboost.api.fitted import Fitted
    from zarrboost.api.plotting import Plotter
    from zarrboost.engine.rounds import Report
    from zarrboost.explain.drift import Drift
    from zarrboost.jobs.fit import Outcome
    from zarrboost.train.monitoring.monitor import Callback


class Estimator(Parameters):
    _task: ClassVar[str]
    _usual_type: ClassVar[str | None] = None  # of prediction, if not the loss's
    _model: Model
    _report: Report  # of the last fit in this process

    @logging_to_streams
    def fit(
        self,
        X: Any,
        y: Any = None,
        cat_features: Columns | None = None,
        *,
        sample_weight: Any = None,
        group_id: Any = None,
        group_weight: Any = None,
        baseline: Any = None,
        eval_set: Any = None,
        early_stopping_rounds: int | None = None,
        use_best_model: bool | None = None,
        init_model: Estimator | Path | None = None,
        callbacks: Sequence[Callback] | None = None,
        verbose: bool | int | None = None,
        logging_level: str | None = None,
        plot: bool | None = None,
        storage_options: StorageOptions = None,
        **catboost_names: Any,
    ) -> Self:
        """Train a new model, on the current Dask client if there is one and otherwise on threads.

        Parameters
        ----------
        X
            A table, a `Pool`, a stored pool, or a list of stored pools that share borders.
        y, sample_weight, group_id, group_weight, baseline
            A column's name, or an array with one entry per row.
        cat_features
            Names or positions of features that are categories although they hold numbers.
        eval_set
            A pool, a table with the same label column, an (X, y) pair, or a list of them.
        early_stopping_rounds, use_best_model, verbose, logging_level
            In place of the estimator's own, for this fit.
        init_model
            A fitted estimator or a model file, to which `iterations` more trees are added.
        callbacks
            Objects whose `after_iteration(info)` reads `info.iteration`, `info.metrics` and `info.params`, and returns
            False to stop. Any `after_fit(info)` is called at the end.
        plot
            Draw the learning curves: live in a notebook, and elsewhere at the end, for `pyplot.show()`.
        **catboost_names
            `verbose_eval`, `silent`, `metric_period`, `save_snapshot`, `snapshot_file` and `snapshot_interval`.
        storage_options
            Passed to fsspec.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.tree_count_
        5
        """
        from zarrboost.api.training import train, training_pool

        params.refuse_unknown(catboost_names, [*OF_FIT, *inspect.signature(Estimator.fit).parameters], LACKING)
        settings = self._settings(
            early_stopping_rounds=early_stopping_rounds,
            use_best_model=use_best_model,
            verbose=verbose,
            logging_level=logging_level,
            **catboost_names,
        )
        pool = training_pool(
            X,
            y,
            cat_features=cat_features,
            weight=sample_weight,
            group_id=group_id,
            group_weight=group_weight,
            baseline=baseline,
            storage_options=storage_options,
        )
        earlier = init_model._require_model() if isinstance(init_model, Estimator) else init_model
        with train(pool, eval_set, settings, self._task, earlier, callbacks or (), plot) as outcome:
            self._adopt(outcome)
        return self

    @applying
    def predict(
        self,
        X: Any,
        prediction_type: str | None = None,
        ntree_start: int = 0,
        ntree_end: int = 0,
        *,
        keep: Sequence[str] | None = None,
        storage_options: StorageOptions = None,
    ) -> Any:
        """Predict each row of a table.

        Parameters
        ----------
        X
            A table or pool. Or one row as a flat list, tuple, dict or Series, whose result has no axis of rows.
        prediction_type
            "RawFormulaVal", or "Exponent" (the default for Poisson, Tweedie and Gamma). For a classifier also "Class"
            (its default), "Probability" or "LogProbability". For MultiQuantile the default is "SortedQuantiles", which
            never cross, and for RMSEWithUncertainty it is "RMSEWithUncertainty": the mean and the variance.
        ntree_start, ntree_end
            Use only the trees in this range. An end of 0 means the last.
        keep
            Columns of the table to return beside the predictions, which then come as a DataFrame.
        storage_options
            Passed to fsspec.

        Returns
        -------
        In the order of the rows: a NumPy array for a table in memory, a DataArray for a grid, and otherwise a lazy Dask
        collection.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.predict(X).shape
        (3,)
        """
        return self._fitted(storage_options).predict(
            X, prediction_type or self._usual_type, ntree_start, ntree_end, keep
        )

    @applying
    def eval_metrics(
        self,
        data: Any,
        metrics: Any,
        ntree_start: int = 0,
        ntree_end: int = 0,
        eval_period: int = 1,
        *,
        plot: bool = False,
        storage_options: StorageOptions = None,
    ) -> dict[str, list[float]]:
        """Score the model on labelled rows, as its trees add up.

        Parameters
        ----------
        data
            A `Pool` with a label, or a stored pool.
        metrics
            A metric's name or your own metric, or a list of them.
        plot
            Draw them too.
        ntree_start, ntree_end, storage_options
            As for `predict`.
        eval_period
            The trees between two scores.

        Returns
        -------
        Each metric after the first tree, every `eval_period` trees from there, and the last. "AUC:type=OneVsAll" also
        gives each class's, as "AUC:class=0" and so on, in the order of `classes_`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> len(model.eval_metrics(zb.Pool(X, [1, 2, 4]), "MAE", eval_period=2)["MAE"])
        3
        """
        return self._fitted(storage_options).eval_metrics(data, metrics, ntree_start, ntree_end, eval_period, plot)

    def leaf_statistics(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, storage_options: StorageOptions = None
    ) -> Array:
        """Add up the weight of the rows that fall in each leaf.

        A row counts with its weight, times its group's, times its class's if the model has class weights and there are
        labels.

        Parameters
        ----------
        X, y, sample_weight, storage_options
            As for `fit`.

        Returns
        -------
        One flat float64 array, tree after tree.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.leaf_statistics([[0], [0], [9]])[:2]
        array([2., 1.])
        """
        return self._fitted(storage_options).leaf_statistics(X, y, sample_weight)

    @applying
    def calc_leaf_indexes(
        self, data: Any, ntree_start: int = 0, ntree_end: int = 0, *, storage_options: StorageOptions = None
    ) -> Any:
        """Find the leaf of each row in each tree.

        Parameters
        ----------
        data, ntree_start, ntree_end, storage_options
            As for `predict`.

        Returns
        -------
        uint32 (rows, trees), which is lazy when `predict` would be.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.calc_leaf_indexes([[9]]).tolist()
        [[1, 1, 1, 1, 1]]
        """
        return self._fitted(storage_options).leaf_indexes(data, ntree_start, ntree_end)

    @applying
    def get_feature_importance(
        self,
        data: Any = None,
        type: object = "FeatureImportance",
        prettified: bool = False,
        *,
        keep: Sequence[str] | None = None,
        shap_calc_type: object = "Regular",
        storage_options: StorageOptions = None,
    ) -> Any:
        """Work out importances, as CatBoost defines them.

        Parameters
        ----------
        data
            A table or pool. LossFunctionChange needs one with labels, PredictionDiff two rows, and ShapValues any.
        type
            "PredictionValuesChange" (the default), "LossFunctionChange" or "PredictionDiff": a number per feature.
            "Interaction": rows of (feature, feature, strength). "ShapValues": (rows, features + 1) with the expected
            value last, or (rows, classes, features + 1); lazy, or on a grid, when `predict` would be.
        prettified
            Return a DataFrame.
        keep
            Columns of the table to return beside ShapValues, which then come as a DataFrame.
        shap_calc_type
            Accepted for CatBoost's sake: the values are always its "Regular" ones.
        storage_options
            Passed to fsspec.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.get_feature_importance().round()
        array([100.])
        >>> model.get_feature_importance(X, "ShapValues").shape
        (3, 2)
        """
        require_shap_calc_type(shap_calc_type)
        return self._fitted(storage_options).importances(data, type, prettified, keep)

    def shap_explanation(
        self, data: Any, *, max_rows: int | None = None, storage_options: StorageOptions = None
    ) -> Any:
        """Put SHAP values and their rows' features in the `shap.Explanation` that the shap package's plots take.

        Parameters
        ----------
        data, storage_options
            As for `predict`.
        max_rows
            The most rows to take, at random. Unless given, all of a table in memory, and 2,000 of a lazy one.

        Returns
        -------
        The rows in their order. With several classes its shape is (rows, features, classes), as shap expects.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.shap_explanation(X, max_rows=2).shape
        (2, 1)
        """
        return self._fitted(storage_options).shap_explanation(data, max_rows)

    def leaf_drift(self, data: Any, reference: Any = None, *, storage_options: StorageOptions = None) -> Drift:
        """Measure how far a table has moved from the training data. No labels are needed.

        Parameters
        ----------
        data, storage_options
            As for `predict`.
        reference
            A table to compare with, in place of the training data.

        Returns
        -------
        An object with `.score`, from 0 to 1, and `.features`, a sorted Series of the features that moved. Its `plot()`
        draws them.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.leaf_drift(X).score
        0.0
        """
        return self._fitted(storage_options).drift(data, reference)

    def plot_learning_curves(self, metrics: str | Sequence[str] | None = None) -> Figure:
        """Draw the metrics after each tree and on each data set.

        Parameters
        ----------
        metrics
            Those to draw, if not all that were recorded.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.plot_learning_curves().savefig("curves.png")
        """
        return self._plotter(None).learning_curves(metrics)

    def plot_feature_importance(
        self,
        data: Any = None,
        type: object = "FeatureImportance",
        *,
        max_features: int = 20,
        storage_options: StorageOptions = None,
    ) -> Figure:
        """Draw the largest importances as bars.

        Parameters
        ----------
        data, type, storage_options
            As for `get_feature_importance`.
        max_features
            The most bars.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.plot_feature_importance().savefig("importances.png")
        """
        return self._plotter(storage_options).importances(data, type, max_features)

    def plot_shap_summary(
        self,
        data: Any,
        *,
        output: object = None,
        max_features: int = 15,
        max_rows: int = 2000,
        storage_options: StorageOptions = None,
    ) -> Figure:
        """Draw the SHAP values of random rows of a table, as dots coloured by the feature's value.

        Parameters
        ----------
        data, storage_options
            As for `predict`.
        output
            A class, or else the position of a label or quantile. Without one, several outputs give stacked bars.
        max_features, max_rows
            The most to draw.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.plot_shap_summary(X).savefig("shap.png")
        """
        return self._plotter(storage_options).shap_summary(data, output, max_features, max_rows)

    def plot_tree(self, tree_idx: int, pool: Any = None, *, storage_options: StorageOptions = None) -> Figure:
        """Draw one tree's questions, and its leaves' values and training weights.

        Parameters
        ----------
        tree_idx
            The tree, counted from 0.
        pool
            A table or pool, which adds its own weight in each leaf, and the names of the levels in one-hot splits.
        storage_options
            Passed to fsspec.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.plot_tree(0, X).savefig("tree.png")
        """
        return self._plotter(storage_options).tree(tree_idx, pool)

    def save_model(
        self, fname: Path, format: str | None = None, *, pool: Any = None, storage_options: StorageOptions = None
    ) -> None:
        """Write the model to a file. An earlier model there is replaced, and any other kind of file is not.

        Parameters
        ----------
        fname
            A path or URL.
        format
            "zbm", CatBoost's "json" or "cbm", or "onnx". Unless given, the end of the name decides, or else "zbm".
        pool
            For ONNX, the training rows or another table with the text of each level that the model knows.
        storage_options
            Passed to fsspec.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.save_model("model.zbm")
        """
        model, output = self._require_model(), model_output(Location.of(fname, storage_options), True, format)
        texts = None if pool is None else lambda: self._fitted(storage_options).level_texts(pool)
        write_model(model, output, format, texts)

    def load_model(self, fname: Path, format: str | None = None, *, storage_options: StorageOptions = None) -> Self:
        """Become the model in a file.

        Parameters
        ----------
        fname, storage_options
            As for `save_model`.
        format
            Accepted for CatBoost's sake: the file's contents decide.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> model.save_model("model.zbm")
        >>> zb.ZarrBoostRegressor().load_model("model.zbm").tree_count_
        5
        """
        model = read_model(Location.of(fname, storage_options))
        if not self._suits(model):
            raise InputError(
                f"{fname} has the loss {model.loss}, which is not for a {type(self).__name__}. Use zb.load_model."
            )
        return self._become(model)

    def summary(self) -> Summary:
        """The fitted model's size, scores and most important features, to print."""
        from zarrboost.explain.summary import summarize

        return summarize(self._require_model(), type(self).__name__)

    @property
    def tree_count_(self) -> int:
        return len(self._require_model().trees)

    @property
    def feature_names_(self) -> list[str]:
        return list(self._require_model().schema.names)

    @property
    def n_features_in_(self) -> int:
        return len(self._require_model().schema.names)

    @property
    def feature_names_in_(self) -> Array:
        if not self._require_model().schema.named:
            raise AttributeError("The model was trained on features without names.")
        return np.array(self.feature_names_, object)

    @property
    def target_names_(self) -> list[str] | None:
        """The names of several labels, if they had any."""
        return list(self._require_model().targets) or None

    @property
    def feature_importances_(self) -> Array:
        """PredictionValuesChange, which sums to 100."""
        return self.get_feature_importance()

    @property
    def learning_rate_(self) -> float | None:
        return self._require_model().params.get("learning_rate")

    @property
    def evals_result_(self) -> History:
        """Each metric after each tree, by data set: "learn", and "validation" or "validation_0" and so on."""
        return self._require_model().history

    @property
    def best_iteration_(self) -> int | None:
        """The tree, counted from 0, after which the last eval set scored best. None without an eval set."""
        return self._require_model().best_tree

    @property
    def best_score_(self) -> dict[str, dict[str, float]]:
        """Each metric's best value, by data set."""
        from zarrboost.losses.names import higher_is_better

        own = self._require_model().maximized
        return {
            name: {
                metric: float((np.fmax if higher_is_better(metric) or metric in own else np.fmin).reduce(curve))
                for metric, curve in curves.items()
            }
            for name, curves in self.evals_result_.items()
        }

    def get_all_params(self) -> dict[str, Any]:
        """The parameters of the fitted model, with the defaults that were worked out."""
        return dict(self._require_model().params)

    def get_best_iteration(self) -> int | None:
        """`best_iteration_`."""
        return self.best_iteration_

    def get_best_score(self) -> dict[str, dict[str, float]]:
        """`best_score_`."""
        return self.best_score_

    def get_evals_result(self) -> History:
        """`evals_result_`."""
        return self.evals_result_

    def is_fitted(self) -> bool:
        """Whether there is a model, from `fit` or from a file."""
        return "_model" in vars(self)

    def _require_model(self) -> Model:
        if not self.is_fitted():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit, or use load_model.")
        return self._model

    def _settings(self, **of_this_fit: object) -> params.Params:
        return params.checked(for_one_fit(self.get_params(deep=False), of_this_fit))

    def _adopt(self, outcome: Outcome) -> None:
        self._model, self._report = outcome.model, outcome.report

    def _fitted(self, storage_options: StorageOptions) -> Fitted:
        from zarrboost.api.fitted import Fitted

        return Fitted(self._require_model(), self, storage_options)

    def _plotter(self, storage_options: StorageOptions) -> Plotter:
        from zarrboost.api.plotting import Plotter

        return Plotter(self._fitted(storage_options))

    def _suits(self, model: Model) -> bool:
        classifies = outputs.classifies(model) == (self._task == params.CLASSIFY)
        return classifies and (self._task == params.RANK or not outputs.ranks(model.loss))

    def _become(self, model: Model) -> Self:
        settable = self.model_settings()  # a file has no say in where or how the work is run
        saved = {
            name: value
            for name, value in model.params.items()
            if name in settable and value not in outputs.CUSTOM_LOSSES
        }
        if saved:  # then all are the file's, so that none that was given here contradicts them
            saved = params.Params(loss_function=self.loss_function).model_settings() | saved
        saved["use_best_model"] = None  # a later fit may have no eval set
        self.__dict__.update(overruled(saved), **saved, _model=model)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has none of our insides: the model goes as its .zbm file, and marked defaults are left out."""
        state = {name: value for name, value in vars(self).items() if not isinstance(value, params.LeftOut)}
        state.pop("_report", None)
        if self.is_fitted():
            zbm.write(self._model, file := io.BytesIO())
            state["_model"] = file.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(content := state.get("_model"), bytes):
            self._model = zbm.read(io.BytesIO(content))

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_() if self.is_fitted() else estimator_html_repr(self)

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        """scikit-learn defines this, and a notebook prefers it to `_repr_html_`."""
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
