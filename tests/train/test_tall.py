"""A tall table is visited once for each tree, which is grown on a copy of its sampled rows."""

import errno
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import zarrboost as zb
from support import At, Watcher, change_plan, estimator, features, fitted, raw, table
from zarrboost.engine.cache import CacheMiss
from zarrboost.engine.memory import disk
from zarrboost.losses.names import make_loss
from zarrboost.params import checked
from zarrboost.train import sample
from zarrboost.train.measure import Measure
from zarrboost.train.sampling import Bootstrap
from zarrboost.train.setup import plan

LEAF_WISE = {"grow_policy": "Lossguide", "max_leaves": 12, "depth": None}
CASES = [
    ("Logloss", {}),
    ("RMSE", LEAF_WISE | {"min_data_in_leaf": 2}),
    ("MultiClass", LEAF_WISE),
    ("MAE", {"numeric_combinations": 4}),
]


def assert_same(model, expected, frame):
    assert_array_equal(raw(model, frame), raw(expected, frame))
    assert_array_equal(model._model.leaf_weights, expected._model.leaf_weights)
    assert model.evals_result_ == expected.evals_result_


@pytest.mark.parametrize(
    ("n_rows", "loss", "settings", "expected"),
    [
        (10**6, "Logloss", {}, ("MVS", 0.4, False)),
        (10**6, "MultiClass", {}, ("Bayesian", 1.0, False)),
        (10**6, "MultiClass", LEAF_WISE, ("MVS", 0.4, False)),
        (9_999, "MultiClass", LEAF_WISE, ("Bayesian", 1.0, False)),
        (16 * 10**6, "MultiClass", {}, ("MVS", 0.1, True)),
        (10**9, "Logloss", {"grow_policy": "Lossguide", "max_leaves": 255}, ("MVS", 0.013, True)),
        (10**9, "RMSE", {**LEAF_WISE, "min_data_in_leaf": 20}, ("MVS", 0.013, True)),
        (10**9, "RMSE", {**LEAF_WISE, "min_data_in_leaf": 10**6}, ("MVS", 0.013, False)),
        (10**9, "Cox", {}, ("MVS", 0.013, False)),
        (16 * 10**6, "RMSE", {"depth": 12}, ("MVS", 0.4, False)),
        (10**9, "RMSE", {"subsample": 0.5}, ("MVS", 0.5, False)),
        (10**9, "RMSE", {"subsample": 0.1, "bootstrap_type": "Bernoulli"}, ("Bernoulli", 0.1, False)),
        (10**6, "RMSE", {"subsample": 0.1}, ("MVS", 0.1, False)),
    ],
)
def test_the_share_falls_with_the_rows(n_rows, loss, settings, expected):
    bootstrap = Bootstrap.of(checked(settings), SimpleNamespace(n_rows=n_rows, loss=make_loss(loss)))
    assert (bootstrap.name, bootstrap.setting, bootstrap.one_pass) == expected


@pytest.mark.parametrize(("loss", "settings"), CASES)
def test_one_model_whatever_the_blocks_threads_and_memory(loss, settings, as_tall, monkeypatch, request, tmp_path):
    def train(**more):
        model = estimator(loss, use_best_model=False, **settings, **more)
        return model.fit(frame, "y", sample_weight="w", eval_set=table(loss, 700, seed=1, categories=True))

    frame = table(loss, categories=True)
    expected = train(thread_count=1)
    request.getfixturevalue("many_blocks")
    monkeypatch.setattr(plan, "_MAX_BLOCK_ROWS", 170)
    monkeypatch.setattr(sample, "_MARGIN", 0.4)  # so that the samples' room has to grow
    assert_same(train(thread_count=3), expected, frame)
    change_plan(monkeypatch, most_bins=600, cache_ceiling=0)
    monkeypatch.setattr(disk, "_CACHED_SHARE", 0)
    on_disk = train(thread_count=2, work_dir=tmp_path)
    assert_same(on_disk, expected, frame)
    assert on_disk._report.bytes_on_disk and not list(tmp_path.iterdir())


def test_one_model_on_workers(as_tall, rounds, request):
    frame = table("Logloss", categories=True)
    expected = fitted("Logloss", frame, **LEAF_WISE)
    request.getfixturevalue("many_blocks"), request.getfixturevalue("client")
    model = fitted("Logloss", frame, rounds=rounds, **LEAF_WISE)
    assert len(model._report.tasks) == 3
    assert_same(model, expected, frame)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("settings", [{}, LEAF_WISE])
def test_leaf_sizes_and_metrics_are_of_all_rows(settings, weighted, as_tall):
    frame = table("Logloss")
    weight = frame["w"].to_numpy(np.float64) if weighted else np.ones(len(frame))
    model = estimator("Logloss", **settings).fit(features(frame), frame["y"], sample_weight=weight)
    for tree, leaves in zip(model._model.trees, np.transpose(model.calc_leaf_indexes(frame)), strict=True):
        assert_allclose(tree.weights, np.bincount(leaves, weight, tree.n_leaves), rtol=1e-12)
        assert_array_equal(tree.rows, np.bincount(leaves, weight > 0, tree.n_leaves))
    expected = log_loss(frame["y"], model.predict_proba(frame), sample_weight=weight)
    assert model.evals_result_["learn"]["Logloss"][-1] == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["RMSE", "Quantile:alpha=0.9", "Logloss"])
