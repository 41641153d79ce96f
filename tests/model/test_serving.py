"""`Predictor`, .cbm and ONNX give the estimator's scores."""

import datetime as dt
import functools
import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import catboost
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from clickhouse_cityhash.cityhash import CityHash64
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import ROOT, estimator, features, raw, table
from zarrboost.kernels.cpu import transforms
from zarrboost.model import maths
from zarrboost.model.inputs.cityhash import level_hash
from zarrboost.model.inputs.values import to_level, to_number
from zarrboost.model.schema import VALUES, WORDS
from zarrboost.model.splits import FloatSplit, SidedSplit
from zarrboost.readers.types.columns import to_column, to_numbers
from zarrboost.readers.types.levels import to_levels

LEAFY = {"grow_policy": "Lossguide", "depth": None}
CATBOOSTS = {"category_splits": "statistics", "missing_splits": "fixed"}
KEYS = ["f1", ["f2", "f4"]]
MODELS = {
    "symmetric": ("RMSE", {"iterations": 25}),
    "binary": ("Logloss", {"nan_mode": "Max", "one_hot_max_size": 12}),
    "classes": ("MultiClass", {}),
    "deep": ("Poisson", {"depth": 9, "iterations": 3}),
    "leaves": ("MultiClass", LEAFY | CATBOOSTS),
    "depthwise": ("RMSE", {"grow_policy": "Depthwise"} | CATBOOSTS),
    "sets": ("Logloss", LEAFY | {"numeric_combinations": 8, "learning_rate": 0.7}),
    "high sides": ("RMSEWithUncertainty", LEAFY | {"nan_mode": "Max", "numeric_combinations": 8, "learning_rate": 0.5}),
    "symmetric sets": ("MultiQuantile:alpha=0.2,0.8", {"category_splits": "sets", "missing_splits": "learned"}),
    "ranks": ("YetiRank", {}),
    "labels": ("MultiLogloss", {}),
    "one against all": ("MultiClassOneVsAll", {}),
    "keys": ("RMSE", {"nan_mode": "Max", "numeric_keys": KEYS, "blend": [{"random_seed": 1}]}),
    "keys alone": ("Logloss", LEAFY | {"numeric_keys": KEYS, "ignored_features": ["a", "b", "c", "many"]}),
    "blend": ("MultiClass", {"blend": [{"random_seed": 1}, LEAFY | CATBOOSTS | {"random_seed": 2}]}),
}
FOR_CATBOOST = ["symmetric", "binary", "classes", "deep", "leaves", "depthwise", "ranks", "labels", "one against all"]
FOR_CATBOOST += ["blend"]


@functools.cache
def rows(seed=0):
    frame = table("RMSE", 2000, seed, categories=True)
    frame["y"] += 2 * frame["f1"].isna() * np.sign(frame["f0"])
    return frame.assign(a=frame["a"].where(frame["a"] != "a3"), many=np.arange(2000) * 7 % 400)


@functools.cache
def trained(name):
    (loss, params), frame = MODELS[name], rows()
    grades = np.digitize(frame["y"], [-1, 0, 1])
    label = {"Logloss": np.where(grades > 1, "yes", "no"), "MultiLogloss": np.c_[grades > 1, grades % 2]}
    label |= dict.fromkeys(["MultiClass", "MultiClassOneVsAll", "Poisson", "YetiRank"], grades)
    groups = np.arange(2000) // 10 if loss == "YetiRank" else None
    return estimator(loss, **params).fit(features(frame), label.get(loss, frame["y"]), ["many"], group_id=groups)


def awkward(model):
    """New rows with unseen levels, gaps, infinities, and values on and beside borders."""
    frame, rng = features(rows(1))[:600].copy(), np.random.default_rng(0)
    frame.loc[::7, "b"], frame.loc[::11, "many"], frame.loc[::13, "c"] = "new", 9999, None
    splits = [split for split in model._model.splits if isinstance(split, FloatSplit | SidedSplit)]
    for row, split in zip(range(400), rng.choice(splits, 400)):
        border = np.float32(split.border)
        frame.iloc[row, split.feature] = np.nextafter(border, np.float32(row % 3 - 1)) if row % 2 else border
    frame.iloc[400:460, :6] = rng.choice(np.float32([np.nan, np.inf, -np.inf, 0]), (60, 6))
    return frame


