"""A fit is as good whatever the unit and the origin of its labels and weights, and no step runs away."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score

import zarrboost as zb
from support import estimator, raw, slow

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((2400, 3))).assign(shop=RNG.integers(8, size=2400).astype(str))
SIGNAL = (np.sin(4 * X[0]) + 2 * X[1] * X[2] + X["shop"].astype(int) % 3 / 2).to_numpy()
NOISE, END = RNG.normal(0, 0.1, 2400), np.exp(RNG.normal(2.5, 1, 2400))
LEARN, HELD_OUT = slice(1600), slice(1600, None)

PLAIN = ["RMSE", "MAE", "MAPE", "LogCosh", "Huber:delta={}", "Lq:q=1.3", "Lq:q=3", "Lq:q=4", "Expectile:alpha=0.7"]
PLAIN += ["Quantile:alpha=0.7", "MultiQuantile:alpha=0.5,0.8", "RMSEWithUncertainty"]
LOGARITHMIC = ["Poisson", "Tweedie:variance_power=1.2", "Tweedie:variance_power=1.8", "Gamma"]
SURVIVAL = ["Cox", *(f"SurvivalAft:dist={noise};scale=0.1" for noise in ("Normal", "Logistic", "Extreme"))]


@functools.cache
def fit_in(loss, unit, policy, **params):
    """The held-out R2 of the scores, and the largest leaf value, both in the signal's own unit."""
    time = np.exp(SIGNAL + NOISE)
    if loss in PLAIN:
        y = (SIGNAL + NOISE + 3) * unit
    elif loss in LOGARITHMIC:
        y = time * unit
    elif loss == "Cox":
        y = np.where(time < END, time, -END) * unit
    else:
        y = np.c_[np.minimum(time, END), np.where(time < END, time, np.inf)] * unit
    model = estimator(
        loss.format(unit / 2), **{"iterations": 120, "learning_rate": 0.1, "grow_policy": policy} | params
    )
    model.fit(X[LEARN], y[LEARN])
    scores = raw(model, X[HELD_OUT]).reshape(800, -1)[:, 0] / (unit if loss in PLAIN else 1)
    largest = max(np.abs(tree.values[:, 0]).max() for tree in model._model.trees) / (unit if loss in PLAIN else 1)
    truth = SIGNAL[HELD_OUT]
    return np.corrcoef(truth, scores)[0, 1] ** 2 if loss == "Cox" else r2_score(
        truth, scores - np.mean(scores - truth)
    ), largest


@pytest.mark.parametrize("policy", ["SymmetricTree", slow("Depthwise")])
@pytest.mark.parametrize("loss", PLAIN + LOGARITHMIC + SURVIVAL)
@settings(max_examples=2)
@given(decades=st.floats(-6, 6))
@example(decades=-6)
@example(decades=6)
def test_rescaling_the_labels_leaves_the_fit_as_good(loss, policy, decades):
    (usual, _), (found, largest) = fit_in(loss, 1.0, policy), fit_in(loss, 10.0**decades, policy)
    assert usual > 0.9 and found > usual - 0.02
    assert largest < 2


@pytest.mark.parametrize("steps", [1, 10])
@pytest.mark.parametrize("loss", [*LOGARITHMIC[:2], "Gamma", *SURVIVAL])
def test_no_step_is_unbounded_without_a_penalty(loss, steps):
    params = {"l2_leaf_reg": 0, "learning_rate": 0.5, "leaf_estimation_iterations": steps, "iterations": 40}
    found, largest = fit_in(loss, 1.0, "SymmetricTree", **params)
    assert found > 0.8 and largest < 8 * steps


def test_poisson_reaches_a_few_huge_counts_in_single_steps():
    x = np.arange(2000) % 200
    y = np.where(x == 0, 1e6, 1.0)
    model = estimator("Poisson", iterations=100, leaf_estimation_iterations=1).fit(x[:, None], y)
    assert_allclose(model.predict([[0], [100]]), [1e6, 1], rtol=0.05)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("loss", ["RMSE", "MAE", "Huber:delta=1", "Lq:q=1.5", "Expectile:alpha=0.5"])
def test_a_label_far_from_zero(loss, stored, tmp_path):
    def scores(origin):
        data = zb.Pool(X[LEARN], (SIGNAL + origin)[LEARN])
        data = zb.quantize(data, tmp_path / f"{origin}.zarr") if stored else data
        model = estimator(loss, iterations=60).fit(data)
        found = model.eval_metrics(zb.Pool(X[HELD_OUT], (SIGNAL + origin)[HELD_OUT]), "R2")["R2"][-1]
        assert found == pytest.approx(r2_score(SIGNAL[HELD_OUT], model.predict(X[HELD_OUT]) - origin), abs=1e-6)
        return found

    assert scores(1e9) == pytest.approx(scores(0), abs=0.01)


def test_labels_too_close_to_train_on_are_refused():
    with pytest.raises(zb.InputError, match="too close to train on. Multiply"):
        estimator().fit(X, SIGNAL * 1e-60)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("power", [-400, 400])
def test_weights_beyond_float32(power, stored, tmp_path):
    weight = np.random.default_rng(1).uniform(1, 2, len(X))

    def fit(unit):
        data = zb.Pool(X, SIGNAL, weight=weight * unit)
        data = zb.quantize(data, tmp_path / f"{unit}.zarr") if stored else data
        return estimator(grow_policy="Depthwise", min_child_weight=100 * unit).fit(data, eval_set=data)

    usual, scaled = fit(1.0), fit(2.0**power)
    assert_allclose(scaled.predict(X), usual.predict(X))
    assert_allclose(scaled.evals_result_["validation"]["RMSE"], usual.evals_result_["validation"]["RMSE"])
    assert_allclose(scaled._model.leaf_weights, usual._model.leaf_weights * 2.0**power)
    assert scaled.score(X, SIGNAL, weight * 2.0**power) == pytest.approx(usual.score(X, SIGNAL, weight))
