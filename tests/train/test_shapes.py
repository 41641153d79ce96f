"""All that works for symmetric trees works for the others, with the same bits however the work is divided."""

import functools
import itertools
import math
import os
import pickle
import signal

import catboost
import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
import pytest
from clickhouse_cityhash.cityhash import CityHash64
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import LOSSES, ROOT, Watcher, change_plan, estimator, features, fitted, raw, slow, table
from zarrboost.cli.main import main
from zarrboost.engine.local import LocalRounds
from zarrboost.kernels.cpu.growth import trees
from zarrboost.model.splits import CtrSplit, OneHotSplit, SetSplit, SidedSplit, levels_of

SHAPES = {
    "leaves": {"grow_policy": "Lossguide", "depth": None, "max_leaves": 40},
    "levels": {"grow_policy": "Depthwise", "depth": 5, "min_data_in_leaf": 5, "max_ctr_complexity": 3, "rsm": 0.6},
    "symmetric": {"category_splits": "sets", "missing_splits": "learned", "score_function": "NewtonCosine"},
}
each_shape = pytest.mark.parametrize("shape", SHAPES)


def rows(loss="RMSE", seed=0, n_rows=3000):
    """With a category of more levels than a byte has, and gaps that tell."""
    frame, rng = table(loss, n_rows, seed, categories=True), np.random.default_rng(seed)
    high = frame["y"] > frame["y"].median() - (loss != "RMSE") / 2
    level = np.where(rng.random(n_rows) < 0.6, rng.integers(12, size=n_rows) + 6 * high, rng.integers(700, size=n_rows))
    gaps = (rng.random(n_rows) < 0.1) & (frame["f0"] > 0.5)
    return frame.assign(d=[f"d{value}" for value in level], f0=frame["f0"].mask(gaps))


@functools.cache
def reference(shape, loss="RMSE"):
    return fitted(loss, rows(loss), **SHAPES[shape], thread_count=1)


def assert_as_reference(model, shape, loss="RMSE"):
    assert_array_equal(raw(model, rows(loss, 1)), raw(reference(shape, loss), rows(loss, 1)))


@each_shape
@pytest.mark.parametrize("loss", LOSSES)
def test_the_model_gives_the_scores_that_training_had(shape, loss, tmp_path):
    held_out = rows(loss, 1)
    model = estimator(loss, **SHAPES[shape], iterations=20, use_best_model=False)
    model.fit(rows(loss), "y", sample_weight="w", eval_set=zb.Pool(held_out, "y", weight="w"))
    kinds = set(map(type, model._model.splits))
    assert SetSplit in kinds and (CtrSplit in kinds or shape == "symmetric") and (SidedSplit in kinds or loss != "RMSE")
    model.save_model(tmp_path / "model.zbm")
    for copy in model, zb.load_model(tmp_path / "model.zbm"), pickle.loads(pickle.dumps(model)):
        curve = copy.eval_metrics(zb.Pool(held_out, "y", weight="w"), loss)[loss]
        assert_allclose(curve, model.evals_result_["validation"][loss], rtol=1e-12)
    assert curve[-1] < 0.85 * curve[0]


@each_shape
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("division", ["threads", "uneven waves", "nothing kept", "starved"])
def test_one_model_in_one_process(shape, loss, division, request, monkeypatch):
    reference(shape, loss)
    request.getfixturevalue("many_blocks")
    if division == "starved":
        change_plan(monkeypatch, most_bins=600, cache_ceiling=0, n_kept=3, slots_per_round=3)
    if division == "nothing kept":
        change_plan(monkeypatch, n_kept=0)
    if division == "uneven waves":
        monkeypatch.setattr(trees, "_UPDATES_FOR_A_ROUND", 0)
    assert_as_reference(fitted(loss, rows(loss), **SHAPES[shape], thread_count=3), shape, loss)


@each_shape
@pytest.mark.parametrize("rounds", ["direct", slow("graph")])
def test_one_model_on_a_cluster(shape, rounds, request):
    reference(shape)
    request.getfixturevalue("client")
    model = fitted("RMSE", dd.from_pandas(rows(), npartitions=5), **SHAPES[shape], rounds=rounds)
    assert_as_reference(model, shape)
    assert model._report.route == rounds


def test_255_leaves_take_few_rounds_and_survive_a_lost_worker():
    class Killer:
        def after_iteration(self, info):
            if info.iteration == 2:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    def train(*callbacks):
        return estimator(num_leaves=255, depth=None, iterations=4).fit(frame, "y", callbacks=callbacks)

    frame = table(n_rows=40_000).drop(columns="w")
    expected = raw(train(), frame)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        whole, hurt = train(), train(Killer())
    assert [tree.n_leaves for tree in whole._model.trees] == [255] * 4 and 4 * 8 < whole._report.rounds < 4 * 30
    assert hurt._report.rebuilt
    assert_array_equal([raw(whole, frame), raw(hurt, frame)], [expected, expected])