def predictor_of(model, folder, **how):
    model.save_model(folder / "model.zbm")
    return zb.Predictor.load(folder / "model.zbm", **how)


@pytest.mark.parametrize("name", MODELS)
def test_the_predictor_has_the_estimators_bits(name, tmp_path):
    model = trained(name)
    predictor, frame = predictor_of(model, tmp_path), awkward(model)
    records = json.loads(frame.to_json(orient="records", double_precision=15))[460:]
    for kind in None, "RawFormulaVal", "Exponent", *["Probability", "LogProbability"] * hasattr(model, "classes_"):
        expected = model.predict(frame, kind)
        assert_array_equal(predictor.predict(frame, kind), expected, strict=True)
        assert_array_equal(predictor.predict(records, kind), expected[460:])
        assert_array_equal(predictor.predict(frame[:2], kind), expected[:2])
        assert_array_equal([predictor.predict(row, kind) for row in frame.to_numpy().tolist()[::9]], expected[::9])
        assert_array_equal([predictor.predict(row, kind) for row in records[::3]], expected[460::3])
        assert predictor.predict([], kind).shape == expected[:0].shape


def test_every_form_of_rows_from_threads_forks_and_pickles(tmp_path):
    model, frame = trained("symmetric"), features(rows(1))[:40]
    predictor, expected = predictor_of(model, tmp_path), model.predict(frame)
    shuffled = frame[frame.columns[::-1]].assign(extra=1)
    forms = [
        shuffled,
        frame.to_numpy(),
        frame.to_dict("list"),
        pa.table(frame),
        pl.from_pandas(frame),
        frame.to_records(),
    ]
    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(predictor.predict, forms * 8)), [expected] * 48)
    for row in frame.iloc[3], frame.iloc[3].to_dict(), tuple(frame.iloc[3]):
        assert predictor.predict(row) == model.predict(row) == expected[3] and type(predictor.predict(row)) is float
    assert_array_equal(pickle.loads(pickle.dumps(predictor)).predict(frame), expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int((predictor.predict(frame) != expected).any()))
    )
    child.start(), child.join(60)
    assert child.exitcode == 0


def test_mixed_trees_and_files_of_every_version(tmp_path):
    more = estimator(**LEAFY).fit(features(rows()), rows()["y"], ["many"], init_model=trained("symmetric"))
    assert_array_equal(predictor_of(more, tmp_path, strict=True).predict(rows()), more.predict(rows()))
    for folder in "version-1", "version-3":
        found = zb.Predictor.load(ROOT / "tests/formats" / folder / "model.zbm")
        scores = found.predict(pd.read_csv(ROOT / "tests/formats/version-1/rows.csv"), "RawFormulaVal")
        assert_array_equal(scores, np.loadtxt(ROOT / "tests/formats" / folder / "raw-predictions.txt"))


@functools.cache
def policies():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(9, size=600), "D")
    frame = pd.DataFrame(
        {"age": rng.integers(18, 80, 600), "zone": rng.integers(5, 9, 600), "start": days, "day": days}
    )
    frame["offset"] = rng.normal(size=600) / 9
    label = frame["age"] / 30 + frame["zone"] % 2 + days.day % 3 + days.day / 3
    return frame, estimator("Poisson", iterations=30).fit(frame, label, ["zone", "day"], baseline="offset")


