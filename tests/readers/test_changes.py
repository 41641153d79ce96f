"""A source that changes under a job, or whose storage fails, is reported as that."""

import io
import itertools
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import zarrboost as zb
from s3 import EXPIRED, THROTTLED
from support import Watcher, estimator, raw, slow, table
from zarrboost.errors import StorageError
from zarrboost.readers.paths.fetching import FetchedFile
from zarrboost.readers.paths.files import File
from zarrboost.store.location import Location
from zarrboost.store.stamps import Stamp
from zarrboost.train import caching

FIRST, SECOND = (table(n_rows=400, seed=seed)[["f0", "f2", "y"]] for seed in (0, 1))
NAMES = ["rows.parquet", "rows.csv", "rows.csv.gz", "rows.zarr", "grid.zarr", "pool.zarr"]


def write(frame, path, options):
    if path.endswith("pool.zarr"):
        zb.quantize(frame, path, label="y", overwrite=True, chunk_rows=200, storage_options=options)
    elif path.endswith(".zarr"):  # in place, so that only its chunks change
        group, shape = zarr.open_group(path, mode="a", storage_options=options), (20, 20) if "grid" in path else (400,)
        for name in frame:
            dimensions = ["lat", "lon"] if "grid" in path else None
            array = group.require_array(
                name,
                shape=shape,
                dtype="f4",
                chunks=(10, 20)[: len(shape)] if dimensions else (200,),
                dimension_names=dimensions,
            )
            array[...] = frame[name].to_numpy().reshape(shape)
    else:
        getattr(frame, "to_csv" if ".csv" in path else "to_parquet")(path, index=False, storage_options=options)


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """A folder, our storage options, another process's, and a way to delete."""
    if request.param == "disk":
        return tmp_path, None, None, lambda path: (shutil.rmtree if os.path.isdir(path) else os.remove)(path)
    s3 = request.getfixturevalue("s3")
    return s3.url, s3.options, s3.other_options, lambda path: s3.other.rm(path, recursive=True)


@pytest.mark.parametrize("name", NAMES)
def test_between_a_lazy_result_and_its_computing(name, place):
    folder, options, others, delete = place
    write(FIRST, path := f"{folder}/{name}", others)
    model = estimator().fit(path, "y", storage_options=options)
    lazy = model.predict(path, storage_options=options)
    assert_array_equal(np.ravel(lazy), raw(model, FIRST))
    write(SECOND, path, others)
    with pytest.raises(zb.InputError, match=f"{name}.* has changed"):
        lazy.compute()
    assert_array_equal(
        raw(estimator().fit(path, "y", storage_options=options), FIRST), raw(estimator().fit(SECOND, "y"), FIRST)
    )
    delete(path)
    with pytest.raises(zb.InputError, match=f"{name}.* is gone"):
        lazy.compute()


@pytest.mark.parametrize("name", NAMES)
def test_between_the_passes_of_a_fit(name, place, monkeypatch):
    folder, options, others, _ = place
    write(FIRST, path := f"{folder}/{name}", others)
    make_loads = caching.make_loads
    monkeypatch.setattr(caching, "make_loads", lambda *given: (write(SECOND, path, others), make_loads(*given))[1])
    with pytest.raises(zb.InputError, match=f"{name}.* has changed"):
        estimator().fit(path, "y", storage_options=options)


def test_one_chunk_that_is_deleted_and_a_store_that_xarray_opened(tmp_path):
    write(FIRST, path := f"{tmp_path}/grid.zarr", None)
    model = estimator().fit(FIRST, "y")
    by_path, by_xarray = model.predict(path), model.predict(xr.open_zarr(path, consolidated=False))
    os.remove(f"{path}/f2/c/1/0")
    with pytest.raises(zb.InputError, match="f2 has changed"):
        by_path.compute()
    shutil.move(path, tmp_path / "old.zarr")
    write(SECOND, path, None)
    with pytest.raises(zb.InputError, match="has changed"):
        by_xarray.compute()


def test_another_machine_may_have_a_copy_but_not_a_later_one():
    ours = Stamp(10, "1 5", "here", modified=5, taken=9)
    assert ours.still_holds(Stamp(10, "2 7", "there", 7)) and not ours.still_holds(Stamp(10, "2 7", "here", 7))
    assert not ours.still_holds(Stamp(10, "2 11", "there", 11)) and not ours.still_holds(Stamp(11, "2 7", "there", 7))