@pytest.mark.parametrize("size", [1e-20, 1e9])
def test_outliers_and_scales_change_no_sum(size, request):
    frame = table(n_rows=20_000)
    frame["y"] *= size * np.where(np.arange(20_000) % 4000, 1, 1e7)
    expected = raw(fitted("RMSE", frame, **SHAPES["leaves"], thread_count=1), frame)
    request.getfixturevalue("many_blocks")
    assert_array_equal(raw(fitted("RMSE", frame, **SHAPES["leaves"]), frame), expected)
    assert len(set(expected)) > 100


@pytest.mark.parametrize("updates", [0, 100_000])
def test_nodes_that_are_too_large_to_pack_beside_those_that_are_not(updates, monkeypatch):
    def leaves():
        model = estimator(num_leaves=60, depth=None, iterations=2, bootstrap_type="No", thread_count=2).fit(X, y)
        return [tree.values for tree in model._model.trees]

    rng = np.random.default_rng(0)
    X = np.c_[rng.random((1_500_000, 2), np.float32), rng.random((1_500_000, 3)) < 0.3]
    y = np.sin(9 * X[:, 0]) + X[:, 1] * X[:, 2] - X[:, 3] * X[:, 4]
    monkeypatch.setattr(trees, "_UPDATES_FOR_A_ROUND", updates)
    partly_packed = leaves()
    monkeypatch.setattr(LocalRounds, "team", lambda self: None)
    assert_array_equal(partly_packed, leaves())


@each_shape
def test_checkpoints_pools_and_continuing(shape, tmp_path):
    def train(data, watcher):
        return estimator(**SHAPES[shape], checkpoint_dir=tmp_path / "checkpoints").fit(data, callbacks=[watcher])

    pool = zb.quantize(rows(), tmp_path / "pool.zarr", label="y", weight="w", chunk_rows=700)
    with pytest.raises(KeyboardInterrupt):
        train(pool, Watcher(5))
    assert_as_reference(model := train(pool, watcher := Watcher()), shape)
    assert watcher.seen[0] == 5
    assert_array_equal(raw(model, pool), raw(model, rows()))
    renamed = rows(seed=2).assign(d=lambda frame: "new" + frame["d"])
    more = estimator(**SHAPES[shape]).fit(renamed, "y", sample_weight="w", init_model=model)
    assert_array_equal(more.predict(rows(), ntree_end=8), model.predict(rows()))
    assert more.score(features(renamed), renamed["y"]) > model.score(features(renamed), renamed["y"])


@each_shape
def test_a_stored_pool_of_version_1_trains(shape):
    folder = ROOT / "tests/formats/version-1"
    model = estimator("Logloss", **SHAPES[shape]).fit(folder / "pool.zarr")
    frame = pd.read_csv(folder / "rows.csv")
    assert (model.predict(frame) == frame["y"]).mean() > 0.75


def test_more_levels_in_a_features_sets_than_a_byte_has():
    rng, model, parts = np.random.default_rng(0), None, []
    for prefix in "ab":
        level = rng.integers(250, size=9000)
        frame = pd.DataFrame({"shop": [f"{prefix}{value}" for value in level], "y": rng.normal(size=250)[level]})
        model, parts = estimator(**SHAPES["leaves"], iterations=15).fit(frame, "y", init_model=model), [*parts, frame]
    assert len({level for split in model._model.splits for level in levels_of(split)}) > 400
    assert model.score(parts[1][["shop"]], parts[1]["y"]) > 0.99
    assert np.corrcoef(model.predict(parts[0]), parts[0]["y"])[0, 1] > 0.95


