"""Object storage on which requests arrive late, copies take their time and listings are remembered."""

import itertools
import threading
from importlib import import_module

import pytest
from fsspec.implementations.memory import MemoryFileSystem

import zarrboost as zb
from outputs import Output
from support import estimator, table
from zarrboost.store import location
from zarrboost.store.atomic.staging import Overtaken


class Bucket(MemoryFileSystem):
    """`before(path)` is called before each change. Changes come one at a time, but for those that it makes itself."""

    protocol, cachable = "bucket", False
    lock = threading.Lock()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix(f"{cls.protocol}://"))

    def _announce(self, path):
        if before := self.storage_options.get("before"):
            with self.lock:
                before(path)

    def cp_file(self, source, target):
        self._announce(target)
        super().cp_file(source, target)

    def rm_file(self, path):
        self._announce(path)
        super().rm_file(path)

    def rm(self, path, *arguments, **keywords):
        self._announce(path)
        super().rm(path, *arguments, **keywords)


class Azure(Bucket):
    """As with adlfs, a copy is only begun. Its target is empty for two looks, and stays so if the source goes."""

    protocol = "abfs"

    def cp_file(self, source, target):
        self.info(source)
        self.pipe_file(target, b"")
        self.pending[target] = [source, 2]

    def info(self, path, **keywords):
        if copy := self.pending.get(path):
            copy[1] -= 1
            if copy[1] < 0 and self.pending.pop(path, None) and copy[0] in self.store:
                super().cp_file(copy[0], path)
        return super().info(path, **keywords)


class Remembering(Bucket):
    """As adlfs, it answers from a parent's listing, and drops only the listing that is named."""

    protocol = "remembering"

    def ls(self, path, detail=True, **keywords):
        names = super().ls(path, detail=False)
        listed = self.dircache[self._strip_protocol(path)] = list(map(super().info, names))
        return listed if detail else names

    def info(self, path, **keywords):
        listed = self.dircache.get(self._parent(path), ())
        return next((own for own in listed if own["name"] == path), None) or super().info(path)

    def invalidate_cache(self, path=None):
        self.dircache.pop(path, None) if path else self.dircache.clear()


@pytest.fixture(autouse=True)
def _empty_stores(monkeypatch):
    for kind in Bucket, Azure, Remembering:
        for name, empty in ("store", {}), ("pseudo_dirs", [""]), ("pending", {}):
            monkeypatch.setattr(kind, name, empty, raising=False)
        monkeypatch.setitem(import_module("fsspec.registry")._registry, kind.protocol, kind)


@pytest.mark.parametrize(("name", "second"), [("result.zarr", 1), ("result.zarr", 3), ("pool.zarr", 3)])
def test_a_request_that_arrives_after_a_second_job_has_run(name, second):
    """Job 1's results have the very objects that job 2 removes."""
    output, n_lost = Output("bucket://jobs", name), 0
    for step in itertools.count():
        output.write(1)
        changes, done, finished = itertools.count(), [], {second}

        def overtake(path, changes=changes, step=step, done=done):
            if next(changes) == step:
                done.append(output.write(second))

        try:
            output.write(2, {"before": overtake})
            finished.add(2)
        except Overtaken:
            n_lost += 1
        if not done:
            break
        assert output.holds() in finished
    assert n_lost > 0 and [path.rpartition("/")[2] for path in Bucket().ls("/jobs", detail=False)] == [name]


@pytest.mark.parametrize("name", ["result.zarr", "result.parquet", "pool.zarr"])
def test_copies_that_end_later(name, monkeypatch):
    monkeypatch.setattr(location.time, "sleep", lambda seconds: None)
    output = Output("abfs://jobs", name)
    for number in 1, 2:
        output.write(number)
        assert not Azure.pending and output.holds() == number


def test_a_copy_that_never_ends(monkeypatch):
    monkeypatch.setattr(location, "_COPY_SECONDS", 0)
    output = Output("abfs://jobs", "result.zarr")
    with pytest.raises(OSError, match="has not finished a copy"):
        output.write(1)


def test_a_rewritten_file_whose_folder_was_listed():
    frame = table(n_rows=200)[["f0", "y"]]
    Remembering().pipe_file("/rows/part.parquet", frame.to_parquet())
    lazy = estimator().fit(frame, "y").predict("remembering://rows")
    Remembering().pipe_file("/rows/part.parquet", frame.to_parquet())
    with pytest.raises(zb.InputError, match="has changed"):
        lazy.compute()