@pytest.mark.parametrize("source", ["rows", "rows/*/*.parquet", "rows/**/*.parquet"])
def test_a_new_job_sees_new_files(source, s3):
    model = estimator().fit(FIRST, "y")
    for count in 1, 2:
        write(FIRST, f"{s3.url}/rows/day={count}/0.parquet", s3.other_options)
        assert len(model.predict(f"{s3.url}/{source}", storage_options=s3.options).compute()) == 400 * count


@pytest.mark.parametrize("threads", [1, 4])
def test_parquet_is_fetched_once_a_pass_and_only_the_columns_needed(threads, s3, many_blocks):
    frame = table(n_rows=200_000).astype(float)
    frame.to_parquet(content := io.BytesIO(), use_dictionary=False, compression=None)
    s3.other.pipe(path := f"{s3.url}/rows.parquet", content.getvalue())
    s3.sent, pool = 0, zb.Pool(path, "y", features=["f0"], storage_options=s3.options)
    model = estimator(iterations=1, thread_count=threads).fit(pool)
    assert 2 * 2 / 8 < s3.sent / len(content.getvalue()) < 2 * 2 / 8 + 0.06
    assert_array_equal(raw(model, frame), raw(estimator(iterations=1).fit(frame[["f0", "y"]], "y"), frame))


@pytest.mark.parametrize(
    "name",
    ["pool.zarr", "*/*.parquet", *map(slow, ["rows.csv", "rows.parquet", "rows.csv.gz", "rows.zarr", "grid.zarr"])],
)
def test_an_outage_from_any_request_on_is_called_one(name, s3):
    write(FIRST, f"{s3.url}/{name.replace('*', 'a')}", s3.other_options)
    expected = raw(estimator(iterations=1).fit(FIRST, "y"), FIRST)
    for step in itertools.count(step=5 if ".zarr" in name else 1):
        requests = itertools.count()
        s3.answer = lambda method, path, requests=requests, step=step: EXPIRED if next(requests) >= step else None
        try:
            model = estimator(iterations=1).fit(f"{s3.url}/{name}", "y", storage_options=s3.options)
        except StorageError as error:
            assert "Renew or correct the credentials" in str(error) and isinstance(error, PermissionError)
        else:
            assert step > 3 and raw(model, FIRST).tolist() == expected.tolist()
            break


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.slow
def test_a_throttled_model_or_checkpoint_is_not_taken_for_missing_or_damaged(method, s3):
    model = estimator(checkpoint_dir=f"{s3.url}/checkpoints")
    with pytest.raises(KeyboardInterrupt):
        model.fit(FIRST, "y", callbacks=[Watcher(4)], storage_options=s3.options)
    estimator().fit(FIRST, "y").save_model(f"{s3.url}/model.zbm", storage_options=s3.options)
    s3.answer = lambda own, path: THROTTLED if own == method and ".zb" in path.partition("?")[0] else None
    with pytest.raises(StorageError, match="down or throttling"):
        zb.load_model(f"{s3.url}/model.zbm", storage_options=s3.options)
    with pytest.raises(StorageError, match="down or throttling"):
        model.fit(FIRST, "y", storage_options=s3.options)
    s3.answer, watcher = lambda method, path: None, Watcher()
    model.fit(FIRST, "y", callbacks=[watcher], storage_options=s3.options)
    assert watcher.seen[0] == 4


@pytest.mark.parametrize("size", [1000, 300_000])
def test_no_byte_of_a_remote_file_is_fetched_twice(size, tmp_path, monkeypatch):
    content, fetches = np.random.default_rng(0).bytes(size), np.zeros(size, int)
    (tmp_path / "file").write_bytes(content)
    location = Location.of(tmp_path / "file")

    def cat_file(path, start=None, end=None, **options):
        fetches[start:end] += 1
        return content[start:end]

    monkeypatch.setattr(location.fs, "cat_file", cat_file)
    file = FetchedFile(File(location, location.stamp(), {}))
    file.seek(-8, io.SEEK_END)
    assert file.read() == content[-8:]
    file.fetch([(size // 10, size // 5), (size // 2, size - 100)], share=False)
    file.seek(0)
    assert file.read() == content and file.read(1) == b""
    assert (fetches == 1).all()


def test_a_small_parquet_file_from_a_server_that_knows_no_ranges(tmp_path):
    FIRST.to_parquet(tmp_path / "rows.parquet")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            model = estimator().fit(f"http://127.0.0.1:{server.server_port}/rows.parquet", "y")
        finally:
            server.shutdown()
    assert_array_equal(raw(model, FIRST), raw(estimator().fit(FIRST, "y"), FIRST))
