"""With nothing left to chance and the same borders, we grow CatBoost's trees."""

import json

import catboost
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import LOSSES, estimator, features, table

NOTHING_RANDOM = {"bootstrap_type": "No", "random_strength": 0, "iterations": 10, "depth": 4, "learning_rate": 0.25}


def catboost_pool(frame, pool, tmp_path):
    lines = [
        f"{feature}\t{float(border)!r}" + ("\tMin" if frame[name].hasnans else "")
        for feature, (name, borders) in enumerate(pool.get_borders().items())
        for border in borders
    ]
    (tmp_path / "borders.tsv").write_text("\n".join(lines))
    theirs = catboost.Pool(features(frame), frame["y"], weight=frame["w"])
    theirs.quantize(input_borders=str(tmp_path / "borders.tsv"))
    return theirs


def both(loss, tmp_path, **params):
    frame = table(loss).assign(w=lambda frame: frame["w"] + 0.1)
    pool = zb.quantize(frame, tmp_path / "pool.zarr", label="y", weight="w", border_count=32)
    params = NOTHING_RANDOM | params
    theirs = catboost.CatBoost(params | {"loss_function": loss, "verbose": 0, "allow_writing_files": False})
    theirs.fit(catboost_pool(frame, pool, tmp_path)).save_model(str(tmp_path / "theirs.json"), format="json")
    return estimator(loss, **params).fit(pool), theirs, json.loads((tmp_path / "theirs.json").read_text())


@pytest.mark.parametrize("score_function", ["Cosine", "L2"])
@pytest.mark.parametrize(
    ("loss", "params"),
    [
        *((loss, {}) for loss in LOSSES),
        ("RMSE", {"l2_leaf_reg": 30, "boost_from_average": False}),
        ("RMSE", {"feature_weights": [0.3, 1, 2, 9, 0.8, 1]}),
        ("MultiClass", {"feature_weights": {0: 0, 1: 0.4, 5: 3}}),
        ("Logloss", {"class_weights": [1, 4], "boost_from_average": True}),
        ("MultiClass", {"class_weights": [1, 0.5, 3, 2]}),
    ],
)
def test_same_splits_and_leaves(loss, params, score_function, tmp_path):
    ours, theirs, saved = both(loss, tmp_path, leaf_estimation_iterations=1, score_function=score_function, **params)
    for own, other in zip(ours._model.trees, saved["oblivious_trees"], strict=True):
        # No tolerance on splits: our gradients are rounded to 17 bits here, which decides only near-ties.
        assert [split.feature for split in own.splits] == [split["float_feature_index"] for split in other["splits"]]
        assert_array_equal(
            *np.float32([[split.border for split in own.splits], [s["border"] for s in other["splits"]]])
        )
        # CatBoost holds the starting score and class weights as float32, a relative error of 1e-7. For Logloss it
        # also keeps the exponentials of its scores up to date with an approximate exp.
        assert_allclose(own.values.ravel(), other["leaf_values"], atol=2e-5 if loss == "Logloss" else 1e-6)
        assert_allclose(own.weights, other["leaf_weights"], rtol=1e-6)
    assert_allclose(ours.evals_result_["learn"][loss], theirs.evals_result_["learn"][loss], rtol=1e-4)


@pytest.mark.parametrize(("loss", "steps"), [("Logloss", 10), ("RMSE", 3), ("MultiClass", 3)])
def test_several_leaf_steps(loss, steps, tmp_path):
    ours, _, saved = both(loss, tmp_path, leaf_estimation_iterations=steps, iterations=4)
    for own, other in zip(ours._model.trees, saved["oblivious_trees"], strict=True):
        # Logloss takes its later steps from buckets of the score, and CatBoost's approximate exp may end its
        # backtracking a step earlier. Both show only in a nearly pure leaf, whose value is still growing.
        assert_allclose(own.values.ravel(), other["leaf_values"], rtol=0.03 if loss == "Logloss" else 0, atol=1e-3)


def test_same_borders(tmp_path):
    frame = features(table(n_rows=1024))
    theirs = catboost.Pool(frame)
    theirs.quantize(border_count=15)
    theirs.save_quantization_borders(str(tmp_path / "borders.tsv"))
    rows = [line.split("\t") for line in (tmp_path / "borders.tsv").read_text().splitlines()]
    ours = zb.quantize(frame, tmp_path / "pool.zarr", border_count=15).get_borders()
    for feature, (name, borders) in enumerate(ours.items()):
        expected = np.float32([row[1] for row in rows if int(row[0]) == feature])
        # Bins of equal size may be cut in another order, which shows only where the count is no power of two.
        assert len(borders) == len(expected) and np.isin(borders, expected).sum() >= len(borders) - 2 * (name == "f1")


@pytest.mark.parametrize("with_eval_set", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_same_automatic_learning_rate(loss, with_eval_set):
    frame = table(loss, n_rows=500)
    X, y = features(frame), frame["y"]
    eval_set = (X, y) if with_eval_set else None
    theirs = catboost.CatBoost({"loss_function": loss, "iterations": 60, "verbose": 0, "allow_writing_files": False})
    ours = estimator(loss, iterations=60, learning_rate=None).fit(X, y, eval_set=eval_set)
    assert ours.learning_rate_ == pytest.approx(theirs.fit(X, y, eval_set=eval_set).learning_rate_, abs=1e-7)


@pytest.mark.parametrize("rule", ["Balanced", "SqrtBalanced"])
def test_same_automatic_class_weights(rule, tmp_path):
    ours, theirs, _ = both("MultiClass", tmp_path, auto_class_weights=rule, iterations=1)
    # CatBoost's own differ from the exact ratios in the fourth digit.
    assert_allclose(ours._model.class_weights, theirs.get_all_params()["class_weights"], rtol=2e-3)
