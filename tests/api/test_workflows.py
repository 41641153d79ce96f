"""Cross-validation, continuing a model, scikit-learn's habits and CatBoost's."""

import catboost
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import zarrboost as zb
from support import LOSSES, estimator, features, fitted, raw, table

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "Borders and the bootstrap go by rows, so a weight is no repeat.",
    "check_sample_weight_equivalence_on_sparse_data": "As for dense data.",
}


@parametrize_with_checks(
    [kind(iterations=30, learning_rate=0.3, verbose=0) for kind in (zb.ZarrBoostClassifier, zb.ZarrBoostRegressor)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_scikit_learn_tools():
    frame = table("Logloss").assign(y=lambda own: np.where(own["y"], "yes", "no"))
    X, y, model = features(frame), frame["y"], estimator("Logloss")
    search = GridSearchCV(make_pipeline(StandardScaler(), model), {"zarrboostclassifier__depth": [1, 5]}, cv=2).fit(
        X, y
    )
    assert search.best_params_ == {"zarrboostclassifier__depth": 5}
    assert cross_val_score(model, X, y, cv=2, scoring="roc_auc").min() > 0.85
    assert CalibratedClassifierCV(model, cv=2).fit(X, y).score(X, y) > 0.78


def test_a_catboost_script(tmp_path):
    train, test = table("Logloss", categories=True), table("Logloss", 500, 1, categories=True)
    model = zb.ZarrBoostClassifier(
        n_estimators=200,
        max_depth=3,
        random_state=7,
        reg_lambda=2,
        learning_rate=0.9,
        custom_loss=["Accuracy"],
        logging_level="Silent",
        od_type="Iter",
        od_wait=3,
        allow_writing_files=False,
    )
    assert not model.is_fitted()
    model.fit(
        features(train), train["y"], cat_features=np.array([6, 7]), eval_set=(features(test), test["y"]), plot=False
    )
    assert (
        model.is_fitted() and model.get_best_iteration() == len(model.get_evals_result()["validation"]["Accuracy"]) - 4
    )
    assert model.get_all_params().items() >= {"iterations": 200, "depth": 3, "random_seed": 7, "l2_leaf_reg": 2}.items()
    model.save_model(tmp_path / "model")
    assert_array_equal(zb.ZarrBoostClassifier().load_model(tmp_path / "model").predict(test), model.predict(test))
    with pytest.raises(zb.InputError, match="another name"):
        zb.ZarrBoostRegressor(iterations=5, n_estimators=6).fit(train, "y")
    with pytest.raises(zb.InputError, match="not for a ZarrBoostRegressor"):
        zb.ZarrBoostRegressor().load_model(tmp_path / "model")


PARAMS = {"iterations": 6, "depth": 3, "learning_rate": 0.3, "verbose": 0}


@pytest.mark.parametrize(
    ("keywords", "folds"),
    [
        ({"shuffle": False}, [(1500, 3000, 0, 1500), (0, 1500, 1500, 3000)]),
        ({"type": "TimeSeries"}, [(0, 1000, 1000, 2000), (0, 2000, 2000, 3000)]),
    ],
)
def test_cv_equals_fitting_each_fold_alone(keywords, folds, many_blocks):
    """Where nothing is drawn by a row's number, and each fold would find the borders that they share."""
    frame, params = table(categories=True), PARAMS | {"bootstrap_type": "No", "one_hot_max_size": 40}
    frame.iloc[:, :6] = frame.iloc[:, :6].clip(-2, 2).round()
    result = zb.cv(zb.Pool(frame, "y", weight="w"), params | {"loss_function": "RMSE"}, fold_count=2, **keywords)
    assert list(result) == ["iterations", "test-RMSE-mean", "test-RMSE-std", "train-RMSE-mean", "train-RMSE-std"]
    curves = [
        estimator(**params)
        .fit(frame[a:b], "y", sample_weight="w", eval_set=frame[c:d])
        .evals_result_["validation"]["RMSE"]
        for a, b, c, d in folds
    ]
    assert_array_equal(result["test-RMSE-mean"], np.mean(curves, axis=0))


def test_cv_leaks_no_label_and_keeps_groups_together(tmp_path, many_blocks):
    group = np.arange(4000) // 20
    frame = pd.DataFrame(
        {
            "g": group,
            "copy": group.astype(str),
            "x": np.arange(4000) % 5,
            "y": np.random.default_rng(0).integers(2, size=200)[group],
        }
    )
    params = PARAMS | {"iterations": 20, "eval_metric": "AUC"}
    by_row = zb.cv(zb.Pool(frame, "y", ignored_features=["g"]), params)
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label="y", group_id="g", chunk_rows=333)
    by_group = zb.cv(stored, params)
    assert by_row["test-AUC-mean"].iloc[-1] > 0.99 and by_group["test-AUC-mean"].iloc[-1] == pytest.approx(
        0.5, abs=0.02
    )
    pd.testing.assert_frame_equal(by_group, zb.cv(zb.Pool(frame, "y", group_id="g"), params, thread_count=1))
    assert len(zb.cv(stored, params, early_stopping_rounds=2)) < 20


@pytest.mark.parametrize("loss", LOSSES)
def test_continuing_on_new_data(loss, tmp_path):
    old, new, held_out = (table(loss, 2000, seed, categories=True) for seed in range(3))
    first = fitted(loss, old)
    first.save_model(tmp_path / "first.zbm")
    later = estimator(loss, use_best_model=False).fit(
        new, "y", sample_weight="w", init_model=tmp_path / "first.zbm", eval_set=held_out
    )
    assert later.tree_count_ == 16
    assert_array_equal(later.predict(held_out, "RawFormulaVal", 0, 8), raw(first, held_out))
    curve = later.eval_metrics(zb.Pool(held_out, "y", weight="w"), loss)[loss]
    assert curve[-1] < curve[7] and curve[-1] == pytest.approx(later.evals_result_["validation"][loss][-1], rel=1e-9)
    assert_allclose(later.get_feature_importance(held_out, "ShapValues").sum(axis=-1), raw(later, held_out), atol=1e-9)
    later.save_model(tmp_path / "later.json")
    theirs = catboost.CatBoost().load_model(str(tmp_path / "later.json"), "json")
    assert_allclose(theirs.predict(features(held_out), "RawFormulaVal"), raw(later, held_out), atol=1e-9)
