"""The estimators' methods that choose parameters or features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from zarrboost.api.aliases import logging_to_streams, require_shap_calc_type
from zarrboost.api.estimator import Estimator

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Tuning(Estimator):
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
            cv,
            partition_random_seed,
            calc_cv_statistics,
            search_by_train_test_split,
            refit,
            shuffle,
            stratified,
            train_size,
            verbose,
            plot,
            halving,
            type,
        )
        return searching.search(self, searching.on_grid(param_grid), X, y, how)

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
        """Like `grid_search`, for candidates that are drawn at random.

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
            cv,
            partition_random_seed,
            calc_cv_statistics,
            search_by_train_test_split,
            refit,
            shuffle,
            stratified,
            train_size,
            verbose,
            plot,
            halving,
            type,
        )
        return searching.search(
            self, searching.drawn(self, param_distributions, n_iter, partition_random_seed), X, y, how
        )

    @logging_to_streams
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
        from zarrboost.api import selecting

        require_shap_calc_type(shap_calc_type)
        settings = self._settings(verbose=verbose, logging_level=logging_level)
        asked = selecting.Asked(features_for_select, num_features_to_select, algorithm, steps, train_final_model, plot)
        return selecting.select_features(self, X, y, eval_set, settings, asked)
