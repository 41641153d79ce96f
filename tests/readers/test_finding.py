"""A source is read whole and as what it is, or something is said."""

import json
import struct
import sys

import dask.array as da
import deltalake
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zmq.utils import z85

import zarrboost as zb
from support import estimator, raw, table, warns

ROWS = pd.DataFrame({"row": np.arange(12), "shop": ["007", "a b/c", None] * 4})


@pytest.fixture(scope="module")
def read():
    model = estimator().fit(ROWS[["row"]], -ROWS["row"])

    def read(source, *names, **keywords):
        found = model.predict(zb.Pool(source, **keywords), keep=["row", *names]).compute()
        return found.sort_values("row", ignore_index=True).drop(columns="prediction")

    return read


@pytest.fixture
def lake(tmp_path):
    """A table that was overwritten, lost rows, and gained a column."""
    deltalake.write_deltalake(folder := tmp_path / "lake", ROWS.assign(row=-1), partition_by=["shop"])
    deltalake.write_deltalake(folder, ROWS[:9], mode="overwrite")
    deltalake.DeltaTable(folder).create_checkpoint()
    deltalake.write_deltalake(folder, ROWS[9:].assign(new=1.5), mode="append", schema_mode="merge")
    deltalake.DeltaTable(folder).delete("row = 0")
    return folder


def test_a_delta_table_is_what_its_log_says(lake, read):
    expected = ROWS.assign(new=[np.nan] * 9 + [1.5] * 3)[1:].reset_index(drop=True)
    fsspec.filesystem("memory").put(str(lake), f"/{lake.parent.name}", recursive=True)
    for source in lake, lake.parent, f"{lake}/**/*.parquet", f"memory://{lake.parent.name}":
        pd.testing.assert_frame_equal(read(source, "shop", "new"), expected)
    assert (
        read(lake / "shop=007")["row"].tolist()
        == read(lake, filters=[("shop", "==", "007")])["row"].tolist()
        == [3, 6, 9]
    )
    with warns("Delta Lake table has removed them"):
        assert -1 in read(sorted(lake.glob("shop=007/*")))["row"].tolist()


def test_rows_that_a_deletion_vector_removes(tmp_path, read, monkeypatch):
    deltalake.write_deltalake(tmp_path, ROWS, configuration={"delta.enableDeletionVectors": "true"})
    first = (tmp_path / f"_delta_log/{0:020}.json").read_text()
    [add] = [action["add"] for action in map(json.loads, first.splitlines()) if "add" in action]
    bitmap = struct.pack("<IQIIIHHI2H", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 3, 7)  # rows 3 and 7, as Roaring has them
    vector = {"storageType": "i", "pathOrInlineDv": z85.encode(bitmap).decode(), "sizeInBytes": 36, "cardinality": 2}
    actions = {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}}
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert read(tmp_path)["row"].tolist() == [0, 1, 2, 4, 5, 6, 8, 9, 10, 11]


def test_a_delta_table_without_its_library(lake, tmp_path, read, monkeypatch):
    deltalake.write_deltalake(tmp_path / "appended", ROWS)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with warns("Delta Lake.*pip install deltalake"):
        assert len(read(tmp_path / "appended")) == 12
    for _ in "with commits", "with only its checkpoint":
        with pytest.raises(zb.InputError, match="Delta Lake table that keeps removed"):
            read(lake)
        for commit in lake.glob("_delta_log/*.json"):
            commit.unlink()


@pytest.mark.parametrize(
    ("log", "name"),
    [(".hoodie/1.commit", "Hudi"), ("metadata/v1.metadata.json", "Iceberg"), ("data/_spark_metadata/0", "Spark")],
)
def test_other_logs_are_named(log, name, tmp_path, read):
    (tmp_path / log).parent.mkdir(parents=True)
    (tmp_path / log).write_text("{}")
    (tmp_path / "data").mkdir(exist_ok=True)
    ROWS.to_parquet(tmp_path / "data/rows.parquet")
    for source in [tmp_path] + [tmp_path / "data", f"{tmp_path}/data/*.parquet"] * (name != "Hudi"):
        with warns(name):
            assert len(read(source)) == 12


@pytest.mark.parametrize("name", ["more.orc", "more.jsonl", "more.xlsx", "rows.csv.1", "_2025.csv", "_day=1/a.csv"])
def test_a_file_that_may_be_data_is_not_passed_over_in_silence(name, tmp_path, read):
    ROWS[:6].to_parquet(tmp_path / "first.parquet")
    ROWS[6:].to_parquet(tmp_path / "second.parquet.gzip")
    for harmless in "README.md", "_SUCCESS", ".first.parquet.crc", "._first.parquet", "dataset_info.json":
        (tmp_path / harmless).write_text("words")
    assert len(read(tmp_path)) == 12
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("row\n1\n")
    with warns(f"passed over: .*{name.partition('/')[0]}"):
        estimator().fit(zb.Pool(tmp_path, "row"), eval_set=tmp_path)


def test_parts_of_zarr_stores_that_are_left_out(tmp_path, read):
    group = zarr.create_group(tmp_path / "year=2026/rows.zarr")
    group.create_array("row", data=np.arange(3)), group.create_group("more")
    with warns("folders' 'year' are no columns", "groups 'more' within"):
        assert len(read(tmp_path)) == 3


def test_a_store_in_the_callers_memory_trains_beside_a_cluster(client):
    frame, group = table()[["f0", "f2", "y"]], zarr.open_group("memory://beside.zarr", mode="w")
    for name in frame:
        group.create_array(name, data=frame[name].to_numpy())
    frame.to_parquet("memory://beside.parquet")
    for source in "memory://beside.zarr", "memory://beside.parquet", group:
        model = estimator().fit(source, "y")
        assert_array_equal(raw(model, frame), raw(estimator().fit(frame, "y"), frame))
    for lazy in model.predict("memory://beside.zarr"), model.predict(da.stack([da.from_zarr(group["f0"])] * 2, 1)):
        with pytest.raises(zb.InputError, match="workers cannot see it"):
            lazy.compute()


@pytest.mark.parametrize("opened", [str, zarr.open_group, xr.open_zarr, lambda path: xr.open_zarr(path, chunks=None)])
def test_an_empty_mount_is_not_read_as_fill_values(opened, tmp_path):
    ROWS[["row"]].to_xarray().to_zarr(tmp_path / "rows.zarr", zarr_format=2)
    lazy = estimator().fit(ROWS[["row"]], -ROWS["row"]).predict(opened(tmp_path / "rows.zarr"))
    (tmp_path / "rows.zarr").rename(tmp_path / "elsewhere")
    (tmp_path / "rows.zarr").mkdir()
    with pytest.raises(zb.InputError, match="rows.zarr.* is gone, or the workers cannot see it"):
        lazy.compute()