def test_a_sample_gives_nearly_the_leaves_of_all_rows(loss, as_tall):
    rng = np.random.default_rng(0)
    X, weight = rng.integers(2, size=(200_000, 1)), rng.exponential(size=200_000)
    y = rng.random(len(X)) < 0.01 + 0.2 * X[:, 0] if loss == "Logloss" else rng.exponential(size=len(X)) + 3 * X[:, 0]
    sampled, whole = (
        estimator(loss, iterations=1, depth=1, learning_rate=1, leaf_estimation_iterations=10, subsample=share)
        .fit(X, y, sample_weight=weight)
        .predict([[0], [1]], prediction_type="RawFormulaVal")
        for share in (0.25, 1.0)
    )
    assert_allclose(sampled, whole, atol=0.1 if loss == "Logloss" else 0.04)
    assert not np.array_equal(sampled, whole)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arrays_on_disk_keep_their_bits(dtype, tmp_path):
    rng = np.random.default_rng(0)
    whole = rng.integers(200, size=(2, 999))
    odd = [whole * value for value in (-1, 2, 0.1, 1e-42, 1e30)] + [
        np.where(whole, whole, -0.0),
        np.full((2, 999), -0.0),
    ]
    odd += [np.where(whole > 1, whole, value) for value in (np.nan, np.inf, 2**24 + 1)]
    arrays = disk.DiskArrays({"values": ((2, 999), dtype)}, disk.DiskFile(tmp_path))
    for values in [whole * 0, whole * 0 + [[0.1], [7]], whole, whole + 1e6, *odd, whole]:
        arrays["values"][...] = values
        arrays.changed("values")
        arrays.put_away()
        assert not arrays and arrays["values"].tobytes() == values.astype(dtype).tobytes()


def test_a_tree_reads_each_block_once_and_writes_only_scores(as_tall, monkeypatch):
    class Meter:
        def after_iteration(self, info):
            readings.append((sum(read), sum(written)))

    read, written, readings = [], [], []
    start_reading, start_writing = disk.DiskFile.read, disk.DiskFile.write
    monkeypatch.setattr(disk.DiskFile, "read", lambda *given: read.append(given[2]) or start_reading(*given))
    monkeypatch.setattr(disk.DiskFile, "write", lambda *given: written.append(len(given[2])) or start_writing(*given))
    monkeypatch.setattr(plan, "_MAX_BLOCK_ROWS", 4096)
    change_plan(monkeypatch, cache_ceiling=0)
    frame = table("Logloss", 3 * 4096)
    estimator("Logloss", thread_count=1, **LEAF_WISE).fit(features(frame), frame["y"], callbacks=[Meter()])
    bins, scores, label = 6, 4, 1
    assert (np.subtract(readings[4], readings[3]) / len(frame)).tolist() == [bins + scores + label, scores]


def test_a_disk_that_fills_up_is_named(as_tall, monkeypatch, tmp_path):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    change_plan(monkeypatch, cache_ceiling=0)
    model = estimator(work_dir=tmp_path)
    with pytest.raises(OSError, match=f"Cannot keep the training cache in {tmp_path}: No space left"):
        model.fit(table(), "y", callbacks=[At({2: lambda: monkeypatch.setattr("os.pwrite", full)})])


def test_a_pass_that_runs_twice_or_late_adds_no_rows(as_tall, many_blocks, monkeypatch):
    def again(self, tally, state):
        if state.sample and self.sampling.kind:
            add(self, self.start(), state)
            state.sample.add(state, self.attempt - 1, np.arange(9, dtype=np.uint32), np.ones(9, np.float32))
            if state.speaks_for_span and not state.applied:
                with pytest.raises(CacheMiss):  # since the span's other blocks are not yet in the sample
                    state.sample_states()
        return add(self, tally, state)

    frame, add = table(), Measure.add
    expected = fitted("RMSE", frame, thread_count=1)
    monkeypatch.setattr(Measure, "add", again)
    assert_same(fitted("RMSE", frame, thread_count=1), expected, frame)


def test_gradients_that_collapse_are_drawn_again(as_tall):
    X = np.random.default_rng(0).integers(2, size=(3000, 2))
    y = 1e6 * X[:, 0] + X[:, 1]
    model = estimator(iterations=6, depth=1, learning_rate=1, l2_leaf_reg=0, random_strength=0).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.2)
    to_zero = model.set_params(boost_from_average=False).fit(X, 2 * X[:, 0])
    assert_array_equal(to_zero.predict(X), 2 * X[:, 0])


def test_a_resumed_fit_is_the_same(as_tall, tmp_path):
    frame = table("Logloss", categories=True)
    model = estimator("Logloss", checkpoint_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        model.fit(frame, "y", sample_weight="w", callbacks=[Watcher(interrupt_at=4)])
    model.fit(frame, "y", sample_weight="w", callbacks=[resumed := Watcher()])
    assert resumed.seen[0] > 2
    assert_same(model, fitted("Logloss", frame), frame)


def test_folds_are_the_same_copied_in_place_or_on_disk(as_tall, many_blocks, monkeypatch):
    def losses():
        settings = {"loss_function": "RMSE", "iterations": 4, "thread_count": 2, **LEAF_WISE}
        return list(zb.cv(zb.Pool(table(n_rows=4500), "y", weight="w"), settings, verbose=0)["test-RMSE-mean"])

    copied = losses()
    monkeypatch.setattr("zarrboost.model_selection.study.can_be_copied", lambda prepared: False)
    assert losses() == copied
    change_plan(monkeypatch, cache_ceiling=0)
    assert losses() == copied
