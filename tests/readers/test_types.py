"""The same column means the same in every container that can hold it."""

import datetime
import decimal
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import ROOT, estimator, raw, slow
from zarrboost.engine.current import current_executor
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import profile

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

WORDS = st.text("abéZ /=", min_size=1, max_size=4).map("w{}x".format)
MOMENTS = st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1))
SECONDS = MOMENTS.map(lambda moment: moment.replace(microsecond=0))
FRACTIONS = st.integers(-4000, 4000).map(lambda eighths: eighths / 8 + 1 / 8 * (eighths % 8 == 0))
CENTS = st.integers(-(10**6), 10**6).map(lambda cents: decimal.Decimal(10 * cents + 5).scaleb(-2))
TYPES = {
    pa.bool_(): st.booleans(),
    pa.bool8(): st.sampled_from([0, 1]),
    **{
        pa.from_numpy_dtype(dtype): st.integers(np.iinfo(dtype).min // 4 * 3, np.iinfo(dtype).max // 4 * 3).map(
            lambda n: n | 1
        )
        for dtype in ("i1", "i2", "i4", "u1", "u2", "u4")
    },
    pa.int64(): st.integers(2**60, 2**60 + 9),
    pa.uint64(): st.integers(2**63, 2**63 + 9),
    pa.float16(): st.integers(1, 100).map(lambda n: np.float16(n + 0.5)),
    pa.float32(): st.integers(1, 900).map(lambda n: n + 0.1),
    pa.float64(): st.floats(0.001, 0.999),
    **dict.fromkeys([pa.decimal32(9, 2), pa.decimal64(12, 2), pa.decimal128(20, 2), pa.decimal256(40, 2)], CENTS),
    pa.decimal128(38, 0): st.integers(2**60, 2**60 + 9).map(decimal.Decimal),
    **dict.fromkeys([pa.date32(), pa.date64()], MOMENTS.map(datetime.datetime.date)),
    pa.timestamp("s"): SECONDS,
    pa.timestamp("ms", "UTC"): SECONDS,
    pa.timestamp("us"): MOMENTS,
    pa.timestamp("ns", "+09:00"): MOMENTS,
    **dict.fromkeys([pa.time32("s"), pa.time32("ms")], SECONDS.map(datetime.datetime.time)),
    **dict.fromkeys([pa.time64("us"), pa.time64("ns")], st.times().map(lambda time: time.replace(fold=0))),
    **{
        pa.duration(unit): st.integers(0, 10**6).map(lambda n: datetime.timedelta(seconds=n))
        for unit in ("s", "ms", "us", "ns")
    },
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], WORDS),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], WORDS.map(str.encode)),
    pa.binary(3): st.sampled_from([b"abc", b"abd", b"xyz"]),
    pa.uuid(): st.uuids().map(lambda value: value.bytes),
    pa.json_(): WORDS.map('"{}"'.format),
    pa.dictionary(pa.int8(), pa.string()): st.integers(0, 99).map("0{}".format),
    pa.dictionary(pa.int32(), pa.int64()): st.integers(-9, 9),
    pa.run_end_encoded(pa.int32(), pa.float64()): FRACTIONS,
}
NESTED = {
    pa.list_(pa.int8()): [1],
    pa.large_list(pa.int8()): [1],
    pa.list_view(pa.int8()): [1],
    pa.list_(pa.int8(), 1): [1],
    pa.struct({"a": pa.int8()}): {"a": 1},
    pa.map_(pa.string(), pa.int8()): [("a", 1)],
    pa.month_day_nano_interval(): (1, 2, 3),
}


def is_plain(type_):
    return pa.types.is_primitive(type_) or pa.types.is_decimal(type_) or type_ in (pa.string(), pa.large_string())


def untyped_holds(column):
    """Text has no word for categories, nor for ids beyond int64, and Arrow writes durations without their unit."""
    return is_plain(column.type) and column.type not in (pa.uint64(), pa.float16())


def as_frame(rows):
    """With NumPy's types and Python's objects, but for integers with gaps, which would be floats."""
    return rows.to_pandas(integer_object_nulls=True)


