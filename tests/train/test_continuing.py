"""A fit that goes on from init_model gives what its parameters ask for, or is refused."""

import catboost
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import estimator, raw, table, warns

FRAME = table(n_rows=600, categories=True).drop(columns=["w", "b"]).assign(y=lambda rows: rows["y"].clip(0))
NUMBERS = FRAME.select_dtypes("number")


@pytest.fixture(scope="module")
def first():
    return estimator(boost_from_average=False, ignored_features=["f5"]).fit(NUMBERS, "y")


@pytest.mark.parametrize("features", [None, ["f2", "f0", "a"]])
def test_new_columns_are_added(features):
    rows = FRAME[["f2", "f0", "a", "y"]]
    narrow = estimator().fit(rows[["f0", "y"]], "y")
    wide = estimator().fit(zb.Pool(rows, "y", features=features), init_model=narrow, eval_set=rows)
    assert wide.feature_names_ == ["f0", "f2", "a"]
    assert_array_equal(wide.predict(rows, ntree_end=8), narrow.predict(rows))
    assert wide.best_score_["validation"]["RMSE"] == pytest.approx(
        np.mean((wide.predict(rows) - rows["y"]) ** 2) ** 0.5
    )
    same = estimator(ignored_features=["f2", "a"]).fit(rows, "y", init_model=narrow)
    assert wide.score(rows, "y") > same.score(rows, "y") + 0.02
    assert_array_equal(same.predict(rows[["f0"]]), same.predict(rows))


@pytest.mark.parametrize(
    ("keywords", "params", "message"),
    [
        ({"ignored_features": ["f0"]}, {}, "'f0' is a feature of init_model"),
        ({"features": ["f0", "f2"]}, {}, "'f1' is a feature of init_model"),
        ({"baseline": "f0"}, {}, "'f0' is a feature of init_model"),
        ({"features": list(NUMBERS)[:6]}, {}, "features names 'f5', which init_model ignores"),
        ({"cat_features": ["f4"]}, {}, "cat_features names 'f4'"),
        ({}, {"cat_features": ["f4"]}, "cat_features names 'f4'"),
        ({}, {"ignored_features": ["f0"]}, "ignored_features names 'f0'"),
        ({}, {"loss_function": "Poisson"}, "those of Poisson are logarithms"),
        ({}, {"nan_mode": "Max"}, "nan_mode='Max' cannot hold for 'f0'"),
        ({}, {"monotone_constraints": "f1:1"}, "break monotone_constraints for 'f1'"),
        ({}, {"interaction_constraints": [["f0"], ["f1"]]}, "break interaction_constraints"),
        ({}, {"feature_weights": {"f0": 0}}, "feature_weights of 0 forbid 'f0'"),
    ],
    ids=str,
)
def test_what_cannot_hold_for_its_trees_is_refused(keywords, params, message, first):
    with pytest.raises(zb.InputError, match=message):
        estimator(**params).fit(zb.Pool(NUMBERS, "y", **keywords), init_model=first)


def test_what_holds_for_its_trees_is_taken(first):
    listed = zb.Pool(NUMBERS, "y", features=list(NUMBERS)[:6])
    more = estimator("MAE", ignored_features=["f5"], feature_weights={"f0": 0.1}).fit(listed, init_model=first)
    assert more.tree_count_ == 16
    with warns("boost_from_average has no effect"):
        assert estimator(boost_from_average=True).fit(NUMBERS, "y", init_model=first)._model.schema.ignored == {5}


@pytest.mark.parametrize(
    ("before", "after"), [("MultiClass", "MultiClassOneVsAll"), ("MultiRMSE", "MultiLogloss"), ("RMSE", "Cox")]
)
def test_other_links_are_refused(before, after):
    X, grades = NUMBERS[["f0", "f2"]], np.arange(600) % 3 + 1
    y = np.column_stack([grades == 1, grades == 2]).astype(int) if before == "MultiRMSE" else grades
    model = estimator(before, iterations=1).fit(X, y)
    with pytest.raises(zb.InputError, match=f"init_model's loss is {before}, .* those of {after}"):
        estimator(after).fit(X, y, init_model=model)


def test_another_order_of_classes_is_refused():
    X, y = NUMBERS[["f0"]], np.where(NUMBERS["y"] > 0, "yes", "no")
    model = estimator("Logloss").fit(X, y)
    assert estimator("Logloss", class_names=["no", "yes"]).fit(X, y, init_model=model).tree_count_ == 16
    with pytest.raises(zb.InputError, match="class_names has 'yes', 'no'"):
        estimator("Logloss", class_names=["yes", "no"]).fit(X, y, init_model=model)


@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
def test_constraints_are_checked_on_the_trees_themselves(policy):
    constraints = {"monotone_constraints": {"f0": 1, "f1": -1}, "interaction_constraints": [["f0", "f1", "a"]]}
    model = estimator(grow_policy=policy, **constraints).fit(FRAME, "y")
    more = estimator(grow_policy=policy, **constraints).fit(FRAME, "y", init_model=model)
    along = FRAME.iloc[[0] * 50].assign(f0=np.linspace(-3, 3, 50))
    assert (np.diff(more.predict(along)) >= 0).all() and np.ptp(more.predict(along)) > 0.5
    with pytest.raises(zb.InputError, match="break monotone_constraints for 'f0'"):
        estimator(monotone_constraints={"f0": -1}).fit(FRAME, "y", init_model=model)
    with pytest.raises(zb.InputError, match="break interaction_constraints"):
        estimator(interaction_constraints=[["f0"], ["f1"]]).fit(FRAME, "y", init_model=model)


def test_a_monotone_model_of_catboosts_is_continued(tmp_path):
    X, settings = NUMBERS.drop(columns="y"), {"monotone_constraints": {"f0": 1, "f2": -1}}
    theirs = catboost.CatBoostRegressor(8, depth=4, verbose=0, thread_count=1, allow_writing_files=False, **settings)
    theirs.fit(X, NUMBERS["y"]).save_model(str(tmp_path / "theirs.cbm"))
    assert estimator(**settings).fit(X, NUMBERS["y"], init_model=tmp_path / "theirs.cbm").tree_count_ == 16


@pytest.mark.parametrize("stored", [False, True])
def test_gaps_keep_a_bin_of_their_own_on_its_side(stored, tmp_path):
    whole = pd.DataFrame({"x": np.arange(200.0) % 4, "y": np.arange(200.0) % 4 + 1})
    gaps = whole.copy()
    gaps.iloc[::5] = np.nan, -5
    model = estimator(nan_mode="Max").fit(whole, "y")
    pool = zb.quantize(gaps, tmp_path / "pool.zarr", label="y") if stored else zb.Pool(gaps, "y")
    more = estimator(iterations=30).fit(pool, init_model=model)
    assert_allclose(more.predict(gaps), gaps["y"], atol=0.05)
    assert_array_equal(raw(more, pool), raw(more, gaps))
