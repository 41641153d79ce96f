"""Zarr's other stores are watched too, and chunks may be uneven."""

import cloudpickle
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import LocalStore, LoggingStore, MemoryStore, WrapperStore, ZipStore

import zarrboost as zb
from support import estimator

X = np.random.default_rng(0).random((400, 3))


@pytest.fixture(scope="module")
def model():
    return estimator().fit(X, X.sum(axis=1))


class Own(WrapperStore):
    """A user's store, of which nothing is known."""


def of_obstore(folder):
    return zarr.storage.ObjectStore(pytest.importorskip("obstore").store.LocalStore(folder))


STORES = {
    "memory": lambda folder: MemoryStore(),
    "logging": lambda folder: LoggingStore(LocalStore(folder), log_level="ERROR"),
    "own": lambda folder: Own(LocalStore(folder)),
    "obstore": of_obstore,
}


@pytest.mark.parametrize("cut", [{"chunks": (100, 3)}, {"shards": (100, 3), "chunks": (50, 3)}], ids=" ".join)
@pytest.mark.parametrize("kind", STORES)
def test_chunks_that_are_rewritten_or_removed(kind, cut, model, tmp_path):
    array = zarr.create_array(STORES[kind](tmp_path), name="x", data=X, compressors=None, **cut)
    for rows, value, message in (slice(100, 200), 0.5, "changed"), (slice(100), 0, "changed"), (..., 0, "is gone"):
        lazy = model.predict(array)
        assert_array_equal(lazy, model.predict(array[:]))
        array[rows] = value  # Zarr removes a chunk that has only the fill value
        with pytest.raises(zb.InputError, match=message):
            np.asarray(lazy)


def test_a_zip_file_that_is_rewritten(model, tmp_path):
    def write(values):
        with ZipStore(tmp_path / "x.zip", mode="w") as store:
            zarr.create_array(store, data=values, chunks=(100, 3))

    write(X)
    with ZipStore(tmp_path / "x.zip", mode="r") as store:
        lazy = model.predict(zarr.open_array(store, mode="r"))
        assert_array_equal(lazy, model.predict(X))
        write(X[:200])
        with pytest.raises(zb.InputError, match="x.zip has changed"):
            lazy.compute()


@pytest.mark.parametrize("kind", ["matrix", "shards", "columns", "grid"])
def test_uneven_chunks(kind, model, tmp_path):
    pytest.importorskip("zarr", minversion="3.2")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        if kind in ("matrix", "shards"):
            sizes = [[100, 250, 50], [1, 2]]
            cut = {"chunks": sizes} if kind == "matrix" else {"shards": sizes, "chunks": (50, 1)}
            array = zarr.create_array(tmp_path / "x", shape=X.shape, dtype=X.dtype, **cut)
            array[:] = X
        for at in range(3) if kind in ("columns", "grid") else ():
            values = X[:, at].reshape(20, 20) if kind == "grid" else X[:, at]
            cut = {"chunks": [[5, 15], [12, 8]], "dimension_names": ["lat", "lon"]}
            cut = cut if kind == "grid" else {"chunks": [[100, 250, 50]]}
            group = zarr.open_group(tmp_path / "x", mode="a")
            array = group.create_array(f"f{at}", shape=values.shape, dtype=X.dtype, **cut)
            array[:] = values
    lazy = model.predict(tmp_path / "x")
    as_on_a_worker = cloudpickle.loads(cloudpickle.dumps(lazy))
    assert_array_equal(np.asarray(as_on_a_worker).ravel(), model.predict(X))
    array[-1] = 0.5
    with pytest.raises(zb.InputError, match="has changed"):
        np.asarray(lazy)
