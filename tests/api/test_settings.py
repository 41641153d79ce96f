"""No setting is lost on the way from the user to a model, its file, or the next fit."""

import catboost
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import f1_score

import zarrboost as zb
from support import estimator, features, fitted, raw, table, warns
from zarrboost.api.catboost.names import ALIASES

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
