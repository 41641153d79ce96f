"""Numeric combinations."""

import functools
import json
import os
import pickle
import signal
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import Watcher, change_plan, estimator, features, fitted, raw, slow, table
from zarrboost.model.pairs import middles
from zarrboost.model.splits import PairSplit, features_of
from zarrboost.plots.tree import question

SHAPES = {"symmetric": {}, "leaves": {"grow_policy": "Lossguide"}, "levels": {"grow_policy": "Depthwise"}}
PAIRS = {"numeric_combinations": 6, "iterations": 24}
each_shape = pytest.mark.parametrize("shape", SHAPES)


def rows(loss="RMSE", seed=0):
    frame = table(loss, seed=seed, categories=True)
    slanted = frame["f3"] > frame["f5"]
    return frame.assign(y=frame["y"] + 4 * slanted if loss == "RMSE" else frame["y"].where(slanted, 0))


@functools.cache
def reference(shape, loss="RMSE"):
    return fitted(loss, rows(loss), **SHAPES[shape], **PAIRS, thread_count=1)


def assert_as_reference(model, shape):
    assert_array_equal(raw(model, rows(seed=1)), raw(reference(shape), rows(seed=1)))


@pytest.mark.parametrize(
    ("borders", "expected"),
    [
        ([0.5, 1.5, 2.5], [0, 1, 2, 3]),
        ([-np.finfo("f4").max, 1, 7], [np.nan, 0, 4, 10]),
        ([-7, -1, np.finfo("f4").max], [-10, -4, 0, np.nan]),
        ([0], [-1, 1]),
        ([-np.finfo("f4").max], [np.nan, 0]),
    ],
)
def test_the_middles_of_bins(borders, expected):
    assert_array_equal(middles(np.float32(borders)), expected)


@pytest.mark.parametrize(
    ("name", "combine", "limit"),
    [("b - d", np.subtract, 0), ("b + d", np.add, 3), ("b * d", np.multiply, 1.5), ("b / d", np.divide, 2)],
)
def test_the_combination_behind_the_label_is_found_and_named(name, combine, limit):
    def sample(seed):
        X = pd.DataFrame(np.random.default_rng(seed).uniform(0.1, 3, (4000, 5)), columns=list("abcde"))
        return X, 1.0 * (combine(X["b"], X["d"]) > limit)

    plain, paired = (estimator(iterations=40, numeric_combinations=count).fit(*sample(0)) for count in (0, 8))
    assert 1 - paired.score(*sample(1)) < 0.5 * (1 - plain.score(*sample(1)))
    assert 0 < len(paired._model.pairs) <= 8
    assert any(question(paired._model, split, {}).startswith(f"{name} > ") for split in paired._model.splits)


@each_shape
@pytest.mark.parametrize("loss", ["RMSE", pytest.param("MultiClass", marks=pytest.mark.slow)])
def test_the_model_gives_the_scores_that_training_had(shape, loss, tmp_path):
    held_out = zb.Pool(rows(loss, 1), "y", weight="w")
    model = estimator(loss, **SHAPES[shape], **PAIRS, use_best_model=False)
    model.fit(rows(loss), "y", sample_weight="w", eval_set=held_out).save_model(tmp_path / "model.zbm")
    assert model._model.pairs
    for copy in model, zb.load_model(tmp_path / "model.zbm"), pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.eval_metrics(held_out, loss)[loss], model.evals_result_["validation"][loss], rtol=1e-12)


def test_values_that_have_no_ratio_or_product():
    rng = np.random.default_rng(0)
    X = rng.choice([np.nan, -np.inf, -3e38, -1, 0, 1e-44, 1, 2, 3, 3e38, np.inf], (3000, 3))
    y = (X[:, 0] > X[:, 1]) + (X[:, 1] == X[:, 2]) * 1.0
    for nan_mode in "Min", "Max":
        model = estimator(iterations=30, numeric_combinations=12, nan_mode=nan_mode).fit(X, y)
        assert model._model.pairs
        error = np.sqrt(np.mean((model.predict(X) - y) ** 2))
        assert error == pytest.approx(model.evals_result_["learn"]["RMSE"][-1])


@each_shape
def test_one_model_from_many_blocks_on_disk(shape, request, monkeypatch):
    reference(shape)
    request.getfixturevalue("many_blocks")
    change_plan(monkeypatch, cache_ceiling=0)
    assert_as_reference(fitted("RMSE", rows(), **SHAPES[shape], **PAIRS, thread_count=3), shape)


@pytest.mark.parametrize("rounds", ["direct", slow("graph")])
def test_one_model_on_a_cluster(rounds, request):
    reference("leaves")
    request.getfixturevalue("client")
    frame = dd.from_pandas(rows(), npartitions=5)
    assert_as_reference(fitted("RMSE", frame, **SHAPES["leaves"], **PAIRS, rounds=rounds), "leaves")


