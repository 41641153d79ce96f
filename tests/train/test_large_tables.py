"""With no parameter of shape, a large table gets leaf-wise trees, and with no `iterations` a fit that stops."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import zarrboost as zb
from support import Watcher, features, raw, table
from zarrboost.jobs import defaults, resuming

FRAME = table("Logloss", categories=True).drop(columns="w")
NOISE = FRAME.assign(y=np.random.default_rng(1).integers(2, size=len(FRAME)))


@pytest.fixture
def as_large(monkeypatch):
    monkeypatch.setattr(defaults, "LARGE_ROWS", len(FRAME))


def fit(frame=FRAME, of_fit=None, **params):
    return zb.ZarrBoostClassifier(verbose=0, **params).fit(frame, "y", **of_fit or {})


def is_symmetric(model):
    return all(tree.symmetric for tree in model._model.trees)


def test_a_large_table_of_noise_is_not_overfitted_and_one_of_signal_is_learned():
    learn, test = table("Logloss", 100_000).drop(columns="w"), table("Logloss", 20_000, seed=1)
    model = fit(learn)
    plain = fit(learn, depth=6, iterations=model.tree_count_, learning_rate=0.1)
    losses = [log_loss(test["y"], own.predict_proba(features(test))) for own in (model, plain)]
    assert not is_symmetric(model) and losses[0] < 1.02 * losses[1]
    noisy = fit(learn.assign(y=np.random.default_rng(2).permutation(learn["y"])))
    assert noisy.tree_count_ < 10
    assert log_loss(np.random.default_rng(3).permutation(test["y"]), noisy.predict_proba(features(test))) < 0.694


@pytest.mark.parametrize(
    "given", [{"depth": 6}, {"max_depth": 6}, {"grow_policy": "SymmetricTree"}, {"max_leaves": 64}]
)
def test_a_parameter_of_shape_keeps_the_model_of_a_small_table(given, request):
    expected = fit(iterations=5)
    request.getfixturevalue("as_large")
    assert is_symmetric(fit(FRAME[1:], iterations=5)) and not is_symmetric(fit(iterations=5))
    assert_array_equal(raw(fit(iterations=5, **given), FRAME), raw(expected, FRAME))


def test_the_models_parameters_give_it_again_and_its_summary_has_them(as_large):
    model = fit()
    settings = model.get_all_params()
    assert settings["eval_fraction"] == 0.05 and model.tree_count_ == model.best_iteration_ + 1 < settings["iterations"]
    assert_array_equal(raw(fit(**settings | {"thread_count": 1}), FRAME), raw(model, FRAME))
    assert "grow_policy=Lossguide" in model._repr_html_() and "eval_fraction=0.05" in model._repr_html_()
    assert model.get_params()["grow_policy"] is None


def test_what_is_given_stands(as_large):
    model = fit(iterations=7, category_splits="statistics", split_significance=0)
    settings = model.get_all_params()
    assert model.tree_count_ == 7 and model._model.n_rows == len(FRAME) and "validation" not in model.evals_result_
    assert (settings["category_splits"], settings["split_significance"]) == ("statistics", 0)
    fast, slow = (fit(NOISE, learning_rate=rate).get_all_params() for rate in (0.2, 0.05))
    assert (fast["learning_rate"], slow["learning_rate"]) == (0.2, 0.05)
    assert math.isclose(slow["iterations"], 4 * fast["iterations"], rel_tol=0.01)


def test_an_eval_set_stops_the_fit_and_no_row_is_held_out(as_large):
    model = fit(of_fit={"eval_set": NOISE})
    assert model._model.n_rows == len(FRAME) and len(model.evals_result_["validation"]["Logloss"]) < 50


@pytest.mark.parametrize("roles", [{}, {"group_id": np.arange(len(FRAME)) // 1500}])
def test_neither_the_latest_rows_nor_groups_are_held_out(roles, as_large):
    model = fit(of_fit=roles, has_time=not roles, learning_rate=1)
    assert not is_symmetric(model) and model._model.n_rows == len(FRAME)


def test_a_class_of_one_row_is_trained_on(as_large):
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME.index == 5, 2))
    assert list(fit(frame, learning_rate=0.5).classes_) == [0, 1, 2]


def test_a_model_is_continued_in_its_shape(as_large):
    for given, expected in ({"depth": 3}, True), ({}, False):
        model = fit(iterations=3, of_fit={"init_model": fit(iterations=3, **given)})
        assert [tree.symmetric for tree in model._model.trees] == [expected] * 6


@pytest.mark.parametrize("policy", ["Lossguide", "Depthwise"])
def test_splits_of_noise_are_not_significant_in_any_unit(policy):
    def sizes(frame, **params):
        shape = {"grow_policy": policy, "depth": 7, "max_leaves": 128}
        model = zb.ZarrBoostRegressor(iterations=2, learning_rate=0.1, verbose=0, **shape, **params)
        return [tree.n_leaves for tree in model.fit(frame, "y")._model.trees]

    signal = table(n_rows=20_000).drop(columns="w")
    noise = signal.assign(y=np.random.default_rng(4).normal(size=len(signal)))
    assert min(sizes(noise)) > 60 and min(sizes(signal, split_significance=12)) > 32
    assert all(16 <= size < 24 for size in sizes(noise, split_significance=12))
    assert sizes(noise.assign(y=noise["y"] * 1024), split_significance=5) == sizes(noise, split_significance=5)


@pytest.mark.parametrize("replays", [True, False])
def test_a_checkpoint_goes_on_with_the_same_choices(replays, as_large, tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint_dir=tmp_path, of_fit={"callbacks": [Watcher(5)]})
    others = Watcher(2)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint_dir=tmp_path, depth=6, of_fit={"callbacks": [others]})
    if not replays:
        monkeypatch.setattr(resuming, "replay_trees", lambda *arguments: False)
    watcher, expected = Watcher(), fit()
    model = fit(checkpoint_dir=tmp_path, of_fit={"callbacks": [watcher]})
    assert others.seen == [1, 2] and watcher.seen[0] == 5
    assert model.get_all_params() == expected.get_all_params() and model._model.n_rows == expected._model.n_rows
    if replays:
        assert_array_equal(raw(model, FRAME), raw(expected, FRAME))


def test_folds_get_the_whole_tables_shape_and_stop(as_large):
    pool = zb.Pool(NOISE, "y")
    curve, models = zb.cv(pool, fold_count=2, verbose=0, return_models=True)
    assert len(curve) < 50 and not any(map(is_symmetric, models))
    model = zb.ZarrBoostClassifier(verbose=0)
    found = model.grid_search({"rsm": [0.5, 1]}, pool, cv=2)
    assert len(found["cv_results"]["iterations"]) < 50 and model.tree_count_ < 20 and not is_symmetric(model)


def test_rows_that_are_predicted_out_of_fold_stop_no_fit(as_large):
    def predicted(frame):
        model = zb.ZarrBoostClassifier(verbose=0, learning_rate=0.3)
        return np.asarray(zb.cross_val_predict(model, frame, "y", folds=folds, prediction_type="RawFormulaVal"))

    folds = np.arange(len(FRAME)) % 2
    changed = FRAME.assign(y=FRAME["y"].mask(folds == 0, NOISE["y"]))
    assert_array_equal(predicted(changed)[folds == 0], predicted(FRAME)[folds == 0])
    assert np.abs(predicted(NOISE)).mean() < 0.3


def test_catboosts_formats_name_the_parameter(as_large, tmp_path):
    with pytest.raises(zb.InputError, match="grow_policy='SymmetricTree'"):
        fit(iterations=3).save_model(tmp_path / "model.cbm")


def test_a_setting_that_symmetric_trees_lack_is_refused_only_on_a_small_table(as_large):
    assert fit(iterations=2, min_data_in_leaf=100)._model.trees[0].rows.min() >= 100
    with pytest.raises(ValueError, match="min_data_in_leaf does not apply"):
        fit(FRAME[1:], min_data_in_leaf=100)


def test_classes_start_from_their_shares(as_large):
    frame = table("MultiClass").drop(columns="w")
    model = fit(frame, iterations=1, learning_rate=1e-9)
    assert_allclose(model.predict_proba(frame[:1])[0], np.bincount(frame["y"]) / len(frame), rtol=1e-5)


def test_a_tall_tables_noise_is_no_more_significant_for_being_sampled(as_large, as_tall):
    noise = table(n_rows=40_000).drop(columns="w").assign(y=np.random.default_rng(4).normal(size=40_000))
    model = zb.ZarrBoostRegressor(iterations=3, verbose=0).fit(noise, "y")
    assert model.get_all_params()["subsample"] < 0.1 and max(tree.n_leaves for tree in model._model.trees) < 24


def test_a_class_with_few_rows_keeps_symmetric_trees(as_large):
    assert is_symmetric(fit(FRAME.assign(y=FRAME.index < 100), iterations=2))


def test_many_trees_beside_early_stopping_do_not_slow_the_fit(as_large):
    rates = [
        fit(iterations=10_000, early_stopping_rounds=2, of_fit={"eval_set": NOISE}).get_all_params()["learning_rate"],
        fit(of_fit={"eval_set": NOISE}).get_all_params()["learning_rate"],
    ]
    assert rates[0] == rates[1] / 2


def test_influences_are_found_from_the_whole_table(as_large):
    frame = table().drop(columns="w")
    frame.loc[:99, "y"] += 20
    pool = zb.Pool(frame, "y")
    model = zb.ZarrBoostRegressor(verbose=0, learning_rate=0.3).fit(pool)
    judged = zb.Pool(table(seed=1).drop(columns="w"), "y")
    rows, _ = model.get_object_importance(judged, pool)
    assert len(rows) == model._model.n_rows < len(frame) and max(rows[:10]) < 100


def test_a_member_of_another_shape_leaves_behind_what_the_table_chose(as_large):
    model = fit(iterations=3, blend=[{"grow_policy": "SymmetricTree", "category_splits": "auto"}])
    assert [tree.symmetric for tree in model._model.trees] == [False, True] * 3


def test_rows_that_were_held_out_by_class_are_recognized():
    frame = table("Logloss", 400).drop(columns="w").assign(y=np.arange(400) % 133 == 1)
    models = (
        zb.ZarrBoostClassifier(iterations=5, eval_fraction=0.2, use_best_model=False, random_seed=seed, verbose=0)
        for seed in range(20)
    )
    model = next(own for own in models if own.fit(frame, "y").get_metadata().get("held_out") == "by class")
    pool = zb.Pool(frame, "y")
    assert len(model.get_object_importance(pool, pool)[0]) == model._model.n_rows < 400
    with pytest.raises(zb.InputError, match="trained on these rows"):
        model.calibrate(pool)


def test_pairs_of_categories_with_many_levels_are_learned(as_large):
    rng = np.random.default_rng(0)
    pairs = rng.integers(300, size=(3000, 2))
    picked = rng.integers(len(pairs), size=40_000)
    frame = pd.DataFrame(pairs[picked].astype(str), columns=["a", "b"]).assign(y=picked % 2)
    model = fit(frame[:30_000], iterations=20)
    assert log_loss(frame["y"][30_000:], model.predict_proba(frame[30_000:])) < 0.3
