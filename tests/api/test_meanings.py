"""Settings, labels and scores mean what their names say."""

import itertools

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import zarrboost as zb
from support import estimator, raw

RNG = np.random.default_rng(0)
X = RNG.random((2000, 4))
SIGNAL = np.sin(4 * X[:, 0]) + 2 * X[:, 1] * X[:, 2]
Y = RNG.normal(SIGNAL, 0.5)
TIME, END = np.floor(RNG.exponential(10 * np.exp(-SIGNAL))), np.ceil(RNG.exponential(20, 2000))
SEEN = TIME <= END


@pytest.mark.parametrize(
    "sampling", [{}, {"bootstrap_type": "Bernoulli", "subsample": 0.3}, {"score_function": "L2"}], ids=str
)
@pytest.mark.parametrize("limit", ["min_data_in_leaf", "min_child_weight"])
@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
def test_limits_on_a_leaf_count_the_tables_rows(policy, limit, sampling):
    rows = estimator(grow_policy=policy, depth=8, iterations=20, **{limit: 200}, **sampling).fit(X, Y)._model.leaf_rows
    assert 200 <= rows.min() < 210 and len(rows) > 20 * 6


@pytest.mark.parametrize(
    "given", [{"l2_leaf_reg": 3}, {"leaf_estimation_iterations": 1}, {"leaf_estimation_method": "Newton"}], ids=str
)
@pytest.mark.parametrize("loss", ["RMSE", "Tweedie:variance_power=1.5"])
def test_giving_a_default_changes_nothing(loss, given):
    plain, told = (estimator(loss, learning_rate=None, **own).fit(X, TIME / 100) for own in ({}, given))
    assert_array_equal(told.predict(X), plain.predict(X))


@pytest.mark.parametrize(("before", "most"), [(0.03, 0.03), (0.5, 0.1)])
def test_a_few_more_trees_get_no_higher_rate(before, most):
    earlier = estimator(iterations=50, learning_rate=before).fit(X, Y)
    assert estimator(iterations=10, learning_rate=None).fit(X, Y, init_model=earlier).learning_rate_ == most
    assert estimator(iterations=10, learning_rate=0.4).fit(X, Y, init_model=earlier).learning_rate_ == 0.4


def test_a_rare_class_is_learned_more_slowly_and_no_worse():
    rng = np.random.default_rng(1)
    features = rng.random((60_000, 6))
    rare = rng.random(60_000) < 0.008 * features[:, 0] ** 2
    learn, held_out = slice(20_000), slice(20_000, None)

    def fit(labels, **params):
        return zb.ZarrBoostClassifier(iterations=300, verbose=False, **params).fit(features[learn], labels[learn])

    usual_rate = fit(features[:, 1] > 0.5, depth=1).learning_rate_
    careful, hasty = fit(rare), fit(rare, learning_rate=usual_rate)
    assert careful.learning_rate_ < 0.7 * usual_rate
    chances, hasty_chances = (model.predict_proba(features[held_out])[:, 1] for model in (careful, hasty))
    assert metrics.log_loss(rare[held_out], chances) < metrics.log_loss(rare[held_out], hasty_chances)
    assert chances.mean() == pytest.approx(rare[learn].mean(), rel=0.3)


def test_cox_counts_an_event_at_time_zero():
    assert (TIME == 0).mean() > 0.1
    models = [estimator("Cox").fit(X, np.where(SEEN, TIME + later, -END - later)) for later in (0, 1)]
    assert_allclose(models[0].predict(X), models[1].predict(X), atol=1e-9)


def test_an_infinite_upper_bound_is_open(tmp_path):
    finite, infinite = (np.c_[np.minimum(TIME, END) + 1, np.where(SEEN, TIME + 1, none)] for none in (-1, np.inf))
    expected = estimator("SurvivalAft").fit(X, finite, eval_set=(X, finite))
    for data in zb.Pool(X, infinite), zb.quantize(X, tmp_path / "pool.zarr", label=infinite):
        model = estimator("SurvivalAft").fit(data, eval_set=data)
        assert_array_equal(model.predict(X), expected.predict(X))
        assert model.eval_metrics(data, "SurvivalAft") == expected.eval_metrics(zb.Pool(X, finite), "SurvivalAft")
    with pytest.raises(zb.InputError, match="infinite"):
        estimator("MultiRMSE").fit(X, infinite)


def concordance(earliest, latest, lateness, weight):
    known = [
        (a, b)
        for a, b in itertools.permutations(range(len(weight)), 2)
        if latest[a] < earliest[b] or (latest[a] == earliest[b] and latest[b] == np.inf)
    ]
    a, b = np.array(known).T
    return np.average(np.sign(lateness[b] - lateness[a]) / 2 + 0.5, weights=weight[a] * weight[b])


@pytest.mark.parametrize("loss", ["Cox", "SurvivalAft"])
def test_the_score_of_survival_is_the_concordance(loss):
    bounds, weight = np.c_[np.minimum(TIME, END) + 1, np.where(SEEN, TIME + 1, np.inf)], RNG.random(150)
    y = np.where(SEEN, bounds[:, 0], -bounds[:, 0]) if loss == "Cox" else bounds
    model = estimator(loss).fit(X, y)
    expected = concordance(*bounds[:150].T, model.predict(X[:150]) * (-1 if loss == "Cox" else 1), weight)
    assert model.score(X[:150], y[:150], weight) == pytest.approx(expected) and expected > 0.6


def test_the_scores_of_other_losses():
    quantile, both, spread = (
        estimator(loss).fit(X, Y)
        for loss in ("Quantile:alpha=0.9", "MultiQuantile:alpha=0.1,0.9", "RMSEWithUncertainty")
    )
    assert quantile.score(X, Y) == pytest.approx(metrics.d2_pinball_score(Y, quantile.predict(X), alpha=0.9), abs=1e-3)
    assert 0.3 < both.score(X, Y) < 0.6
    assert spread.score(X, Y) == pytest.approx(metrics.r2_score(Y, spread.predict(X)[:, 0]))
    shares = 1 / (1 + np.exp(1 - Y))
    model = estimator("CrossEntropy").fit(X, shares)
    assert model.score(X, shares) == np.mean(model.predict(X) == (shares > 0.5))


def test_quantiles_come_in_order_unless_raw_scores_are_asked_for(tmp_path):
    params = {"loss_function": "MultiQuantile:alpha=0.6,0.4,0.5", "iterations": 60, "learning_rate": 0.3, "verbose": 0}
    model, plain = zb.ZarrBoostRegressor(**params).fit(X, Y), zb.ZarrBoost(params).fit(X, Y)
    expected = np.sort(raw(model, X))[:, [2, 0, 1]]
    assert (expected != raw(model, X)).any()
    for found in (
        model.predict(X),
        plain.predict(X),
        [*model.staged_predict(X)][-1],
        zb.Predictor(model._model).predict(X),
    ):
        assert_array_equal(found, expected)
    model.save_model(tmp_path / "model.onnx")
    inputs = {str(at): X[:, at : at + 1].astype(np.float32) for at in range(4)}
    assert_allclose(onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)[0], expected, atol=1e-12)
    assert (np.diff(zb.cross_val_predict(model, X, Y, fold_count=2)[:, [1, 2, 0]]) >= 0).all()
