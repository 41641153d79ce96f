"""Category statistics, combinations and the tensor tracker."""

import itertools
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import zarrboost as zb
from support import LOSSES, change_plan, estimator, features, fitted, raw, slow, table
from zarrboost.kernels.cpu.features import keys
from zarrboost.model.splits import OneHotSplit, Tensor
from zarrboost.train.binned_tree import Cut
from zarrboost.train.categories import encoding, reductions, tracker
from zarrboost.train.categories.encoding import MeanEncoder
from zarrboost.train.categories.sketch import SketchBuilder
from zarrboost.train.categories.tracker import Parts, TensorTracker
from zarrboost.train.features.categories import CategoryGenerator
from zarrboost.train.setup import plan


def rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    return SimpleNamespace(
        n_rows=n_rows,
        bins=rng.integers(4, size=(2, n_rows), dtype=np.uint8),
        hashes=rng.integers(3, size=(3, n_rows), dtype=np.uint32),
    )


CUTS = [Cut(0, 1, 255), Cut(0, 3, 255), Cut(1, 2, 2)]
TENSORS = st.builds(
    lambda cuts, categories: Parts(tuple(sorted(cuts)), tuple(sorted(categories))),
    st.sets(st.sampled_from(CUTS)),
    st.sets(st.integers(0, 2)),
)


@given(st.lists(TENSORS, max_size=5))
def test_the_tracker_equals_building_from_scratch_in_any_order(tensors):
    train, linked = rows(200, 0), rows(50, 1)
    stepwise, whole = TensorTracker(train, linked), Parts()
    for tensor in tensors:
        before = stepwise.keys
        assert stepwise.add(tensor) == (whole.merged(tensor) != whole) == (stepwise.keys is not before)
        whole = whole.merged(tensor)
    backwards, at_once = TensorTracker(train, linked), TensorTracker(train, linked)
    at_once.add(whole)
    for tensor in tensors[::-1]:
        backwards.add(tensor)
    found = np.concatenate(stepwise.keys)
    assert_array_equal(found, np.concatenate(at_once.keys))
    assert_array_equal(found, np.concatenate(backwards.keys))
    values = [
        (
            *own.hashes[list(whole.categories), row],
            *(cut.low <= own.bins[cut.column, row] <= cut.high for cut in whole.cuts),
        )
        for own in (train, linked)
        for row in range(own.n_rows)
    ]
    assert len(set(values)) == len(set(found)) == len(set(zip(values, found)))


def test_a_real_fit_folds_no_part_that_it_already_holds(monkeypatch):
    folded, from_scratch, needed = [], [], []
    fold, keys_of = tracker._fold, tracker.keys_of

    def counting_fold(keys, rows, cuts, categories):
        folded.append(len(cuts) + len(categories))
        return fold(keys, rows, cuts, categories)

    def counting_keys_of(tensors, rows):
        from_scratch.extend(len(tensor.singly()) for tensor in tensors)
        needed.extend({tuple(own.singly()[:size]) for own in tensors for size in range(1, len(own.singly()) + 1)})
        return keys_of(tensors, rows)

    monkeypatch.setattr(tracker, "_fold", counting_fold)
    monkeypatch.setattr(reductions, "keys_of", counting_keys_of)
    frame = table(categories=True).assign(d=np.arange(3000) % 7, e=np.arange(3000) % 11)
    estimator(iterations=30, thread_count=1).fit(frame, "y", cat_features=["d", "e"], eval_set=frame[:100])
    assert sum(folded) <= len(needed) < 0.85 * sum(from_scratch)


@given(st.integers(1, 3000), st.integers(1, 5))
def test_a_cut_table_keeps_the_first_keys_met_however_it_is_merged(limit, n_parts):
    rng = np.random.default_rng(0)
    values, ranks = (
        rng.integers(2**63, size=2500, dtype=np.uint64)[rng.integers(2500, size=9000)],
        rng.permutation(9000).astype(np.uint64) + 1,
    )
    merged = None
    for part in np.array_split(np.arange(9000), n_parts):
        builder = SketchBuilder(limit)
        builder.add(values[part], ranks[part])
        merged = builder.finish() if merged is None else merged.merge(builder.finish(), limit)
    assert set(merged.keys) == set(pd.unique(values[np.argsort(ranks)])[:limit])


@given(st.sets(st.integers(0, 2**64 - 2), max_size=50), st.lists(st.integers(0, 2**64 - 1), max_size=20))
def test_finding_keys(known, others):
    known = sorted(known)
    found = keys.find_keys(*keys.index_keys(np.array(known, np.uint64)), np.array(known + others, np.uint64))
    assert found.tolist() == [known.index(key) if key in known else len(known) for key in known + others]


