"""Defaults follow the rows that count, and start from the right level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, features, raw, real_table, table
from zarrboost.pool.profiling import profiles


@pytest.mark.parametrize("loss", ["Poisson", "Tweedie:variance_power=1.5"])
@pytest.mark.parametrize("mean", [0.01, 1e4])
@pytest.mark.parametrize("exposed", [False, True])
def test_counts_have_the_right_total(loss, mean, exposed):
    rng = np.random.default_rng(0)
    X, exposure = rng.random((8000, 2)), rng.uniform(0.1, 3, 8000) ** exposed
    y = rng.poisson(mean * X.sum(axis=1) * exposure)
    pool = zb.Pool(X, y, baseline=np.log(exposure) if exposed else None)
    model = zb.ZarrBoostRegressor(loss_function=loss, iterations=60, verbose=0).fit(pool)
    assert model.predict(pool).sum() == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize("loss", ["Poisson", "Tweedie:variance_power=1.5"])
def test_the_claims_of_real_policies(loss):
    policies, _ = real_table("insurance")
    model = zb.ZarrBoostRegressor(loss_function=loss, iterations=100, verbose=0)
    model.fit(policies, "target", sample_weight="weight")
    assert model.predict(policies) @ policies["weight"] == pytest.approx(
        policies["target"] @ policies["weight"], rel=0.1
    )


@pytest.mark.parametrize("loss", ["RMSE", "MAE", "Quantile:alpha=0.8", "Poisson", "Logloss"])
def test_boost_from_average_beside_a_baseline_starts_at_the_least_loss(loss, many_blocks):
    frame = table("Logloss" if loss in ("Logloss", "Poisson") else "RMSE")

    def start(shift):
        pool = zb.Pool(features(frame), frame["y"], weight=frame["w"], baseline=frame["f0"] / 2 - 4 + shift)
        model = estimator(loss, boost_from_average=not shift, iterations=1, learning_rate=1e-12).fit(pool)
        return model._model.bias[0], model.evals_result_["learn"][loss][0]

    bias, least = start(0)
    assert bias > 2 and least < min(start(bias - 0.05)[1], start(bias + 0.05)[1])


@pytest.mark.parametrize("more", [{}, {"has_time": True}], ids=str)
@pytest.mark.parametrize("loss", ["RMSE", "Logloss", "MultiClass", "MAE", "LambdaMart"])
def test_rows_without_weight_change_nothing(loss, more, monkeypatch):
    monkeypatch.setattr(profiles, "_SAMPLE_ROWS", 300)
    rows = table("MultiClass" if loss == "LambdaMart" else loss, 900, categories=True).assign(w=1.0, start=0.0)
    junk = table("RMSE", 600 if more else 12_000, seed=1, categories=True)
    junk = junk.assign(w=0.0, f0=1e30, f2=np.nan, a="junk", y=junk["y"].where(junk["f0"] > 0), start=np.inf)

    def fit(frame):
        roles = {"group_id": np.arange(len(frame)) // 9} if loss == "LambdaMart" else {}
        roles["baseline"] = None if loss == "MultiClass" else "start"
        pool = zb.Pool(frame, "y", weight="w", features=[*features(rows)][:-1], **roles)
        return estimator(loss, learning_rate=None, **more).fit(pool)

    alone, padded = fit(rows), fit(pd.concat([rows, junk], ignore_index=True))
    assert alone.get_all_params() == padded.get_all_params() and alone.evals_result_ == padded.evals_result_
    pool = zb.Pool(rows, baseline=None if loss == "MultiClass" else "start")
    assert_array_equal(raw(alone, pool), raw(padded, pool))


def test_small_tables_have_steady_means_and_keep_ids_apart_from_binary_splits():
    rng = np.random.default_rng(0)
    levels, x = rng.integers(20, size=2000), rng.normal(size=2000)
    frame = pd.DataFrame({"level": levels.astype(str), "id": rng.integers(1500, size=2000).astype(str), "x": x})
    y = rng.normal(size=20)[levels] + x
    model = estimator(iterations=60, ignored_features=["id"]).fit(frame, y)
    # A sixteenth of the rows would have no earlier ones, which alone leaves an error of 0.25.
    assert model.evals_result_["learn"]["RMSE"][-1] < 0.2
    tensors = estimator(iterations=150).fit(frame, y + rng.normal(size=2000))._model.tables
    assert {tensor.categories for tensor in tensors if tensor.splits} == {(0,)}
