"""No setting is lost on the way from the user to a model, its file, or the next fit."""

import catboost
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import f1_score

import zarrboost as zb
from support import estimator, features, fitted, raw, table, warns
from zarrboost.api.aliases import ALIASES

VALUES = {
    "loss_function": ("Logloss", "CrossEntropy"),
    "custom_metric": ("AUC", "F1"),
    "learning_rate": (0.1, 0.2),
    "rsm": (0.5, 0.6),
}
OTHER_NAMES = {alias: (name, *VALUES.get(name, (3, 4))) for alias, name in ALIASES.items() if name != "verbose"}


@pytest.mark.parametrize("alias", OTHER_NAMES)
def test_the_name_that_was_set_last_holds(alias, tmp_path):
    name, first, second = OTHER_NAMES[alias]
    frame, short = table("Logloss", 200), {"verbose": 0} | ({} if name == "iterations" else {"iterations": 2})
    short |= {"grow_policy": "Lossguide"} if name in ("max_leaves", "min_data_in_leaf") else {}
    for earlier, later in (name, alias), (alias, name):
        model = zb.ZarrBoostClassifier(**short, **{earlier: first}).set_params(**{later: second})
        expected = clone(model).fit(frame, "y").get_all_params()
        assert expected[name] in (second, [second])
    model.fit(frame, "y").save_model(tmp_path / "model.zbm")
    loaded = zb.ZarrBoostClassifier(verbose=0, **{alias: first}).load_model(tmp_path / "model.zbm")
    assert loaded.fit(frame, "y").get_all_params() == expected


def test_class_weights_of_a_file_replace_any_other_kind(tmp_path):
    frame = table("Logloss", 200)
    estimator("Logloss", scale_pos_weight=2).fit(frame, "y").save_model(tmp_path / "model.zbm")
    for own in {"scale_pos_weight": 5}, {"auto_class_weights": "Balanced"}:
        model = estimator("Logloss", **own).load_model(tmp_path / "model.zbm")
        assert model.fit(frame, "y").get_all_params()["class_weights"] == [1, 2]


@pytest.mark.parametrize("suffix", ["zbm", "json"])
def test_a_model_names_the_roles_that_are_left_out(suffix, tmp_path):
    frame = table().assign(offset=5.0)
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label="y", weight="w", baseline="offset")
    estimator().fit(stored).save_model(tmp_path / f"model.{suffix}")
    model, whole = zb.load_model(tmp_path / f"model.{suffix}"), zb.Pool(frame, "y", weight="w", baseline="offset")
    with warns(r"baseline 'offset'.*Pool\(..., baseline='offset'\), or --baseline offset"):
        assert_allclose(model.predict(frame) + 5, model.predict(whole))
    with warns("baseline 'offset'"):
        model.get_feature_importance(frame[:5], "ShapValues")
    with warns("weight 'w'"):
        model.eval_metrics(zb.Pool(frame, "y", baseline="offset"), "RMSE")
    with warns("weight 'w'"):
        model.leaf_statistics(frame)
    with warns("weight 'w'"):
        estimator().fit(whole, eval_set=zb.Pool(frame, "y", baseline="offset"))
    with warns("baseline 'offset'"):
        estimator().fit(frame.drop(columns="offset"), "y", sample_weight="w", init_model=model)
    assert model.eval_metrics(whole, "RMSE") == model.eval_metrics(stored, "RMSE")


def test_a_baseline_that_was_an_array_is_missed_but_weights_are_not():
    frame = table()
    model = estimator().fit(features(frame), frame["y"], sample_weight=frame["w"], baseline=frame["f0"])
    with warns("trained with a baseline"):
        model.eval_metrics(zb.Pool(features(frame), frame["y"]), "RMSE")


def test_a_continued_fit_takes_new_columns_that_features_names():
    frame = table(categories=True)
    first = estimator().fit(frame[["f0"]], frame["y"])
    with warns("columns 'f2', 'a' are left out"):
        narrow = estimator().fit(frame[["f2", "f0", "a"]], frame["y"], init_model=first)
    wide = estimator().fit(zb.Pool(frame, "y", features=["f2", "f0", "a"]), init_model=first, eval_set=frame)
    assert (narrow.feature_names_, wide.feature_names_) == (["f0"], ["f0", "f2", "a"])
    assert_array_equal(wide.predict(frame, ntree_end=8), first.predict(frame))
    assert wide.score(frame, "y") == pytest.approx(
        1 - wide.best_score_["validation"]["RMSE"] ** 2 / frame["y"].var(ddof=0), 1e-4
    )
    assert wide.score(frame, "y") > narrow.score(frame, "y") + 0.02


