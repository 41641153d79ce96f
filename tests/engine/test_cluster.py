"""Rounds on a cluster that is short of memory, or that cannot go on."""

import dask.array as da
import dask.dataframe as dd
import pytest
import xarray as xr
from distributed.core import Status
from numpy.testing import assert_array_equal

from support import change_plan, estimator, features, fitted, raw, slow, table
from zarrboost.engine import cache
from zarrboost.engine.current import computed
from zarrboost.engine.workers import cluster
from zarrboost.kernels.cpu.split import levels


@pytest.mark.parametrize("keeps_parents", [True, False], ids=["scored by the coordinator", "scored on the workers"])
@pytest.mark.parametrize(
    ("loss", "rounds"),
    [("Logloss", "direct"), ("MultiClass", "direct"), ("Logloss", "graph"), slow("MultiClass", "graph")],
)
def test_groups_of_columns_and_a_cache_on_disk(loss, keeps_parents, rounds, monkeypatch, tmp_path, request):
    frame, scored_here, best_split = table(loss, categories=True), [], levels.best_split
    expected = raw(fitted(loss, frame, iterations=3), frame)
    request.getfixturevalue("always_halving" if loss == "MultiClass" else "client")
    change_plan(monkeypatch, most_bins=900, groups_per_round=3, keeps_parents=keeps_parents, cache_ceiling=0)
    monkeypatch.setattr(levels, "best_split", lambda *given: scored_here.append(1) or best_split(*given))
    model = fitted(loss, frame, iterations=3, work_dir=tmp_path, rounds=rounds)
    assert bool(scored_here) == (keeps_parents and rounds == "graph")
    assert model._report.bytes_on_disk > 0 and len(model._report.tasks) == 3 and not list(tmp_path.iterdir())
    assert_array_equal(raw(model, frame), expected)


def test_a_round_that_never_succeeds_ends_the_fit(client, rounds):
    def lose_the_rows(self, *arguments):
        raise cache.CacheMiss

    def break_rounds():
        cache.Visit.usual, cache.Visit.states = cache.Visit.states, lose_the_rows

    client.run(break_rounds)
    try:
        with pytest.raises(RuntimeError, match="interrupted 12 times in a row"):
            fitted("RMSE", table(), rounds=rounds)
    finally:
        client.run(lambda: setattr(cache.Visit, "states", cache.Visit.usual))


def test_a_worker_that_stays_paused_ends_the_fit(client, rounds, monkeypatch):
    def set_paused(paused, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False if paused else 0.8
        dask_worker.status = Status.paused if paused else Status.running

    class Pausing:
        def after_iteration(self, info):
            client.run(set_paused, True, workers=[worker])

    worker = min(client.nthreads())
    monkeypatch.setattr(cluster, "_PAUSED_SECONDS", 1)
    try:
        with pytest.raises(RuntimeError, match=f"{worker} has been paused for lack of memory.*compiling"):
            estimator(rounds=rounds).fit(table(), "y", callbacks=[Pausing()])
    finally:
        client.run(set_paused, False)


def test_a_pass_goes_on_while_any_worker_runs_and_ends_when_none_does(client, monkeypatch):
    def set_paused(paused, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False if paused else 0.8
        dask_worker.status = Status.paused if paused else Status.running

    model, lazy = fitted("RMSE", table(), iterations=1), dd.from_pandas(table().drop(columns="w"), npartitions=3)
    monkeypatch.setattr(cluster, "_PAUSED_SECONDS", 1)
    try:
        client.run(set_paused, True, workers=[min(client.nthreads())])
        assert model.leaf_statistics(lazy).sum() == 3000
        client.run(set_paused, True)
        with pytest.raises(RuntimeError, match="has been paused for lack of memory"):
            model.leaf_statistics(lazy)
    finally:
        client.run(set_paused, False)


def test_collections_that_are_computed_whole_come_back_as_they_are(client):
    X, y = features(table()).to_numpy(), table()["y"]
    assert computed(dd.from_pandas(y, npartitions=3)).equals(y)
    assert_array_equal(computed(xr.Dataset({"y": ("row", da.from_array(y.to_numpy(), 700))}))["y"].data, y)
    of_unknown_width = da.from_array(X, (700, 4))[:, da.arange(6, chunks=4) != 1]
    expected = estimator(iterations=1).fit(X[:, [0, 2, 3, 4, 5]], y)
    assert_array_equal(raw(expected, of_unknown_width), raw(expected, X[:, [0, 2, 3, 4, 5]]))
