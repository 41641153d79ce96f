"""The base of all estimators, with every method that they share, in sections by topic.

A method checks its arguments and hands the work to modules that it imports when it is called, so that opening a model
loads neither the trainer, nor the kernels, nor matplotlib.
"""

from __future__ import annotations

import copy
import inspect
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags, estimator_html_repr

from zarrboost import input_warnings, params
from zarrboost.api.catboost.keywords import applying, logging_to_streams
from zarrboost.api.catboost.names import LACKING, OF_FIT, for_one_fit, overruled, require_shap_calc_type
from zarrboost.api.constructor import Constructor
from zarrboost.arrays import Array
from zarrboost.display import Summary
from zarrboost.documents import Document
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.model import outputs
from zarrboost.model.ensemble import History, Model
from zarrboost.model.formats import zbm
from zarrboost.model.metadata import Metadata
from zarrboost.param_rules import COLUMNS, Columns, Path, choice, whole
from zarrboost.params import clean
from zarrboost.store.location import Location, StorageOptions
from zarrboost.store.models import model_output, read_model, write_model

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from zarrboost.api.searching import Found, How
    from zarrboost.apply.applier import Applier
    from zarrboost.engine.rounds import Report
    from zarrboost.explain.drift import Drift
    from zarrboost.jobs.fit import Outcome
    from zarrboost.plots.curves import LiveCurves
    from zarrboost.pool.pool import Pool
    from zarrboost.train.monitoring.monitor import Callback

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Estimator(Constructor):
    """An estimator holds its parameters as they were given and, once it is fitted or loaded, a model."""

    _task: ClassVar[str]
    _usual_type: ClassVar[str | None] = None  # of prediction, if not the loss's
    _model: Model
    _report: Report  # of the last fit in this process

    # Parameters

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Each replaces what was given earlier under any of its other names.

        Parameters
        ----------
        **params
            As for the constructor.

        Examples
        --------
        >>> import zarrboost as zb
        >>> zb.ZarrBoostRegressor(random_seed=1).set_params(random_state=2)
        ZarrBoostRegressor(random_state=2)
        """
        settable = self.get_params(deep=False)
        return super().set_params(
            **{name: value for name, value in overruled(params).items() if name in settable}, **params
        )

    def get_param(self, key: str) -> Any:
        """Give one parameter as it was given, or None for an unknown name."""
        return vars(self).get(key)

    def get_all_params(self) -> dict[str, Any]:
        """Give the parameters of the fitted model, with the defaults that were worked out."""
        return dict(self._require_model().params)

    # Training, and choosing parameters or features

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
        from zarrboost.jobs.fit import fit
        from zarrboost.pool.pool import as_pool, eval_pools

        params.refuse_unknown(catboost_names, [*OF_FIT, *inspect.signature(Estimator.fit).parameters], LACKING)
        settings = self._settings(
            early_stopping_rounds=early_stopping_rounds,
            use_best_model=use_best_model,
            verbose=verbose,
            logging_level=logging_level,
            **catboost_names,
        )
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. It is read as one."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        pool = as_pool(
            X,
            label=y,
            cat_features=cat_features,
            weight=sample_weight,
            group_id=group_id,
            group_weight=group_weight,
            baseline=baseline,
            storage_options=storage_options,
        )
        earlier = init_model._require_model() if isinstance(init_model, Estimator) else init_model
        if not isinstance(earlier, Model | None):
            earlier = read_model(Location.of(earlier, pool.storage_options))
        live = live_curves(plot)
        outcome = fit(pool, eval_pools(eval_set, pool), settings, self._task, [*(callbacks or ()), *live], earlier)
        self._adopt(outcome)
        outcome.settle()
        for curves in live:
            curves.show(outcome.model.history, outcome.model.best_iteration)
        return self

    @logging_to_streams
    def grid_search(
        self,
        param_grid: Grid,
        X: Any,
        y: Any = None,
        cv: Any = 3,
        partition_random_seed: int = 0,
        calc_cv_statistics: bool = True,
        search_by_train_test_split: bool = False,
        refit: bool = True,
        shuffle: bool = True,
        stratified: bool | None = None,
        train_size: float = 0.8,
        verbose: bool | int | None = None,
        plot: bool = False,
        *,
        halving: bool = False,
        type: str | None = None,
    ) -> dict[str, Any]:
        """Try every combination of some parameters' values, take on the best, and fit with it.

        A candidate's score is its `eval_metric` on held-out rows after its last tree, or with early stopping its best.
        If candidates weigh the classes differently, it leaves the class weights out.
        Candidates share the loaded rows, and with `checkpoint_dir` the same search resumes.

        Parameters
        ----------
        param_grid
            A list of values for each parameter, or several such grids.
        X, y
            As for `fit`.
        cv
            The number of folds, or anything that `zarrboost.cv` takes as `folds`.
        partition_random_seed, shuffle, stratified, type
            As for `zarrboost.cv`.
        search_by_train_test_split, train_size, calc_cv_statistics
            Compare on one split with this share of training rows, and then cross-validate the best if asked.
        refit
            Fit on all rows with the best.
        verbose, plot
            In place of the estimator's own `verbose`; draw the candidates' scores.
        halving
            Start all with a few trees, and give the best third three times as many, until all are grown.

        Returns
        -------
        A dict of "params" and "cv_results", which has the best one's curves. Its attribute `candidates` is a DataFrame
        of them all, the best first.

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostRegressor(iterations=20, verbose=0)
        >>> model.grid_search({"learning_rate": [0.001, 0.3]}, [[x] for x in range(30)], range(1, 31))["params"]
        {'learning_rate': 0.3}
        """
        from zarrboost.api import searching

        how = searching.How(
            cv=cv,
            seed=partition_random_seed,
            cross_validates_best=calc_cv_statistics,
            by_one_split=search_by_train_test_split,
            refit=refit,
            shuffle=shuffle,
            stratified=stratified,
            train_size=train_size,
            verbose=verbose,
            plot=plot,
            halving=halving,
            type=type,
        )
        return self._search(searching.on_grid(param_grid), X, y, how)

    @logging_to_streams
    def randomized_search(
        self,
        param_distributions: Grid,
        X: Any,
        y: Any = None,
        cv: Any = 3,
        n_iter: int = 10,
        partition_random_seed: int = 0,
        calc_cv_statistics: bool = True,
        search_by_train_test_split: bool = False,
        refit: bool = True,
        shuffle: bool = True,
        stratified: bool | None = None,
        train_size: float = 0.8,
        verbose: bool | int | None = None,
        plot: bool = False,
        *,
        halving: bool = False,
        type: str | None = None,
    ) -> dict[str, Any]:
        """Search as `grid_search` does, among candidates that are drawn at random.

        Parameters
        ----------
        param_distributions
            For each parameter a list of values, or a distribution with `rvs`, such as SciPy's.
        n_iter, partition_random_seed
            The number of draws, and their seed, which is also that of the folds.
        X, y, cv, calc_cv_statistics, search_by_train_test_split, refit, shuffle, stratified, train_size
            As for `grid_search`.
        verbose, plot, halving, type
            Likewise.

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostRegressor(iterations=5, verbose=0)
        >>> found = model.randomized_search({"depth": range(1, 7)}, [[x] for x in range(30)], range(1, 31), n_iter=2)
        >>> len(found.candidates)
        2
        """
        from zarrboost.api import searching

        how = searching.How(
            cv=cv,
            seed=partition_random_seed,
            cross_validates_best=calc_cv_statistics,
            by_one_split=search_by_train_test_split,
            refit=refit,
            shuffle=shuffle,
            stratified=stratified,
            train_size=train_size,
            verbose=verbose,
            plot=plot,
            halving=halving,
            type=type,
        )
        candidates = searching.drawn(self.get_params(deep=False), param_distributions, n_iter, partition_random_seed)
        return self._search(candidates, X, y, how)

    @logging_to_streams
    @input_warnings.job()
    def select_features(
        self,
        X: Any,
        y: Any = None,
        eval_set: Any = None,
        features_for_select: Any = None,
        num_features_to_select: int | None = None,
        algorithm: object = None,
        steps: int | None = None,
        shap_calc_type: object = None,
        train_final_model: bool = True,
        verbose: bool | int | None = None,
        logging_level: str | None = None,
        plot: bool = False,
    ) -> dict[str, Any]:
        """Fit, drop the least important features, and fit again, until so many are left.

        Parameters
        ----------
        X, y, verbose, logging_level
            As for `fit`.
        eval_set
            Rows on which the importances and the curve are taken, in place of the training rows.
        features_for_select
            Names or positions, or a text such as "0-9,12". All unless given. The others stay.
        num_features_to_select
            How many of those are kept.
        algorithm
            "RecursiveByShapValues" (the default: their mean size), "RecursiveByLossFunctionChange" or
            "RecursiveByPredictionValuesChange".
        steps
            The rounds of dropping, each with a fit. 3 unless given.
        shap_calc_type
            "Regular", or CatBoost's "Approximate" or "Exact", for which the same values are used.
        train_final_model
            Become the last model, and add the dropped features to `ignored_features`.
        plot
            Draw the curve.

        Returns
        -------
        A dict of "selected_features" and "eliminated_features" as positions, the same with "_names", and "loss_graph",
        which has the "loss_values" after each "removed_features_count".

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostRegressor(iterations=20, verbose=0)
        >>> found = model.select_features([[x % 2, x] for x in range(30)], range(1, 31), num_features_to_select=1)
        >>> found["selected_features"]
        [1]
        """
        from zarrboost.model_selection.selection import select
        from zarrboost.pool.pool import as_pool

        require_shap_calc_type(shap_calc_type)
        settings = self._settings(verbose=verbose, logging_level=logging_level)
        pool = as_pool(X, label=y)
        found, last, checkpointers = select(
            pool, eval_set, settings, self._task, features_for_select, num_features_to_select, algorithm, steps
        )
        if train_final_model:
            self.set_params(ignored_features=last.model.params.get("ignored_features"))._adopt(last)
        for checkpointer in checkpointers:
            checkpointer.discard()
        if plot:
            from zarrboost.plots.diagnostics import line

            metric = next(iter([*last.model.history.values()][-1]))
            graph = found["loss_graph"]
            line(graph["removed_features_count"], graph["loss_values"], "features removed", metric)
        return found

    # Predicting and scoring

    @applying
    @input_warnings.job()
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
        from zarrboost.apply.predictions import predictions
        from zarrboost.apply.results import results

        applier = self._applier(has_gpu_kernels=True).between(ntree_start, ntree_end)
        pool, is_one_row = self._rows(X, storage_options)
        found = results(*predictions(applier, pool, prediction_type or self._usual_type, kept_names(keep)), pool.data)
        if not is_one_row:
            return found
        return found.iloc[0] if keep else found[0]

    @applying
    @input_warnings.job()
    def staged_predict(
        self,
        data: Any,
        prediction_type: str | None = None,
        ntree_start: int = 0,
        ntree_end: int = 0,
        eval_period: int = 1,
        *,
        storage_options: StorageOptions = None,
    ) -> Iterator[Any]:
        """Predict after every `eval_period` trees and after the last, applying each tree once.

        Parameters
        ----------
        data, prediction_type, ntree_start, ntree_end, storage_options
            As for `predict`.
        eval_period
            The trees between two stages.

        Returns
        -------
        An iterator of predictions. Lazy ones share their tasks, so compute them together: `dask.compute(*stages)`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> len(list(model.staged_predict(X, eval_period=2)))
        3
        """
        from zarrboost.apply.stages import staged_predictions

        applier = self._applier(has_gpu_kernels=True).between(ntree_start, ntree_end)
        pool, is_one_row = self._rows(data, storage_options)
        period = clean("eval_period", eval_period, whole(1))
        stages = staged_predictions(applier, pool, prediction_type or self._usual_type, period)
        return (stage[0] for stage in stages) if is_one_row else stages

    @applying
    @input_warnings.job()
    def virtual_ensembles_predict(
        self,
        data: Any,
        prediction_type: str = "VirtEnsembles",
        ntree_end: int = 0,
        virtual_ensembles_count: int = 10,
        *,
        storage_options: StorageOptions = None,
    ) -> Any:
        """Estimate uncertainty from how the model changed over the later half of its trees.

        Parameters
        ----------
        data, ntree_end, storage_options
            As for `predict`.
        prediction_type
            "VirtEnsembles": (rows, ensembles, outputs) of raw scores, or of means and variances. "TotalUncertainty":
            columns of the mean and the knowledge uncertainty, with RMSEWithUncertainty also the data uncertainty; for
            classes, the data uncertainty and the total, as entropies.
        virtual_ensembles_count
            The points at which the model is taken.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(loss_function="RMSEWithUncertainty", iterations=20, verbose=0)
        >>> model.fit(X, [1, 2, 4]).virtual_ensembles_predict(X, "TotalUncertainty").shape
        (3, 3)
        """
        from zarrboost.apply.stages import virtual_ensembles

        applier = self._applier(has_gpu_kernels=True).between(0, ntree_end)
        count = clean("virtual_ensembles_count", virtual_ensembles_count, whole(1))
        return virtual_ensembles(applier, self._pool(data, storage_options), prediction_type, count)

    @applying
    @input_warnings.job()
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
        from zarrboost.apply.leaf_indexes import leaf_indexes

        applier = self._applier(has_gpu_kernels=True).between(ntree_start, ntree_end)
        return leaf_indexes(applier, self._pool(data, storage_options))

    @applying
    @input_warnings.job()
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
        from zarrboost.apply.evaluation import evaluate, stage_ends

        applier = self._applier().between(ntree_start, ntree_end)
        names = clean("custom_metric", metrics)
        period = clean("eval_period", eval_period, whole(1))
        curves = evaluate(applier, self._pool(data, storage_options), names, period, detailed=True)
        if plot:
            from zarrboost.plots.diagnostics import line

            for name, curve in curves.items():
                if "class" not in outputs.settings(name):
                    line(stage_ends(len(applier.forest.trees), period), curve, "trees", name)
        return curves

    @input_warnings.job()
    def actual_vs_expected(
        self,
        X: Any,
        y: Any = None,
        *,
        by: str | int | None = None,
        bins: int = 10,
        output: object = None,
        plot: bool = False,
        storage_options: StorageOptions = None,
    ) -> pd.DataFrame:
        """Compare the mean label with the mean prediction, or probability, in groups of rows.

        Parameters
        ----------
        X, y, storage_options
            As for `fit`.
        by
            A feature or another column, whose levels or quantiles make the groups. Unless given, the predictions' do.
        bins
            The number of quantiles, which have like weight.
        output
            For a model of several: a class, or else the position of a label or quantile.
        plot
            Draw it too.

        Returns
        -------
        For each group, its `rows`, `weight`, `actual`, `expected`, and the `ratio` of the two.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=50, verbose=0).fit(X, [1, 2, 4])
        >>> model.actual_vs_expected(X, [1, 2, 4], by=0)["actual"].tolist()
        [1.0, 2.0, 4.0]
        """
        from zarrboost.explain.diagnostics import actual_vs_expected

        n_bins = clean("bins", bins, whole(1, 1000))
        column = None if by is None else clean("by", [by], COLUMNS)[0]
        table = actual_vs_expected(self._applier(), self._pool(X, storage_options, label=y), column, n_bins, output)
        if plot:
            from zarrboost.plots import diagnostics

            diagnostics.actual_vs_expected(table)
        return table

    # Explaining

    def summary(self) -> Summary:
        """Describe the fitted model's size, scores and most important features, in a form to print."""
        from zarrboost.explain.summary import summarize

        return summarize(self._require_model(), type(self).__name__)

    @applying
    @input_warnings.job()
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
        from zarrboost.apply.results import frame_results, results
        from zarrboost.explain import importance

        require_shap_calc_type(shap_calc_type)
        applier = self._applier()
        kind = importance.importance_type(type)
        pool = None if data is None else self._pool(data, storage_options)
        if kind == "ShapValues":
            function, dataset = importance.shap_values(applier, pool, kept_names(keep))
            return (frame_results if prettified else results)(function, dataset, pool and pool.data)
        if keep:
            raise ParameterError(f"keep is for ShapValues, which have a row for each of the table's, and not {kind}.")
        values = importance.importances(applier, kind, pool)
        return importance.as_frame(applier.model, kind, values) if prettified else values

    @input_warnings.job()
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
        from zarrboost.explain.sample import shap_explanation

        return shap_explanation(self._applier(), self._pool(data, storage_options), max_rows)

    @input_warnings.job()
    def partial_dependence(
        self,
        data: Any,
        features: str | int | Sequence[str | int],
        *,
        grid_size: int = 20,
        max_rows: int = 10_000,
        prediction_type: str | None = None,
        output: object = None,
        plot: bool = False,
        storage_options: StorageOptions = None,
    ) -> pd.DataFrame:
        """Find the mean prediction, or probability, when every row is given the same value of a feature.

        Parameters
        ----------
        data, prediction_type, storage_options
            As for `predict`.
        features
            One or two, by name or position.
        grid_size
            The most values to try for each: a number's quantiles, or a category's commonest levels.
        max_rows
            About the most rows to average, which a hash picks.
        output, plot
            As for `actual_vs_expected`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=200, learning_rate=0.3, verbose=0).fit(X, [1, 2, 4])
        >>> model.partial_dependence(X, 0)["prediction"].round(1).to_dict()
        {0.5: 1.0, 1.5: 2.0, 2.5: 4.0}
        """
        from zarrboost.explain.dependence import partial_dependence

        applier = self._applier()
        pool = self._pool(data, storage_options)
        table = partial_dependence(applier, pool, features, grid_size, max_rows, prediction_type, output)
        if plot:
            from zarrboost.plots.diagnostics import dependence

            dependence(table)
        return table

    @applying
    @input_warnings.job()
    def calc_feature_statistics(
        self,
        data: Any,
        target: Any = None,
        feature: str | int | Sequence[str | int] | None = None,
        prediction_type: str | None = None,
        cat_feature_values: Any = None,
        plot: bool = True,
        *,
        max_rows: int = 10_000,
        output: object = None,
        storage_options: StorageOptions = None,
    ) -> dict[Any, Any]:
        """Compare labels and predictions in each of the model's bins of a feature, or in each level of a category.

        Parameters
        ----------
        data, target, storage_options
            As `X`, `y` and so on for `fit`.
        feature
            A name or position. For a list, or None for all, the result is a dict of results.
        cat_feature_values
            A category's levels, or a dict of them by feature. Unless given, the 255 commonest.
        prediction_type, max_rows, output, plot
            As for `partial_dependence`.

        Returns
        -------
        `borders` or `cat_values`; by bin `objects_per_bin`, `mean_target`, `mean_prediction` and the partial dependence
        `predictions_on_varying_feature`; and each row's bin, `binarized_feature`, which is lazy when `predict` is.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=50, verbose=0).fit(X, [1, 2, 4])
        >>> model.calc_feature_statistics(X, [1, 2, 4], 0, plot=False)["mean_target"]
        array([1., 2., 4.])
        """
        from zarrboost.explain.feature_statistics import feature_statistics

        applier = self._applier()
        pool = self._pool(data, storage_options, label=target)
        return feature_statistics(applier, pool, feature, cat_feature_values, max_rows, prediction_type, output, plot)

    @applying
    @logging_to_streams
    @input_warnings.job()
    def get_object_importance(
        self,
        pool: Any,
        train_pool: Any,
        top_size: int = -1,
        type: str = "Average",
        update_method: str = "SinglePoint",
        importance_values_sign: str = "All",
        *,
        storage_options: StorageOptions = None,
    ) -> tuple[list[int], list[float]]:
        """Find the training rows that most raise or lower the loss on other rows, such as those with wrong labels.

        Parameters
        ----------
        pool, train_pool
            Pools with labels: the rows whose mean loss counts, and those that the model was trained on.
        top_size
            The most rows to return, or -1 for all, which are then held in memory.
        type, update_method
            Only these values are supported. For the influences on one row, pass it alone as `pool`.
        importance_values_sign
            "Positive" for the rows that raise the loss, "Negative" for those that lower it, or "All".
        storage_options
            Passed to fsspec.

        Returns
        -------
        The rows' positions, and the loss's derivatives by their weights, the largest in size first.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0], [0], [0], [1], [1], [1]]
        >>> rows = zb.Pool(X, [0, 0, 9, 5, 5, 5])
        >>> model = zb.ZarrBoostRegressor(iterations=50, verbose=0).fit(rows)
        >>> model.get_object_importance(zb.Pool([[0], [1]], [0, 5]), rows, top_size=1)[0]
        [2]
        """
        from zarrboost.explain.influence import SIGNS, object_importance

        clean("type", type, choice("Average"))
        clean("update_method", update_method, choice("SinglePoint"))
        sign = clean("importance_values_sign", importance_values_sign, choice(*SIGNS))
        most = None if top_size == -1 else clean("top_size", top_size, whole(1))
        pools = self._pool(pool, storage_options), self._pool(train_pool, storage_options)
        rows, values = object_importance(self._applier(), *pools, most, sign)
        return rows.tolist(), values.tolist()

    @input_warnings.job()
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
        from zarrboost.apply.leaf_statistics import leaf_statistics

        applier = self._applier(has_gpu_kernels=True)
        return leaf_statistics(applier, self._pool(X, storage_options, label=y, weight=sample_weight))

    @input_warnings.job()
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
        from zarrboost.explain.drift import leaf_drift

        before = None if reference is None else self._pool(reference, storage_options)
        return leaf_drift(self._applier(), self._pool(data, storage_options), before)

    # Plotting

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
        from zarrboost.plots.curves import learning_curves

        model = self._require_model()
        return learning_curves(model.history, model.best_iteration, clean("custom_metric", metrics))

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
        from zarrboost.explain.importance import importance_type
        from zarrboost.plots import bars

        kind = importance_type(type)
        most = clean("max_features", max_features, whole(1))
        if kind == "ShapValues":
            raise ParameterError("ShapValues are one number per row and feature. Draw them with plot_shap_summary.")
        values = self.get_feature_importance(data, kind, storage_options=storage_options)
        return bars.importances(self.feature_names_, kind, values, most)

    @input_warnings.job()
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
        from zarrboost.explain.sample import explained_sample
        from zarrboost.plots import shap

        model = self._require_model()
        most = clean("max_features", max_features, whole(1))
        if output is not None and output not in model.outputs:
            raise ParameterError(
                f"output={output!r} is not among the model's outputs, which are {shorten(model.outputs)}."
            )
        values, features, n_rows = explained_sample(self._applier(), self._pool(data, storage_options), max_rows)
        return shap.summary(model, values[:, :, :-1], features, n_rows, output, most)

    def plot_partial_dependence(self, data: Any, features: Any, plot: bool = True) -> tuple[Array, Any]:
        """Draw `partial_dependence` of the raw score.

        Parameters
        ----------
        data, features, plot
            As for `partial_dependence`.

        Returns
        -------
        The means, and the figure if there is one.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, verbose=0).fit(X, [1, 2, 4])
        >>> means, figure = model.plot_partial_dependence(X, 0)
        """
        table = self.partial_dependence(data, features, prediction_type="RawFormulaVal")
        means = table["prediction"] if table.index.nlevels == 1 else table["prediction"].unstack(sort=False)
        if not plot:
            return means.to_numpy(), None
        from zarrboost.plots.diagnostics import dependence

        return means.to_numpy(), dependence(table)

    @applying
    @input_warnings.job()
    def plot_predictions(
        self,
        data: Any,
        features_to_change: Any,
        plot: bool = True,
        *,
        prediction_type: str | None = None,
        output: object = None,
        storage_options: StorageOptions = None,
    ) -> tuple[list[dict[int, list[float]]], list[Any]]:
        """Draw how the predictions of a few rows change as a numeric feature passes through the model's bins.

        Parameters
        ----------
        data, storage_options
            As for `predict`, with at most 1,000 rows.
        features_to_change
            Names or positions, each of which is changed by itself.
        plot, prediction_type, output
            As for `partial_dependence`.

        Returns
        -------
        For each row a dict, by the feature's position, of the predictions by bin. And any figures.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=50, verbose=0).fit(X, [1, 2, 4])
        >>> [of_row], figures = model.plot_predictions(X[:1], [0])
        >>> of_row[0] == model.predict(X).tolist()
        True
        """
        from zarrboost.explain.sweeps import sweep

        pool, _ = self._rows(data, storage_options)
        return sweep(self._applier(), pool, features_to_change, prediction_type, output, plot)

    @input_warnings.job()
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
        from zarrboost.apply.leaf_statistics import leaf_statistics
        from zarrboost.explain.sample import one_hot_texts
        from zarrboost.plots.tree import tree

        model = self._require_model()
        number = clean("tree_idx", tree_idx, whole(0, len(model.trees) - 1))
        if pool is None:
            return tree(model, number, None, {})
        applier = self._applier().between(number, number + 1)
        rows = self._pool(pool, storage_options)
        return tree(model, number, leaf_statistics(applier, rows), one_hot_texts(applier, rows, model.trees[number]))

    # Changing a fitted model without growing trees

    @input_warnings.job()
    def calibrate(
        self,
        X: Any,
        y: Any = None,
        *,
        folds: Any = None,
        fold_count: int | None = None,
        type: str | None = None,
        storage_options: StorageOptions = None,
    ) -> Self:
        """Fit the scale and bias to rows that the trees have not seen, by the model's loss and without class weights.

        Parameters
        ----------
        X, y, storage_options
            As for `fit`: held-out rows, or with folds the training rows.
        folds, fold_count, type
            As for `cv`. With any, a model is trained for each fold, and their out-of-fold scores are calibrated.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=200, learning_rate=0.3, verbose=0).fit(X, [1, 2, 4])
        >>> model.calibrate(X, [3, 5, 9]).predict(X).round(1)
        array([3., 5., 9.])
        """
        from zarrboost.api.calibrating import calibrated_on_held_out, calibrated_out_of_fold
        from zarrboost.model_selection.crossing import checked_folding

        applier = self._applier()
        pool = self._pool(X, storage_options, label=y)
        if folds is None and fold_count is None and type is None:
            self._model = calibrated_on_held_out(applier, pool)
        else:
            dealt = checked_folding(folds, fold_count, type, True, None, 0)
            self._model = calibrated_out_of_fold(applier, pool, dealt, self.get_params(deep=False), self._task)
        return self

    def shrink(self, ntree_end: int, ntree_start: int = 0) -> None:
        """Keep only some of the trees, so that the model predicts as that range did.

        Parameters
        ----------
        ntree_end, ntree_start
            As for `predict`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostRegressor(iterations=5, verbose=0).fit([[0.5], [1.5], [2.5]], [1, 2, 4])
        >>> model.shrink(2)
        >>> model.tree_count_
        2
        """
        self._model = self._require_model().between(ntree_start, ntree_end)

    def get_scale_and_bias(self) -> tuple[float, float | list[float]]:
        """Give the factor on the sum of the trees and the bias that is added to it, a list for several outputs."""
        model = self._require_model()
        return model.scale, model.bias.tolist() if model.dimensions > 1 else float(model.bias[0])

    def set_scale_and_bias(self, scale: float, bias: Any) -> None:
        """Replace what `get_scale_and_bias` gives. Every format saves them.

        Parameters
        ----------
        scale, bias
            Finite numbers. The bias may be a list with one for each output, or a dict or Series by their names.

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostRegressor(iterations=5, verbose=0).fit([[0.5], [1.5], [2.5]], [1, 2, 4])
        >>> model.set_scale_and_bias(0, 7)
        >>> model.predict([[1]]).tolist()
        [7.0]
        """
        model = self._require_model()
        names = list(map(str, model.targets or model.outputs))
        if hasattr(bias, "keys") and sorted(map(str, bias.keys())) == sorted(names):
            by_name = {str(name): value for name, value in bias.items()}
            bias = [by_name[name] for name in names]
        try:
            numbers = np.r_[float(scale), np.broadcast_to(np.array(bias, np.float64), model.dimensions)]
        except (TypeError, ValueError):
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all():
            raise ParameterError(
                f"scale must be a finite number and bias 1 or {model.dimensions} of them, not {scale!r} and {bias!r}."
            )
        self._model = replace(model, scale=float(numbers[0]), bias=numbers[1:])

    def get_metadata(self) -> Metadata:
        """Give the record of what made the model, as a mapping of texts. Entries that you add are saved with it."""
        return Metadata(self._require_model().metadata)

    # Saving and loading

    @input_warnings.job()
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
        model = self._require_model()
        output = model_output(Location.of(fname, storage_options), True, format)

        def level_texts() -> dict[int, set[str]]:
            from zarrboost.apply.levels import all_level_texts

            return all_level_texts(self._applier(), self._pool(pool, storage_options))

        write_model(model, output, format, None if pool is None else level_texts)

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

    def copy(self) -> Self:
        """Make another estimator with the same parameters and model."""
        return copy.deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        """Keep our insides out of a pickle: it has the parameters, and the model as its .zbm file."""
        state = dict(vars(self))
        state.pop("_report", None)
        if self.is_fitted():
            zbm.write(self._model, file := io.BytesIO())
            state["_model"] = file.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(content := state.get("_model"), bytes):
            self._model = zbm.read(io.BytesIO(content))

    # What a fitted model has

    def is_fitted(self) -> bool:
        """Tell whether there is a model, from `fit` or from a file."""
        return "_model" in vars(self)

    @property
    def tree_count_(self) -> int:
        """The number of trees in the fitted model."""
        return len(self._require_model().trees)

    @property
    def feature_names_(self) -> list[str]:
        """The names of the model's features, in their order."""
        return list(self._require_model().schema.names)

    @property
    def n_features_in_(self) -> int:
        """The number of the model's features."""
        return len(self._require_model().schema.names)

    @property
    def feature_names_in_(self) -> Array:
        """The features' names as scikit-learn has them, if the training table had names."""
        if not self._require_model().schema.named:
            raise AttributeError("The model was trained on features without names.")
        return np.array(self.feature_names_, object)

    @property
    def target_names_(self) -> list[str] | None:
        """The names of several labels, if they had any."""
        return list(self._require_model().targets) or None

    @property
    def feature_importances_(self) -> Array:
        """The features' importances by PredictionValuesChange, which sum to 100."""
        return self.get_feature_importance()

    @property
    def learning_rate_(self) -> float | None:
        """The learning rate that was used, or None if the model does not record one."""
        return self._require_model().params.get("learning_rate")

    @property
    def random_seed_(self) -> int | None:
        """The seed that was used, or None if the model does not record one."""
        return self._require_model().params.get("random_seed")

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

    def get_best_iteration(self) -> int | None:
        """Give the tree after which the last eval set scored best, as `best_iteration_` does."""
        return self.best_iteration_

    def get_best_score(self) -> dict[str, dict[str, float]]:
        """Give each metric's best value by data set, as `best_score_` does."""
        return self.best_score_

    def get_evals_result(self) -> History:
        """Give each metric after each tree by data set, as `evals_result_` does."""
        return self.evals_result_

    def get_cat_feature_indices(self) -> list[int]:
        """List the positions of the categories among the features."""
        return list(self._require_model().schema.categories)

    # What scikit-learn and notebooks ask for

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_() if self.is_fitted() else estimator_html_repr(self)

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        """Show our summary in a notebook, which would prefer scikit-learn's own bundle to `_repr_html_`."""
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    # Internals

    def _require_model(self) -> Model:
        if not self.is_fitted():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit, or use load_model.")
        return self._model

    def _settings(self, **of_this_fit: object) -> params.Params:
        return params.checked(for_one_fit(self.get_params(deep=False), of_this_fit))

    def _adopt(self, outcome: Outcome) -> None:
        self._model = outcome.model
        self._report = outcome.report

    @input_warnings.job()
    def _search(self, candidates: list[Document], table: object, label: object, how: How) -> Found:
        from zarrboost.api.searching import searched

        with searched(self.get_params(deep=False), self._task, candidates, table, label, how) as (found, refit):
            if refit:
                self.set_params(**found.settings)._adopt(refit)
        return found

    def _applier(self, has_gpu_kernels: bool = False) -> Applier:
        from zarrboost.apply.applier import Applier
        from zarrboost.engine.current import current_executor

        device = (self.task_type, self.devices) if has_gpu_kernels else ()
        return Applier.of(self._require_model(), current_executor(self.thread_count, self.memory_limit, *device))

    @staticmethod
    def _pool(table: object, storage_options: StorageOptions, **roles: object) -> Pool:
        from zarrboost.pool.pool import as_pool

        return as_pool(table, storage_options=storage_options, **roles)

    def _rows(self, given: object, storage_options: StorageOptions) -> tuple[Pool, bool]:
        """Make a pool of a table or of one flat row, and tell whether it was one row."""
        from zarrboost.api.one_row import as_one_row

        row = as_one_row(given, self._require_model().schema)
        return self._pool(given if row is None else row, storage_options), row is not None

    def _suits(self, model: Model) -> bool:
        classifies = outputs.classifies(model) == (self._task == params.CLASSIFY)
        return classifies and (self._task == params.RANK or not outputs.ranks(model.loss))

    def _become(self, model: Model) -> Self:
        """Take on a model and the parameters that decided it. A file has no say in where or how the work is run."""
        saved = {
            name: value
            for name, value in model.params.items()
            if name in params.MODEL_SETTINGS and value not in outputs.CUSTOM_LOSSES
        }
        if saved:  # then all are the file's, so that none that was given here contradicts them
            defaults = {name: params.CONSTRUCTOR_DEFAULTS[name] for name in params.MODEL_SETTINGS}
            saved = defaults | {"loss_function": self.loss_function} | saved
        saved["use_best_model"] = None  # a later fit may have no eval set
        self.__dict__.update(overruled(saved), **saved, _model=model)
        return self


def kept_names(keep: Sequence[str] | None) -> list[str]:
    return [keep] if isinstance(keep, str) else list(keep or ())


def live_curves(plot: bool | None) -> list[LiveCurves]:
    """Make the callbacks that draw the learning curves, if `plot` asks for them."""
    if not plot:
        return []
    from zarrboost.plots.curves import LiveCurves

    return [LiveCurves()]
