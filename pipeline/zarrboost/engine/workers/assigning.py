"""Which workers a fit uses, and which spans each of them gets."""

from __future__ import annotations

import random
from collections.abc import Collection, Sequence

from zarrboost.engine.workers.cluster import Worker

_LEAST_WORKERS = 4  # that a fit uses if there are so many, however few its rows
_SCORE_BYTES_PER_WORKER = 1 << 20  # beyond which rows are spread, even if they are only an eval set's


def worth_using(
    workers: dict[str, Worker], in_use: Collection[str], threads: int, score_bytes: int, kin: str | None = None
) -> dict[str, Worker]:
    """Choose enough workers for so many threads, at random, so that small jobs spread over a large cluster."""
    chosen = {address: worker for address, worker in workers.items() if address in in_use}
    least = max(_LEAST_WORKERS, score_bytes // _SCORE_BYTES_PER_WORKER)
    cores = sum(worker.cores for worker in chosen.values())
    others = sorted(workers.keys() - chosen.keys())
    random.Random(kin).shuffle(others)  # which leaves the user's own random numbers alone
    while others and (len(chosen) < least or cores < threads):
        address = others.pop()
        chosen[address], cores = workers[address], cores + workers[address].cores
    return dict(sorted(chosen.items()))


def assign(
    costs: Sequence[float], threads: dict[str, int], owners: dict[int, str], fixed: Collection[int] = ()
) -> dict[int, str]:
    """Give each span an owner, evening out the cost per thread and moving few of those that have a living one."""
    assigned = {span: owner for span, owner in owners.items() if owner in threads}
    loads = dict.fromkeys(threads, 0.0)
    for span, owner in assigned.items():
        loads[owner] += costs[span]
    for span in sorted(range(len(costs)), key=lambda span: (span in assigned, -costs[span])):
        best = min(threads, key=lambda worker: (loads[worker] + costs[span]) / threads[worker])
        if (current := assigned.get(span)) is not None:
            if span in fixed or (loads[best] + costs[span]) / threads[best] >= 0.99 * loads[current] / threads[current]:
                continue
            loads[current] -= costs[span]
        assigned[span] = best
        loads[best] += costs[span]
    return assigned