@pytest.mark.slow
def test_rows_that_are_restored_from_a_copy_get_their_columns():
    class Killer:
        def after_iteration(self, info):
            if info.iteration == 104:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    def train(*callbacks):
        return estimator(numeric_combinations=6, iterations=110, depth=2).fit(frame, "y", callbacks=callbacks)

    frame = table(n_rows=40_000).drop(columns="w")
    expected = raw(train(), frame)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        hurt = train(Killer())
    assert hurt._report.rebuilt
    assert_array_equal(raw(hurt, frame), expected)


@each_shape
def test_pools_checkpoints_and_continuing(shape, tmp_path):
    pool = zb.quantize(rows(), tmp_path / "pool.zarr", label="y", weight="w")
    model, watcher = estimator(**SHAPES[shape], **PAIRS, checkpoint_dir=tmp_path / "saved"), Watcher()
    with pytest.raises(KeyboardInterrupt):
        model.fit(pool, callbacks=[Watcher(7)])
    assert_as_reference(model.fit(pool, callbacks=[watcher]), shape)
    assert watcher.seen[0] == 7
    assert_array_equal(raw(model, pool), raw(model, rows()))
    more = estimator(**SHAPES[shape], **PAIRS).fit(rows(seed=2), "y", sample_weight="w", init_model=model)
    assert_array_equal(more.predict(rows(), ntree_end=24), model.predict(rows()))
    error = more.eval_metrics(zb.Pool(rows(seed=2), "y", weight="w"), "RMSE")["RMSE"]
    assert error[-1] < error[23]


@each_shape
def test_explanations_are_of_the_original_features(shape):
    model, new = reference(shape), rows(seed=1)
    pool, names = zb.Pool(new, "y", weight="w"), np.array(model.feature_names_)
    assert names.tolist() == list(features(new))
    values = model.get_feature_importance(pool, "ShapValues")
    assert_allclose(values.sum(axis=1), raw(model, new), atol=1e-11)
    assert np.corrcoef(values[:, 3] + values[:, 5], new["f3"] > new["f5"])[0, 1] > 0.9
    for kind in "PredictionValuesChange", "LossFunctionChange":
        importance = model.get_feature_importance(pool, kind)
        assert min(importance[[3, 5]]) > importance[1]
    assert model.get_feature_importance(type="Interaction")[:, :2].max() < len(names)


def test_drift_names_the_feature_that_moved_or_else_both():
    model, new = reference("symmetric"), features(rows(seed=1))
    assert model.leaf_drift(new).score < 0.03
    assert model.leaf_drift(new.assign(f3=new["f3"] + 1)).features.index.tolist() == ["f3"]
    ordered = np.random.default_rng(0).permutation(new[["f3", "f5"]].to_numpy().ravel()).reshape(-1, 2)[:, 0]
    alike = new.assign(f3=ordered + 0.1, f5=ordered)  # each by itself is much as it was
    assert set(model.leaf_drift(alike).features.index[:2]) == {"f3", "f5"}


def test_constraints_hold():
    limited = fitted("RMSE", rows(), **PAIRS, monotone_constraints={"f3": 1}, interaction_constraints=[["f0", "f2"]])
    used = {tuple(features_of(split)) for split in limited._model.splits if isinstance(split, PairSplit)}
    assert used and used <= {(0, 2), (1, 4), (1, 5), (4, 5)}


def test_a_table_without_two_numbers_to_pair():
    frame = rows()[["f0", "a", "y", "w"]].assign(flag=np.arange(3000) % 2)
    assert_array_equal(*(raw(fitted("RMSE", frame, numeric_combinations=count), frame) for count in (0, 5)))


def test_catboosts_format_is_refused(tmp_path):
    with pytest.raises(zb.InputError, match="cannot hold.*numeric combinations.*numeric_combinations=0"):
        reference("symmetric").save_model(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("pairs", {"operation": "%"}),
        ("pairs", {"factor": np.inf}),
        ("pairs", {"first": 99}),
        ("rounded", {"feature": 6}),
        ("rounded", {"borders": [2, 1]}),
        ("rounded", {"borders": list(range(256))}),
    ],
)
def test_a_damaged_combination_is_refused(part, change, tmp_path):
    reference("symmetric").save_model(tmp_path / "whole.zbm")
    with zipfile.ZipFile(tmp_path / "whole.zbm") as whole, zipfile.ZipFile(tmp_path / "model.zbm", "w") as damaged:
        document = json.loads(whole.read(name := "zarrboost-model.json"))
        document[part][0] |= change
        for entry in whole.namelist():
            damaged.writestr(entry, json.dumps(document) if entry == name else whole.read(entry))
    with pytest.raises(zb.InputError, match="damaged"):
        zb.load_model(tmp_path / "model.zbm")