def test_values_as_json_brings_them(tmp_path):
    frame, model = policies()
    predictor, expected = predictor_of(model, tmp_path), model.predict(zb.Pool(frame, baseline="offset"))
    assert predictor.fields == ["age", "zone", "start", "day", "offset"]
    for changed in frame, frame.astype({"zone": float}), frame.astype({"zone": float}).astype(str):
        assert_array_equal(
            predictor.predict(
                json.loads(changed.to_json(orient="records", date_format="iso", double_precision=15)), strict=True
            ).round(9),
            expected.round(9),
        )
        assert_array_equal(predictor.predict(changed), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": ...}, "'age' is missing. Pass None"),
        ({"age": ..., "Age": 3}, "'age' is missing. Did you mean 'Age'"),
        ({"offset": ...}, "'offset' is missing"),
        ({"offset": None}, "'offset' is the baseline"),
        ({"age": "forty"}, "'age' should be a number.*'forty'"),
        ({"age": "2026-01-01"}, "'age' has dates.*in training it had numbers"),
        ({"start": "2026-13-01"}, "'start' should be a date"),
        ({"start": [1]}, "'start'"),
        ({"zone": [7]}, "'zone' must be a level"),
        ({"zone": 4}, "'zone' has the level 4, which training never saw"),
        ({"zone": None}, "'zone' has the level None"),
        ({"age": None}, "'age' is missing, as it never was"),
    ],
)
def test_rows_that_are_refused(change, message, tmp_path):
    frame, model = policies()
    row = {name: value for name, value in (frame.iloc[0].to_dict() | change).items() if value is not ...}
    predictor = predictor_of(model, tmp_path, strict=True)
    with pytest.raises(zb.InputError, match=message):
        predictor.predict(row)
    if "never" in message or "level None" in message:
        assert predictor.predict(row, strict=False) == model.predict(zb.Pool(pd.DataFrame([row]), baseline="offset"))[0]
    with pytest.raises(zb.InputError, match="4 values, and so none for 'offset'"):
        predictor.predict([1, 2, 3, 4])


@given(st.text(max_size=300) | st.text("ab", min_size=60, max_size=200))
def test_hashes(text):
    for end in range(0, len(text) + 1, 3):
        assert level_hash(text[:end]) == CityHash64(text[:end]) % 2**32


TEXTS = "7 7.0 +7 -0.0 007 1e3 .5 1.50 1e-7 1e30 inf TRUE x 2026-5-3 1:30:00"
TEXTS += " 2026-05-03T10:00:00Z 2026-05-03T10:00:00.25+02:00"
OTHERS = [
    True,
    Decimal("1.5"),
    Decimal(7),
    dt.date(2026, 5, 3),
    dt.timedelta(1.5),
    dt.time(1, 2),
    pd.Timestamp(0, tz="CET"),
]


@given(st.floats() | st.floats(-1e-5, 1e-5) | st.integers(-(2**63), 2**63 - 1) | st.datetimes(dt.datetime(1900, 1, 1)))
def test_single_values_are_read_as_columns_are(drawn):
    for value in drawn, *OTHERS, *TEXTS.split(), "2 days", "1 days 02:00:00":
        column = to_column(pa.array([value]))
        for spelling in VALUES, WORDS:
            texts, [code] = to_levels(column, "", spelling)
            assert to_level(value, spelling) == (texts[code].as_py() if value == value else "<missing>"), value
        if value != "x":
            assert to_number(value) == pytest.approx(to_numbers(column, "")[0], rel=1e-15, nan_ok=True), value


def test_exp_and_log_have_the_kernels_bits():
    values = np.random.default_rng(0).normal(size=(2, 5000)) * [[1], [400]]
    for some in values, values[:, :4].copy():
        assert_array_equal(maths.exponentials(some), transforms.exponentials(some))
        assert_array_equal(maths.logarithms(np.abs(some)), transforms.logarithms(np.abs(some)))


