"""Files and arrays as people have them give the bins of their clean twin."""

import decimal
import gzip
import uuid

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, features, fitted, raw, table
from zarrboost.readers import parquet
from zarrboost.readers.batch import Batch
from zarrboost.readers.csv import records, tables
from zarrboost.readers.types.levels import to_hashes


def assert_same_model(source, frame):
    assert_array_equal(raw(fitted("RMSE", source), source), raw(fitted("RMSE", frame), frame))


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";", "decimal": ",", "encoding": "cp1252", "lineterminator": "\r\n"},
        {"sep": "\t", "encoding": "utf-16", "compression": "zip"},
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


def test_a_large_csv_is_cut_between_records(tmp_path, monkeypatch, many_blocks):
    monkeypatch.setattr(records, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(tables, "PIECE_BYTES", 20_000)
    frame = table(categories=True).assign(a=lambda frame: frame["a"] + '\n"quoted",\nlines')
    frame.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress((tmp_path / "table.csv").read_bytes()))
    assert_same_model(tmp_path / "table.csv", frame)
    assert_same_model(tmp_path / "table.csv.gz", frame)


@pytest.mark.parametrize("column_bytes", [1, 20 << 20, 10**12], ids=["streamed", "one window", "windows"])
def test_a_large_row_group(column_bytes, tmp_path, monkeypatch, many_blocks):
    monkeypatch.setattr(parquet, "_WINDOW_BYTES", 10_000)
    monkeypatch.setattr(parquet, "_COLUMN_BYTES", column_bytes)
    frame = table(categories=True)
    frame.to_parquet(tmp_path / "table.parquet")
    assert_same_model(tmp_path / "table.parquet", frame)


def test_a_copied_batch_lets_the_other_rows_go():
    numbers, texts = np.arange(1000), pa.array(["a", None] * 500)
    columns = {"numpy": numbers, "arrow": pa.array(numbers), "text": texts, "coded": texts.dictionary_encode()}
    copied = Batch(1000, columns, np.ones((1000, 2)), written={"text": texts}).select(slice(3, 8)).copied()
    assert copied.columns.pop("numpy").base is None and copied.matrix.base is None
    for name, column in [*copied.columns.items(), *copied.written.items()]:
        assert column.equals(columns[name][3:8]) and column.get_total_buffer_size() < 200


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_types(backend):
    frame = table(categories=True)
    assert_same_model(frame.convert_dtypes(dtype_backend=backend), frame)


def test_times_count_seconds_in_any_unit_or_zone():
    seconds = np.random.default_rng(0).integers(10**9, 2 * 10**9, 3000)
    times = pd.Series(pd.to_datetime(seconds, unit="s", utc=True))
    for column in times.dt.as_unit("ns"), times.dt.as_unit("ms").dt.tz_convert("Asia/Tokyo"):
        assert_same_model(table().assign(f0=column, y=-seconds), table().assign(f0=seconds, y=-seconds))


def test_sparse_and_memory_mapped_arrays(tmp_path):
    frame = table()
    X = features(frame).to_numpy()
    np.save(tmp_path / "X.npy", X)
    for source in scipy.sparse.csc_array(X), np.load(tmp_path / "X.npy", mmap_mode="r"), X.tolist():
        assert_array_equal(raw(estimator().fit(source, frame["y"]), source), raw(estimator().fit(X, frame["y"]), X))


def same_for_arrays(source, X):
    y = table()["y"]
    assert_array_equal(raw(estimator().fit(source, y), source), raw(estimator().fit(X, y), X))


def test_swapped_bytes_and_other_sparse_forms():
    X = features(table()).to_numpy()
    for source in X.astype(">f4"), np.ma.masked_invalid(X.astype(">f8")), scipy.sparse.coo_matrix(X):
        same_for_arrays(source, X)
    days = (table()["f4"].to_numpy().astype(int) + 20_000).astype("M8[D]")
    records = np.rec.fromarrays([X[:, 0].astype(">f4"), days.astype(">M8[s]"), days.astype(">U10")], names="x,day,text")
    same_for_arrays(records, pd.DataFrame({"x": X[:, 0], "day": days.astype(int) * 86400, "text": days.astype(str)}))
    same_for_arrays(days.astype(">M8[h]")[:, None], days.astype(int)[:, None] * 86400)
    same_for_arrays(pd.DataFrame(X).astype(pd.SparseDtype("float32", 0)), X)