@pytest.mark.parametrize(
    "loss",
    [
        *("MAE", "MultiQuantile:alpha=0.2,0.8", "Huber:delta=1", "Poisson", "Tweedie:variance_power=1.4", "MultiRMSE"),
        *("CrossEntropy", "MultiLogloss", "QueryRMSE", "LambdaMart"),
    ],
)
def test_every_loss_learns_as_well_as_with_symmetric_trees(loss):
    def pool(seed):
        y = (frame := table(n_rows=6000, seed=seed))["y"].to_numpy()
        labels = {
            "MultiRMSE": np.c_[y, -y],
            "MultiLogloss": np.c_[y > 0, y > 1] * 1,
            "CrossEntropy": 1 / (1 + np.exp(-y)),
        }
        label = labels.get(loss, np.round(y).clip(0, 4) if loss[:3] in ("Poi", "Twe", "Lam") else y)
        groups = {"group_id": np.arange(6000) // 20} if loss in ("QueryRMSE", "LambdaMart") else {}
        return zb.Pool(features(frame), label, weight=frame["w"], **groups)

    def progress(**settings):
        model = estimator(loss, iterations=25, **settings).fit(pool(0), eval_set=pool(1))
        [curve] = model.evals_result_["validation"].values()
        return np.array(curve) * (-1 if loss == "LambdaMart" else 1)

    symmetric = progress()
    for policy in "Depthwise", "Lossguide":
        assert progress(grow_policy=policy).min() < symmetric.min() + 0.15 * (symmetric[0] - symmetric.min())


@pytest.mark.parametrize("shape", ["leaves", "symmetric"])
def test_shap_values_equal_enumerated_subsets(shape):
    def worth(tree, sides, answers, known, node=0):
        if node < 0:
            return tree.values[~node, 0]
        split, children = tree.splits[node], tree.children[node]
        if split.feature in known:
            return worth(tree, sides, answers, known, children[int(answers[split])])
        return np.average([worth(tree, sides, answers, known, child) for child in children], weights=sides[node])

    def answer(split, row):
        value = row.iloc[split.feature]
        if isinstance(split, SetSplit | OneHotSplit):
            return hash_of[value] in (split.levels if isinstance(split, SetSplit) else [split.value])
        return isinstance(split, SidedSplit) if np.isnan(value) else value > split.border

    frame = rows(n_rows=20_000)
    X = frame[["f0", "f1", "f4", "a", "b", "c"]]
    hash_of = {level: CityHash64(level) & 0xFFFFFFFF for name in "abc" for level in set(X[name])}
    model = estimator(**SHAPES[shape], iterations=6).fit(X, frame["y"])
    assert {SetSplit, SidedSplit} <= set(map(type, model._model.splits))
    trees = [(tree.expanded(), tree.side_sums(tree.weights) + 1e-300) for tree in model._model.trees]
    subsets = [frozenset(known) for size in range(7) for known in itertools.combinations(range(6), size)]
    some = pd.concat([X[:2], X[X["f0"].isna()][:2]])
    for (_, row), found in zip(some.iterrows(), model.get_feature_importance(some, "ShapValues")):
        answers = {split: answer(split, row) for split in model._model.splits}
        worths = {known: sum(worth(*tree, answers, known) for tree in trees) for known in subsets}
        expected = [
            sum(
                (worths[known | {at}] - worths[known]) / 6 / math.comb(5, len(known))
                for known in subsets
                if at not in known
            )
            for at in range(6)
        ]
        assert_allclose(found[:-1], expected, atol=1e-11)


@each_shape
def test_explanations(shape):
    model, new = reference(shape), rows(seed=1)
    pool = zb.Pool(new, "y", weight="w")
    assert_allclose(model.get_feature_importance(pool, "ShapValues").sum(axis=1), raw(model, new), atol=1e-11)
    for kind in "PredictionValuesChange", "LossFunctionChange":
        importance = dict(zip(model.feature_names_, model.get_feature_importance(pool, kind)))
        assert min(importance["f4"], importance["a"]) > max(importance["f3"], importance["f5"])
    assert len(model.get_feature_importance(type="Interaction")) > 5
    leaves = model.calc_leaf_indexes(new)
    counts = np.concatenate(
        [np.bincount(own, minlength=tree.n_leaves) for own, tree in zip(leaves.T, model._model.trees)]
    )
    assert_array_equal(model.leaf_statistics(new.assign(w=1), "y", sample_weight="w"), counts)
    assert model.leaf_drift(zb.Pool(new.assign(f4=new["f4"] + 2), weight="w"), pool).features.index[0] == "f4"
    matplotlib.use("agg")
    number = next(at for at, tree in enumerate(model._model.trees) if SetSplit in map(type, tree.splits[:4]))
    figure = model.plot_tree(number, pool)
    texts = [text.get_text() for axes in figure.axes for text in (*axes.texts, *axes.get_yticklabels())]
    assert any(" in (" in text and "#" not in text for text in texts)


@pytest.mark.parametrize("loss", LOSSES)
def test_catboost_loads_what_it_can_hold(loss, tmp_path):
    with pytest.raises(zb.InputError, match="cannot hold.*sets of levels.*category_splits='statistics'"):
        reference("leaves", loss).save_model(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())
    model = fitted(loss, rows(loss), **SHAPES["leaves"], category_splits="statistics", missing_splits="fixed")
    model.save_model(tmp_path / "model.json")
    theirs, X = catboost.CatBoost().load_model(str(tmp_path / "model.json"), "json"), features(rows(loss, 1))
    assert_allclose(theirs.predict(X, "RawFormulaVal"), raw(model, X), atol=1e-12)


def test_the_commands(tmp_path):
    rows().to_parquet(data := tmp_path / "rows.parquet")
    flags = [
        "--iterations",
        "8",
        "--learning-rate",
        "0.3",
        "--grow-policy",
        "Lossguide",
        "--max-leaves",
        "40",
        "--label",
        "y",
        "--weight",
        "w",
    ]
    with pytest.raises(SystemExit, match="^0$"):
        main(["fit", str(data), "--model", str(tmp_path / "model.zbm"), *flags])
    assert_as_reference(zb.load_model(tmp_path / "model.zbm"), "leaves")
