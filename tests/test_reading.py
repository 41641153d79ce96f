"""Files and arrays as people have them give the bins of their clean twin."""

import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, features, fitted, raw, table
from zarrboost.sources import csv_files, parquet


def assert_same_model(source, frame):
    assert_array_equal(raw(fitted("RMSE", source), source), raw(fitted("RMSE", frame), frame))


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";"},
        {"sep": "\t"},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"encoding": "cp1252"},
        {"lineterminator": "\r\n"},
        {"na_rep": "NA"},
        {"quoting": 1},
        {"index": True},
    ],
    ids=str,
)
def test_csv_dialects(options, tmp_path):
    frame = table(categories=True)
    frame.to_csv(tmp_path / "table.csv", **{"index": False} | options)
    assert_same_model(tmp_path / "table.csv", frame)


def test_a_large_csv_is_cut_between_records(tmp_path, monkeypatch, many_partitions):
    monkeypatch.setattr(csv_files, "_BLOCK_BYTES", 3000)
    monkeypatch.setattr(csv_files, "PIECE_BYTES", 20_000)
    frame = table(categories=True).assign(a=lambda frame: frame["a"] + '\n"quoted",\nlines')
    frame.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress((tmp_path / "table.csv").read_bytes()))
    assert_same_model(tmp_path / "table.csv", frame)
    assert_same_model(tmp_path / "table.csv.gz", frame)


@pytest.mark.parametrize("column_bytes", [1, 10**12], ids=["streamed", "windows"])
def test_a_large_row_group(column_bytes, tmp_path, monkeypatch, many_partitions):
    monkeypatch.setattr(parquet, "_WINDOW_BYTES", 10_000)
    monkeypatch.setattr(parquet, "_COLUMN_BYTES", column_bytes)
    frame = table(categories=True)
    frame.to_parquet(tmp_path / "table.parquet")
    assert_same_model(tmp_path / "table.parquet", frame)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_types(backend):
    frame = table(categories=True)
    assert_same_model(frame.convert_dtypes(dtype_backend=backend), frame)


def test_times_count_seconds_in_any_unit_or_zone():
    seconds = np.random.default_rng(0).integers(10**9, 2 * 10**9, 3000)
    times = pd.Series(pd.to_datetime(seconds, unit="s", utc=True))
    for column in times.dt.as_unit("ns"), times.dt.as_unit("ms").dt.tz_convert("Asia/Tokyo"):
        assert_same_model(table().assign(f0=column, y=seconds), table().assign(f0=seconds, y=seconds))


def test_sparse_and_memory_mapped_arrays(tmp_path):
    frame = table()
    X = features(frame).to_numpy()
    np.save(tmp_path / "X.npy", X)
    for source in scipy.sparse.csc_array(X), np.load(tmp_path / "X.npy", mmap_mode="r"), X.tolist():
        assert_array_equal(raw(estimator().fit(source, frame["y"]), source), raw(estimator().fit(X, frame["y"]), X))


def test_a_stored_pool_shows_its_bins_and_keeps_catboosts_hashes(tmp_path):
    texts = ["", "a", "0", "-1", "é", "x" * 100]
    frame = pd.DataFrame({"x": [3, 1, 2, 2, np.nan, 5], "text": texts, "g": [1, 1, 2, 2, 3, 3], "b": 0.5, "w": 2})
    zb.quantize(frame, tmp_path / "pool.zarr", group_id="g", baseline="b", group_weight="w", chunk_rows=4)
    pool = zb.open_pool(tmp_path / "pool.zarr")
    assert (len(pool), pool.feature_names) == (6, ["x", "text"])
    assert pool.to_dask().compute().tolist() == [[3], [1], [2], [2], [0], [4]]
    chunk = pool._chunks.read(0, ["categories", "baseline", "group_id", "group_weight"])
    assert chunk["categories"].tolist() == [[797982799, 3489901818, 2856682258, 288298918]]
    assert pool._chunks.read(1, ["categories"])["categories"].tolist() == [[468052468, 3323495555]]
    assert np.diff(chunk["group_id"][0]).astype(bool).tolist() == [False, True, False]
    assert (chunk["baseline"] == 0.5).all() and (chunk["group_weight"] == 2).all()