def test_polars():
    frame = table(categories=True)
    own = pl.from_pandas(frame).with_columns(pl.col("a").cast(pl.Categorical), pl.col("c").cast(pl.Enum(["y", "x"])))
    assert_same_model(own, frame)
    model = estimator().fit(own.drop("y", "w"), own["y"], sample_weight=own["w"])
    assert_array_equal(model.predict(own, keep=["a", "b"])[["a", "b"]], frame[["a", "b"]])
    assert_array_equal(raw(model, own), raw(fitted("RMSE", frame), frame))
    labels = frame["c"].where(frame["f0"] > 0, "z")
    assert estimator("MultiClass").fit(own, pl.Series(labels)).classes_.tolist() == ["x", "y", "z"]
    with pytest.raises(zb.InputError, match="collect"):
        model.predict(own.lazy())


def test_intervals_uuids_and_periods():
    frame = table()
    bins, ids = pd.cut(frame["f1"], [-1, 0, 1, 2]), frame["f4"].map(lambda value: uuid.UUID(int=int(value) + 9))
    months = pd.Series(pd.period_range("2020-01", periods=3000, freq="M"))
    twin = frame.assign(f1=bins.astype(str).where(bins.notna()), f4=ids.astype(str), f5=months.dt.start_time)
    assert_same_model(frame.assign(f1=bins, f4=ids, f5=months), twin)
    with pytest.raises(zb.InputError, match="'f0' has bytes that are not UTF-8"):
        fitted("RMSE", frame.assign(f0=b"\xff"))


def test_parquet_types(tmp_path):
    frame = table()
    seconds, cents = frame["f4"].to_numpy().astype(np.int64) + 9, np.round(frame["f0"].to_numpy() * 100).astype(int)
    columns = {
        "date": (pa.array(seconds.astype(np.int32), pa.date32()), seconds * 86400),
        "stamp": (pa.array(seconds * 10**6, pa.timestamp("us", "America/Lima")), seconds),
        "time": (pa.array(seconds * 10**9, pa.time64("ns")), seconds),
        "duration": (pa.array(seconds * 500, pa.duration("ms")), seconds / 2),
        "decimal": (pa.array([decimal.Decimal(int(own)) / 100 for own in cents], pa.decimal128(9, 2)), cents / 100),
    }
    for name, (column, numbers) in columns.items():
        typed, twin = pa.table({"x": column, "y": frame["y"], "w": frame["w"]}), frame[["y", "w"]].assign(x=numbers)
        pq.write_table(typed, tmp_path / f"{name}.parquet")
        model, expected = fitted("RMSE", tmp_path / f"{name}.parquet"), raw(fitted("RMSE", twin), twin)
        for source in tmp_path / f"{name}.parquet", typed.to_pandas(), typed.to_pandas(types_mapper=pd.ArrowDtype):
            assert_array_equal(raw(model, source), expected)
    with pytest.raises(zb.InputError, match="'x' has the type int64 in .*whole.parquet, but date32"):
        frame[["y", "w"]].assign(x=1).to_parquet(tmp_path / "whole.parquet")
        fitted("RMSE", [tmp_path / "date.parquet", tmp_path / "whole.parquet"])


