"""A source is read whole and as what it is, or refused."""

import json
import struct
import sys
from urllib.parse import unquote

import dask.array as da
import deltalake
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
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
    with pytest.raises(zb.InputError, match="no part of its table, whose Delta Lake log"):
        read(sorted(lake.glob("shop=007/*")))
    assert len(read([lake / unquote(path) for path in current_paths(lake)])) == 11


def current_paths(lake):
    return pa.table(deltalake.DeltaTable(lake).get_add_actions())["path"].to_pylist()


def test_a_delta_table_has_only_the_columns_of_its_log(tmp_path):
    deltalake.write_deltalake(tmp_path, ROWS)
    deltalake.write_deltalake(tmp_path, ROWS, mode="append")
    ROWS.assign(_row_id=ROWS["row"], _change_type="insert").to_parquet(tmp_path / current_paths(tmp_path)[0])
    assert estimator().fit(tmp_path, "row").feature_names_ == ["shop"]


def test_an_empty_delta_partition_is_missing(tmp_path):
    rows = pd.DataFrame({"shop": ["007", "a", "", "b"] * 50, "y": [0.0, 1, 9, 2] * 50})
    deltalake.write_deltalake(tmp_path, rows, partition_by=["shop"])
    model = estimator(iterations=30, one_hot_max_size=9).fit(tmp_path, "y")
    scored = model.predict(tmp_path, keep=["y"]).compute()
    assert_allclose(scored["prediction"], scored["y"], atol=0.1)
    assert_allclose(model.predict(rows.replace("", None)), rows["y"], atol=0.1)


def test_rows_that_a_deletion_vector_removes(tmp_path, read, monkeypatch):
    deltalake.write_deltalake(tmp_path, ROWS, configuration={"delta.enableDeletionVectors": "true"})
    first = (tmp_path / f"_delta_log/{0:020}.json").read_text()
    [add] = [action["add"] for action in map(json.loads, first.splitlines()) if "add" in action]
    bitmap = struct.pack("<IQIIIHHI2H", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 3, 7)  # rows 3 and 7, as Roaring has them
    vector = {"storageType": "i", "pathOrInlineDv": z85.encode(bitmap).decode(), "sizeInBytes": 36, "cardinality": 2}
    actions = {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}}
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert read(tmp_path)["row"].tolist() == [0, 1, 2, 4, 5, 6, 8, 9, 10, 11]


def test_a_delta_table_without_its_library(lake, read, monkeypatch):
    current = [lake / unquote(path) for path in current_paths(lake)]
    monkeypatch.setitem(sys.modules, "deltalake", None)
    for source in lake, lake / "shop=007", f"{lake}/*/*.parquet":
        with pytest.raises(zb.InputError, match="Delta Lake table.*pip install deltalake"):
            read(source)
    assert len(read(current)) == 11


