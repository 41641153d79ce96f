"""An output is the old one or the new one, whichever write fails and whoever else writes."""

import itertools
import multiprocessing
import ntpath
import os
import sys
from types import SimpleNamespace

import pyarrow as pa
import pytest
import zarr

import zarrboost as zb
from outputs import KINDS, Output, X, write_pool
from s3 import EXPIRED
from support import slow
from zarrboost.store import location, tables
from zarrboost.store.atomic import replacing, staging
from zarrboost.store.location import Location


def killed_at(step, output):
    """Whether a forked job was still writing when it died, just before this many changes to the disk."""
    changes = itertools.count()

    def die(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(arguments[0], int)
        if (writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")) and next(changes) == step:
            os._exit(9)

    job = multiprocessing.get_context("fork").Process(target=lambda: (sys.addaudithook(die), output.write(2)))
    job.start(), job.join(60)
    assert job.exitcode in (0, 9)
    return job.exitcode == 9


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.parametrize(
    ("name", "swaps"),
    [
        *((name, True) for name in KINDS if not name.endswith(".zarr")),
        slow("pool.zarr", True),
        slow("result.zarr", True),
        slow("pool.zarr", False),
        slow("result.zarr", False),
    ],
)
def test_a_job_that_is_killed_at_each_change_to_the_disk(name, swaps, tmp_path, monkeypatch):
    if not swaps:
        monkeypatch.setattr(replacing, "_EXCHANGE", -1)
    output = Output(tmp_path, name)
    output.write(1), output.write(2)
    n_files, seen = output.n_files(), set()
    for step in itertools.count():
        output.write(1)
        if not killed_at(step, output):
            break
        seen.add(output.holds())
        output.can_be_written_again(n_files)
    assert seen - {None} == {1, 2} and (None in seen) == (name == "result.zarr" and not swaps)


@pytest.mark.parametrize("name", [name if name == "model.zbm" else slow(name) for name in KINDS])
def test_an_outage_from_each_write_on(name, s3):
    output, seen = Output(s3.url, name, s3.other_options), set()
    output.write(1)
    n_files = output.n_files()
    for step in itertools.count():
        writes = []

        def fail(method, path, writes=writes, step=step):
            writes.extend([path] * (method not in ("GET", "HEAD")))
            return EXPIRED if len(writes) > step else None

        s3.answer = fail
        try:
            output.write(2, s3.options)
        except OSError as error:
            assert "ExpiredToken" in str(error) or "Forbidden" in str(error)
        else:
            assert output.holds() == 2
        if len(writes) <= step:
            break
        seen.add(output.holds())
        for _ in range(1 + (name == "result.zarr")):  # the first may leave spares for a job that died while it removed
            output.write(2 - step % 2)  # the same job, or another
        assert (output.holds(), output.n_files()) == (2 - step % 2, n_files)
        if output.holds() == 2:
            output.write(1)
    assert seen - {None} == {1, 2} and (None in seen) == (name == "result.zarr")


def test_a_first_job_that_failed_can_be_run_again_without_overwrite(s3):
    s3.answer = lambda method, path: EXPIRED if method == "PUT" and "/label/c/" in path else None
    with pytest.raises(PermissionError):
        zb.quantize(X, f"{s3.url}/pool.zarr", label=X[:, 0], storage_options=s3.options)
    with pytest.raises(zb.InputError, match="There is no pool"):
        zb.open_pool(f"{s3.url}/pool.zarr", storage_options=s3.other_options)
    assert len(zb.quantize(X, f"{s3.url}/pool.zarr", label=X[:, 0], storage_options=s3.other_options)) == 4


@pytest.mark.parametrize(
    ("name", "second"), [slow("pool.zarr", 3), slow("pool.zarr", 2), slow("result.zarr", 3), ("model.zbm", 3)]
)
def test_a_second_job_that_runs_whole_before_each_write_of_the_first(name, second, s3):
    output = Output(s3.url, name, s3.other_options)
    output.write(1)
    for step in itertools.count():
        writes, done = itertools.count(), []

        def overtake(method, path, writes=writes, step=step, done=done):
            if method not in ("GET", "HEAD") and next(writes) == step:
                done.append(output.write(second))

        s3.answer, finished = overtake, {second}
        try:
            output.write(2, s3.options)
            finished.add(2)
        except OSError as error:
            assert "Another job wrote" in str(error)
        if not done:
            break
        assert output.holds() in finished
    assert step > 3


@pytest.mark.parametrize("name", ["pool.zarr", "result.zarr"])
def test_outputs_have_format_3_whatever_zarrs_default(name, tmp_path):
    with zarr.config.set({"default_zarr_format": 2}):
        for number in 1, 2:
            (output := Output(tmp_path, name)).write(number)
            assert output.holds() == number and not list(tmp_path.rglob(".z*"))


@pytest.mark.parametrize("locks", [True, False])
def test_two_jobs_on_one_disk(locks, tmp_path, monkeypatch):
    if not locks:
        monkeypatch.setattr(staging.Staging, "_take_lock", lambda self: True)
    output, rows = Output(tmp_path, "result.zarr"), pa.table({"a": [2], "b": [2], "c": [2]})

    def overtaken():
        yield rows
        output.write(3)
        yield rows

    def write():
        tables.write_tables(tables.table_output(Location.of(output.path), True), rows.schema, overtaken())

    if locks:
        write()
        assert zarr.open_group(output.path, mode="r")["a"][:].tolist() == [2, 2]
    else:
        with pytest.raises(OSError, match="Another job wrote"):
            write()
        assert output.holds() == 3
    assert os.listdir(tmp_path) == ["result.zarr"]


def test_a_pool_of_version_1_on_object_storage_opens_and_is_replaced(s3, tmp_path):
    write_pool(tmp_path / "pool.zarr", None, 1)
    s3.other.put(str(tmp_path / "pool.zarr"), f"{s3.url}/pool.zarr", recursive=True)
    output = Output(s3.url, "pool.zarr", s3.options)
    assert output.holds() == 1
    output.write(2)
    assert output.holds() == 2 and len(s3.other.ls(output.path)) == 2


@pytest.fixture
def windows(monkeypatch):
    """Paths come back from the system with backslashes, and there are neither locks nor a swap of folders."""
    paths = SimpleNamespace(**vars(os.path) | {name: getattr(ntpath, name) for name in ("sep", "normcase")})
    paths.realpath = lambda path: ntpath.normpath(os.path.realpath(path))
    monkeypatch.setattr(location, "os", SimpleNamespace(**vars(os) | {"path": paths}))
    for module in staging, replacing:
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="win32"))


@pytest.mark.parametrize("name", KINDS)
def test_outputs_on_windows(name, tmp_path, windows):
    output = Output(tmp_path / "New", name)
    for number in 1, 2, 3:
        output.write(number)
        assert output.holds() == number and os.listdir(tmp_path / "New") == [name]
    assert Location.of(tmp_path / "NEW").contains(Location.of(output.path))


@pytest.mark.timeout(20)
@pytest.mark.parametrize("path", ["Z:/results/out.csv", "//server/share/out.csv"])
def test_a_drive_that_is_missing(path, windows, monkeypatch):
    monkeypatch.setattr(location.os.path, "lexists", lambda path: False)
    monkeypatch.setattr(os, "access", lambda *arguments: False)
    with pytest.raises(zb.InputError, match="is not a writable folder"):
        tables.table_output(Location.of("/").at(path), False).check()
