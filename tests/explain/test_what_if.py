"""Statistics by a feature's bins, rows swept through them, and the influence of training rows."""

import catboost
import dask.dataframe as dd
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import estimator, features, raw, table

FRAME = table("RMSE", 600, categories=True)
X, Y = features(FRAME), FRAME["y"]
NUMBERS = X.drop(columns=["a", "b", "c"])
PLAIN = {"iterations": 8, "learning_rate": 0.3, "depth": 3, "bootstrap_type": "No", "random_strength": 0, "verbose": 0}


def theirs_and_ours(tmp_path, rows, **params):
    theirs = catboost.CatBoostRegressor(**PLAIN | params, allow_writing_files=False).fit(rows, Y)
    theirs.save_model(str(tmp_path / "model.cbm"))
    return theirs, zb.load_model(tmp_path / "model.cbm")


def test_feature_statistics_beside_catboosts(tmp_path):
    rows = X.drop(columns=["b", "c"])
    theirs, ours = theirs_and_ours(tmp_path, rows, cat_features=["a"], one_hot_max_size=20, iterations=30)
    expected, found = (model.calc_feature_statistics(rows, Y, plot=False) for model in (theirs, ours))
    assert list(found) == list(expected)
    for name in "f0", "f1", "f2":
        filled = expected[name]["objects_per_bin"] > 0
        assert filled.sum() > 2
        for key in "borders", "binarized_feature", "objects_per_bin":
            assert_array_equal(found[name][key], expected[name][key])
        for key in "mean_target", "mean_prediction", "predictions_on_varying_feature":
            assert_allclose(found[name][key][filled], expected[name][key][filled], atol=1e-5)


@pytest.mark.parametrize("shape", [{}, {"max_leaves": 8, "grow_policy": "Lossguide", "numeric_combinations": 2}])
def test_feature_statistics_of_any_model_and_table(shape, tmp_path):
    model, levels = estimator(**shape).fit(X, Y), [X["b"].iloc[0], "unheard of"]
    pool = zb.Pool(dd.from_pandas(FRAME, 3), "y", weight="w")
    found = model.calc_feature_statistics(pool, None, ["b", 1], cat_feature_values={"b": levels}, plot=False)
    chosen, weighted = X["b"] == levels[0], FRAME["w"] > 0
    assert_array_equal(found["b"]["binarized_feature"].compute(), np.where(chosen, 0, 2))
    assert found["b"]["objects_per_bin"].tolist() == [(chosen & weighted).sum(), 0]
    assert_allclose(found["b"]["mean_target"], [np.average(Y[chosen], weights=FRAME["w"][chosen]), np.nan], 1e-6)
    for key, values in ("b", levels), (1, [*found[1]["borders"], np.inf]):
        changed = [X.assign(**{"b" if key == "b" else "f1": value}) for value in values]
        means = [np.average(raw(model, rows), weights=FRAME["w"]) for rows in changed]
        assert_allclose(found[key]["predictions_on_varying_feature"], means, 1e-6)
    stored = zb.quantize(FRAME, tmp_path / "pool.zarr", label="y", features=list(X))
    both = [model.calc_feature_statistics(rows, None, "f1", plot=False) for rows in (stored, zb.Pool(X, Y))]
    for key, values in both[0].items():
        assert_array_equal(values, both[1][key])


def test_an_empty_level_is_shown_as_it_is_and_not_as_its_hash(tmp_path):
    frame = FRAME[["f0", "y"]].assign(shop=np.where(Y.gt(Y.median()), "", "north"))
    model = estimator(iterations=2).fit(frame, "y")
    for pool in zb.Pool(frame, "y"), zb.quantize(frame, tmp_path / "pool.zarr", label="y"):
        assert set(model.actual_vs_expected(pool, by="shop").index) == {"", "north"}


def test_prediction_diff_beside_catboosts(tmp_path):
    theirs, ours = theirs_and_ours(tmp_path, NUMBERS, depth=1, iterations=40)  # it adds up a tree's splits one by one
    expected = theirs.get_feature_importance(NUMBERS.iloc[[3, 8]], "PredictionDiff")
    assert np.count_nonzero(expected) > 1
    assert_allclose(ours.get_feature_importance(NUMBERS.iloc[[3, 8]], zb.EFstrType.PredictionDiff), expected, atol=1e-9)