def test_numpy_alone_is_enough(tmp_path):
    """Python is told of no other package."""
    site = tmp_path / "site"
    shutil.copytree(ROOT / "pipeline/zarrboost", site / "zarrboost", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    model, row = trained("sets"), json.loads(features(rows(1))[:1].to_json(orient="records", double_precision=15))[0]
    model.save_model(tmp_path / "model.zbm")
    script = (
        f"import zarrboost as zb; print(zb.Predictor.load('../model.zbm', strict=True).predict_proba({row}).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=site, text=True)
    assert json.loads(printed) == model.predict_proba(row).tolist()


def as_texts(frame):
    return frame.assign(**{name: frame[name].fillna("<missing>").astype(str) for name in ("a", "b", "c", "many")})


@pytest.mark.parametrize("name", FOR_CATBOOST)
def test_catboost_runs_our_cbm(name, tmp_path):
    model = trained(name).copy()
    model.set_scale_and_bias(0.9, 0.25)
    model.get_metadata()["owner"] = "{pricing"
    model.save_model(tmp_path / "model.cbm")
    theirs, frame, back = (
        catboost.CatBoost().load_model(str(tmp_path / "model.cbm")),
        awkward(model),
        zb.load_model(tmp_path / "model.cbm"),
    )
    assert_allclose(theirs.predict(as_texts(frame)), raw(model, frame), atol=1e-12)
    assert_array_equal(back.predict(frame), model.predict(frame))
    assert theirs.get_metadata()["owner"] == "{pricing" and back.get_metadata() == model.get_metadata()


@pytest.mark.parametrize("loss", ["RMSE", "MultiClass"])
def test_we_run_catboosts_cbm_of_other_trees(loss, tmp_path):
    frame, settings = table(loss, categories=True), {"iterations": 8, "verbose": 0, "allow_writing_files": False}
    theirs = catboost.CatBoost(settings | {"loss_function": loss, "grow_policy": "Lossguide", "thread_count": 1})
    theirs.fit(features(frame), frame["y"], ["a", "b", "c"]).save_model(str(tmp_path / "model.cbm"))
    ours = zb.load_model(tmp_path / "model.cbm")
    assert_allclose(raw(ours, frame), theirs.predict(features(frame)), atol=1e-12)
    assert sum(tree.weights.sum() for tree in ours._model.trees) == 8 * len(frame)
    assert_array_equal(zb.Predictor.load(tmp_path / "model.cbm").predict(frame, "RawFormulaVal"), raw(ours, frame))


def run_onnx(path, frame):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    inputs = {
        own.name: frame[[own.name]].to_numpy(object if own.type == "tensor(string)" else np.float32)
        for own in session.get_inputs()
    }
    return dict(zip((own.name for own in session.get_outputs()), session.run(None, inputs)))


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_runs_our_onnx(name, tmp_path, monkeypatch):
    monkeypatch.setattr("zarrboost.model.formats.onnx.graph._LEAVES_AT_ONCE", 1500)
    model = trained(name)
    model.save_model(tmp_path / "model.onnx", pool=rows())
    for frame in awkward(model), awkward(model)[:1]:
        found = run_onnx(tmp_path / "model.onnx", as_texts(frame))
        if hasattr(model, "classes_"):
            assert_array_equal(found.pop("label"), model.predict(frame))
            assert_allclose(found.pop("probabilities"), model.predict_proba(frame), 1e-9, strict=True)
        else:
            assert_allclose(found.pop("predictions"), model.predict(frame), 1e-9, 1e-12, strict=True)
        assert not found


def test_onnx_with_a_baseline_a_threshold_or_a_stored_pool(tmp_path):
    path, frame = tmp_path / "model.onnx", table("Logloss", categories=True)
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label="y", baseline="w")
    model = estimator("Logloss").fit(stored)
    model.set_probability_threshold(0.8)
    for _ in range(2):  # the second replaces the first
        model.save_model(path, pool=stored)
    assert_array_equal(run_onnx(path, frame)["label"], model.predict_proba(stored)[:, 1] > 0.8)
    with pytest.raises(zb.InputError, match="written but not read"):
        zb.load_model(path)
    model = estimator().fit(frame[["f0"]], frame["y"], baseline=frame["w"].to_numpy())
    model.save_model(path)
    expected = model.predict(zb.Pool(frame[["f0"]], baseline=frame["w"].to_numpy()))
    assert_allclose(run_onnx(path, frame.assign(baseline=frame["w"]))["predictions"], expected)


def test_what_a_format_refuses(tmp_path):
    stored = zb.quantize(rows(), tmp_path / "pool.zarr", label="y", cat_features=["many"])
    of_stored = estimator(iterations=40).fit(zb.Pool(stored, features=["many"]))
    for model, file, pool, message in [
        (trained("sets"), "m.cbm", None, "sets of levels.*category_splits='statistics'"),
        (trained("symmetric"), "m.onnx", None, "texts of the levels of 'a'.*pool="),
        (trained("symmetric"), "m.onnx", rows()[:20], r"lacks \d+ level"),
        (of_stored, "m.onnx", stored, "stored pool lacks the texts of 'many'"),
    ]:
        with pytest.raises(zb.InputError, match=message):
            model.save_model(tmp_path / file, pool=pool)
    assert [path.name for path in tmp_path.iterdir()] == ["pool.zarr"]