def as_records(rows):
    frame = as_frame(rows)
    return np.rec.fromarrays([frame[name].to_numpy() for name in frame], names=list(frame))


def containers(rows, folder):
    """Each container that can hold the table's first column, by name."""
    column, type_, name = rows.column(0), rows.schema.types[0], rows.column_names[0]
    if pa.types.is_run_end_encoded(type_):
        yield "arrow", rows
        return
    yield "arrow", rows
    yield "pandas with Arrow's types", rows.to_pandas(types_mapper=pd.ArrowDtype)
    if type_ != pa.bool8():  # which Parquet and Polars keep as plain bytes
        pq.write_table(rows, folder / "rows.parquet")
        yield "parquet", folder / "rows.parquet"
    if isinstance(type_, pa.BaseExtensionType):
        return
    if type_ not in (pa.decimal256(40, 2), pa.dictionary(pa.int32(), pa.int64())):
        yield "polars", pl.from_arrow(rows)
    frame = as_frame(rows)
    yield "pandas", frame
    with dask.config.set({"dataframe.convert-string": False}):
        yield "dask", dd.from_pandas(frame, npartitions=2)
    if not pa.types.is_dictionary(type_):
        yield "numpy", as_records(rows)
    values = frame[name].to_numpy()
    if not pa.types.is_dictionary(type_) and (
        values.dtype != object or (type_ == pa.string() and not column.null_count)
    ):
        group = zarr.create_group(folder / "rows.zarr")
        for own in frame:
            array = frame[own].to_numpy()
            group.create_array(own, data=array.astype("T") if array.dtype == object else array)
        yield "zarr", folder / "rows.zarr"
    if untyped_holds(column):
        frame.to_csv(folder / "pandas.csv", index=False)
        yield "csv from pandas", folder / "pandas.csv"
        if not pa.types.is_duration(type_):
            pyarrow.csv.write_csv(rows, folder / "arrow.csv")
            yield "csv from arrow", folder / "arrow.csv"
    if (untyped_holds(column) or type_ == pa.uint64()) and not pa.types.is_duration(type_):
        pq.write_to_dataset(rows, folder / "parts", partition_cols=[name])
        yield "folders", folder / "parts"


def gathered(pool, of_batch, profiled=False):
    """Each row's value, in the order of the column `row`."""
    dataset = Dataset(pool, current_executor(1))
    if profiled:
        profile(dataset)

    def of_span(span):
        return [pair for batch in span.batches() for pair in zip(batch.data.numbers("row").tolist(), of_batch(batch))]

    found = dict(pair for pairs in dataset.executor.map("gather", of_span, dataset.spans()) for pair in pairs)
    return [found[row] for row in sorted(found)]


def meanings(source, value, model):
    def feature(batch):
        if "x" in batch.reading.categories:
            return batch.hashes([batch.reading.columns.index("x")])[0].tolist()
        return [repr(number) for number in batch.data.numbers("x").astype(np.float32)]

    def label(batch):
        values = batch.label_column.to_pylist() if batch.label_type == "text" else batch.exact_labels().tolist()
        return [
            own.encode() if isinstance(own, str) else np.float32(own) if isinstance(own, float) else own
            for own in values
        ]

    def rows(*condition):
        return gathered(zb.Pool(source, filters=[("x", *condition)]), lambda batch: batch.data.numbers("row").tolist())

    return {
        "feature": gathered(zb.Pool(source), feature, profiled=True),
        "category": gathered(zb.Pool(source, cat_features=["x"]), feature),
        "label": gathered(zb.Pool(source, "x", missing_label="drop"), label),
        "filter": [rows(sign, value) for sign in ("==", "!=", "<=")]
        + [rows(sign, [value]) for sign in ("in", "not in")],
        "kept": kept(model.predict(source, keep=["row", "x"])),
    }


def kept(frame):
    frame = frame.compute() if hasattr(frame, "compute") else frame
    return [None if pd.isna(value) else comparable(value) for value in frame.sort_values("row")["x"].astype(object)]


def comparable(value):
    if isinstance(value, datetime.date):
        return pd.Timestamp(value).timestamp()
    if isinstance(value, datetime.time | datetime.timedelta):
        return pd.Timedelta(str(value))
    if isinstance(value, decimal.Decimal | float | np.floating):
        return int(value) if value == int(value) else np.float32(value)
    return value.decode() if isinstance(value, bytes) else value


