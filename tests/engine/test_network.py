"""Workers on separate hosts, which a firewall keeps apart."""

import copy

import dask.dataframe as dd
import pytest
from numpy.testing import assert_array_equal

from hosts import CALLER, SCHEDULER, WORKERS, address_of, cluster_on_hosts
from support import At, estimator, raw, table

pytestmark = pytest.mark.slow

LEAD, SECOND, THIRD = WORKERS
NEW_CONNECTIONS = "tcp dport 8786"  # which leaves those that the blocking host makes itself


@pytest.fixture
def network():
    with cluster_on_hosts() as network:
        yield network


@pytest.fixture
def rows(tmp_path):
    table(n_rows=12_000).to_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    return tmp_path / "rows.parquet"


def assert_goes_on(network, rows, rounds, acts, without, n_trees=6):
    """The fit must give the model of one process, on its own route, and end on all workers but one of `without`."""

    def fit(client):
        model = estimator(iterations=n_trees, depth=2, rounds=rounds)
        holding = {}
        last = {n_trees: lambda: holding.update(client.processing())}
        model.fit(rows, "y", callbacks=[At(acts), At(last)])
        return model, model._report.route, {worker for worker, tasks in holding.items() if not tasks}

    model, route, idle = network.call(fit)
    assert route == rounds and idle in [{address_of(host)} for host in without]
    expected = estimator(iterations=n_trees, depth=2).fit(rows, "y")
    assert_array_equal(raw(model, table()), raw(expected, table()))


@pytest.mark.parametrize("host", [LEAD, SECOND], ids=["the lead", "a follower"])
def test_a_fit_goes_on_without_a_worker_that_is_cut_off(host, network, rows, rounds):
    acts = {2: lambda: network.block(host, set(WORKERS) - {host})}
    assert_goes_on(network, rows, rounds, acts, without=[host])


def test_two_followers_are_cut_apart_before_they_copy_their_scores(network, rows):
    acts = {95: lambda: network.block(SECOND, [THIRD])}
    assert_goes_on(network, rows, "direct", acts, without=[SECOND, THIRD], n_trees=103)


@pytest.mark.parametrize(
    ("only", "verdict"),
    [(NEW_CONNECTIONS, "reject with tcp reset"), ("meta length > 1000", "drop")],
    ids=["its port is closed", "it loses full packets"],
)
def test_a_worker_is_cut_off_from_the_start(only, verdict, network, rows):
    network.block(SECOND, [LEAD, THIRD], only, verdict)
    assert_goes_on(network, rows, "direct", {}, without=[SECOND])


def test_the_scheduler_hears_a_worker_but_cannot_call_it(network, rows):
    network.block(SECOND, [SCHEDULER], NEW_CONNECTIONS)
    assert_goes_on(network, rows, "direct", {}, without=[SECOND])


def test_a_worker_loses_the_network_altogether(network, rows, rounds):
    def fit(client):
        unplug = At({2: lambda: network.block(LEAD, [SCHEDULER, SECOND, THIRD, CALLER])})
        return estimator(rounds=rounds).fit(rows, "y", callbacks=[unplug])

    assert_array_equal(raw(network.call(fit), table()), raw(estimator().fit(rows, "y"), table()))


def test_a_fit_fails_with_both_addresses_when_no_workers_reach_each_other(network, rows, rounds):
    def separate_all():
        for host in WORKERS:
            network.block(host, set(WORKERS) - {host})

    worker = r"tcp://10\.77\.0\.[234]:8786"
    with pytest.raises(RuntimeError, match=f"no connection from {worker} to {worker}.*Fewer than half"):
        network.call(lambda client: estimator(rounds=rounds).fit(rows, "y", callbacks=[At({2: separate_all})]))


def test_a_fit_fails_with_both_addresses_when_its_rows_lie_on_a_worker_that_is_cut_off(network):
    def fit(client):
        estimator().fit(dd.from_pandas(table(), npartitions=9).map_partitions(copy.copy), "y")

    network.block(SECOND, [LEAD, THIRD])
    with pytest.raises(RuntimeError, match=f"no connection from .* to {address_of(SECOND)}.*needs data"):
        network.call(fit)
