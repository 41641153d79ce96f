"""A model finds its baseline, its weights and its labels by their names in every call."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import estimator, raw

ROLES = {"weight": "w", "baseline": "offset"}


def rows(seed=0, n_rows=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.random((n_rows, 4)), columns=["offset", "a", "w", "b"])
    return frame.assign(y=frame["offset"] + frame["a"] + frame["w"] * frame["b"] + rng.normal(0, 0.3, n_rows))


@pytest.fixture(scope="module")
def model():
    return estimator().fit(zb.Pool(rows(), "y", **ROLES))


CALLS = {
    "predict": lambda model, pool: model.predict(pool),
    "raw scores": raw,
    "stages": lambda model, pool: list(model.staged_predict(pool)),
    "ensembles": lambda model, pool: model.virtual_ensembles_predict(pool, virtual_ensembles_count=2),
    "score": lambda model, pool: model.score(pool),
    "metrics": lambda model, pool: model.eval_metrics(pool, "RMSE")["RMSE"],
    "eval set": lambda _, pool: (
        estimator().fit(zb.Pool(rows(), "y", **ROLES), eval_set=pool).evals_result_["validation"]["RMSE"]
    ),
    "calibration": lambda model, pool: model.copy().calibrate(pool).get_scale_and_bias(),
    "calibration by folds": lambda model, pool: model.copy().calibrate(pool, fold_count=2).get_scale_and_bias(),
    "continuing": lambda model, pool: estimator().fit(pool, init_model=model).predict(rows()),
    "SHAP": lambda model, pool: model.get_feature_importance(pool, "ShapValues"),
    "loss change": lambda model, pool: model.get_feature_importance(pool, "LossFunctionChange"),
    "dependence": lambda model, pool: model.partial_dependence(pool, "a"),
    "actual and expected": lambda model, pool: model.actual_vs_expected(pool),
    "leaves": lambda model, pool: model.leaf_statistics(pool),
    "drift": lambda model, pool: model.leaf_drift(pool).score,
}


@pytest.mark.parametrize("call", CALLS)
def test_every_call_finds_the_columns(model, call):
    later = rows(1).assign(w=lambda own: own["a"] ** 4)
    found, told = (CALLS[call](model, zb.Pool(later, "y", **roles)) for roles in ({}, ROLES))
    assert_array_equal(found, told)
    unweighted = CALLS[call](model, zb.Pool(later.drop(columns="w"), "y"))
    assert_array_equal(CALLS[call](model, zb.Pool(later, "y", weight=False)), unweighted)
    if call not in ("raw scores", "leaves", "drift"):
        with pytest.raises(zb.InputError, match="baseline 'offset'"):
            CALLS[call](model, zb.Pool(later.drop(columns="offset"), "y"))


def test_users_may_add_the_baseline_themselves(model, tmp_path):
    later = rows(1)
    bare, whole = later[["a", "b"]], model.predict(later)
    stored = zb.quantize(rows(), tmp_path / "pool.zarr", label="y", **ROLES)
    assert_allclose(raw(model, bare) + later["offset"], whole)
    assert_array_equal(list(model.staged_predict(bare, "RawFormulaVal"))[-1], raw(model, bare))
    assert_array_equal(model.predict(zb.Pool(later, baseline=False)), raw(model, bare))
    assert_array_equal(model.predict(zb.Pool(stored, baseline=False)), raw(model, rows()[["a", "b"]]))
    assert_array_equal(model.predict(zb.Pool(later, baseline=np.zeros(400))), raw(model, bare))
    assert model.predict(later.iloc[0].to_dict()) == whole[0]
    with pytest.raises(zb.InputError, match="baseline=False"):
        zb.ZarrBoost({"iterations": 2, "verbose": 0}).fit(rows(), "y", baseline="offset").predict(bare.assign(w=1))


def test_a_baseline_that_was_an_array_or_a_bin_is_not_made_up(model, tmp_path):
    frame = rows()
    with pytest.raises(zb.InputError, match="an array as its baseline"):
        estimator().fit(frame[["a"]], frame["y"], baseline=frame["offset"]).predict(frame)
    with pytest.raises(zb.InputError, match="'offset', which this stored pool lacks"):
        model.predict(zb.quantize(frame, tmp_path / "pool.zarr", label="y"))


def test_a_position_is_a_role_only_in_a_table_as_wide_as_that_of_training():
    array = rows().to_numpy()[:, [2, 1, 3, 4]]
    model = estimator().fit(array, "3", sample_weight="0")
    assert model.score(array, "3") == model.score(array[:, 1:3], array[:, 3], array[:, 0])
    assert model.score(array[:, 1:3], array[:, 3]) == model.score(array[:, 1:3], array[:, 3], np.ones(400))


def test_a_grid_has_its_baseline_too(model):
    grid = xr.Dataset({name: (("lat", "lon"), own.to_numpy().reshape(20, 20)) for name, own in rows(1).items()})
    assert_array_equal(model.predict(grid).to_numpy().ravel(), model.predict(rows(1)))


def test_weights_in_only_one_table_are_no_drift(model):
    later = rows(1, 2000).assign(w=lambda own: own["a"] ** 4)
    assert model.leaf_drift(later, later.drop(columns="w")).score == 0


@pytest.mark.parametrize("unit", [2.0**-200, 2.0**200])
def test_weights_may_have_any_unit(model, unit):
    plain = zb.Pool(rows(1), "y")
    scaled = zb.Pool(rows(1).assign(w=lambda own: own["w"] * unit), "y")
    for call in "metrics", "eval set", "calibration", "loss change", "dependence":
        assert_allclose(CALLS[call](model, scaled), CALLS[call](model, plain), rtol=1e-9)
    assert_array_equal(model.leaf_statistics(scaled), model.leaf_statistics(plain) * unit)
    assert_array_equal(model.actual_vs_expected(scaled)["weight"], model.actual_vs_expected(plain)["weight"] * unit)
    frame = rows()
    found, expected = (zb.utils.eval_metric(frame["y"], frame["a"], "RMSE", frame["w"] * own) for own in (unit, 1))
    assert found == expected


def test_several_labels_go_by_their_names(tmp_path):
    frame = rows().assign(z=lambda own: 10 * own["b"])
    X, Y, swapped = frame[["a", "b"]], frame[["y", "z"]], frame[["z", "y"]]
    model = estimator("MultiRMSE").fit(X, Y, eval_set=[(X, Y), (X, swapped)])
    assert model.evals_result_["validation_0"] == model.evals_result_["validation_1"]
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label=["z", "y"], features=["a", "b"])
    renamed = Y.set_axis(["first", "second"], axis=1)
    for given in (X, swapped), (zb.Pool(X), swapped), (frame, ["z", "y"]), (stored,), (X, renamed):
        assert model.score(*given) == pytest.approx(model.score(X, Y))
    longer, from_swapped = (estimator("MultiRMSE").fit(X, own, init_model=model) for own in (Y, swapped))
    assert_array_equal(from_swapped.predict(X), longer.predict(X))
    assert_array_equal(estimator("MultiRMSE", class_names=["y", "z"]).fit(X, swapped).predict(X), model.predict(X))
    with pytest.raises(zb.InputError, match="'z', 'other', where 'y', 'z' are expected"):
        model.score(X, swapped.rename(columns={"y": "other"}))


def test_several_baselines_go_by_their_names():
    frame = rows().assign(y=lambda own: np.array(["cat", "dog", "elk"])[np.digitize(own["y"], [1, 1.5])])
    X, y, starts = frame[["a"]], frame["y"], frame[["offset", "w", "b"]].set_axis(["cat", "dog", "elk"], axis=1)
    model, mixed = estimator("MultiClass").fit(X, y, baseline=starts.to_numpy()), starts[["elk", "cat", "dog"]]
    expected = raw(model, zb.Pool(X, baseline=starts.to_numpy()))
    assert_array_equal(raw(estimator("MultiClass").fit(X, y, baseline=mixed), zb.Pool(X, baseline=mixed)), expected)
    by_columns = estimator("MultiClass").fit(frame, "y", baseline=["offset", "w", "b"])
    assert_array_equal(raw(by_columns, zb.Pool(frame, baseline=["b", "offset", "w"])), expected)
    model.set_scale_and_bias(1, pd.Series({"elk": 3, "cat": 1, "dog": 2}))
    assert model.get_scale_and_bias() == (1, [1, 2, 3])


@pytest.mark.parametrize(
    ("name", "keyed", "listed"),
    [
        ("monotone_constraints", {"b": -1, "a": 1}, [1, -1]),
        ("feature_weights", {"b": 0.1, "a": 1}, [1, 0.1]),
        ("class_weights", {"yes": 5, "no": 1}, [1, 5]),
    ],
)
def test_a_series_of_settings_goes_by_its_index(name, keyed, listed):
    X, y = rows()[["a", "b"]], np.where(rows()["y"] > 1.2, "yes", "no")
    models = [estimator("Logloss", **{name: own}).fit(X, y) for own in (listed, pd.Series(keyed), pd.Series(listed))]
    for other in models[1:]:
        assert_array_equal(raw(other, X), raw(models[0], X))


def test_integer_names_of_features_and_labels_are_no_positions():
    X, Y = rows()[["a", "b"]].set_axis([1, 0], axis=1), rows()[["y", "w"]].set_axis([0, 1], axis=1)
    by_name, listed = (
        estimator(monotone_constraints=own).fit(X, Y[0]) for own in (pd.Series([1, -1], [1, 0]), [1, -1])
    )
    assert_array_equal(by_name.predict(X), listed.predict(X))
    with pytest.raises(zb.InputError, match="one feature's name and another's position"):
        estimator(monotone_constraints={0: 1}).fit(X, Y[0])
    for own in Y, Y[[1, 0]]:
        model = estimator("MultiRMSE").fit(X, own)
        assert model.score(X, Y) == model.score(X, Y[[1, 0]]) > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotone_constraints": "a:1,a:-1"}, "two values for 'a'"),
        ({"monotone_constraints": {"a": 1, 0: 0}}, "two values for 'a'"),
        ({"feature_weights": pd.Series([1, 2], ["a", "a"])}, "two values for 'a'"),
        ({"class_weights": pd.Series([1, 2, 3], [False, True, True])}, "two values for True"),
        ({"depth": 6, "max_depth": 3}, "another name for depth"),
        ({"classes_count": 3, "class_names": [0, 1]}, "classes_count is 3"),
        ({"fold_count": 3, "nfold": 4}, "another way to give fold_count"),
        ({"type": "TimeSeries", "inverted": True}, "another way to give type"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, message):
    with pytest.raises(zb.InputError, match=message):
        zb.cv(zb.Pool(rows()[["a", "b"]], rows()["y"] > 1), iterations=1, verbose=0, **settings)