@pytest.fixture(scope="module")
def by_row():
    return estimator().fit(pd.DataFrame({"row": [0, 1]}), [0, 2])


@pytest.mark.parametrize("nulls", [slow(False), True], ids=["full", "nulls"])
@pytest.mark.parametrize("type_", TYPES, ids=str)
@settings(max_examples=2, phases=[Phase.generate])
@given(data=st.data())
def test_every_type_in_every_container(type_, nulls, by_row, data):
    values = data.draw(st.lists(TYPES[type_], min_size=2, max_size=3, unique=True))
    column = pa.array([*values, *[None] * nulls, values[0]], type_)
    rows = pa.table({"x": column, "row": np.arange(len(column))})
    value = str(uuid.UUID(bytes=values[0])) if type_ == pa.uuid() else column[0].as_py()
    value = values[0] if type_ == pa.float32() else value.decode() if isinstance(value, bytes) else value
    with TemporaryDirectory() as folder:
        found = {name: meanings(source, value, by_row) for name, source in containers(rows, Path(folder))}
    expected, last, n_values = found["arrow"], len(column) - 1, len(values)
    equal, unequal, _, among, outside = expected["filter"]
    assert (equal, unequal, among, outside) == ([0, last], [*range(1, n_values)], [0, last], [*range(1, last)])
    assert len(set(expected["category"])) == len(set(expected["kept"])) == n_values + nulls
    assert len(set(expected["label"])) == n_values or pa.types.is_temporal(type_)
    for name, of_container in found.items():
        assert of_container == expected, name


@pytest.mark.parametrize("type_", NESTED, ids=str)
def test_types_that_are_no_features_are_refused_by_name(type_):
    rows = pa.table({"x": pa.array([NESTED[type_], None], type_), "y": [0, 1]})
    for categories in None, ["x"]:
        with pytest.raises(zb.InputError, match="has the type .* Leave it out"):
            estimator().fit(rows, "y", categories)


