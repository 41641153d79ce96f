"""Everything that takes a path, against an S3 server on this machine that now and then fails."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import fsspec
import pandas as pd
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_array_equal

import zarrboost as zb
from s3 import SECRET, THROTTLED, serving
from support import Watcher, estimator, fitted, raw, table

FRAME = table(categories=True)


@contextmanager
def s3_server(host):
    """Yields storage options, a bucket's URL, and the list of requests that were failed on purpose."""
    numbers, failed = itertools.count(1), []

    def flaky(method, path):
        if not next(numbers) % 41:
            failed.append(path)
            return THROTTLED

    with serving(host) as server:
        for number, part in enumerate((FRAME[:1000], FRAME[1000:])):
            part.to_parquet(f"{server.url}/rows/{number}.parquet", storage_options=server.options)
        server.answer = flaky
        yield server.options, server.url, failed


@pytest.fixture
def s3():
    with s3_server("127.0.0.1") as served:
        yield served


def test_sources_pools_checkpoints_models_and_outputs(s3, caplog):
    (options, bucket, failed), expected = s3, raw(fitted("RMSE", FRAME), FRAME)
    fs = fsspec.filesystem("s3", **options, use_listings_cache=False)
    for overwrite in False, True:
        zb.quantize(
            f"{bucket}/rows/*.parquet",
            f"{bucket}/pool.zarr",
            label="y",
            weight="w",
            storage_options=options,
            overwrite=overwrite,
        )
    with pytest.raises(zb.InputError, match="already exists"):
        zb.quantize(FRAME, f"{bucket}/pool.zarr", storage_options=options)
    model = estimator(checkpoint_dir=f"{bucket}/checkpoints")
    pool = zb.open_pool(f"{bucket}/pool.zarr", storage_options=options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(pool, callbacks=[Watcher(4)], storage_options=options)
    model.fit(f"{bucket}/pool.zarr", storage_options=options).save_model(f"{bucket}/model.zbm", storage_options=options)
    assert "Resuming after tree 4" in caplog.text and SECRET not in caplog.text
    assert_array_equal(raw(zb.load_model(f"{bucket}/model.zbm", storage_options=options), pool), expected)

    FRAME.to_csv(f"{bucket}/rows.csv", index=False, storage_options=options)
    for name in "out.parquet", "out.zarr":
        arguments = "predict", f"{bucket}/model.zbm", f"{bucket}/rows.csv", "--output", f"{bucket}/{name}"
        subprocess.run(
            [sys.executable, "-m", "zarrboost", *arguments, "--storage-options", json.dumps(options)], check=True
        )
    assert_array_equal(pd.read_parquet(f"{bucket}/out.parquet", storage_options=options)["prediction"], expected)
    assert_array_equal(zarr.open(f"{bucket}/out.zarr", mode="r", storage_options=options)["prediction"][:], expected)
    assert sorted(path.rpartition("/")[2] for path in fs.ls(bucket)) == [
        "model.zbm",
        "out.parquet",
        "out.zarr",
        "pool.zarr",
        "rows",
        "rows.csv",
    ]
    assert failed and not any(SECRET.encode() in fs.cat(path) for path in fs.find(bucket))


@pytest.mark.slow
def test_workers_read_and_write_the_store(s3, request):
    (options, bucket, _), expected = s3, raw(fitted("RMSE", FRAME, iterations=2), FRAME)
    request.getfixturevalue("client")
    pool = zb.quantize(f"{bucket}/rows", f"{bucket}/pool.zarr", label="y", weight="w", storage_options=options)
    assert_array_equal(raw(estimator(iterations=2).fit(pool), pool), expected)


def test_relative_paths_are_the_callers(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("rows.parquet")
    assert len(zb.quantize("rows.parquet", "pool.zarr", label="y")) == len(FRAME)


def ip(*arguments):
    subprocess.run(["ip", *map(str, arguments)], check=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ip") or os.geteuid(), reason="network namespaces need Linux and root")
def test_hosts_with_their_own_network_and_disk(tmp_path):
    """Two workers in namespaces on this test's own bridge, each with a private folder mounted over the caller's."""
    expected, tag = raw(fitted("RMSE", FRAME), FRAME), f"zb{os.getpid()}"
    FRAME.to_parquet(tmp_path / "rows.parquet")
    with ExitStack() as stack:
        ip("link", "add", tag, "type", "bridge")
        stack.callback(ip, "link", "delete", tag)
        ip("address", "add", "10.231.7.1/24", "dev", tag)
        ip("link", "set", tag, "up")
        options, bucket, _ = stack.enter_context(s3_server("10.231.7.1"))
        client = stack.enter_context(Client(n_workers=0, host="10.231.7.1", dashboard_address=None))
        for host in 2, 3:
            name = f"{tag}h{host}"
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
            ip("link", "add", name, "master", tag, "up", "type", "veth", "peer", "name", "eth0", "netns", name)
            ip("-n", name, "address", "add", f"10.231.7.{host}/24", "dev", "eth0")
            for device in "eth0", "lo":
                ip("-n", name, "link", "set", device, "up")
            script = 'mount -t tmpfs none "$1" && TMPDIR="$1" exec "$2" -m distributed.cli.dask_worker "$3"'
            script += ' --host "$4" --nthreads 1 --no-nanny --no-dashboard'
            arguments = tmp_path, sys.executable, client.scheduler.address, f"10.231.7.{host}"
            worker = stack.enter_context(
                subprocess.Popen(["ip", "netns", "exec", name, "sh", "-c", script, "sh", *arguments])
            )
            stack.callback(worker.kill)
        client.wait_for_workers(2, timeout=120)
        for source in f"{bucket}/rows", FRAME:
            model = estimator(work_dir=tmp_path).fit(source, "y", sample_weight="w", storage_options=options)
            assert len(model._report.tasks) == 2
            assert_array_equal(raw(model, FRAME), expected)
        with pytest.raises(zb.InputError, match="workers cannot see"):
            fitted("RMSE", tmp_path / "rows.parquet")
        with pytest.raises(zb.InputError, match="workers cannot see"):
            zb.quantize(f"{bucket}/rows", tmp_path / "pool.zarr", storage_options=options)
