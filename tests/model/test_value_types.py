"""A value that comes in another form than in training is scored as it was, or refused, by every way of scoring."""

import datetime as dt
import json
import os
import subprocess
import sys
import uuid
from decimal import Decimal
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import ROOT, estimator, raw

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

STEP = pd.Series(np.tile(np.arange(4), 10))
LABEL = STEP.to_numpy() % 2 * 9.0 + STEP.to_numpy()
HOURS = pd.Timestamp("2026-03-01") + pd.to_timedelta(3 * STEP, "h")
LOCAL = HOURS.dt.tz_localize("America/New_York")
DAYS = pd.Timestamp("2026-03-01") + pd.to_timedelta(STEP, "D")
LENGTHS = HOURS - HOURS[0]
MONTHS = pd.Series(pd.PeriodIndex(pd.Period("2020-01", "M") + STEP.to_numpy()))
TOWNS = STEP.map(dict(enumerate(["Málaga", "Łódź", "한국", "Bath"])))
BANDS = pd.cut(STEP.mask(STEP == 3), [-1, 0, 1, 2])
QUERIED = STEP.astype(str).mask(STEP == 3, "?")
IDS = 2**62 + STEP
NUMBER, CATEGORY = None, ["x"]


def fit(column, categories=None, **params):
    return estimator(one_hot_max_size=9, **params).fit(column.to_frame("x"), LABEL, categories)


def served(model, folder, **how):
    import mlflow

    from zarrboost.mlflow import save_model

    save_model(model, folder, **how)
    return mlflow.pyfunc.load_model(str(folder))


def ways_of_scoring(model, column, folder):
    """Each gives the scores of the first four rows."""
    rows, predictor = column[:4].to_frame("x"), zb.Predictor(model._model)
    rows.to_csv(folder / "rows.csv", index=False, na_rep="NULL")
    return {
        "frame": lambda: model.predict(rows),
        "single rows": lambda: [model.predict(row) for row in rows.to_dict("records")],
        "csv": lambda: model.predict(folder / "rows.csv").compute(),
        "predictor": lambda: predictor.predict(rows),
        "predictor, single rows": lambda: [predictor.predict(row) for row in rows.to_dict("records")],
    }


SAME = {
    "padded codes as integers": (STEP.map("{:05}".format), CATEGORY, STEP),
    "padded codes with gaps": (STEP.map("{:05}".format).mask(STEP == 3), CATEGORY, STEP.mask(STEP == 3)),
    "integers as padded codes": (STEP, CATEGORY, STEP.map("{:05}".format)),
    "printed floats as printed integers": (STEP.mask(STEP == 3).map(repr), CATEGORY, QUERIED.replace("?", "nan")),
    "printed floats as numbers": (STEP.mask(STEP == 3).map(repr), CATEGORY, STEP.mask(STEP == 3)),
    "gaps as text": (STEP.mask(STEP == 3), CATEGORY, STEP.mask(STEP == 3).map(repr)),
    "decomposed accents": (TOWNS, CATEGORY, TOWNS.str.normalize("NFD")),
    "composed accents": (TOWNS.str.normalize("NFD"), CATEGORY, TOWNS),
    "dates in another spelling": (DAYS, CATEGORY, DAYS.dt.strftime("%d.%m.%Y")),
    "durations in another spelling": (LENGTHS, CATEGORY, HOURS.dt.strftime("%H:%M")),
    "another zone": (LOCAL, NUMBER, LOCAL.dt.tz_convert("Asia/Tokyo")),
    "a zone as text": (LOCAL, NUMBER, LOCAL.astype(str)),
    "a zone's levels as text": (LOCAL, CATEGORY, LOCAL.astype(str)),
    "UTC gained": (HOURS, NUMBER, HOURS.dt.tz_localize("UTC")),
    "UTC lost": (HOURS.dt.tz_localize("UTC"), NUMBER, HOURS),
    "durations as text": (LENGTHS, NUMBER, LENGTHS.astype(str)),
    "periods as their starts": (MONTHS, NUMBER, MONTHS.dt.start_time),
    "intervals with gaps": (BANDS, CATEGORY, BANDS),
    "empty text as gaps": (TOWNS.mask(STEP == 3, ""), CATEGORY, TOWNS.mask(STEP == 3)),
    "gaps as empty text": (TOWNS.mask(STEP == 3), CATEGORY, TOWNS.mask(STEP == 3, "")),
    "gaps as NA": (TOWNS.mask(STEP == 3), CATEGORY, TOWNS.mask(STEP == 3, "NA")),
    "a question mark among digits": (QUERIED, CATEGORY, QUERIED),
    "a question mark as gaps": (QUERIED, CATEGORY, STEP.mask(STEP == 3)),
    "a question mark beside gaps": (QUERIED.mask(STEP == 2), CATEGORY, QUERIED.mask(STEP == 2)),
    "digits with spaces": (STEP.map(" {}".format), CATEGORY, STEP.map(" {}".format)),
    "ids with gaps": (IDS.astype("Int64").mask(STEP == 3), CATEGORY, IDS.astype(object).mask(STEP == 3)),
}