@settings(max_examples=12, phases=[Phase.generate])
@given(st.sampled_from(["", "0", "a.b", "y.1", "é /=%"]) | WORDS)
def test_any_name_in_every_container(name):
    rows = pa.table({name: np.arange(8) // 2, "y": np.arange(8) // 2 * 3.0, "z": np.arange(8) % 2})
    model = estimator().fit(rows, "y")
    with TemporaryDirectory() as folder:
        for suffix in "zbm", "json":
            model.save_model(Path(folder, f"model.{suffix}"))
            assert zb.load_model(Path(folder, f"model.{suffix}")).feature_names_ == [name, "z"]
        fits_a_path = bool(name) and not {"/", "=", "%"} & set(name)
        for container, source in containers(rows, Path(folder)) if fits_a_path else few_containers(rows, Path(folder)):
            assert_array_equal(raw(model, source), raw(model, rows), container)


def few_containers(rows, folder):
    pq.write_table(rows, folder / "rows.parquet")
    rows.to_pandas().to_csv(folder / "rows.csv", index=False)
    frames = {"pandas": rows.to_pandas(), "dask": dd.from_pandas(rows.to_pandas(), npartitions=2)}
    return (frames | {"parquet": folder / "rows.parquet", "csv": folder / "rows.csv"}).items()


def by_level(levels):
    return pd.DataFrame({"x": np.tile(np.array(levels, object), 30), "y": np.tile(np.arange(len(levels)) * 10.0, 30)})


@pytest.mark.parametrize(
    ("levels", "written"),
    [
        (["04100", "51000", "7B300"], ["04100", "51000"]),
        (["51000", "7", "007"], ["51000", "7"]),
        (["true", "false", "maybe"], ["true", "false"]),
        (["1.0", "1.10", "1.1"], ["1.0", "1.10"]),
        (["12/31/2026", "1/1/2027", "soon"], ["12/31/2026", "1/1/2027"]),
        ([4100, 51000], ["04100", "51000"]),
        ([1.5, 7.0], ["1.50", "7.0"]),
        ([True, False], ["TRUE", "false"]),
        ([datetime.datetime(2026, 5, 3), datetime.datetime(2026, 5, 3, 1)], ["2026-05-03", "2026-05-03T01:00:00"]),
    ],
    ids=str,
)
def test_a_model_reads_text_as_its_levels_were(levels, written, tmp_path):
    frame = by_level(levels)
    estimator(one_hot_max_size=9).fit(frame, "y", ["x"]).save_model(tmp_path / "model.json")
    model, today = zb.load_model(tmp_path / "model.json"), pd.DataFrame({"x": written, "row": [0, 1]})
    today.to_csv(tmp_path / "today.csv", index=False)
    pq.write_to_dataset(pa.table(today.to_dict("list")), tmp_path / "today", partition_cols=["x"])
    for source in tmp_path / "today.csv", tmp_path / "today":
        found = model.predict(source, keep=["row"]).compute().sort_values("row")["prediction"]
        assert_array_equal(found, model.predict(frame[:2]))


def test_a_model_of_the_first_release_reads_text_as_it_did(tmp_path):
    folder = ROOT / "tests/formats/version-1/spellings"
    model, expected = zb.load_model(folder / "model.zbm"), np.loadtxt(folder / "raw-predictions.txt")
    assert_array_equal(raw(model, folder / "rows"), expected)
    again = zb.quantize(folder / "rows", tmp_path / "pool.zarr", label="y", like=folder / "pool.zarr")
    assert_array_equal(raw(model, again), expected)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["0.5", "2", "NA"], [0.5, 2, np.nan]),
        (["2026-05-03", "2026-05-04 12:00", None], pd.to_datetime(["2026-05-03 0:00", "2026-05-04 12:00", None])),
        (["01:00:00", "02:00:00"], [3600, 7200]),
    ],
    ids=str,
)
def test_text_of_fractions_or_times_is_a_number(texts, values, tmp_path):
    frame = by_level(texts)
    twin = frame.assign(x=np.tile(values, 30))
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label="y")
    for model in estimator().fit(frame, "y", eval_set=frame), estimator().fit(stored):
        assert_array_equal(raw(model, frame), raw(estimator().fit(twin, "y"), twin))
    assert estimator().fit(frame, "y", ["x"])._model.schema.kinds == ("category",)


@pytest.mark.parametrize(
    "texts", [["1", "2", "30"], ["1.1", "1.10"], ["0.5", "high"], ["01.5", "2.5"], [1, "2"]], ids=str
)
def test_other_text_stays_a_category(texts):
    assert estimator().fit(by_level(texts), "y")._model.schema.kinds == ("category",)


@pytest.mark.parametrize("spelling", ["{}.5", "{},5", "{}%", "5/{}/2026"])
def test_text_that_is_mostly_values_is_refused(spelling):
    frame = by_level([*map(spelling.format, range(1, 29)), "unknown"])
    with pytest.raises(zb.InputError, match="'x' looks like"):
        estimator().fit(frame, "y")
    estimator().fit(frame, "y", ["x"])


def test_whole_numbers_in_one_file_and_their_texts_in_another_stay_a_category(tmp_path):
    by_level([1, 2]).to_parquet(tmp_path / "1.parquet"), by_level(["2", "3"]).to_parquet(tmp_path / "2.parquet")
    assert estimator().fit(tmp_path, "y")._model.schema.kinds == ("category",)


def test_a_label_of_numbers_as_text():
    frame = by_level(["a", "b", "c"])
    assert_array_equal(raw(estimator().fit(frame.astype(str), "y"), frame), raw(estimator().fit(frame, "y"), frame))


@pytest.mark.parametrize("first", [2**60 + 1, 2**63 + 1])
def test_large_classes_are_exact(first, tmp_path):
    classes = [5, first, first + 1]
    frame = pd.DataFrame({"x": np.arange(90) % 3, "y": np.tile(np.array(classes, np.uint64), 30)})
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label="y")
    for source in zb.Pool(frame, "y"), stored:
        estimator("MultiClass").fit(source, eval_set=stored).save_model(tmp_path / "model.json")
        model = zb.load_model(tmp_path / "model.json")
        assert model.classes_.tolist() == model.predict(frame[:3]).tolist() == classes
        assert model.score(source) == model.eval_metrics(source, "Accuracy")["Accuracy"][-1] == 1


