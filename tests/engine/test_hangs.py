"""Waits that must end, and long work that must not be taken for a hang. `test_network.py` has real firewalls."""

import asyncio
import ctypes
import logging
import os
import socket
import sys
import time

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.comm.tcp import TCPConnector
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import At, estimator, features, fitted, raw, slow, table
from zarrboost.engine.workers import probes, roster
from zarrboost.engine.workers.cluster import Cluster
from zarrboost.engine.workers.direct import leases
from zarrboost.engine.workers.probes import Cut

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's sockets and C library")


@pytest.fixture
def cut_apart(client, monkeypatch):
    """Yield a function that makes two workers refuse each other, in a cluster whose probes soon give up."""

    def begin():
        async def connect(self, address, **options):
            if f"tcp://{address}" in sys.refused:
                raise ConnectionRefusedError
            return await usual(self, address, **options)

        usual, sys.refused = TCPConnector.connect, set()
        sys.patch, sys.settings = pytest.MonkeyPatch(), dask.config.set({"distributed.comm.timeouts.connect": "1s"})
        sys.patch.setattr(TCPConnector, "connect", connect)
        sys.patch.setattr(probes, "_HEARTBEATS", 5)
        sys.patch.setattr(probes, "_connect_seconds", int)

    def end():
        sys.patch.undo()
        sys.settings.__exit__(None, None, None)

    def refuse(pair, dask_worker):
        for other in set(pair) - {dask_worker.address}:
            sys.refused.add(other)
            dask_worker.rpc.remove(other)

    monkeypatch.setattr(roster, "_FIRST_PROBE_SECONDS", 0.5)
    monkeypatch.setattr(probes, "_connect_seconds", int)
    client.run(begin)
    yield lambda *pair: client.run(refuse, pair, workers=pair)
    client.run(end)


@pytest.mark.parametrize("rounds", ["direct", slow("graph")])
def test_a_fit_goes_on_without_the_worker_that_is_cut_off(rounds, client, cut_apart, caplog):
    first, second, third = sorted(client.nthreads())
    expected = raw(fitted("RMSE", table(), iterations=2), table())
    cut_apart(first, second)
    cut_apart(second, third)
    model = fitted("RMSE", table(), iterations=2, rounds=rounds)
    assert model._report.route == rounds and f"goes on without {second}" in caplog.text
    assert_array_equal(raw(model, table()), expected)


@pytest.mark.slow
def test_a_pass_starts_again_without_the_worker_that_is_cut_off(client, cut_apart, caplog):
    first, second, third = sorted(client.nthreads())
    model = fitted("RMSE", table(), iterations=1)
    lazy = dd.from_pandas(features(table()), npartitions=12)
    expected = model.leaf_statistics(lazy)
    cut_apart(first, second)
    cut_apart(second, third)
    assert_array_equal(model.leaf_statistics(lazy), expected)
    assert f"goes on without {second}" in caplog.text


@pytest.mark.slow
def test_a_pass_fails_when_a_worker_that_is_left_out_cannot_compute_its_persisted_rows(client, cut_apart):
    first, second, third = sorted(client.nthreads())
    model, frame = fitted("RMSE", table(), iterations=1), features(table())
    cut_apart(first, second)
    cut_apart(second, third)
    source = client.submit(frame.copy, workers=[first])
    stuck = client.submit(lambda rows: rows, source, workers=[second])
    with pytest.raises(RuntimeError, match=f"no connection from {second} to {first}.*needs data"):
        model.leaf_statistics(dd.from_delayed([stuck], meta=frame[:0]))


def test_few_workers_are_left_out_for_a_set_of_cuts():
    assert probes.workers_to_leave_out([Cut("a", "b"), Cut("c", "b")], "abc") == {"b": Cut("a", "b")}
    assert probes.workers_to_leave_out([Cut("scheduler", "a")], "abc").keys() == {"a"}
    two_sides = [Cut(source, target) for source in "ab" for target in "cde"]
    assert probes.workers_to_leave_out(two_sides, "abcde").keys() == {"a", "b"}


def test_a_job_fails_with_both_addresses_rather_than_lose_most_workers(client):
    first, second, third = sorted(client.nthreads())
    with pytest.raises(RuntimeError, match=f"no connection from {first} to {second}.*Fewer than half"):
        roster.Roster(client).leave_out([Cut(first, second), Cut(first, third), Cut(second, third)])


def test_a_scheduler_that_never_answers_ends_the_job(client, monkeypatch):
    monkeypatch.setattr(roster, "_SCHEDULER_SECONDS", 0.1)
    monkeypatch.setattr(roster, "known_workers", lambda client: asyncio.Event().wait())
    with pytest.raises(RuntimeError, match=f"scheduler at {client.scheduler.address} has not answered"):
        Cluster(client, None).workers()


@on_linux
def test_the_direct_routes_sockets_have_no_timeout_for_unread_data(client):
    def timeouts():
        links = [caller.link for lease in leases._leases.values() for caller in lease.server._callers]
        return [link._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) for link in links]

    found = []
    look = At({1: lambda: found.extend(value for values in client.run(timeouts).values() for value in values)})
    estimator(iterations=1, rounds="direct").fit(table(), "y", callbacks=[look])
    assert found == [0, 0]


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("holds_the_gil", [False, True], ids=["its heartbeats go on", "it holds the GIL"])
def test_a_slow_worker_is_waited_for(holds_the_gil, rounds, monkeypatch, caplog):
    """Its round outlasts Dask's timeouts and a whole probe, while another's large reply waits to be read."""

    class SlowOnce:
        def calc_ders_range(self, scores, labels, weights):
            if os.getpid() == pid and not hasattr(sys, "has_been_slow"):
                sys.has_been_slow = True
                (ctypes.PyDLL(None) if holds_the_gil else time).sleep(20)
            return np.stack([labels - scores, -np.ones(len(scores))], axis=1)

    monkeypatch.setattr(roster, "_FIRST_PROBE_SECONDS", 0.5)
    wide = np.random.default_rng(0).random((6000, 200))
    model = estimator(iterations=1, rounds=rounds, loss_function=SlowOnce(), eval_metric="RMSE")
    with (
        dask.config.set({"distributed.comm.timeouts.tcp": "11s", "distributed.comm.timeouts.connect": "10s"}),
        LocalCluster(n_workers=3, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
        caplog.at_level(logging.INFO, "zarrboost.engine.workers"),
    ):
        _, (worker, pid), _ = sorted(client.run(os.getpid).items())
        model.fit(wide, wide[:, 0] ** 2)
        assert client.run(lambda: hasattr(sys, "has_been_slow"))[worker]
    assert not [record for record in caplog.records if record.name.startswith("zarrboost.engine.workers")]
    assert model._report.route == rounds and not model._report.rebuilt


def test_an_asynchronous_clients_loop_refuses_a_fit_that_a_thread_can_run():
    async def fit_both_ways():
        async with Client(asynchronous=True, processes=False, n_workers=1, dashboard_address=None):
            with pytest.raises(zb.InputError, match="asyncio.to_thread"):
                fitted("RMSE", table(), iterations=2)
            return await asyncio.to_thread(fitted, "RMSE", table(), iterations=2)

    model = asyncio.run(fit_both_ways())
    assert model._report.route == "direct"
    assert_array_equal(raw(model, table()), raw(fitted("RMSE", table(), iterations=2), table()))
