"""How rounds travel: what they cost the caller, and how they share the workers with others."""

import asyncio
import os
import pickle
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from distributed import Client, LocalCluster, Security, get_task_stream
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, fitted, raw, table, wait_until
from zarrboost.engine.workers import assigning, dask_internals, placement, probes
from zarrboost.engine.workers.cluster import Cores, Worker, with_cores
from zarrboost.engine.workers.copies import choose_partners
from zarrboost.engine.workers.direct import serialization, server
from zarrboost.engine.workers.spread import Share
from zarrboost.train.setup import plan

FRAME = table(categories=True)


@pytest.fixture(scope="module")
def expected():
    return raw(fitted("RMSE", FRAME, iterations=3), FRAME)


class Each:
    def __init__(self, act):
        self._act = act

    def after_iteration(self, info):
        self._act(info.iteration)


def squared_error(on_call):
    class Loss:  # local, so that it is sent whole
        def calc_ders_range(self, scores, labels, weights):
            on_call()
            return np.stack([labels - scores, -np.ones(len(scores))], axis=1)

    return Loss()


@pytest.mark.parametrize("kind", ["TLS", "one process"])
def test_other_kinds_of_connection(kind, expected):
    options = {"security": Security.temporary()} if kind == "TLS" else {"processes": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
    ):
        assert list(client.run(probes._probe, list(client.nthreads()), 0).values()) == [[], []]
        for rounds in "direct", "graph":
            model = fitted("RMSE", FRAME, iterations=3, rounds=rounds)
            assert model._report.route == rounds and len(model._report.tasks) == 2
            assert_array_equal(raw(model, FRAME), expected)


@contextmanager
def delaying_proxy(address, seconds):
    """Yields its address, and the sizes of what has come back through it."""

    async def relay(reader, writer, sizes):
        while data := await reader.read(1 << 20):
            sizes.append(len(data))
            loop.call_later(seconds / 2, writer.write, data)
        loop.call_later(seconds, writer.close)

    async def connect(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(address.rpartition(":")[2]))
        await asyncio.gather(
            relay(near_reader, far_writer, []), relay(far_reader, near_writer, received), return_exceptions=True
        )

    loop, received = asyncio.new_event_loop(), []
    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}", received
    finally:
        time.sleep(3 * seconds)
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@pytest.mark.slow
def test_a_distant_caller_hears_once_a_tree_and_gets_no_histogram_or_table(_three_workers, monkeypatch):
    frame = FRAME.assign(many=np.arange(3000).astype(str))
    local, heard = fitted("RMSE", frame, iterations=32, depth=6), {}
    monkeypatch.setattr(placement, "LOOK_EVERY", 1000)
    with delaying_proxy(_three_workers.scheduler_address, 0.03) as (address, received), Client(address):
        callback = Each(lambda tree: heard.update({tree: (len(received), sum(received))}))
        model = estimator(iterations=32, depth=6).fit(frame, "y", sample_weight="w", callbacks=[callback])
    messages, size = np.subtract(heard[31], heard[1]) / 30
    assert model._report.rounds > 6 * 32 and messages < 2 and size < 30_000
    assert_array_equal(raw(model, frame), raw(local, frame))


def test_a_worker_gets_one_task_a_round_and_divides_it_among_no_more_threads_than_it_has(rounds, monkeypatch):
    def count(seconds=0.002):
        sys.running.append(threading.get_ident())
        sys.most, sys.threads = max(sys.most, len(sys.running)), sys.threads | {threading.get_ident()}
        time.sleep(seconds)
        sys.running.pop()

    def others_tasks(tree):
        if tree == 2:
            assert len(client.run(lambda: sys.threads).popitem()[1]) >= 2
            others.extend(client.map(count, [0.02] * 30, pure=False))
        if tree == 8:
            wait_until(lambda: all(future.done() for future in others))

    monkeypatch.setattr(plan, "_UPDATES_PER_THREAD", 1)
    monkeypatch.setattr(placement.Cluster, "_require_version", lambda self, new: dict.fromkeys(new, Cores(64, 64)))
    others = []
    with Client(n_workers=1, threads_per_worker=3, dashboard_address=None) as client, get_task_stream() as stream:
        client.run(lambda: vars(sys).update(running=[], most=0, threads=set()))
        model = estimator(loss_function=squared_error(count), rounds=rounds)
        model.fit(table(), "y", callbacks=[Each(others_tasks)])
        assert client.run(lambda: sys.most).popitem()[1] == 3
    names = "histogram", "leaves", "measure", "digest"
    ours = [task for task in stream.data if any(name in str(task["key"]) for name in names)]
    assert len(ours) == (model._report.rounds if rounds == "graph" else 0)


def test_busy_workers_do_not_look_idle(client, rounds):
    def all_show_the_fit():
        return all(any("zarrboost-rounds" in key for key in map(str, keys)) for keys in client.processing().values())

    def look(tree):
        wait_until(all_show_the_fit)
        seen.append(client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.workers_to_close(n=3)))

    seen = []
    estimator(iterations=2, rounds=rounds).fit(table(), "y", callbacks=[Each(look)])
    assert seen == [[], []]


@pytest.mark.parametrize(("loss", "policy"), [("Logloss", "SymmetricTree"), ("RMSE", "Lossguide")])
def test_halving_histograms_and_counts_of_categories_gives_the_same_model(loss, policy, request):
    def fit():
        model = estimator(loss, iterations=2, grow_policy=policy)
        return model.fit(frame, "y", sample_weight="w", eval_set=frame)

    frame = table(loss, categories=True)
    local = fit()
    request.getfixturevalue("always_halving")
    model = fit()
    assert model._report.route == "direct" and model.evals_result_ == local.evals_result_
    assert_array_equal(raw(model, frame), raw(local, frame))