@pytest.mark.parametrize("case", SAME)
def test_another_form_with_one_meaning_scores_the_same(case, tmp_path):
    trained, categories, later = SAME[case]
    model = fit(trained, categories)
    expected = model.predict(trained[:4].to_frame("x"))
    assert len(set(expected)) == 4
    for way, score in ways_of_scoring(model, later, tmp_path).items():
        assert_array_equal(score(), expected, way)


@pytest.mark.parametrize("trained", [(False, True), ("False", "True"), ("FALSCH", "WAHR")], ids=str)
def test_a_category_of_truth_values_takes_them_in_any_spelling(trained, tmp_path):
    model = fit(column := pd.Series(trained * 20), CATEGORY)
    expected = model.predict(column[:4].to_frame("x"))
    assert expected[0] != expected[1]
    for later in (False, True), (0, 1), ("FALSE", "TRUE"), ("FALSCH", "WAHR"), ("f", "t"):
        for way, score in ways_of_scoring(model, pd.Series(later * 2), tmp_path).items():
            assert_array_equal(score(), expected, f"{later}, {way}")


def test_a_gap_is_no_word_and_spellings_that_training_told_apart_stay_so():
    words, both = TOWNS.mask(STEP == 3, "None"), TOWNS.mask(STEP == 2).mask(STEP == 3, "")
    for trained, texts in (words, ["None", None]), (both, ["", None]):
        model = fit(trained)
        for call in model.predict, zb.Predictor(model._model).predict:
            assert len(set(call({"x": texts}))) == 2


def test_the_levels_of_gaps_are_saved_and_found_among_many_levels(tmp_path):
    many = pd.DataFrame({"x": [f"w{row % 300}" if row % 2 else "" for row in range(1200)], "y": np.arange(1200) % 2})
    stored = zb.quantize(many, tmp_path / "pool.zarr", label="y")
    for name in "model.zbm", "model.cbm":
        estimator().fit(stored).save_model(tmp_path / name)
        empty, gap, new = zb.load_model(tmp_path / name).predict({"x": ["", None, "new"]})
        assert empty == gap != new


