"""Borders keep the distinctions that matter, and every way of applying a model keeps them too."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import zarrboost as zb
from support import estimator, raw
from zarrboost.model import borders
from zarrboost.pool.profiling import profiles

RNG = np.random.default_rng(0)
STEP = RNG.integers(30, size=3000)
LABEL = (STEP % 3 == 0) * 1.0
FINE = {
    "days": 20260101 + STEP,
    "seconds": pd.Timestamp("2026-03-01") + pd.to_timedelta(STEP, "s"),
    "ids": 10**15 + STEP,
    "tiny": 10.0 ** (-50 - 5 * STEP),
    "huge": -(10.0 ** (40 + 5 * STEP)),
    "nearly one": 1 - 1e-10 * STEP,
    "with gaps": np.where(STEP == 1, np.nan, 1e9 + STEP),
    "infinities": np.select([STEP == 0, STEP == 1, STEP == 3], [-np.inf, np.nan, np.inf], STEP),
}
SHAPES = [{}, {"nan_mode": "Max", "numeric_combinations": 2}, {"grow_policy": "Lossguide", "depth": None}]


def borders_of(values, tmp_path, **roles):
    return zb.quantize({"x": values}, tmp_path / "pool.zarr", overwrite=True, **roles).get_borders()["x"]


@given(st.floats(width=32, allow_infinity=False, allow_nan=False), st.integers(-3, 3))
def test_a_narrow_borders_threshold_is_where_float32_rounds_past_it(border, steps):
    value = threshold = borders.thresholds(border)
    for _ in range(abs(steps)):
        value = np.nextafter(value, steps * np.inf)
    assert (value > threshold) == (borders.to_float32(value) > np.float32(border))


@pytest.mark.parametrize("shape", SHAPES, ids=["symmetric", "pairs", "leafwise"])
@pytest.mark.parametrize("kind", FINE)
def test_values_that_float32_would_merge(kind, shape, tmp_path):
    X = pd.DataFrame({"x": FINE[kind], "other": RNG.random(3000), "shop": (STEP % 4).astype(str)})
    model = estimator(**{"iterations": 80, "depth": 6} | shape).fit(X, LABEL)
    expected = model.predict(X)
    assert r2_score(LABEL, expected) > 0.99

    pool = zb.quantize(X, tmp_path / "pool.zarr", label=LABEL)
    if "nan_mode" not in shape:
        assert_array_equal(model.predict(pool), expected)
        assert_array_equal(estimator(**{"iterations": 80, "depth": 6} | shape).fit(pool).predict(X), expected)
    model.save_model(tmp_path / "model.zbm")
    predictor = zb.Predictor.load(tmp_path / "model.zbm")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert_array_equal(predictor.predict(X), expected)
    assert [predictor.predict(row) for row in X[:60].to_dict("records")] == expected[:60].tolist()
    assert_allclose(np.asarray(model.get_feature_importance(X, type="ShapValues")).sum(axis=1), expected, atol=1e-9)

    model.save_model(tmp_path / "model.onnx", pool=X)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    numbers = X.assign(x=(X["x"] - pd.Timestamp(0)).dt.total_seconds()) if kind == "seconds" else X
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}
    inputs = {own.name: numbers[[own.name]].to_numpy(types[own.type]) for own in session.get_inputs()}
    assert inputs["other"].dtype == np.float32 and (inputs["x"].dtype == np.float32) == (kind == "infinities")
    assert_allclose(session.run(None, inputs)[0], expected, atol=1e-12)


def test_catboosts_formats_refuse_what_they_would_merge(tmp_path):
    model = estimator().fit({"day": FINE["days"]}, LABEL)
    with pytest.raises(zb.InputError, match="float32 borders, which would merge values of 'day'.*subtracted"):
        model.save_model(tmp_path / "model.cbm")


@pytest.mark.parametrize(
    "values",
    [
        RNG.normal(size=300_000),
        RNG.lognormal(0, 3, 5000),
        np.round(RNG.random(5000) * 50, 2),
        STEP * 0.1 + RNG.choice([0, 1], 3000) * (0.1 + 0.2 - 0.3),
        np.where(RNG.random(3000) < 0.5, STEP / 7, np.float32(STEP / 7)),
        1.7e9 + RNG.integers(10**8, size=5000),
    ],
    ids=["normal", "skewed", "prices", "sums", "both widths", "years of seconds"],
)
def test_features_that_float32_serves_stay_narrow(values, tmp_path):
    found = borders_of(values, tmp_path)
    assert found.dtype == np.float32
    assert_array_equal(found, borders_of(values.astype(np.float32), tmp_path))


def test_a_model_with_narrow_borders_keeps_its_scores_when_wide_ones_follow():
    X = pd.DataFrame({"day": FINE["days"]})
    first = estimator(iterations=20).fit(X.astype(np.float32), LABEL)
    both = estimator(iterations=80).fit(X, LABEL, init_model=first)
    assert_array_equal(both.predict(X, ntree_end=20), first.predict(X))
    assert r2_score(LABEL, both.predict(X)) > 0.99 > r2_score(LABEL, first.predict(X))
    assert_array_equal(zb.Predictor(both._model).predict(X), both.predict(X))


def test_given_borders_keep_their_digits_where_the_values_need_them(tmp_path):
    X = pd.DataFrame({"day": FINE["days"]})
    model = estimator(iterations=40).fit(zb.Pool(X, X["day"] > 20260104, borders={"day": [20260104]}))
    assert_allclose(model.predict({"day": [20260103, 20260104, 20260105]}), [0, 0, 1], atol=1e-3)
    (settled := zb.Pool(X, LABEL)).quantize()
    settled.save_quantization_borders(tmp_path / "borders.tsv")
    (again := zb.Pool(X, LABEL)).quantize(input_borders=tmp_path / "borders.tsv")
    assert_array_equal(raw(estimator().fit(again), X), raw(estimator().fit(X, LABEL), X))


def test_explanations_and_the_preset_see_wide_features():
    X = pd.DataFrame({"day": FINE["days"]})
    model = zb.ZarrBoostRegressor(preset="auto", verbose=0).fit(X, LABEL)
    curve = model.partial_dependence(X, ["day"], grid_size=30)["prediction"]
    assert len(curve) > 20
    assert_allclose(curve, (np.round(curve.index) - 20260101) % 3 == 0, atol=0.05)


def test_weights_count_as_repeated_rows(tmp_path):
    values, repeats = RNG.random(3000), RNG.integers(1, 50, 3000)
    repeats[values < 0.05] *= 20
    weighted, repeated = borders_of(values, tmp_path, weight=repeats), borders_of(values.repeat(repeats), tmp_path)
    assert abs((weighted < 0.05).sum() - (repeated < 0.05).sum()) <= 5 and (weighted < 0.05).sum() > 80


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("tail", [RNG.lognormal(0, 1.5, 50_000), RNG.pareto(1.2, 50_000)], ids=["lognormal", "pareto"])
def test_a_heavy_tail_is_not_one_bin(tail, sign, tmp_path):
    values = pd.Series(sign * tail)
    means = values.groupby(np.searchsorted(borders_of(values, tmp_path), values)).transform("mean")
    assert r2_score(values, means) > 0.99


@pytest.mark.parametrize("codes", [[-999], [-999, -998, -997], [-1], [9998, 9999], [-1e30, -9, 1e4]], ids=str)
def test_rare_codes_get_bins_of_their_own(codes, tmp_path):
    values = np.r_[RNG.uniform(0, 100, 50_000), np.repeat(codes, 10)]
    bins = np.searchsorted(borders_of(values, tmp_path), values)
    assert [np.count_nonzero(bins == own) for own in bins[50_000::10]] == [10] * len(codes)


def test_a_far_code_that_the_sample_missed(tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "_SAMPLE_ROWS", 2000)
    values = np.r_[-999, RNG.uniform(0, 100, 100_000)]
    found = borders_of(values, tmp_path)
    assert len(found) == 254 and np.count_nonzero(values <= found[0]) < 200
