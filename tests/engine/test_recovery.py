"""Workers that come and go, and callers that die."""

import copy
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster, rpc
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import At, change_plan, estimator, fitted, raw, slow, table, wait_until
from zarrboost import errors
from zarrboost.engine import cache
from zarrboost.engine.workers import demand, placement, probes
from zarrboost.engine.workers.assigning import assign
from zarrboost.engine.workers.direct import leases
from zarrboost.engine.workers.routes import Router
from zarrboost.train import boosting
from zarrboost.train.coordinator import Coordinator

FRAME, HELD_OUT = table("Logloss", 12_000, categories=True), table("Logloss", 900, seed=1, categories=True)


def train(data=FRAME, acts=None, iterations=12, rounds="auto"):
    model = estimator("Logloss", iterations=iterations, depth=3, rounds=rounds, use_best_model=False)
    return model.fit(data, "y", sample_weight="w", eval_set=HELD_OUT, callbacks=[At(acts or {})])


def kill_a_worker(client, worker=None, number=signal.SIGKILL):
    pids = client.run(os.getpid)
    os.kill(pid := pids[worker or min(pids)], number)
    return pid


@pytest.fixture
def shares(monkeypatch):
    """The workers that have rows just now, the lead first."""

    def noting(self, given):
        place(self, given)
        found[:] = [share.worker for share in self._shares]

    found, place = [], Router.place
    monkeypatch.setattr(Router, "place", noting)
    return found


@pytest.fixture
def looking_always(monkeypatch):
    """Have a fit look at the workers before each request, so that it notices a change however quick its trees are."""
    monkeypatch.setattr(placement, "LOOK_EVERY", 0)


def running_workers(client, count):
    """Wait until the scheduler has heard lately from just so many running workers, and return their addresses."""

    def have_come():
        known = client.scheduler_info(n_workers=-1)["workers"]
        found.clear()
        found.update(probes.heard_lately(known))
        return len(found) == count

    found = set()
    wait_until(have_come)
    return found


def small_cluster(n_workers):
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, dashboard_address=None, memory_limit="2GB")


@pytest.mark.parametrize(("lazy", "rounds"), [slow(False, "graph"), (True, "direct")])
def test_workers_are_killed_added_and_retired(lazy, rounds, shares, looking_always, monkeypatch):
    expected = train()
    with small_cluster(2) as cluster, Client(cluster) as client:
        ask, to_hit, added = Router.ask, [Coordinator.size_combinations, Coordinator.model_tables], set()

        def killing_the_lead(self, log, applied, request):
            if to_hit and to_hit[0] in getattr(request, "args", ()):
                del to_hit[0]
                kill_a_worker(client, shares[0])
            return ask(self, log, applied, request)

        def add():
            before = running_workers(client, 2)
            cluster.scale(3)
            added.update(running_workers(client, 3) - before)

        monkeypatch.setattr(Router, "ask", killing_the_lead)
        acts = {3: lambda: kill_a_worker(client, shares[-1]), 5: add, 10: lambda: client.retire_workers(list(added))}
        model = train(
            dd.from_pandas(FRAME, npartitions=5).map_partitions(copy.copy) if lazy else FRAME, acts, 12, rounds
        )
        assert not to_hit and model._report.rebuilt and model._report.moved and model._report.tasks[added.pop()] > 0
    assert_array_equal(raw(model, HELD_OUT), raw(expected, HELD_OUT))
    assert model.evals_result_ == expected.evals_result_


@pytest.mark.parametrize("rounds", ["direct", slow("graph")])
def test_lost_rows_go_on_from_scores_that_were_kept_elsewhere(rounds, shares, looking_always, monkeypatch, request):
    """On the direct route the table counts as tall, so that lost rows must also be sampled and counted again."""

    def lose_both():
        for pid in client.run(os.getpid).values():
            os.kill(pid, signal.SIGKILL)

    def noting(self, *arguments):
        replayed[len(replayed) + 1] = self.cache.report.replayed
        return add(self, *arguments)

    if rounds == "direct":
        request.getfixturevalue("as_tall")
    expected, replayed, add = train(iterations=24), {}, boosting.Boosting.add_tree
    monkeypatch.setattr(boosting, "_TREES_BETWEEN_COPIES", 5)
    monkeypatch.setattr(boosting.Boosting, "add_tree", noting)
    change_plan(monkeypatch, copy_bytes=9000)
    with small_cluster(2) as cluster, Client(cluster) as client:
        acts = {12: lambda: kill_a_worker(client, shares[0]), 15: lambda: running_workers(client, 2), 21: lose_both}
        model = train(acts=acts, iterations=24, rounds=rounds)
    assert replayed[12] == 0 and 0 < replayed[20] <= 5 + 1 and replayed[24] > 20
    assert_array_equal(model._model.leaf_weights, expected._model.leaf_weights)
    assert_array_equal(raw(model, HELD_OUT), raw(expected, HELD_OUT))
    assert model.evals_result_ == expected.evals_result_


