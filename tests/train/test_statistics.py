"""A category tells the model what it tells a plain table of means, whatever the labels are like."""

from functools import partial

import catboost
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score, roc_auc_score

import zarrboost as zb
from support import estimator, raw
from zarrboost.kernels.cpu.features import statistics
from zarrboost.train.categories.encoding import MeanEncoder

SHAPES = pytest.mark.parametrize(
    "shape", [{}, {"grow_policy": "Lossguide", "depth": None}], ids=["symmetric", "leafwise"]
)
model_for = partial(estimator, iterations=100, learning_rate=0.15, depth=6, thread_count=1)
N_LEVELS = 400  # more than sets tell apart


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def shops(rng, n_rows=24_000):
    """A table, each row's shop, and one row for each shop."""
    shop = rng.integers(N_LEVELS, size=n_rows)
    each = pd.DataFrame({"shop": np.arange(N_LEVELS).astype(str), "x": 0.5})
    return pd.DataFrame({"shop": shop.astype(str), "x": rng.random(n_rows)}), shop, each


@SHAPES
@pytest.mark.parametrize("params", [{}, {"auto_class_weights": "Balanced"}], ids=str)
def test_rare_rates_stay_apart(shape, params, rng):
    X, shop, each = shops(rng, 200_000)
    rate = 0.004 * np.exp(rng.normal(-0.5, 1, N_LEVELS))
    y = rng.random(len(X)) < rate[shop]
    table_of_means = (np.bincount(shop, y) + 1) / (np.bincount(shop) + 250)
    found = model_for("Logloss", iterations=60, **shape, **params).fit(X[["shop"]], y).predict_proba(each)[:, 1]
    auc = partial(roc_auc_score, np.repeat([1, 0], N_LEVELS), sample_weight=np.r_[rate, 1 - rate])
    margin = 0.05 if shape else 0.03  # leaf-wise trees fit more of the noise in so few events
    assert auc(np.tile(found, 2)) > auc(np.tile(table_of_means, 2)) - margin


def test_a_rare_class_among_several(rng):
    X, shop, each = shops(rng, 100_000)
    rate = 0.01 * np.exp(rng.normal(-0.5, 1, N_LEVELS))
    y = np.where(rng.random(len(X)) < rate[shop], 2, X["x"] > 0.5)
    found = model_for("MultiClass").fit(X, y).predict_proba(each)[:, 2]
    assert np.corrcoef(found, rate)[0, 1] > np.corrcoef(np.bincount(shop, y == 2) / np.bincount(shop), rate)[0, 1] - 0.1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("loss", ["RMSE", "MAE"])
def test_both_ends_of_a_skewed_label(loss, sign, rng):
    X, shop, each = shops(rng, 40_000)
    demand = np.exp(rng.normal(1, 1.5, N_LEVELS))
    found = sign * model_for(loss, iterations=300).fit(X, sign * rng.poisson(demand[shop])).predict(each)
    order = np.argsort(demand)
    assert_allclose(found[order[-5:]], demand[order[-5:]], rtol=0.15)
    assert np.abs(found - demand)[order[:100]].mean() < 0.3


@pytest.mark.parametrize("loss", ["Poisson", "Tweedie:variance_power=1.5", "Gamma"])
def test_low_levels_stay_apart_under_a_logarithmic_link(loss, rng):
    X, shop, each = shops(rng)
    effect = rng.normal(0, 2, N_LEVELS)
    y = np.exp(effect[shop]) * rng.gamma(4, 1 / 4, len(X))
    assert r2_score(effect, np.log(model_for(loss, iterations=200).fit(X, y).predict(each))) > 0.9


@SHAPES
def test_weights_say_which_rows_count(shape, rng):
    X, shop, each = shops(rng, 60_000)
    (old, new), is_new = rng.normal(0, 3, (2, N_LEVELS)), rng.random(len(X)) < 0.25
    y = np.where(is_new, new[shop], old[shop]) + rng.normal(size=len(X))
    model = model_for(**shape).fit(X, y, sample_weight=np.where(is_new, 1, 1e-3))
    assert r2_score(new, model.predict(each)) > 0.98


@pytest.mark.parametrize("loss", ["RMSE", "Poisson", "Logloss", "Huber:delta=1"])
def test_a_baseline_is_taken_out_first(loss, rng):
    X, shop, each = shops(rng, 60_000)
    effect, start = rng.normal(0, 0.7, N_LEVELS), rng.normal(0, 1.2, N_LEVELS)[shop] + rng.normal(0, 0.3, len(X))
    score = start + effect[shop]
    labels = {"Poisson": rng.poisson(np.exp(score)), "Logloss": rng.logistic(score) > 0}
    model = model_for(loss).fit(zb.Pool(X, labels.get(loss, rng.normal(score)), baseline=start))
    assert r2_score(effect, raw(model, zb.Pool(each, baseline=np.zeros(N_LEVELS)))) > 0.8


def test_an_earlier_model_is_taken_out_too(rng):
    X, shop, each = shops(rng)
    before, change = rng.normal(0, 5, N_LEVELS), rng.normal(0, 1, N_LEVELS)
    earlier = model_for().fit(X, rng.normal(before[shop]))
    model = model_for().fit(X, rng.normal((before + change)[shop]), init_model=earlier)
    assert np.std(model.predict(each) - before - change) < 0.3


