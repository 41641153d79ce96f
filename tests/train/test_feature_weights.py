"""`feature_weights`. `test_against_catboost.py` compares whole symmetric trees."""

import functools
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, fitted, raw, table
from zarrboost.model.splits import features_of

POLICIES = ["SymmetricTree", "Depthwise", "Lossguide"]
FRAME = table(categories=True)
EXACT = {"bootstrap_type": "No", "random_strength": 0, "score_function": "L2", "l2_leaf_reg": 0, "iterations": 1}
FLAGS = np.tile([[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1]], (50, 1))


def uses(model):
    names, trees = model.feature_names_, model._model.trees
    return Counter(names[feature] for tree in trees for split in tree.splits for feature in features_of(split))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("weight", "winner"), [(0.26, 0), (0.24, 1)])
def test_a_weight_is_a_factor_on_the_gain(policy, weight, winner):
    """Twice the step has four times the gain, at the root and below a far larger one."""
    for steps, depth in ([2, 1, 0], 1), ([2, 1, 30], 2):
        model = estimator(**EXACT, grow_policy=policy, depth=depth, feature_weights=[weight]).fit(FLAGS, FLAGS @ steps)
        assert model._model.trees[0].splits[-1].feature == winner


@pytest.mark.parametrize(("weight", "winner"), [(0.26, 0), (0.24, 1)])
def test_lossguide_takes_the_leaf_of_the_best_weighted_gain(weight, winner):
    y = np.where(FLAGS[:, 2], 30 + 2 * FLAGS[:, 0], FLAGS[:, 1])
    model = estimator(**EXACT, grow_policy="Lossguide", max_leaves=3, feature_weights=[weight]).fit(FLAGS, y)
    assert [split.feature for split in model._model.trees[0].splits] == [2, winner]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("splits", ["statistics", "sets"])
def test_weights_reach_statistics_and_combinations(policy, splits):
    settings = {"grow_policy": policy, "category_splits": splits, "numeric_combinations": 6, "iterations": 25}
    fit = functools.partial(fitted, "RMSE", FRAME, **settings)
    plain, weighted = uses(fit()), uses(fit(feature_weights={"a": 1e-6, "f2": 1e-6}))
    assert all(10 * weighted[name] < plain[name] for name in ("a", "f2"))  # a small leaf may have no other split
    unused, ignored = fit(feature_weights={"a": 0, "f2": 0, "f0": 1}), fit(ignored_features=["a", "f2"])
    assert_array_equal(raw(unused, FRAME), raw(ignored, FRAME))


def test_every_spelling_and_copy_gives_one_model(tmp_path):
    model = fitted("RMSE", FRAME, feature_weights={0: 0.25, "f2": 3})
    model.save_model(tmp_path / "model.zbm")
    kept = [own.get_params()["feature_weights"] for own in (zb.load_model(tmp_path / "model.zbm"), model.copy())]
    series = pd.Series({"f2": 3, "f0": 0.25})
    for weights in [0.25, 1, 3], np.array([0.25, 1, 3]), series, "(0.25, 1, 3)", "f0:0.25,2:3", *kept:
        assert_array_equal(raw(fitted("RMSE", FRAME, feature_weights=weights), FRAME), raw(model, FRAME))
    assert (raw(fitted("RMSE", FRAME), FRAME) != raw(model, FRAME)).any()


def test_a_pickle_from_before_the_parameter_trains():
    model = estimator()
    del vars(model)["feature_weights"]
    trained = pickle.loads(pickle.dumps(model)).fit(FRAME, "y", sample_weight="w")
    assert_array_equal(raw(trained, FRAME), raw(fitted("RMSE", FRAME), FRAME))


@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
@pytest.mark.slow
def test_workers_give_the_same_model(policy, many_blocks, request):
    settings = {"grow_policy": policy, "category_splits": "statistics", "max_ctr_complexity": 3, "iterations": 14}
    fit = functools.partial(fitted, "RMSE", FRAME, **settings, numeric_combinations=4, feature_weights="f2:0.3,a:2")
    expected = raw(fit(thread_count=1), FRAME)
    request.getfixturevalue("client")
    assert_array_equal(raw(fit(), FRAME), expected)


def test_a_search_scores_each_weighting_as_cv_does():
    pool, candidates = zb.Pool(FRAME, "y", weight="w"), [{"f0": 0}, {"f2": 0}, {"f0": 0.2}, {"a": 0}]
    found = estimator().grid_search({"feature_weights": candidates}, pool, cv=2, refit=False).candidates
    for weights, score in zip(candidates, found.sort_index()["RMSE"], strict=True):
        curve = zb.cv(pool, estimator(feature_weights=weights).get_params(), fold_count=2)
        assert score == curve["test-RMSE-mean"].iloc[-1]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([-1], "feature_weights must be a list or dict of numbers from 0"),
        ([np.nan], "feature_weights must be"),
        (0.5, "feature_weights must be"),
        ("f0=0.5", "feature_weights must be"),
        ({"f9": 2}, "feature_weights names 'f9'"),
        ([1] * 10, "only 9 features"),
        ([0] * 9, "the zeros in feature_weights"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(zb.InputError, match=message):
        fitted("RMSE", FRAME, feature_weights=weights)


def test_a_feature_that_is_given_by_name_and_by_position():
    with pytest.raises(zb.InputError, match="feature_weights has two values for 'f0'"):
        fitted("RMSE", FRAME, feature_weights={"f0": 0.5, 0: 2})
    model = fitted("RMSE", FRAME, feature_weights={"f0": 2, 0: 2})
    assert_array_equal(raw(model, FRAME), raw(fitted("RMSE", FRAME, feature_weights=[2]), FRAME))