@pytest.mark.parametrize(
    ("keywords", "params", "message"),
    [
        ({"ignored_features": ["f0"]}, {}, "'f0' stays a number"),
        ({"cat_features": ["f4"]}, {}, "'f4' stays a number"),
        ({}, {"loss_function": "Poisson"}, "scores that are logarithms"),
        ({}, {"nan_mode": "Max"}, "nan_mode='Max' does not hold for 'f0'"),
        ({}, {"monotone_constraints": "f0:1"}, "for the new trees only"),
        ({}, {"boost_from_average": True}, "boost_from_average has no effect"),
    ],
    ids=str,
)
def test_what_init_model_defeats_is_named(keywords, params, message):
    frame = table().assign(y=lambda rows: rows["y"].clip(0))
    first = estimator(boost_from_average=False).fit(frame, "y")
    with warns(message):
        estimator(**params).fit(zb.Pool(frame, "y", **keywords), init_model=first)


def test_a_continued_fit_goes_on_with_the_random_draws():
    frame, settings, model = table(), {"rsm": 0.3, "bootstrap_type": "Bernoulli"}, None
    for _ in range(4):
        model = estimator(iterations=2, **settings).fit(frame, "y", init_model=model)
    assert_allclose(raw(model, frame), raw(estimator(**settings).fit(frame, "y"), frame), atol=1e-6)


def test_nan_mode_max_holds_for_a_feature_without_gaps(tmp_path):
    x = np.linspace(0, 1, 200)[:, None]
    stored = zb.quantize(x, tmp_path / "pool.zarr", label=3 * x[:, 0], nan_mode="Max")
    rows = np.array([[np.nan], [9]])
    for model in estimator(nan_mode="Max").fit(x, 3 * x[:, 0]), estimator().fit(stored):
        model.save_model(tmp_path / "model.json")
        theirs = catboost.CatBoostRegressor().load_model(str(tmp_path / "model.json"), "json")
        assert_allclose([*model.predict(rows), *theirs.predict(rows)], model.predict(x[-1:])[0])
    assert_array_equal(raw(model, zb.quantize(rows, tmp_path / "new.zarr", like=stored)), raw(model, rows))


@pytest.mark.parametrize("format_", ["cbm", "json"])
def test_an_imported_threshold_is_kept(format_, tmp_path):
    frame = table("Logloss")
    X, y = features(frame), frame["y"]
    theirs = catboost.CatBoostClassifier(iterations=10, verbose=0, allow_writing_files=False).fit(X, y)
    theirs.set_probability_threshold(0.8)
    theirs.save_model(str(tmp_path / "theirs"), format_)
    zb.load_model(tmp_path / "theirs").save_model(tmp_path / "model.zbm")
    (model := zb.load_model(tmp_path / "model.zbm")).save_model(tmp_path / "back.json")
    back = catboost.CatBoostClassifier().load_model(str(tmp_path / "back.json"), "json")
    assert model.predict(X).tolist() == theirs.predict(X).tolist() == back.predict(X).tolist()
    assert model.predict(X).sum() < (model.predict_proba(X)[:, 1] > 0.5).sum()
    assert model.eval_metrics(zb.Pool(X, y), "F1")["F1"][-1] == pytest.approx(f1_score(y, theirs.predict(X)))


def test_a_name_of_another_format_is_named(tmp_path):
    model = fitted("RMSE", table())
    for name in "model.PMML", "model.pkl", "model.json.gz":
        with warns(f"{name} is written as a .zbm model"):
            model.save_model(tmp_path / name)
        assert zb.load_model(tmp_path / name).tree_count_ == 8
    model.save_model(tmp_path / "model.v2"), model.save_model(tmp_path / "model.pkl", "zbm")
    with warns("not in the .parquet format"):
        zb.quantize(table(), tmp_path / "pool.parquet")
