"""Folds that advance together share the memory, and jobs that could never end well are refused at once."""

import gc
import threading

import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import zarrboost as zb
from support import Watcher, change_plan, estimator, fitted, raw, slow, table
from zarrboost.errors import ParameterError
from zarrboost.model import limits
from zarrboost.train.categories.reductions import SlotTable
from zarrboost.train.growers.symmetric import SymmetricGrower
from zarrboost.train.setup import preparation

FRAME = table(n_rows=600, categories=True)
POOL = zb.Pool(FRAME, "y", weight="w")
PARAMS = {"iterations": 13, "depth": 3, "learning_rate": 0.3, "verbose": 0, "memory_limit": "2GB"}


@pytest.mark.parametrize(
    ("more", "on_cluster"),
    [
        ({}, False),
        ({"grow_policy": "Lossguide", "category_splits": "statistics", "numeric_combinations": 2}, False),
        slow({"rounds": "direct"}, True),
        slow({"rounds": "graph"}, True),
    ],
    ids=str,
)
def test_folds_that_rest_between_turns_give_the_same_models(more, on_cluster, monkeypatch, request):
    expected, models = zb.cv(POOL, PARAMS | more, fold_count=2, return_models=True)
    if on_cluster:
        request.getfixturevalue("client")
    change_plan(monkeypatch, cache_ceiling=0)
    found, rested = zb.cv(POOL, PARAMS | more, fold_count=2, return_models=True, callbacks=[Watcher()])
    assert_frame_equal(found, expected, check_exact=True)
    for model, other in zip(models, rested, strict=True):
        assert other._model.tables
        assert_array_equal(raw(other, FRAME), raw(model, FRAME))


def test_resting_folds_hold_no_tables_or_histograms():
    def count():
        gc.collect()
        return sum(type(own) in (SlotTable, SymmetricGrower) for own in gc.get_objects())

    class Counting:
        def after_iteration(self, info):
            held.append(count() - before)
            return False

    before, held = count(), []
    estimator().fit(POOL, callbacks=[Counting()])
    zb.cv(POOL, PARAMS, iterations=2, callbacks=[Counting()])
    assert held[0] > 1 and held[1] == 0


def test_resting_folds_keep_no_threads(many_blocks):
    """Each thread would keep a heap of its own, with tens of megabytes that glibc does not give back."""

    class Counting:
        def after_iteration(self, info):
            started.append({own for own in threading.enumerate() if own.name.startswith("zarrboost_")} - before)
            return False

    before, started = set(threading.enumerate()), []
    estimator(thread_count=2).fit(POOL, callbacks=[Counting()])
    zb.cv(POOL, PARAMS, iterations=2, thread_count=2, callbacks=[Counting()])
    assert started[0] and not started[1]


def test_folds_whose_trees_outgrow_the_memory_are_refused(monkeypatch):
    monkeypatch.setattr(preparation, "_TREE_BYTES", 10**8)
    zb.cv(POOL, PARAMS, iterations=5)
    with pytest.raises(zb.InputError, match="3 folds that advance together .* fewer folds"):
        zb.cv(POOL, PARAMS, iterations=5, early_stopping_rounds=5)


def test_models_that_cannot_be_applied_side_by_side_are_refused(monkeypatch):
    monkeypatch.setattr("zarrboost.model.splits.CtrTable.nbytes", 10**9)
    with pytest.raises(zb.InputError, match="the models of 3 folds"):
        zb.cross_val_predict(estimator(memory_limit="2GB"), POOL)


def test_more_trees_than_a_file_holds_are_refused_before_any_reading():
    absent, model = zb.Pool("absent.parquet", "y"), estimator(iterations=1_000_001)
    for job in (
        lambda: model.fit(absent),
        lambda: model.fit(absent, early_stopping_rounds=5),  # with no rows to stop by
        lambda: zb.cv(absent, iterations=10**9),
        lambda: zb.cross_val_predict(model, absent),
        lambda: estimator().grid_search({"iterations": [5, 10**7]}, absent),
    ):
        with pytest.raises(ParameterError, match="at most 1,000,000 trees"):
            job()


def test_the_trees_of_an_init_model_count_and_early_stopping_lifts_the_limit(monkeypatch):
    earlier = fitted("RMSE", FRAME, iterations=3)
    monkeypatch.setitem(limits.LIMITS, "trees", 5)
    assert estimator(iterations=2).fit(POOL, init_model=earlier).tree_count_ == 5
    with pytest.raises(ParameterError, match="iterations is 3 and init_model has 3 trees"):
        estimator(iterations=3).fit(POOL, init_model=earlier)
    assert fitted("RMSE", FRAME, iterations=10**9, eval_fraction=0.3, early_stopping_rounds=1).tree_count_ < 100


@pytest.mark.parametrize("size", [10**4, 10**12])
def test_a_grid_of_billions_is_refused_or_drawn_from(size):
    grid = dict.fromkeys(["l2_leaf_reg", "random_strength", "random_seed"], range(1, size))
    model, rows = estimator(iterations=1), zb.Pool(FRAME[["f0", "y"]], "y")
    with pytest.raises(ParameterError, match=f"{(size - 1) ** 3:,} candidates.*randomized_search"):
        model.grid_search(grid, rows)
    with pytest.raises(ParameterError, match="n_iter must be .* to 100000"):
        model.randomized_search(grid, rows, n_iter=10**9)
    first, second = (model.randomized_search(grid, rows, n_iter=3, verbose=False).candidates for _ in range(2))
    assert len(first) == 3 and first.equals(second)