@pytest.fixture
def days(tmp_path):
    """A folder for each of ten days, whose files differ in the order of their columns, and the same as one frame."""
    frame = table().assign(rate=np.repeat(np.arange(10) // 5 + 0.5, 300), day=np.repeat(range(11, 21), 300))
    frame["day"] = "2026-05-" + frame["day"].astype(str)
    for number, ((rate, day), part) in enumerate(frame.groupby(["rate", "day"])):
        (folder := tmp_path / f"rate={rate}" / f"day={day}").mkdir(parents=True)
        part = part.drop(columns=["rate", "day"]).iloc[:, :: -1 if number > 1 else 1]
        part.to_parquet(folder / "part-1.parquet")
        part[:0].to_parquet(folder / "part-2.parquet")
        (folder / "part-3.parquet").touch()
        (folder / "_SUCCESS").touch()
    return frame


def test_hive_partitions(days, tmp_path):
    assert_same_model(tmp_path, days)


def test_filters_pass_over_the_files_that_their_folders_rule_out(days, tmp_path):
    late = [("day", ">=", pd.Timestamp("2026-05-18")), ("f0", ">", -1)]
    filters, kept = [late, [("day", "in", ["2026-05-12"]), ("rate", "<", 1)]], days["day"] == "2026-05-12"
    twin = days[kept | ((days["day"] >= "2026-05-18") & (days["f0"] > -1))]
    beside = estimator().fit(
        zb.Pool(tmp_path, days["y"].to_numpy(), features=list(features(days)), weight="w", filters=filters)
    )
    assert_array_equal(raw(beside, days), raw(fitted("RMSE", twin), days))
    (tmp_path / "rate=0.5/day=2026-05-11/part-1.parquet").write_bytes(b"PAR1 damaged")
    assert_same_model(zb.Pool(tmp_path, filters=filters), twin)
    with pytest.raises(zb.InputError, match="2026-05-11/part-1.parquet"):
        fitted("RMSE", tmp_path)


def test_dask_collections_of_unknown_lengths():
    frame = table()
    kept, X = (frame["f0"] > 0).to_numpy() & (np.arange(3000) > 1000), features(frame).to_numpy()
    lazy = da.from_array(X, (500, 4))[da.from_array(kept, 500)]
    y = da.from_array(frame["y"].to_numpy(), 700)[da.from_array(kept, 700)]
    assert_array_equal(raw(estimator().fit(lazy, y), lazy), raw(estimator().fit(X[kept], frame["y"][kept]), X[kept]))
    assert_same_model(dd.from_pandas(frame.assign(k=kept), npartitions=6).query("k").drop(columns="k"), frame[kept])


@pytest.mark.parametrize(
    "options",
    [{"zarr_format": 2, "order": "F", "dtype": ">f4"}, {"shards": (1500, 6)}, {"fill_value": np.nan}],
    ids=["2", "sharded", "nan"],
)
def test_zarr_arrays_keep_their_zeros(options, tmp_path):
    X = features(table()).to_numpy().copy()
    X[:500] = 0  # whole chunks of the fill value, which Zarr does not write
    zarr.create_array(tmp_path / "X.zarr", shape=X.shape, chunks=(250, 3), **{"dtype": "f4"} | options)[:] = X
    same_for_arrays(tmp_path / "X.zarr", X)


@pytest.mark.parametrize(
    "column",
    [
        np.array([0, -7, 2**63 - 1]),
        np.array([0, 7, 2**64 - 1], ">u8"),
        np.array([True, False, True]),
        pa.array(["", "é", "x" * 100]),
        pa.array(["a", "日本", "b"], pa.large_string()),
        pa.array(["a", None, "b"]),
    ],
    ids=lambda column: str(getattr(column, "type", None) or column.dtype),
)
def test_a_few_rows_hash_as_they_do_among_many(column):
    many = column.take(np.arange(300) % 3)
    assert to_hashes(column, "x").tolist() == to_hashes(many, "x")[:3].tolist()


def test_an_array_of_objects_reads_as_a_frame_of_them():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({0: rng.random(300), 1: rng.choice(list("abc"), 300), 2: rng.integers(9, size=300)})
    y, mask = frame[0] + (frame[1] == "a") + frame[2], rng.random((300, 3)) < 0.1
    forms = frame.mask(mask), np.ma.array(frame.to_numpy(), mask=mask), np.where(mask, None, frame).tolist()
    first, *others = (zb.ZarrBoostRegressor(iterations=9, verbose=0).fit(X, y).predict(X).tolist() for X in forms)
    assert others == [first, first]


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
