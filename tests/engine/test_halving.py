"""Large sums are added by recursive halving, so that what a worker receives does not grow with the workers."""

import functools
import pickle
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_array_equal

from support import estimator, raw, wait_until
from zarrboost.engine.reduction import add_up
from zarrboost.engine.workers.direct import links, route
from zarrboost.engine.workers.direct.halving import Halving, joined
from zarrboost.engine.workers.direct.outbox import Outbox
from zarrboost.engine.workers.direct.serialization import Unreachable, result_of
from zarrboost.train.growers.histograms import SplitSums

X = np.random.default_rng(0).random((8000, 40), np.float32)


def add_by_halving(summaries):
    """Take every worker's steps, and give the total and the bytes of the slices that each worker received in them."""

    def scatter(rank):
        def calling(source, lease, request):
            def result(turn):
                reply = outboxes[source].take(pickle.loads(request[0]))
                received[rank] += sum(map(len, reply[2:]))
                return result_of(reply)

            return nullcontext(SimpleNamespace(result=result))

        return halving.scatter(summaries[rank], rank, SimpleNamespace(calling=calling), outboxes[rank], None)

    ranks, received = range(len(summaries)), Counter()
    halving, outboxes = Halving(1, 0, [(rank, "") for rank in ranks]), [Outbox() for _ in ranks]
    with ThreadPoolExecutor(len(ranks)) as pool:
        total = functools.reduce(add_up, pool.map(scatter, ranks))
    assert not any(outbox._slots for outbox in outboxes)
    return joined(total), received


@pytest.mark.parametrize("n_workers", [*range(1, 18), 31, 100])
def test_any_number_of_workers_get_the_sum_and_receive_at_most_its_size(n_workers):
    arrays = np.random.default_rng(0).integers(-(2**50), 2**50, (n_workers, 7, 64, 3))
    [total], received = add_by_halving([[array] for array in arrays])
    assert_array_equal(total, arrays.sum(axis=0))
    assert max(received.values(), default=0) <= total.nbytes


def test_summaries_may_lack_an_array_or_have_short_ones_and_other_fields():
    total, _ = add_by_halving([SplitSums(np.arange(3) if rank % 3 == 2 else None, rank) for rank in range(11)])
    assert total.histogram.tolist() == [0, 3, 6] and total.measured == 55
    total, _ = add_by_halving([[np.arange(6, dtype=np.int32).reshape(2, 3).T, np.zeros(0, int)]] * 5)
    assert total[0].tolist() == [[0, 15], [5, 20], [10, 25]] and total[0].dtype == np.int32 and not len(total[1])


@pytest.mark.parametrize("end", [lambda outbox: outbox.put((2, 0, 0), [b"new"]), Outbox.close])
def test_an_outbox_keeps_no_reply_and_no_taker_of_a_request_that_is_over(end):
    outbox, replies = Outbox(), []
    outbox.put((1, 0, 1), [b"never taken"])
    (taker := threading.Thread(target=lambda: replies.append(outbox.take((1, 0, 2))))).start()
    wait_until(lambda: len(outbox._slots) == 2)
    end(outbox)
    taker.join()
    outbox.put((1, 1, 1), [b"late"])
    for reply in replies[0], outbox.take((1, 0, 1)):
        with pytest.raises(Unreachable, match="given up"):
            result_of(reply)
    assert all(request > 1 for request, _, _ in outbox._slots)


@pytest.fixture
def most_bytes(monkeypatch):
    """Give a list with the most bytes into any worker in each round, for workers in this process."""

    def count(worker, frames):
        with lock:
            received[worker] += sum(map(len, frames))
        return frames

    @contextmanager
    def counting_call(self, worker, lease, request):
        with calling(self, worker, lease, count(worker, request)) as call:
            link = call._link
            call._link = SimpleNamespace(receive=lambda: count(self.worker.address, link.receive()))
            yield call

    def counting_round(*arguments):
        received.clear()
        results = run(*arguments)
        found.append(max(received.values()))
        return results

    found, received, lock = [], Counter(), threading.Lock()
    calling, run = links.Links.calling, route.PeerRounds._run
    monkeypatch.setattr(links.Links, "calling", counting_call)
    monkeypatch.setattr(route.PeerRounds, "_run", counting_round)
    return found


def in_this_process(n_workers, protocol):
    options = {"threads_per_worker": 1, "memory_limit": "8GB", "host": "127.0.0.1" if protocol == "tcp" else None}
    return Client(n_workers=n_workers, processes=False, protocol=protocol, dashboard_address=None, **options)


def predictions():
    model = estimator(iterations=1, depth=5, border_count=254, rounds="direct").fit(X, X[:, 0] * X[:, 1])
    return raw(model, X), model._report


def test_16_workers_receive_at_most_twice_the_bytes_of_2(most_bytes):
    (expected, _), peaks = predictions(), {}
    for n_workers in 2, 16:
        most_bytes.clear()
        with in_this_process(n_workers, "tcp"):
            found, report = predictions()
        assert report.route == "direct" and len(report.tasks) == n_workers
        assert_array_equal(found, expected)
        peaks[n_workers] = max(most_bytes)
    assert peaks[2] > 1_000_000 and peaks[16] <= 2 * peaks[2]


def test_a_request_that_is_lost_on_its_way_keeps_no_partner_waiting(monkeypatch):
    def send_or_lose(link, frames):
        if len(frames) > 2 and len(frames[0]) and not lost and isinstance(pickle.loads(frames[1]), Halving):
            lost.append(link.close())
        else:
            send(link, frames)

    (expected, _), lost, send = predictions(), [], links._LoopLink.send
    monkeypatch.setattr(links._LoopLink, "send", send_or_lose)
    with in_this_process(3, "inproc"):
        found, report = predictions()
    assert lost and report.route == "direct"
    assert_array_equal(found, expected)