@pytest.mark.parametrize("has_time", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_no_statistic_depends_on_its_own_label_or_with_time_on_later_ones(loss, has_time, monkeypatch):
    def statistics(frame):
        seen, apply = {}, reductions.FillStatistics.apply

        def watching(self, state):
            apply(self, state)
            seen[state.order] = state.statistics.copy()

        with monkeypatch.context() as patch:
            patch.setattr(reductions.FillStatistics, "apply", watching)
            # What the whole table shares is held still: its mean, prior and borders, and any steady means.
            patch.setattr(MeanEncoder, "_fitted", lambda *_: encoding._Mean(0.0, 1e5, np.linspace(-1, 1, 63)))
            patch.setattr(CategoryGenerator, "_is_steady", lambda *_: False)
            fitted(loss, frame, iterations=1, has_time=has_time, thread_count=1)
        return np.concatenate(list(seen.values()))

    frame = table(loss, categories=True).assign(w=1)
    pair = [1500, next(row for row in range(1501, 1600) if abs(frame["y"][row] - frame["y"][1500]) >= 1)]
    frame.loc[pair, ["a", "b"]] = [["a1", "bé1"], ["a2", "bé2"]]
    swapped = frame.copy()
    swapped.loc[pair, "y"] = frame.loc[pair[::-1], "y"].to_numpy()  # which leaves the sums over all rows as they were
    changed = (statistics(frame) != statistics(swapped)).any(axis=0)
    assert changed.any() and not changed[pair].any() and changed[:1500].any() != has_time


@pytest.mark.parametrize("loss", [loss if loss == "MultiClass" else slow(loss) for loss in LOSSES])
def test_one_model_with_categories(loss, tmp_path, monkeypatch, request):
    frame, held_out = table(loss, categories=True), table(loss, 500, seed=1, categories=True)
    frame["many"], held_out["many"] = np.arange(3000) % 700, np.arange(500) * 2

    def saved(data):
        model = estimator(loss, iterations=12, ctr_leaf_count_limit=300, cat_features=["many"], use_best_model=False)
        model.fit(data, "y", sample_weight="w", eval_set=held_out).save_model(tmp_path / "model.zbm")
        return model, (tmp_path / "model.zbm").read_bytes()

    model, expected = saved(frame)
    assert max(len(own.keys) for own in model._model.tables.values()) <= 300
    final = model.eval_metrics(zb.Pool(held_out, "y", weight="w"), loss)[loss]
    assert_allclose(model.evals_result_["validation"][loss], final, rtol=1e-12)

    request.getfixturevalue("many_blocks")
    parts = [
        part.astype({"a": "category", "b": "category", "many": float})
        for part in (frame[:40], frame[40:2000], frame[2000:])
    ]
    for number, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{number}.parquet")
    assert saved(str(tmp_path / "*.parquet"))[1] == expected
    assert (
        saved(zb.quantize(frame, tmp_path / "pool.zarr", label="y", weight="w", cat_features=["many"], chunk_rows=99))[
            1
        ]
        == expected
    )
    with monkeypatch.context() as patch:
        change_plan(patch, cache_ceiling=0, table_round_bytes=30_000)
        assert saved(frame)[1] == expected
    monkeypatch.setattr(plan, "_MAX_BLOCK_ROWS", 1 << 16)
    request.getfixturevalue("client")
    model, content = saved(dd.from_pandas(frame, npartitions=5))
    assert content == expected and len(model._report.tasks) == 3 and not model._report.rebuilt


def test_rows_without_weight_add_no_levels_and_no_counts():
    frame = table(categories=True)
    changed = frame.copy()
    changed.loc[frame["w"] == 0, ["a", "b", "c", "y"]] = ["a1", "other", "third", 99]
    model, expected = fitted("RMSE", changed), fitted("RMSE", frame)
    assert_array_equal(raw(model, frame), raw(expected, frame))
    sizes = [[len(counts.keys) for counts in fit._model.tables.values()] for fit in (model, expected)]
    assert sizes[0] == sizes[1] and 12 in sizes[0]


def test_levels_as_they_come():
    def predictions(train, new=None):
        y = np.tile(np.arange(len(train)) * 10.0, 50)
        model = estimator(iterations=60, one_hot_max_size=10).fit(
            pd.DataFrame({"x": pd.concat([train] * 50)}), y, cat_features=["x"]
        )
        assert all(isinstance(split, OneHotSplit) for tree in model._model.trees for split in tree.splits)
        return model.predict(pd.DataFrame({"x": train if new is None else new})).round().tolist()

    assert predictions(pd.Series(["007", "7", "", None, "nan"])) == [0, 10, 20, 30, 40]
    assert predictions(pd.Series([7.0, 7.5, np.nan]), pd.Series([7, None], dtype="Int64")) == [0, 20]
    assert predictions(pd.Series([False, True]), pd.Series([1, 0])) == [10, 0]
    assert predictions(
        pd.Series([7, "x", None, 2.5], dtype=object), pd.Series(["7", None, "2.5"], dtype="category")
    ) == [0, 20, 30]


def test_unseen_levels_get_the_prior_whatever_their_batch():
    frame = table(categories=True)
    model = fitted("RMSE", frame)
    new = frame[:20].assign(a=[f"new {row}" for row in range(20)])
    assert_array_equal(model.predict(new), model.predict(new.assign(a="another")))
    assert_array_equal(model.predict(new), [model.predict(new[row : row + 1])[0] for row in range(20)])
    alone = estimator(iterations=40).fit(frame[["a"]], frame["y"] + 100, sample_weight=frame["w"])._model
    expected = alone.bias[0]
    for tree in alone.trees:  # no row has been counted, so each statistic is its prior alone
        priors = [
            (split.ctr.prior / split.ctr.prior_weight + split.ctr.shift) * split.ctr.scale for split in tree.splits
        ]
        expected += tree.values[
            sum((prior > split.border) << bit for bit, (prior, split) in enumerate(zip(priors, tree.splits))), 0
        ]
    unseen = estimator()._become(alone).predict(new[["a"]])
    assert_allclose(unseen, expected, rtol=1e-12)
    assert abs(expected - 100 - frame["y"].mean()) < 0.5 * frame.groupby("a")["y"].mean().abs().max()
    counts = model._model.tables[Tensor((6,))].rows()
    assert sorted(counts) == sorted(frame["a"][frame["w"] > 0].value_counts())


def held_out_loss(X, y, **params):
    cut = len(y) * 4 // 5
    model = zb.ZarrBoostClassifier(verbose=0, **params).fit(X[:cut], y[:cut])
    return log_loss(y[cut:], model.predict_proba(X[cut:]))


def test_ids_and_noise_cost_little():
    frame, rng = table("Logloss", 40_000), np.random.default_rng(1)
    noisy = features(frame).assign(id=np.arange(40_000), noise=rng.integers(10_000, size=40_000))
    params = {"iterations": 200, "learning_rate": 0.08}
    plain = held_out_loss(features(frame), frame["y"], **params)
    assert held_out_loss(noisy, frame["y"], cat_features=["id", "noise"], **params) < 1.01 * plain


def test_xor_needs_combinations_and_has_them_in_a_short_fit():
    X = np.random.default_rng(0).integers(50, size=(125_000, 8))
    y, params = (X[:, 5] + X[:, 7]) % 2, {"iterations": 60, "depth": 6, "learning_rate": 0.15, "cat_features": range(8)}
    assert held_out_loss(X, y, **params) < 0.2
    assert held_out_loss(X, y, max_ctr_complexity=1, **params) > 0.69


def test_a_category_combines_with_a_binary_split():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"level": rng.integers(200, size=30_000), "x": rng.normal(size=30_000), "other": rng.normal(size=30_000)}
    )
    y = (X["level"] % 2) ^ (X["x"] > 0)
    assert held_out_loss(X, y, iterations=100, learning_rate=0.15, cat_features=["level"]) < 0.2


def test_six_levels_get_their_means():
    rng = np.random.default_rng(0)
    level = rng.integers(6, size=6000)
    X, y = pd.DataFrame({"level": level.astype(str)}), level * 10 + rng.normal(size=6000)
    model = zb.ZarrBoostRegressor(verbose=0).fit(X, y)
    assert_allclose(model.predict(pd.DataFrame({"level": list("012345")})), np.arange(6) * 10, atol=1)


def test_passes_over_the_source_do_not_grow_with_the_categories():
    def reads(n_categories):
        counter = itertools.count()
        X = da.from_array(np.random.default_rng(0).integers(400, size=(2000, 12)), (2000, 12))
        X = X.map_blocks(lambda block: (next(counter), block)[1], meta=np.empty((0, 0), int))
        estimator(iterations=2).fit(X, np.arange(2000.0), cat_features=range(n_categories))
        return next(counter)

    assert reads(1) == reads(12) == 1