@pytest.mark.slow
def test_a_worker_that_is_stopped_is_left_out_until_it_goes_on(rounds, client, shares, looking_always, monkeypatch):
    def stop(place):
        monkeypatch.setattr(probes, "_SILENT_SECONDS", 4)
        stopped.append(kill_a_worker(client, shares[place], signal.SIGSTOP))

    def go_on():
        assert len(shares) == 2
        os.kill(stopped.pop(), signal.SIGCONT)
        running_workers(client, 3)
        monkeypatch.setattr(probes, "_SILENT_SECONDS", usual)

    stopped, expected, usual = [], train(), probes._SILENT_SECONDS
    try:
        model = train(acts={2: lambda: stop(-1), 4: go_on, 6: lambda: stop(0), 8: go_on}, rounds=rounds)
    finally:
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
    assert len(shares) == 3 and model._report.route == rounds
    assert_array_equal(raw(model, HELD_OUT), raw(expected, HELD_OUT))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_is_lost_while_the_others_halve(number, shares, monkeypatch, tmp_path):
    class Failing:
        def calc_ders_range(self, scores, labels, weights):
            if (marker := tmp_path / str(os.getpid())).exists():
                marker.unlink()
                os.kill(os.getpid(), number)
            return np.stack([labels - scores, -np.ones(len(scores))], axis=1)

    def doom():
        monkeypatch.setattr(probes, "_SILENT_SECONDS", 4)
        (tmp_path / str(pids[shares[2]])).touch()

    def count_slots():
        return sum(len(lease.server.outbox._slots) for lease in leases._leases.values())

    def count_threads():
        return sum("zarrboost" in thread.name for thread in threading.enumerate())

    def look():
        assert not any(client.run(count_slots, workers=shares).values())

    X = np.random.default_rng(0).random((8000, 100), np.float32)
    model = estimator(iterations=4, border_count=254, rounds="direct", loss_function=Failing(), eval_metric="RMSE")
    expected = raw(model.fit(X, X[:, 0] * X[:, 1]), X)
    with small_cluster(5) as cluster, Client(cluster) as client:
        pids = client.run(os.getpid)
        try:
            # The loss is next called for the second tree's histograms, in which the worker has to give slices.
            model.fit(X, X[:, 0] * X[:, 1], callbacks=[At({1: doom, 4: look})])
        finally:
            for pid in pids.values() if number == signal.SIGSTOP else ():
                os.kill(pid, signal.SIGCONT)
        assert model._report.route == "direct" and model._report.rebuilt
        wait_until(lambda: not any(client.run(count_threads, on_error="ignore").values()))
    assert_array_equal(raw(model, X), expected)


def test_a_worker_dies_during_quantization_and_during_prediction(tmp_path):
    def dying_once(partition, mark, partition_info):
        if partition_info["number"] == 2 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    def source(name):
        return dd.from_pandas(FRAME, npartitions=4).map_partitions(dying_once, tmp_path / name, meta=FRAME[:0])

    model, expected = train(iterations=3), zb.quantize(FRAME, tmp_path / "local.zarr", label="y")
    with small_cluster(2) as cluster, Client(cluster):
        assert zb.quantize(source("first"), tmp_path / "pool.zarr", label="y")._fingerprint == expected._fingerprint
        assert_array_equal(raw(model, source("second")), raw(model, FRAME))
    assert (tmp_path / "first").exists() and (tmp_path / "second").exists()


@pytest.mark.parametrize("rounds", ["direct", slow("graph")])
def test_an_adaptive_cluster_starts_from_nothing(rounds):
    expected = raw(fitted("RMSE", table()), table())
    with small_cluster(0) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=2)
        assert_array_equal(raw(fitted("RMSE", table(), rounds=rounds), table()), expected)


def test_only_as_many_spans_move_as_must():
    before = assign([1] * 12, {"a": 1, "b": 1}, {})
    after = assign([1] * 12, {"a": 1, "b": 1, "c": 2}, before)
    assert sorted(after.values()) == list("aaabbbcccccc")
    assert all(after[span] in (before[span], "c") for span in range(12))
    assert assign([1] * 12, {"a": 1, "b": 1, "c": 2}, before, fixed=range(12)) == before


def test_several_fits_at_once_from_threads_and_from_tasks(rounds, request):
    def job(seed):
        lazy = dd.from_pandas(table(), npartitions=2)
        return raw(fitted("RMSE", lazy, iterations=3, random_seed=seed, rounds=rounds), table())

    expected = [job(seed) for seed in range(4)]
    client = request.getfixturevalue("client")
    with ThreadPoolExecutor(2) as threads:
        assert_array_equal(list(threads.map(job, range(2))), expected[:2])
    assert_array_equal(client.gather(client.map(job, range(4))), expected)  # more fits than the cluster has threads
    assert not any(client.run(lambda: len(cache._fits)).values())