@pytest.mark.parametrize(("loss", "n_labels"), [("MultiRMSE", 3), ("MultiLogloss", 3), ("MultiRMSE", 20)])
def test_every_label_is_served(loss, n_labels, rng):
    X, shop, each = shops(rng, 40_000 if n_labels == 3 else 12_000)
    effect, Y = rng.normal(0, 1.5, N_LEVELS), rng.normal(0, 0.3, (len(X), n_labels))
    Y[:, -1] = rng.logistic(effect[shop]) if loss == "MultiLogloss" else Y[:, -1] + effect[shop]
    model = model_for(loss).fit(X, (Y > 0).astype(int) if loss == "MultiLogloss" else Y)
    assert r2_score(effect, raw(model, each)[:, -1]) > 0.85


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("loss", ["RMSEWithUncertainty", "MultiQuantile:alpha=0.16,0.84"])
def test_a_category_sets_the_spread_beside_the_mean(loss, shift, rng):
    X, shop, each = shops(rng, 40_000)
    mean, spread = shift * rng.normal(size=N_LEVELS), np.exp(rng.normal(0, 0.6, N_LEVELS))
    found = model_for(loss, iterations=200).fit(X, rng.normal(mean[shop], spread[shop])).predict(each)
    deviation = np.sqrt(found[:, 1]) if loss == "RMSEWithUncertainty" else np.diff(found)[:, 0] / 2
    assert r2_score(spread, deviation) > 0.8


@pytest.mark.parametrize("loss", ["MAE", "Huber:delta=1"])
def test_outliers_do_not_reach_a_robust_loss_through_a_category(loss, rng):
    X, shop, each = shops(rng)
    effect = rng.normal(size=N_LEVELS)
    y = rng.normal(effect[shop], 0.3) + 1e4 * (rng.random(len(X)) < 0.005)
    assert r2_score(effect, model_for(loss).fit(X, y).predict(each)) > 0.95


@pytest.mark.parametrize("loss", ["Cox", "SurvivalAft"])
def test_censored_times(loss, rng):
    X, shop, each = shops(rng)
    effect = rng.normal(size=N_LEVELS)
    time, end = rng.exponential(np.exp(effect[shop])), rng.exponential(2, len(X))
    bounds = np.c_[np.minimum(time, end), np.where(time < end, time, np.inf)]
    found = model_for(loss).fit(X, np.where(time < end, time, -end) if loss == "Cox" else bounds).predict(each)
    assert np.corrcoef(found, effect)[0, 1] * (-1 if loss == "Cox" else 1) > 0.95


def test_a_new_level_looks_like_one_that_is_met_for_the_first_time(rng):
    counts = np.r_[5000, np.ones(2000, int), np.full(200, 10)]
    level = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    X, y = pd.DataFrame({"id": level.astype(str)}), rng.normal(counts[level] == 1, 1)
    new, known = model_for().fit(X, y).predict(pd.DataFrame({"id": ["new", "2100"]}))
    assert 0.5 < new < 0.95 and abs(known) < 0.2


@pytest.mark.parametrize("loss", ["RMSE", "Logloss", "MultiClass", "RMSEWithUncertainty"])
def test_catboost_reads_the_same_bins_of_known_and_unknown_levels(loss, rng, tmp_path):
    X, shop, each = shops(rng, 5000)
    y = rng.normal(rng.normal(size=N_LEVELS)[shop])
    model = model_for(loss, iterations=20).fit(
        X, np.digitize(y, {"Logloss": [0], "MultiClass": [-1, 1]}.get(loss, np.sort(y)))
    )
    model.save_model(tmp_path / "model.cbm")
    rows = pd.concat([each, each.assign(shop="new")])
    theirs = catboost.CatBoost().load_model(str(tmp_path / "model.cbm"))
    assert_allclose(theirs.predict(rows, "RawFormulaVal"), raw(model, rows), rtol=1e-9, atol=1e-9)


def counts_by_slot(rng, between, noise, n_keys=3000):
    rows = rng.poisson(1.0, (n_keys, 16))
    sums = rng.normal(rows * rng.normal(0, between, (n_keys, 1)), noise * np.sqrt(rows))
    return (np.stack([rows, sums], axis=-1) * 2**20).astype(np.int64)


def test_the_prior_is_worth_the_noise_over_the_variance_between_levels(rng):
    counts, codes = counts_by_slot(rng, between=0.5, noise=2), np.empty((2, 1, 3000, 17), np.uint8)
    for shard, out in zip((3000, 7), codes):
        encoder = MeanEncoder(3000, 1, False, 64, np.full(2, 2.0**20), 1.0)
        for start in range(0, 3000, shard):
            encoder.observe(counts[start : start + shard], slice(start, start + shard))
        encoder.encode(counts, out)
        assert encoder._means[0].prior_weight / 2**20 == pytest.approx(16, rel=0.15)
    assert_array_equal(*codes)
    assert (codes[..., 0] == 32).all() and len(np.unique(codes)) > 20


def test_a_slot_sees_the_earlier_ones(rng):
    counts, borders, codes = counts_by_slot(rng, 1, 1, 200), np.sort(rng.normal(size=63)), np.empty((200, 17), np.uint8)
    statistics.encode_history(counts, 1, 0.25, 3.0 * 2**20, borders, codes)
    mass, total = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0), (0, 0))).transpose(2, 0, 1)
    assert_array_equal(codes, np.searchsorted(borders, (total - 0.25 * mass) / (mass + 3.0 * 2**20)))