@pytest.mark.parametrize(("rounds", "halves"), [("direct", False), ("direct", True), ("graph", False)])
def test_an_error_on_any_worker_reaches_the_caller(client, rounds, halves, request):
    def fail():
        if os.getpid() == pid:
            raise ZeroDivisionError("in the loss")

    if halves:
        request.getfixturevalue("always_halving")
    for pid in client.run(os.getpid).values():  # noqa: B007
        with pytest.raises(ZeroDivisionError, match="in the loss"):
            estimator(loss_function=squared_error(fail), rounds=rounds).fit(table(), "y")


@pytest.mark.parametrize("in_a_round", [False, True])
def test_a_client_that_is_closed_ends_the_fit(in_a_round, _three_workers, rounds):
    client = Client(_three_workers, set_as_default=False)  # closing a default one from a thread upsets Dask's config
    closing = threading.Timer(0.2 * in_a_round, client.close)

    def close(tree):
        if tree == 1:
            closing.start()
            closing.join(0 if in_a_round else None)

    with client.as_current(), pytest.raises(RuntimeError, match="client"):
        estimator(iterations=2000, rounds=rounds).fit(table(), "y", callbacks=[Each(close)])
    closing.join()


@pytest.fixture
def short_deadlines(client):
    def set_to(deadline, patience):
        serialization.DEADLINE, serialization.PATIENCE = deadline, patience

    usual = serialization.DEADLINE, serialization.PATIENCE
    fitted("RMSE", FRAME, iterations=3)  # so that nothing is left to import
    set_to(2, 0.2), client.run(set_to, 2, 0.2)
    yield
    set_to(*usual), client.run(set_to, *usual)


def test_a_round_may_wait_behind_others_tasks_for_longer_than_the_deadline(client, short_deadlines, expected):
    def occupy(tree):
        others.extend(client.submit(time.sleep, 4, workers=[worker], pure=False) for worker in [*client.nthreads()][1:])
        wait_until(lambda: all(future.done() or future.key in executing() for future in others))

    def executing():
        return {key for keys in client.run(lambda dask_worker: list(dask_worker.active_keys)).values() for key in keys}

    others, model = [], estimator(iterations=3)
    model.fit(FRAME, "y", sample_weight="w", callbacks=[Each(lambda tree: tree == 1 and occupy(tree))])
    assert model._report.route == "direct" and client.gather(others) == [None, None]
    assert_array_equal(raw(model, FRAME), expected)


@pytest.mark.parametrize("fault", ["replies are lost", "distributed has changed"])
def test_the_graph_takes_over_when_direct_calls_fail(fault, client, short_deadlines, expected, caplog):
    def swap(broken):
        owner, name = (server._Caller, "reply") if fault == "replies are lost" else (dask_internals, "has_queue")
        if broken:
            sys.usual = getattr(owner, name)
        lose = (lambda self, reply: setattr(self, "_waits", False)) if name == "reply" else (lambda pool: pool.gone)
        setattr(owner, name, lose if broken else sys.usual)

    client.run(swap, True)
    try:
        model = fitted("RMSE", FRAME, iterations=3)
    finally:
        client.run(swap, False)
    assert model._report.route == "graph" and "through Dask's task graph" in caplog.text
    assert_array_equal(raw(model, FRAME), expected)


def test_a_small_table_leaves_workers_to_others_unless_a_route_is_named(client, monkeypatch):
    monkeypatch.setattr(assigning, "_LEAST_WORKERS", 2)
    assert len(fitted("RMSE", table(), iterations=1)._report.tasks) == 2
    assert len(fitted("RMSE", table(), iterations=1, rounds="direct")._report.tasks) == 3
    monkeypatch.setattr(plan, "_UPDATES_PER_THREAD", 1)
    assert len(fitted("RMSE", table(), iterations=1)._report.tasks) == 3


def test_messages_carry_functions_and_do_not_copy_arrays():
    array = np.arange(100_000)
    frames = serialization.pack((lambda: 7, array, np.empty(0)))
    function, back, empty = serialization.unpack(frames)
    assert function() == 7 and not len(empty) and len(frames[0]) < 10_000
    assert np.shares_memory(back, array) and (back == array).all()


def test_an_unknown_route_is_refused():
    with pytest.raises(zb.InputError, match="rounds must be .*'graph'"):
        fitted("RMSE", table(), rounds=100)


@pytest.mark.parametrize("n_workers", [1, 2, 3, 8, 33])
def test_each_worker_is_in_the_tree_once_and_hears_from_few(n_workers):
    def spans(branch):
        assert 2 ** len(branch.children) < 2 * n_workers and [branch.rank] == branch.spans_by_thread[0]
        return branch.spans_by_thread[0] + [
            span for _, _, below in branch.children for span in spans(pickle.loads(below))
        ]

    shares = [Share(str(number), str(number), [[number]]) for number in range(n_workers)]
    assert spans(server.Branch.of(shares)) == list(range(n_workers))


def test_copies_go_to_another_machine_and_cores_are_shared_within_one():
    workers = {f"{host}{number}": Worker(host, 16, 1, None, False) for host in "abc" for number in range(2)}
    assert all(worker[0] != partner[0] for worker, partner in choose_partners(workers).items())
    assert choose_partners({name: workers[name] for name in ("a0", "a1")}) == {"a0": "a1", "a1": "a0"}
    cores = {name: {"a": Cores(8, 8), "b": Cores(2, 64), "c": Cores(64, 64)}[name[0]] for name in workers}
    assert [worker.cores for worker in with_cores(workers, cores).values()] == [4, 4, 2, 2, 16, 16]
