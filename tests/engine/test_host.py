"""We leave the process as we found it, and notice when a library changes what we use of its insides."""

import multiprocessing
import os
import platform
import subprocess
import sys
import threading
import warnings
from unittest.mock import Mock

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pytest

import zarrboost as zb
from support import fitted, table, wait_until
from zarrboost.engine.memory import allocators, budget
from zarrboost.engine.workers import dask_internals

_ALLOCATING = """
import resource, sys, numpy as np, pandas as pd, zarrboost as zb
if sys.argv[2] == "job":
    zb.ZarrBoostRegressor(iterations=2, verbose=0).fit(sys.argv[1], "y").predict(sys.argv[1]).compute()
def faults():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(10):
        bytearray(24 << 20)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
faults()
print(faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc adjusts its threshold")
def test_the_users_large_arrays_still_reuse_their_pages(tmp_path):
    table().to_parquet(tmp_path / "rows.parquet")
    without, after = (
        int(subprocess.check_output([sys.executable, "-c", _ALLOCATING, tmp_path / "rows.parquet", mode]))
        for mode in ("nothing", "job")
    )
    assert after <= without + 100


_UNDER_A_NANNY = """
import resource, sys, numpy as np
from zarrboost.engine.memory import allocators
reserve = allocators.reserve_heap() if sys.argv[1] == "reserve" else None
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    np.ones(1 << 20, np.uint8)
print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has the setting")
def test_a_reserve_spares_temporaries_their_fresh_pages():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    without, with_it = (
        int(subprocess.check_output([sys.executable, "-c", _UNDER_A_NANNY, mode], env=environment))
        for mode in ("nothing", "reserve")
    )
    assert with_it < 10 < without


def test_arrows_pool_is_borrowed_until_the_last_reader_ends():
    usual = pa.default_memory_pool().backend_name
    first, second = allocators.reading(), allocators.reading()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    before = pa.system_memory_pool().bytes_allocated()
    held = pa.array(range(100_000))
    assert pa.system_memory_pool().bytes_allocated() - before >= held.nbytes
    second.__exit__(ValueError, ValueError(), None)
    assert pa.default_memory_pool().backend_name == usual


def test_a_reader_that_ends_leaves_the_others_their_pages():
    pool = Mock()
    with allocators.reading():
        usual, allocators._usual_pool = allocators._usual_pool, pool
        with allocators.reading():
            pass
        allocators._usual_pool = usual
    pool.release_unused.assert_not_called()


def test_a_job_on_a_cluster_changes_no_setting(client):
    def settings():
        return repr(dask.config.config), pa.default_memory_pool().backend_name, np.geterr()

    before = settings(), client.run(settings)
    assert {pool for _, pool, _ in before[1].values()} == {before[0][1]}  # whatever earlier jobs ran there
    fitted("RMSE", dd.from_pandas(table(categories=True), npartitions=3), iterations=2)
    assert (settings(), client.run(settings)) == before


def test_overlapping_submissions_restore_the_setting():
    name, order = "distributed.admin.large-graph-warning-threshold", []
    before = dask.config.get(name)

    def second():
        with dask_internals.large_graphs_expected():
            wait_until(lambda: order)

    with dask_internals.large_graphs_expected():
        (thread := threading.Thread(target=second)).start()
        thread.join(0.1)
    order.append("the first has left")
    thread.join()
    assert dask.config.get(name) == before


def test_the_setting_still_silences_the_warning(client):
    with pytest.warns(UserWarning, match="large graph"):
        client.submit(len, bytes(12_000_000), pure=False).result()
    with warnings.catch_warnings(action="error"), dask_internals.large_graphs_expected():
        client.submit(len, bytes(12_000_000), pure=False).result()


def test_a_worker_tells_when_a_task_is_forgotten(client):
    def watch(key):
        dask_internals.when_forgotten(key.decode(), lambda: setattr(sys, "forgotten", True))

    def told():
        return any(client.run(lambda: vars(sys).pop("forgotten", False)).values())

    future = client.submit(watch, b"watched", key="watched")
    assert dask_internals.start(client, lambda: client.gather([future])).result(30) == [None]
    assert not told()
    future.release()
    wait_until(told, 30)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": 800, "slurm/job/step/memory.max": "max", "other/memory.max": 1},
            800,
        ),
        ("0::/job", {"job/memory.high": 700, "job/memory.max": 900}, 700),
        ("0::/seen/from/outside", {"memory.max": 600}, 600),
        (
            "4:cpu:/a\n3:memory,hugetlb:/b/c",
            {"memory/b/memory.limit_in_bytes": 500, "memory/a/memory.limit_in_bytes": 1},
            500,
        ),
        ("3:memory:/b", {"memory/b/memory.limit_in_bytes": 2**63 - 4096}, None),
    ],
)
def test_the_limit_of_a_nested_cgroup(groups, files, expected, tmp_path):
    for name, content in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{name}": files[name] for name in files},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert budget.cgroup_limit(tmp_path) == expected


def test_a_small_cgroup_is_not_rounded_up(monkeypatch):
    monkeypatch.setattr(budget, "cgroup_limit", lambda: 800 * budget.MB)
    assert budget.Budget.of_process(None, 1).limit == 680 * budget.MB


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.parametrize("parent", ["threads", "client"])
def test_a_forked_child_works_on_threads_of_its_own(parent, tmp_path, many_blocks, request):
    def job():
        lazy = dd.from_pandas(table(), npartitions=3)
        model = fitted(
            "RMSE", zb.quantize(lazy, tmp_path / "pool.zarr", label="y", weight="w", overwrite=True), thread_count=2
        )
        np.save(tmp_path / f"{os.getpid()}.npy", model.predict(tmp_path / "pool.zarr").compute(scheduler="threads"))

    if parent == "client":
        request.getfixturevalue(parent)
    job()
    child = multiprocessing.get_context("fork").Process(target=job)
    child.start(), child.join(60), child.kill()
    assert child.exitcode == 0 and len({path.read_bytes() for path in tmp_path.glob("*.npy")}) == 1