@pytest.mark.parametrize("rounds", ["direct", slow("graph")])
def test_workers_hold_nothing_after_a_failed_fit_or_a_killed_caller(client, rounds, interruptible):
    def held(dask_worker):
        threads = [thread for thread in threading.enumerate() if thread.name.startswith("zarrboost")]
        return len(cache._fits) + len(threads) + sum("zarrboost" in name for name in dask_worker.handlers)

    def nothing_held():
        return not any(client.run(held).values()) and not client.run_on_scheduler(
            lambda dask_scheduler: len(dask_scheduler.tasks)
        )

    with pytest.raises(ZeroDivisionError):
        train(acts={1: lambda: 1 / 0}, rounds=rounds)
    wait_until(nothing_held)
    with pytest.raises(KeyboardInterrupt):  # in the middle of some round
        train(
            acts={2: threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start}, iterations=2000, rounds=rounds
        )
    wait_until(nothing_held)
    code = (
        "import sys, numpy, distributed, zarrboost; client = distributed.Client(sys.argv[1]);"
        "X = numpy.random.rand(999, 3);"
        f"zarrboost.ZarrBoostRegressor(iterations=10**6, verbose=0, rounds={rounds!r}).fit(X, X[:, 0])"
    )
    with subprocess.Popen([sys.executable, "-c", code, client.scheduler.address]) as caller:
        try:
            wait_until(lambda: all(client.run(lambda: len(cache._fits)).values()))
        finally:
            caller.kill()
    wait_until(nothing_held)


def test_another_version_on_a_worker_is_reported(client):
    client.run(lambda: setattr(__import__("zarrboost"), "__version__", "0.0.1"))
    try:
        with pytest.raises(zb.InputError, match=f"has zarrboost 0.0.1, but this process has version {zb.__version__}"):
            train()
    finally:
        client.run(lambda version: setattr(__import__("zarrboost"), "__version__", version), zb.__version__)


@pytest.mark.parametrize("process", ["worker", "scheduler"])
def test_another_python_is_reported_before_any_code_is_sent(process, client):
    def pretend(dask_worker=None, dask_scheduler=None):
        def noting(**message):
            received.append(list(message))
            return {"status": "OK", "result": None}

        def restore():
            patch.undo()
            return received

        node, patch, received = dask_worker or dask_scheduler, pytest.MonkeyPatch(), []
        patch.setitem(node.handlers, "versions", lambda: {"packages": {"python": "3.99.1.final.0"}})
        patch.setitem(node.handlers, "restore", restore)
        patch.setitem(node.handlers, "run", noting)
        patch.setitem(node.stream_handlers, "update-graph", noting)

    async def restore():
        async with rpc(address) as node:
            return await node.restore()

    lazy = dd.from_pandas(FRAME, npartitions=2).map_partitions(lambda rows: rows)
    of_unknown_width = da.ones((len(FRAME), 2))[:, da.ones(2, dtype=bool)]
    address = max(client.nthreads()) if process == "worker" else client.scheduler.address
    if process == "worker":
        client.run(pretend, workers=[address])
    else:
        client.run_on_scheduler(pretend)
    try:
        with pytest.raises(zb.InputError, match=f"The {process} .*has Python 3.99, but this process has Python 3"):
            train(lazy)
        with pytest.raises(zb.InputError, match="has Python 3.99"):
            estimator().fit(FRAME[["f0"]], lazy["y"])
        with pytest.raises(zb.InputError, match="has Python 3.99"):
            estimator().fit(of_unknown_width, FRAME["y"])
    finally:
        code_received = client.sync(restore)
    assert not code_received


@pytest.mark.slow
def test_nothing_grows_over_500_trees(client):
    import psutil

    samples = {}

    def sample(tree):
        tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        sizes = [*client.run(lambda: psutil.Process().memory_info().rss).values(), psutil.Process().memory_info().rss]
        samples[tree] = tasks, sizes

    train(acts={tree: lambda tree=tree: sample(tree) for tree in (100, 200, 400, 500)}, iterations=500)
    assert max(tasks for tasks, _ in samples.values()) < 20
    assert all(late < 1.15 * early for early, late in zip(samples[200][1], samples[500][1])), samples


@pytest.mark.parametrize("kind", [errors.ParameterError, errors.OutputExistsError, errors.SourceNotFoundError])
def test_errors_keep_their_type_on_the_way_from_a_worker(kind, client):
    def fail():
        raise kind("the cause")

    with pytest.raises(kind, match="^the cause"):
        client.submit(fail).result()


@pytest.mark.slow
def test_an_adaptive_cluster_grows_for_a_long_fit_and_keeps_its_workers(many_blocks, monkeypatch):
    class Counting:
        def after_iteration(self, info):
            seen.append((time.monotonic(), frozenset(client.nthreads())))
            grown = [moment for moment, workers in seen if len(workers) == 2]
            return seen[-1][0] < (grown[0] + 3 if grown else seen[0][0] + 90)

    monkeypatch.setattr(demand, "_AFTER_SECONDS", 0)
    seen = []
    with LocalCluster(n_workers=0, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=2)
        model = estimator(iterations=100_000).fit(table(), "y", callbacks=[Counting()])
        assert len(model._report.tasks) == len(frozenset.union(*(workers for _, workers in seen))) == 2
        assert not model._report.rebuilt
        wait_until(lambda: not cluster.scheduler.tasks)