def put(path, content="{}"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        content.to_csv(path, index=False) if ".csv" in path.name else content.to_parquet(path)
    return path


@pytest.mark.parametrize(
    ("log", "folder", "name"),
    [
        (".hoodie/1.commit", "americas/brazil", "Hudi"),
        ("metadata/v1.metadata.json", "data/0101/day=1", "Iceberg"),
        ("_spark_metadata/0", "day=1/hour=2", "Spark"),
        ("_temporary/0/part", "day=1/hour=2", "not finished"),
        ("snapshot/snapshot-1", "day=1/bucket-0", "Paimon"),
    ],
)
def test_other_logs_are_refused_from_any_part_of_their_table(log, folder, name, tmp_path, read):
    put((top := tmp_path / "table") / log)
    files = [put(top / folder / f"{number}.parquet", ROWS[number::2]) for number in range(2)]
    globs = f"{top}/**/*.parquet", f"{top / folder}/*.parquet", f"{tmp_path}/*/{folder}/*"
    for source in tmp_path, top, top / folder, (top / folder).parent, *globs:
        with pytest.raises(zb.InputError, match=f"{name}.*a list of"):
            read(source)
    assert len(read(files)) == len(read(put(tmp_path / "beside/rows.parquet", ROWS).parent)) == 12


def test_what_only_resembles_a_log_is_read(tmp_path, read):
    put(tmp_path / "data/delta_20260101_20260131/rows.parquet", ROWS)
    put(tmp_path / "metadata/rows.metadata.json"), put(tmp_path / "_temporary/0/other")
    (tmp_path / "data/_temporary/0").mkdir(parents=True), put(tmp_path / "data/_SUCCESS", "")
    assert len(read(tmp_path / "data")) == 12


def test_only_the_files_that_databricks_committed_are_read(tmp_path, read):
    names = [f"part-{part}-tid-{job}-ab-c000.parquet" for job, part in [(1, 0), (2, 0), (2, 1), (3, 0)]]
    files = [put(tmp_path / "day=1" / name, ROWS if name == names[1] else ROWS.assign(row=-1)) for name in names]
    put(tmp_path / "day=1/_committed_1", json.dumps({"added": names[:1], "removed": []}))
    put(tmp_path / "day=1/_committed_2", json.dumps({"added": names[1:2], "removed": names[:1]}))
    put(tmp_path / "day=1/_started_3", "")
    for source in tmp_path, tmp_path / "day=1", f"{tmp_path}/*/*.parquet":
        assert read(source)["row"].tolist() == list(range(12))
    with pytest.raises(zb.InputError, match="_committed files have it as removed"):
        read(files)
    put(tmp_path / "day=1/_committed_3", '{"added": [')
    with pytest.raises(zb.InputError, match="Cannot read .*_committed_3"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["more.orc", "more.jsonl", "states.json", "more.xlsx", "rows.csv.1", "_2025.csv"])
def test_a_file_that_may_be_data_is_not_passed_over(name, tmp_path, read):
    ROWS[:6].to_parquet(tmp_path / "first.parquet")
    ROWS[6:].to_parquet(tmp_path / "second.parquet.gzip")
    for harmless in "README.md", "LICENSE", "_SUCCESS", ".first.parquet.crc", "._first.parquet", "dataset_info.json":
        put(tmp_path / harmless, "words")
    put(tmp_path / ".ipynb_checkpoints/first-checkpoint.parquet", ROWS)
    assert len(read(tmp_path)) == 12
    put(tmp_path / name, "row\n1\n")
    with pytest.raises(zb.InputError, match=f"passed over: .*{name}"):
        read(tmp_path)
    assert len(read(f"{tmp_path}/**/*.parquet*")) == 12


def test_names_that_start_with_an_underscore_can_be_data(tmp_path, read):
    for day in 0, 1:
        put(tmp_path / f"table/_day={day}/rows.parquet", ROWS[day::2])
        put(tmp_path / f"loose/_{day}.csv", ROWS[day::2])
    assert read(tmp_path / "table", "_day")["_day"].tolist() == [0, 1] * 6
    assert len(read(f"{tmp_path}/loose/_*.csv")) == 12
    put(tmp_path / "table/all.parquet", ROWS)
    with pytest.raises(zb.InputError, match="lacks the column '_day', which other files have from folders such as"):
        estimator().fit(tmp_path / "table", "row")


@pytest.mark.parametrize(
    "names",
    [
        ("sales.parquet", "sales.csv"),
        ("sales.csv", "sales.csv.gz"),
        ("sales.parquet/part-0.snappy.parquet", "sales.csv"),
        ("csv/2026/sales.csv", "parquet/2026/sales.parquet"),
    ],
)
def test_one_table_in_two_formats_is_refused(names, tmp_path, read):
    files = [put(tmp_path / name, ROWS[at::2]) for at, name in enumerate(names)]
    for source in tmp_path, f"{tmp_path}/*":
        with pytest.raises(zb.InputError, match="sales.* one table in two formats"):
            read(source)
    assert len(read(files)) == 12
    files[1].rename(files[1].with_name(files[1].name.replace("sales", "later")))
    assert len(read(tmp_path)) == 12


def test_a_file_that_comes_twice_is_refused(tmp_path, read):
    file = put(tmp_path / "table/day=1/rows.parquet", ROWS)
    pool = zb.quantize(ROWS, tmp_path / "pool.zarr")
    for sources in [file, file], [tmp_path / "table", f"{file.parent}/*"], [pool, pool], [pool, pool.path]:
        with pytest.raises(zb.InputError, match="comes twice"):
            read(sources)
    (other := tmp_path / "table/day=2/rows.parquet").parent.mkdir()
    other.symlink_to(file)
    assert len(read(tmp_path / "table")) == 24
    file.with_name("latest.parquet").symlink_to(file)
    with pytest.raises(zb.InputError, match="rows.parquet is the same file as .*latest.parquet"):
        read(tmp_path / "table")


@pytest.mark.parametrize("name", ["year={}/rows.zarr", "year={}", "year={}.zarr"])
@pytest.mark.parametrize("attributes", [{}, {"missing_value": -1}], ids=["plain", "decoded"])
def test_the_folders_of_zarr_stores_are_columns(name, attributes, tmp_path, read):
    for year, rows in (2025, np.arange(5)), (2026, np.arange(5, 12)):
        group = zarr.create_group(tmp_path / name.format(year))
        group.create_array("row", data=rows, dimension_names=["cell"], attributes=attributes)
    assert read(tmp_path, "year")["year"].tolist() == [2025] * 5 + [2026] * 7
    assert read(tmp_path, filters=[("year", "==", 2026)])["row"].tolist() == list(range(5, 12))
    assert estimator().fit(tmp_path, "row").feature_names_ == ["year"]


def test_inner_groups_that_may_be_part_of_the_table_are_refused(tmp_path, read):
    group = zarr.create_group(tmp_path)
    group.create_array("row", data=np.arange(3)), group.create_array("y", data=np.arange(3))
    inner = group.create_group("more")
    assert len(read(tmp_path)) == 3
    inner.create_array("codes", data=np.arange(7))
    with warns("'more' within .* is passed over"):
        assert len(read(tmp_path)) == 3
    for name, length in ("x", 3), ("deeper/row", 9):
        inner.create_array(name, data=np.arange(length))
        with pytest.raises(zb.InputError, match="'more' within .* may hold more of its rows or columns"):
            estimator().fit(tmp_path, "y")
        del inner[name]


def test_a_zarr_group_of_partitions_is_read_by_a_glob(tmp_path, read):
    group = zarr.create_group(tmp_path)
    for year in 0, 1:
        group.create_array(f"year={year}/row", data=np.arange(year, 12, 2))
    with pytest.raises(zb.InputError, match="only the groups 'year=0', 'year=1'.* a glob"):
        read(tmp_path)
    assert read(f"{tmp_path}/*", "year")["year"].tolist() == [0, 1] * 6


def test_rows_that_consolidated_metadata_lacks_are_read(tmp_path, read):
    array = zarr.create_group(tmp_path, zarr_format=2).create_array("row", data=np.arange(3))
    zarr.consolidate_metadata(tmp_path)
    array.append(np.arange(3, 12))
    assert read(tmp_path)["row"].tolist() == list(range(12))


def test_a_relative_zarr_path_reaches_workers_in_another_folder(client, tmp_path, monkeypatch):
    X = ROWS[["row"]].to_numpy()
    model = estimator().fit(X, X[:, 0])
    monkeypatch.chdir(tmp_path)
    zarr.create_group("rows.zarr").create_array("X", data=X)
    for source in zarr.open_group("rows.zarr"), zarr.open_array("rows.zarr/X"), da.from_zarr("rows.zarr/X"):
        assert_array_equal(model.predict(source).compute(), model.predict(X))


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