REFUSED = {
    "numbers for dates": (DAYS, NUMBER, 20260301 + STEP, "numbers.*had dates"),
    "numbers for dates that were text": (DAYS.astype(str), NUMBER, 46082 + STEP, "numbers.*had dates"),
    "numbers for levels of dates": (DAYS.astype(str), CATEGORY, 20260301 + STEP, "numbers.*had dates"),
    "dates for numbers": (20260301 + STEP, NUMBER, DAYS, "dates.*had numbers"),
    "dates for levels of numbers": (20260301 + STEP, CATEGORY, DAYS, "dates.*had numbers"),
    "counts for durations": (LENGTHS, NUMBER, 3 * STEP, "numbers.*had durations"),
    "durations for counts": (3 * STEP, NUMBER, LENGTHS, "durations.*had numbers"),
    "a zone lost": (LOCAL, NUMBER, HOURS, "without a time zone.*tz_localize"),
    "a zone lost from text": (LOCAL.astype(str), NUMBER, HOURS, "without a time zone"),
    "a zone lost from levels": (LOCAL, CATEGORY, HOURS, "without a time zone"),
    "a zone gained": (HOURS, NUMBER, LOCAL, "with a time zone"),
    "a zone gained in text": (HOURS, NUMBER, LOCAL.astype(str), "with a time zone"),
    "integers for words": (TOWNS, CATEGORY, STEP, "numbers.*had text"),
    "numbers for their intervals": (BANDS, CATEGORY, STEP, "numbers.*had intervals"),
    "words for integers": (STEP, CATEGORY, TOWNS, "text.*had numbers"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_another_type_is_refused(case, tmp_path):
    trained, categories, later, cause = REFUSED[case]
    model, rows = fit(trained, categories), later.to_frame("x")
    calls = ways_of_scoring(model, later, tmp_path)
    calls["eval_set"] = lambda: estimator().fit(trained.to_frame("x"), LABEL, categories, eval_set=(rows, LABEL))
    calls["init_model"] = lambda: estimator().fit(rows, LABEL, init_model=model)
    if later.dtype.kind == "i":
        calls["array"] = lambda: model.predict(rows.to_numpy())
    for call in calls.values():
        with pytest.raises(zb.InputError, match=f"'[x0]'.*{cause}"):
            call()


def test_stored_pools_and_catboosts_formats_keep_the_types(tmp_path):
    stored = zb.quantize(DAYS.to_frame("x"), tmp_path / "pool.zarr", label=LABEL)
    estimator().fit(stored).save_model(tmp_path / "model.json")
    with pytest.raises(zb.InputError, match="'x' has numbers.*had dates"):
        zb.load_model(tmp_path / "model.json").predict(STEP.to_frame("x"))
    with pytest.raises(zb.InputError, match="'x' has numbers.*had dates"):
        zb.quantize(STEP.to_frame("x"), tmp_path / "later.zarr", label=LABEL, like=stored)
    numbers = zb.quantize(STEP.to_frame("x"), tmp_path / "numbers.zarr", label=LABEL, cat_features=["x"])
    with pytest.raises(zb.InputError, match="'x' has numbers.*had text"):
        fit(TOWNS).predict(numbers)


@pytest.mark.parametrize("later", [STEP / 2, LOCAL, LENGTHS], ids=["fractions", "zoned", "durations"])
def test_files_whose_times_do_not_compare_are_refused(later, tmp_path):
    for name, column in ("1", HOURS), ("2", later):
        pd.DataFrame({"x": column, "y": LABEL}).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(zb.InputError, match="'x'.*one type"):
        estimator().fit(tmp_path, "y")


def test_gaps_fit_any_type_and_odd_values_among_fitting_ones_are_new_levels():
    for trained in DAYS, TOWNS, STEP:
        model = fit(trained)
        expected = zb.Predictor(model._model).predict({"x": None})
        for dtype in float, "Int64", "M8[s]", object:
            assert model.predict(pd.DataFrame({"x": pd.Series([None], dtype=dtype)})) == [expected]
    for trained, later in (
        (STEP, ["other", "1"]),
        (TOWNS, [7, "Łódź"]),
        (STEP.map(["0", "1", "C2", "C3"].__getitem__), [9, 1]),
    ):
        model = fit(trained, CATEGORY)
        scores = model.predict({"x": later})
        assert scores[1] == model.predict(trained[:2].to_frame("x"))[1]
        assert_array_equal(zb.Predictor(model._model).predict({"x": later}), scores)


@pytest.mark.parametrize(
    ("trained", "categories", "dtype", "cause"),
    [
        (IDS, CATEGORY, "f8", "lost their last digits.*Int64"),
        (2**25 + STEP, CATEGORY, "f4", "lost their last digits"),
        (2**25 + STEP, NUMBER, "f4", "float32, which merges"),
    ],
    ids=["ids", "ids as float32", "wide borders"],
)
def test_values_that_floats_have_rounded_are_refused(trained, categories, dtype, cause):
    model, rows = fit(trained, categories), trained.astype(dtype).to_frame("x")
    predictor = zb.Predictor(model._model)
    assert len(set(predictor.predict(trained.to_frame("x")))) == 4  # which it now remembers
    for call in model.predict, predictor.predict:
        for given_rows in rows, rows.to_numpy(), {"x": rows["x"].to_numpy()[0]}:
            with pytest.raises(zb.InputError, match=f"'[x0]'.*{cause}"):
                call(given_rows)
    if categories:
        with pytest.raises(zb.InputError, match=cause):
            fit(rows["x"], categories)


def test_ids_that_were_printed_from_floats_are_refused(tmp_path):
    for score in ways_of_scoring(fit(IDS, CATEGORY), IDS.astype(float).map(repr), tmp_path).values():
        with pytest.raises(zb.InputError, match="'x'.* lost (its|their) last digits"):
            score()


def test_long_ids_stay_exact_in_every_container():
    frame = pd.DataFrame({"x": IDS.astype("Int64").mask(STEP == 3), "z": 0.5})
    model = estimator(one_hot_max_size=9).fit(frame, LABEL, ["x"])
    ids, expected = [2**62, 2**62 + 1, 2**62 + 2, None], model.predict(frame[:4])
    assert len(set(expected)) == 4
    for rows in (
        [[own, 0.5] for own in ids],
        [[np.nan if own is None else own, 0.5] for own in ids],
        np.array([[own, 0.5] for own in ids], object),
        {"x": ids, "z": [0.5] * 4},
        frame[:4].astype({"x": "category"}),
        pl.DataFrame({"x": pl.Series(ids, dtype=pl.Int128), "z": 0.5}),
    ):
        assert_array_equal(model.predict(rows), expected)
        assert_array_equal(zb.Predictor(model._model).predict(rows), expected)


@pytest.mark.parametrize("first", [2**100, 2**127 - 9])
def test_ids_of_128_bits(first):
    ids = [first + step for step in STEP]
    model = estimator(one_hot_max_size=9).fit(pl.DataFrame({"x": pl.Series(ids, dtype=pl.Int128)}), LABEL, ["x"])
    scores = model.predict({"x": ids})
    assert len(set(scores)) == 4
    assert_array_equal(zb.Predictor(model._model).predict({"x": ids}), scores)


def test_periods_from_parquet(tmp_path):
    MONTHS.to_frame("x").to_parquet(tmp_path / "months.parquet")
    expected = fit(MONTHS).predict(MONTHS.to_frame("x"))
    assert_array_equal(estimator().fit(tmp_path / "months.parquet", LABEL).predict(MONTHS.to_frame("x")), expected)


@pytest.mark.slow
def test_periods_from_parquet_in_a_fresh_process(tmp_path):
    MONTHS.to_frame("x").to_parquet(tmp_path / "months.parquet")
    (model := fit(MONTHS)).save_model(tmp_path / "model.zbm")
    script = "import zarrboost as zb; print(zb.load_model('model.zbm').predict('months.parquet').compute().tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == str(model.predict(MONTHS.to_frame("x")).tolist())


def test_a_released_model_keeps_its_text_as_it_is():
    folder = ROOT / "tests/formats/version-3"
    model, rows = zb.load_model(folder / "model.zbm"), pd.read_csv(folder.parent / "version-1/rows.csv")
    decomposed, new = raw(model, rows.assign(b=rows["b"].str.normalize("NFD"))), raw(model, rows.assign(b="new"))
    assert (new != raw(model, rows)).any()
    assert_array_equal(decomposed, new)


def as_released(model, tmp_path):
    model.save_model(tmp_path / "new.zbm")
    with ZipFile(tmp_path / "new.zbm") as new, ZipFile(tmp_path / "old.zbm", "w") as old:
        document = json.loads(new.read(first := new.namelist()[0])) | {"version": 3}
        del document["features"]["value_types"]
        for name in new.namelist():
            old.writestr(name, json.dumps(document) if name == first else new.read(name))
    return zb.load_model(tmp_path / "old.zbm")


def test_a_released_model_keeps_the_level_that_it_made_of_na(tmp_path):
    model = as_released(fit(TOWNS.mask(STEP == 3, "NA")), tmp_path)
    (tmp_path / "r.csv").write_text('"","x"\n"1",NA\n')
    assert model.predict(tmp_path / "r.csv").compute() == [model.predict({"x": "NA"})] != [model.predict({"x": None})]


def test_a_released_model_tells_dates_from_numbers_but_not_durations(tmp_path):
    for trained, taken, refused in (LENGTHS, [LENGTHS.dt.total_seconds()], DAYS), (LOCAL, [], STEP):
        model, expected = as_released(fit(trained), tmp_path), fit(trained).predict(trained.to_frame("x"))
        for call in model.predict, zb.Predictor(model._model).predict:
            for column in trained, *taken:
                assert_array_equal(call(column.to_frame("x")), expected)
            with pytest.raises(zb.InputError, match="'x' has .*, but in training it had"):
                call(refused.to_frame("x"))


MOMENTS = st.datetimes(dt.datetime(1971, 1, 1), dt.datetime(2100, 1, 1)).map(lambda at: at.replace(microsecond=0))
COLUMNS = {
    "bool": (st.booleans(), "boolean"),
    "integers": (st.integers(-999, 999), "Int64"),
    "ids": (st.integers(2**60, 2**63 - 1), "Int64"),
    "fractions": (st.integers(-999, 999).map(lambda eighths: eighths / 8), float),
    "decimals": (st.integers(-999, 999).map(lambda quarters: Decimal(quarters) / 4), object),
    "words": (st.text("aé\u0301Z ", min_size=1, max_size=3).map("w{}".format), object),
    "codes": (st.integers(0, 999).map("{:04}".format), object),
    "printed floats": (st.integers(-99, 999).map("{}.0".format), object),
    "printed truths": (st.booleans().map(str), object),
    "uuids": (st.uuids(), object),
    "dates": (st.dates(dt.date(1971, 1, 1), dt.date(2100, 1, 1)), object),
    "moments": (MOMENTS, "M8[s]"),
    "zoned": (MOMENTS.map(lambda at: at.replace(tzinfo=dt.UTC)), "datetime64[us, Asia/Tokyo]"),
    "times": (MOMENTS.map(dt.datetime.time), object),
    "durations": (st.integers(0, 10**6).map(lambda seconds: dt.timedelta(seconds=seconds)), "m8[us]"),
    "periods": (st.integers(0, 999).map(lambda months: pd.Period("1980-01", "M") + months), "period[M]"),
    "intervals": (st.integers(0, 99).map(lambda left: pd.Interval(left, left + 1)), "category"),
}


def for_onnx(value, as_text):
    """As docs/formats.md says: a date is its ISO text in UTC, or its seconds."""
    if pd.isna(value):
        return "<missing>" if as_text else np.nan
    value = value.start_time if isinstance(value, pd.Period) else value
    if isinstance(value, dt.date):
        value = pd.to_datetime(value, utc=True)
        return value.isoformat() if as_text else value.timestamp()
    if isinstance(value, dt.time | dt.timedelta) and not as_text:
        return pd.Timedelta(str(value)).total_seconds()
    return str(value) if as_text else float(value)


@pytest.mark.parametrize("kind", COLUMNS)
@settings(max_examples=2, phases=[Phase.generate], derandomize=True, deadline=None)
@given(data=st.data())
def test_the_estimator_predictor_mlflow_and_onnx_agree(kind, data):
    values, dtype = COLUMNS[kind]
    drawn = [*data.draw(st.lists(values, min_size=2, max_size=3, unique=True)), None]
    column = pd.Series([drawn[step % len(drawn)] for step in STEP], dtype=dtype)
    rows = pd.DataFrame({"x": column, "number": column})
    rows = rows[["x"]] if isinstance(drawn[0], str | uuid.UUID | pd.Interval) else rows
    for name in rows:
        model = estimator(one_hot_max_size=9).fit(rows[[name]], LABEL, [name] if name == "x" else None)
        predictor, expected = zb.Predictor(model._model), model.predict(rows)
        assert len(set(expected)) > 1
        for form in rows, rows.to_dict(), rows.to_dict("records"):
            assert_array_equal(predictor.predict(form), expected)
        if not isinstance(drawn[0], uuid.UUID):
            assert_array_equal(predictor.predict(pa.table(rows)), expected)
        with TemporaryDirectory() as folder:
            assert_array_equal(served(model, f"{folder}/served", input_example=rows).predict(rows[[name]]), expected)
            model.save_model(f"{folder}/model.onnx", pool=rows)
            session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
        as_type = {"tensor(string)": object, "tensor(float)": np.float32}.get(session.get_inputs()[0].type, float)
        inputs = np.array([[for_onnx(value, as_type is object)] for value in column], as_type)
        assert_allclose(session.run(None, {name: inputs})[0], expected)


def test_onnx_knows_truth_values_decomposed_accents_and_gaps_by_their_texts(tmp_path):
    for trained, texts in (
        (STEP % 2 == 1, ["False", "true"]),
        ((STEP % 2 == 1).astype(str), ["0", "TRUE"]),
        (TOWNS, TOWNS[:2].str.normalize("NFD")),
        (TOWNS.mask(STEP == 1, ""), ["Málaga", "<missing>"]),
        (TOWNS.mask(STEP == 1), ["Málaga", "nan"]),
    ):
        (model := fit(trained, CATEGORY)).save_model(tmp_path / "model.onnx", pool=trained.to_frame("x"))
        [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
            None, {"x": np.array(texts, object)[:, None]}
        )
        assert_allclose(found, model.predict(trained[:2].to_frame("x")))


def test_dicts_of_dicts_are_lined_up_by_their_row_labels():
    rows = pd.DataFrame({"a": STEP % 2, "b": STEP // 2}).set_axis(range(100, 140))
    model = estimator().fit(rows, LABEL)
    predictor, columns = zb.Predictor(model._model), rows.to_dict()
    assert_array_equal(predictor.predict(columns | rows[["b"]][::-1].to_dict()), model.predict(rows))
    with pytest.raises(zb.InputError, match="'b' is not a dict of the same rows"):
        predictor.predict(columns | rows[["b"]][1:].to_dict())


def test_integer_column_names_go_by_name():
    rows = pd.DataFrame({0: STEP % 2, 1: STEP // 2, 2: 0.5})
    for order in [2, 0, 1], [1, 0], [0, 1, 2]:
        model = estimator().fit(rows[order], LABEL)
        expected = model.predict(rows[order].to_numpy())
        assert len(set(expected)) == 4
        assert_array_equal(model.predict(dd.from_pandas(rows, npartitions=2)).compute(), expected)
        for call in model.predict, zb.Predictor(model._model).predict:
            for table in rows, rows[[1, 2, 0]]:
                assert_array_equal(call(table), expected)
            assert call(rows[order].iloc[1].tolist()) == call(rows[order[::-1]].iloc[1]) == expected[1]
    later = estimator().fit(rows[[0, 1]].set_axis([1, 2], axis=1), LABEL)  # as from a file with the label first
    assert_array_equal(later.predict(rows[[0, 1]]), expected)


@pytest.mark.parametrize("baseline", ["offset", STEP.to_numpy() / 4], ids=["column", "array"])
def test_only_raw_scores_that_are_asked_for_may_lack_the_baseline(baseline, tmp_path):
    rows = pd.DataFrame({"x": STEP, "offset": STEP / 4})
    model = estimator().fit(zb.Pool(rows, LABEL, baseline=baseline, features=["x"]))
    predictor, pyfunc = zb.Predictor(model._model), served(model, tmp_path / "served")
    bare, expected = rows[["x"]], model.predict(zb.Pool(rows, baseline=np.zeros(len(rows))))
    for form in bare, bare.to_dict("records"), bare.to_dict("list"), pa.table(bare), bare.to_numpy():
        assert_array_equal(predictor.predict(form, "RawFormulaVal"), expected)
        with pytest.raises(zb.InputError, match="baseline|'offset'"):
            predictor.predict(form)
    assert predictor.predict({"x": 1}, "RawFormulaVal") == predictor.predict([1], "RawFormulaVal") == expected[1]
    assert_array_equal(pyfunc.predict(bare, {"prediction_type": "RawFormulaVal"}), expected)
    with pytest.raises(zb.InputError, match="baseline.*RawFormulaVal"):
        pyfunc.predict(bare)
    if isinstance(baseline, str):
        for scores in predictor.predict(rows, "RawFormulaVal"), pyfunc.predict(rows):
            assert_array_equal(scores, expected + rows["offset"])
        with pytest.raises(zb.InputError, match="'offset' is missing"):
            predictor.predict([{"x": 1}, {"x": 1, "offset": 2}], "RawFormulaVal")