def test_sweeps_are_the_predictions_of_changed_rows():
    matplotlib.use("agg")
    model = estimator(iterations=30).fit(X, Y)
    two = X.iloc[[3, int(np.argmax(X["a"] != X["a"].iloc[3]))]]
    curves, [figure] = model.plot_predictions(dd.from_pandas(two.reset_index(drop=True), 2), ["f0"])
    values = [*model.calc_feature_statistics(X, Y, "f0")["borders"], np.inf]
    changed = np.array([raw(model, two.assign(f0=value)) for value in values]).T
    assert_array_equal([of_row[0] for of_row in curves], changed)
    assert [line.get_ydata()[line.get_markevery()[0]] for line in figure.axes[0].lines] == raw(model, two).tolist()
    assert "towards" in model.plot_feature_importance(two, "PredictionDiff").axes[0].get_xlabel()
    pyplot.close("all")
    own, reach = raw(model, two), model.get_feature_importance(two, "PredictionDiff")
    towards = np.sign(own[::-1] - own)
    assert reach[0] == pytest.approx(((changed - own[:, None]) * towards[:, None]).max(axis=1).sum())
    swapped = raw(model, two.assign(a=two["a"].to_numpy()[::-1]))
    assert reach[6] == pytest.approx(np.maximum((swapped - own) * towards, 0).sum()) and (swapped != own).any()


def test_object_importance_beside_catboosts():
    learn, judged = (NUMBERS[:500], Y[:500]), (NUMBERS[500:], Y[500:])
    plain = PLAIN | {"boost_from_average": False}  # CatBoost leaves the bias out of the judged rows' scores
    theirs = catboost.CatBoostRegressor(**plain, allow_writing_files=False).fit(*learn)
    ours = zb.ZarrBoostRegressor(**plain).fit(*learn)
    for asked in {}, {"top_size": 7, "importance_values_sign": "Positive"}:
        expected = theirs.get_object_importance(catboost.Pool(*judged), catboost.Pool(*learn), **asked)
        rows, values = ours.get_object_importance(zb.Pool(*judged), zb.Pool(*learn), **asked)
        assert rows[:7] == expected[0][:7]
        assert_allclose(np.sort(values), np.sort(expected[1]), atol=1e-7)


def test_object_importance_finds_wrong_labels_in_any_table():
    frame = table("Logloss", 3000, categories=True)
    learn, wrong = frame[:2000].copy(), np.arange(0, 2000, 10)
    learn.loc[wrong, "y"] = 1 - learn["y"][wrong]
    roles = {"label": "y", "weight": "w", "features": list(X)}
    model, judged = estimator("Logloss", iterations=30).fit(zb.Pool(learn, **roles)), zb.Pool(frame[2000:], **roles)
    rows, values = model.get_object_importance(judged, zb.Pool(learn, **roles), importance_values_sign="Positive")
    assert np.isin(rows[:100], wrong).mean() > 0.3  # of 0.1 by chance
    divided = zb.Pool(dd.from_pandas(learn, 7), **roles)
    assert model.get_object_importance(judged, divided, 50, importance_values_sign="Positive") == (
        rows[:50],
        values[:50],
    )
    with pytest.raises(zb.InputError, match="Pass the training rows"):
        model.get_object_importance(judged, judged)


def test_what_cannot_be_analysed_is_refused(tmp_path):
    model, pool = estimator().fit(X, Y), zb.Pool(X, Y)
    stopped_early = estimator(iterations=500, early_stopping_rounds=1).fit(X, Y, init_model=model, eval_set=(X, -Y))
    for call, cause in (
        (lambda: model.get_feature_importance(X[:3], "PredictionDiff"), "two rows"),
        (lambda: model.plot_predictions(X[:2], ["a"], plot=False), "is a category"),
        (lambda: model.calc_feature_statistics(X, Y, "a", cat_feature_values=["x", "x"]), "each once"),
        (lambda: model.calc_feature_statistics(X, Y, "f0", cat_feature_values=["x"]), "for categories"),
        (lambda: model.get_object_importance(pool, pool, type="PerObject"), "'Average'"),
        (lambda: estimator("MAE").fit(X, Y).get_object_importance(pool, pool), "smooth"),
        (lambda: estimator().fit(X, Y, init_model=model).get_object_importance(pool, pool), "continued"),
        (lambda: stopped_early.get_object_importance(pool, pool), "continued"),
    ):
        with pytest.raises(zb.InputError, match=cause):
            call()


def test_shap_values_add_up_for_rows_without_weight_in_leaves_without_any():
    model = estimator().fit(NUMBERS, Y)
    for tree in model._model.trees:
        tree.weights[::2] = 0
    values = model.get_feature_importance(zb.Pool(NUMBERS, weight=np.arange(600) < 20), "ShapValues")
    assert_allclose(values.sum(axis=1), model.predict(NUMBERS), atol=1e-9)