def test_text_classes_are_found_in_a_file_where_they_look_like_values(tmp_path):
    frame = pd.DataFrame({"x": np.arange(90) % 3, "y": ["true", "false", "unsure"] * 30})
    frame[frame["y"] != "unsure"].to_csv(tmp_path / "sure.csv", index=False)
    model = estimator("MultiClass", eval_metric="Accuracy").fit(frame, "y", eval_set=tmp_path / "sure.csv")
    assert model.best_score_["validation"]["Accuracy"] == model.score(tmp_path / "sure.csv", "y") == 1


def test_int96_timestamps_keep_distant_years(tmp_path, by_row):
    rows = pa.table({"x": pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 2)]), "row": [0, 1]})
    pq.write_table(rows, tmp_path / "rows.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert by_row.predict(tmp_path / "rows.parquet", keep=["x"]).compute()["x"].dt.year.tolist() == [9999, 1]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [(("==", 3), [0]), (("==", "3"), [0]), (("==", "03"), [0]), ((">", "9"), [2]), (("in", ["3", 10]), [0, 2])],
    ids=str,
)
def test_filters_on_folders_of_padded_numbers(condition, expected, tmp_path, by_row):
    pd.DataFrame({"month": ["03", "09", "10"], "row": range(3)}).to_parquet(tmp_path / "t", partition_cols=["month"])
    found = by_row.predict(zb.Pool(tmp_path / "t", filters=[("month", *condition)]), keep=["row", "month"]).compute()
    assert found["row"].tolist() == expected and found["month"].str.len().eq(2).all()


def rows_above(cells, bound):
    pool = zb.Pool(pd.DataFrame({"x": cells, "row": range(len(cells))}), filters=[("x", ">", bound)])
    return gathered(pool, lambda batch: batch.data.numbers("row").tolist())


DAYS = pd.to_datetime(["2026-04-30", "2026-05-04"])


@pytest.mark.parametrize(
    ("cells", "bound"),
    [
        (DAYS, "03.05.2026"),
        (DAYS, "2026-05"),
        (["30.04.2026", "04.05.2026"], datetime.date(2026, 5, 3)),
        (["9:00", "11:00"], "10:00"),
        (["9", "1e3", "NA"], 10),
        ([str(2**60), str(2**60 + 1)], 2**60),
    ],
    ids=str,
)
def test_filters_read_text_as_a_feature_does(cells, bound):
    assert rows_above(cells, bound) == [1]


@pytest.mark.parametrize(
    ("cells", "bound"), [(DAYS, "03/05/2026"), (DAYS, 20260503), (DAYS - DAYS[0], 2), (["03/05/2026"], "2026-05-03")]
)
def test_a_filter_whose_meaning_is_in_doubt_is_refused(cells, bound):
    with pytest.raises(zb.InputError, match="'x' .* the filter > .*(write the value as|is in doubt)"):
        rows_above(cells, bound)


def test_a_category_of_a_csv_file_is_filtered_by_value(tmp_path):
    (tmp_path / "rows.csv").write_text("day,size,row\n31.12.2025,9,0\n01.01.2026,10,1\n")
    for condition in ("day", ">=", "2026-01-01"), ("size", ">", 9):
        pool = zb.Pool(tmp_path / "rows.csv", cat_features=["day", "size"], filters=[condition])
        assert gathered(pool, lambda batch: batch.data.numbers("row")) == [1]


@pytest.mark.parametrize("kind", [pd.Categorical, lambda numbers: numbers.astype(str)], ids=["categorical", "text"])
def test_categories_of_whole_numbers_survive_parquet_and_folders(kind, tmp_path):
    frame = pd.DataFrame({"y": np.arange(900) // 100 % 2 * 1.0, "shop": kind(np.arange(900) // 100)})
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_parquet(tmp_path / "parts", partition_cols=["shop"])
    for source in tmp_path / "rows.parquet", tmp_path / "parts":
        assert_array_equal(raw(estimator().fit(source, "y"), frame), raw(estimator().fit(frame, "y"), frame))
