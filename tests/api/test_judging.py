"""Stages, diagnostics, calibration and the record of a model's making."""

import dask
import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import zarrboost as zb
from support import estimator, features, fitted, raw, table
from zarrboost.apply.forest import Forest


def test_stages_have_the_bits_of_predictions_and_apply_each_tree_once(monkeypatch):
    frame, applied, add = table("MultiClass", categories=True), [], Forest.add_leaf_values
    model = fitted("MultiClass", frame)
    expected = [model.predict_proba(frame, 1, end) for end in (4, 7, 8)]
    monkeypatch.setattr(
        Forest,
        "add_leaf_values",
        lambda self, *rest: applied.append(len(self.trees) * len(rest[1])) or add(self, *rest),
    )
    assert_array_equal(list(model.staged_predict_proba(frame, 1, eval_period=3)), expected)
    assert_array_equal(dask.compute(*model.staged_predict(dd.from_pandas(frame, 3), "Probability", 1, 0, 3)), expected)
    assert sum(applied) == 2 * 7 * len(frame)
    assert list(model.staged_predict(frame.iloc[5]))[-1] == model.predict(frame)[5]


def test_stages_on_a_grid():
    grid = table()[:600].assign(x=np.arange(600) // 20, t=np.arange(600) % 20).set_index(["x", "t"]).to_xarray()
    model = estimator().fit(zb.Pool(grid, "y", features=["f0", "f2"]))
    assert next(model.staged_predict(grid, eval_period=5)).identical(model.predict(grid, ntree_end=5))


def test_the_roc_curve_and_the_confusion_matrix():
    frame = table("Logloss")
    model = fitted("Logloss", frame, class_weights=[1, 3])
    pool, shares = zb.Pool(dd.from_pandas(frame, 3), "y", weight="w"), model.predict_proba(frame)[:, 1]
    curve, (fpr, tpr, _) = (
        model.roc_curve(pool),
        metrics.roc_curve(frame["y"], shares, sample_weight=frame["w"], drop_intermediate=False),
    )
    assert_allclose(curve[["fpr", "tpr"]].T, [fpr, tpr], atol=1e-6)
    point = curve.iloc[len(curve) // 2]
    model.set_probability_threshold(point["threshold"])
    matrix = model.confusion_matrix(pool)
    assert_allclose(matrix, metrics.confusion_matrix(frame["y"], model.predict(frame), sample_weight=frame["w"]), 1e-5)
    assert_allclose(matrix[1] / matrix.sum(axis=1), point[["fpr", "tpr"]], 1e-6)


def test_actual_against_expected():
    frame = table(categories=True)
    model = fitted("RMSE", frame)
    frame = frame.assign(expected=model.predict(frame), other=frame["a"] + "!")
    pool = zb.Pool(dd.from_pandas(frame, 3), "y", weight="w")
    for by in "a", "other":
        sums = frame[["y", "expected"]].mul(frame["w"], axis=0).assign(w=frame["w"]).groupby(frame[by]).sum()
        found = model.actual_vs_expected(pool, by=by).loc[sums.index]
        assert_allclose(found[["actual", "expected"]], sums[["y", "expected"]].div(sums["w"], axis=0), 1e-4)
    deciles = model.actual_vs_expected(pool)
    assert deciles["expected"].is_monotonic_increasing and deciles["rows"].sum() == (frame["w"] > 0).sum()
    assert_allclose(deciles["weight"], [frame["w"].sum() / 10] * 10, 0.15)
    by_number = model.actual_vs_expected(pool, by="f1", bins=4)
    assert len(by_number) == 5 and by_number.loc["missing", "weight"] == pytest.approx(
        frame["w"][frame["f1"].isna()].sum()
    )
    classes = estimator("MultiClass").fit(features(table("MultiClass")), table("MultiClass")["y"])
    with pytest.raises(zb.InputError, match="Give output"):
        classes.actual_vs_expected(table("MultiClass"), "y")
    assert (
        classes.actual_vs_expected(table("MultiClass"), "y", bins=1, output=3)["actual"].item()
        == (table("MultiClass")["y"] == 3).mean()
    )


@pytest.mark.parametrize("more", [{}, {"grow_policy": "Depthwise", "numeric_combinations": 4, "learning_rate": 0.7}])
def test_partial_dependence(more):
    frame = table("Logloss", categories=True)
    model = fitted("Logloss", frame, **more)
    found = model.partial_dependence(zb.Pool(frame, weight="w"), ["f4", "a"], grid_size=3)["prediction"]
    for (number, level), mean in found.items():
        assert mean == pytest.approx(
            np.average(model.predict_proba(frame.assign(f4=number, a=level))[:, 1], weights=frame["w"])
        )
    assert len(found) == 9 and found.nunique() > 3


def test_each_has_a_picture():
    matplotlib.use("agg"), pyplot.close("all")
    frame = table("Logloss", categories=True).drop(columns="w").rename(columns={"a": "$a^$"})
    model, pool = estimator("Logloss"), zb.Pool(frame, "y")
    model.grid_search({"depth": [1, 2]}, pool, cv=2, plot=True)
    (
        model.roc_curve(pool, plot=True),
        model.confusion_matrix(pool, plot=True),
        model.eval_metrics(pool, "AUC", plot=True),
    )
    model.actual_vs_expected(pool, by="$a^$", plot=True)
    for chosen in "f0", "$a^$", ["f0", "c"]:
        model.partial_dependence(pool, chosen, plot=True)
    model.select_features(pool, num_features_to_select=7, steps=1, plot=True)
    assert len(pyplot.get_fignums()) == 9
    for number in pyplot.get_fignums():
        (figure := pyplot.figure(number)).canvas.draw()
        assert figure.axes[0].has_data() and figure.axes[0].get_xlabel()
    assert model.actual_vs_expected(zb.Pool(frame, "y", weight=np.zeros(len(frame))), plot=True).empty
    pyplot.close("all")


def test_calibration_is_a_logistic_regression_on_the_scores(tmp_path):
    model, held_out = fitted("Logloss", table("Logloss"), class_weights=[1, 5]), table("Logloss", seed=1)
    scores = raw(model, held_out)[:, None]
    reference = LogisticRegression(C=1e12, tol=1e-12).fit(
        scores, held_out["y"], sample_weight=held_out["w"].astype(float)
    )
    model.calibrate(zb.Pool(dd.from_pandas(held_out, 3), "y", weight="w")).save_model(tmp_path / "model.json")
    for twin in model, zb.load_model(tmp_path / "model.json"):
        assert_allclose(twin.predict_proba(held_out), reference.predict_proba(scores), atol=1e-5)
    assert model.get_scale_and_bias() == pytest.approx((reference.coef_.item(), reference.intercept_.item()), 1e-4)
    assert_allclose(model.get_feature_importance(held_out, "ShapValues").sum(axis=1), raw(model, held_out), atol=1e-9)
    with pytest.raises(zb.InputError, match="no better than a constant"):
        model.calibrate(zb.Pool(held_out, 1 - held_out["y"], weight="w"))


def test_calibration_of_classes_and_of_counts_out_of_fold():
    frame = table("MultiClass").drop(columns="w")
    model = estimator("MultiClass").fit(table("MultiClass", seed=1).drop(columns="w"), "y").calibrate(frame, "y")
    assert_allclose(model.predict_proba(frame).mean(axis=0), np.bincount(frame["y"]) / len(frame), atol=1e-5)
    pool = zb.Pool(frame.assign(offset=frame["f3"] / 5), "y", baseline="offset")
    model = estimator("Poisson", learning_rate=0.05).fit(pool)
    before = model.eval_metrics(pool, "Poisson")["Poisson"][-1]
    model.calibrate(pool, fold_count=3)
    assert model.get_scale_and_bias()[0] > 2 and model.eval_metrics(pool, "Poisson")["Poisson"][-1] < before - 0.03
    assert model.predict(pool).sum() == pytest.approx(frame["y"].sum(), rel=0.02)
    with pytest.raises(zb.InputError, match="cannot be calibrated"):
        estimator("MAE").fit(frame, "y").calibrate(frame, "y")


def test_shap_values_keep_columns():
    frame = table().assign(id=range(3000))
    model = estimator().fit(zb.Pool(frame, "y", features=["f0", "f1"]))
    found = model.get_feature_importance(dd.from_pandas(frame, 2), "ShapValues", keep=["id"]).compute()
    assert_array_equal(found, np.c_[frame["id"], model.get_feature_importance(frame, "ShapValues")])


def test_the_record_follows_the_rows_alone(tmp_path):
    frame = table(categories=True)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = fitted("RMSE", frame)
    record = dict(model.get_metadata())
    assert (record["zarrboost_version"], record["training_rows"]) == (zb.__version__, str((frame["w"] > 0).sum()))
    assert fitted("RMSE", tmp_path / "rows.csv", depth=2, random_seed=4).get_metadata() == record
    for column, value in ("y", 9), ("a", "other"), ("f0", 9), ("w", 9):
        changed = frame.copy()
        changed.loc[7, column] = value
        assert fitted("RMSE", changed, iterations=1).get_metadata()["training_digest"] != record["training_digest"]
    model.get_metadata()["owner"] = "pricing"
    model.copy().get_metadata()["owner"] = "nobody"
    model.shrink(3), model.save_model(tmp_path / "model.zbm")
    assert zb.Predictor.load(tmp_path / "model.zbm").get_metadata() == record | {"owner": "pricing"}
    with pytest.raises(zb.InputError, match="holds text"):
        model.get_metadata()["rows"] = pd.NA
