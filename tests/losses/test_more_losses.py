"""Gamma, survival, uncertainty, pairs and the like, and a user's own, beside other libraries and finite differences."""

import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
from catboost.utils import eval_metric as catboosts
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics

import zarrboost as zb
from support import estimator, features, raw, real_table, table
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.losses.pointwise import derivatives
from zarrboost.losses.base import HostRows
from zarrboost.losses.names import make_loss
from zarrboost.utils import eval_metric

N, RNG = 240, np.random.default_rng(0)
SCORES, WEIGHT, GROUPS = RNG.normal(size=(N, 3)), RNG.uniform(0.5, 2, N).astype(np.float32), np.arange(N) // 12
POSITIVE = np.exp(SCORES[:, 0] + RNG.normal(size=N)).astype(np.float32)
CLASSES, GRADES = (SCORES + RNG.normal(size=(N, 3))).argmax(axis=1), RNG.integers(4, size=N) * (RNG.random(N) < 0.3)
BINARY = (CLASSES == 0).astype(int)
CHANCES = GRADES / 4
KINDS = np.arange(N) % 4  # an event, censored on the right, on the left, and an interval
BOUNDS = np.c_[np.where(KINDS == 2, -1, POSITIVE), np.select([KINDS == 1, KINDS == 3], [-1, 2 * POSITIVE], POSITIVE)]
SURVIVAL = [f"SurvivalAft:dist={dist};scale=0.7" for dist in ("Normal", "Logistic", "Extreme")]
LABELS = {
    **dict.fromkeys(
        ["Gamma", "Expectile:alpha=0.8", "LogCosh", "Lq:q=3", "Lq:q=1.5", "MAPE", "RMSEWithUncertainty"], POSITIVE
    ),
    **dict.fromkeys(SURVIVAL, BOUNDS),
    **dict.fromkeys(["PairLogit", "QuerySoftMax:beta=1.5"], GRADES),
    "MultiClassOneVsAll": CLASSES,
}


@pytest.mark.parametrize("name", LABELS)
def test_derivatives_by_finite_differences(name):
    loss, label = make_loss(name), np.atleast_2d(LABELS[name].T).astype(np.float32, order="C")
    scores = SCORES.T[: {"MultiClassOneVsAll": 3, "RMSEWithUncertainty": 2}.get(name, 1)].copy()
    rows, step = HostRows(label, WEIGHT, np.arange(0, N + 1, 12)), 1e-4
    loss.near = np.inf  # so that SurvivalAft gives its true Hessians

    def total(at):
        return exact.to_float(loss.summarize(at, rows))[0] * (3 if len(at) == 3 else 1)

    gradient, hessian = derivatives(loss.formula(scores, rows), scores, label) * WEIGHT
    if name == "RMSEWithUncertainty":  # whose gradient is the natural one
        gradient[0] *= np.exp(-2 * scores[1])
    for place in np.ndindex(len(scores), 24):
        moved = np.zeros_like(scores)
        moved[place] = step
        above, middle, below = total(scores + moved), total(scores), total(scores - moved)
        assert gradient[place] == pytest.approx((below - above) / (2 * step), rel=1e-5, abs=1e-6)
        bend = (above - 2 * middle + below) / step**2
        if name in ("LogCosh", "Lq:q=1.5"):
            assert hessian[place] >= bend - 1e-3
        elif name not in ("MAPE", "RMSEWithUncertainty"):
            assert hessian[place] == pytest.approx(bend, rel=1e-3, abs=2e-3)


@pytest.mark.parametrize(("name", "law"), list(zip(SURVIVAL, [stats.norm, stats.logistic, stats.gumbel_l])))
@pytest.mark.parametrize("shift", [0, 4, -1.5])
def test_the_likelihood_of_failure_times(name, law, shift):
    law, (lower, upper) = law(SCORES[:, 0] + shift, 0.7), np.log(np.abs(BOUNDS.T.astype(float)))
    mass = np.where(law.cdf(lower) < 0.5, law.cdf(upper) - law.cdf(lower), law.sf(lower) - law.sf(upper))
    between = np.log(mass, out=np.full(N, np.nan), where=mass > 0)
    expected = -np.choose(KINDS, [law.logpdf(lower) - lower, law.logsf(lower), law.logcdf(upper), between])
    rows = np.isfinite(expected)
    assert eval_metric(BOUNDS[rows], SCORES[rows, 0] + shift, name) == pytest.approx([expected[rows].mean()], rel=1e-7)


@pytest.mark.parametrize(
    ("name", "label", "scores"),
    [
        *((name, POSITIVE, SCORES[:, 0]) for name in ("Expectile:alpha=0.8", "LogCosh", "Lq:q=1.5")),
        ("MSLE", POSITIVE, np.abs(SCORES[:, 0])),
        ("RMSEWithUncertainty", POSITIVE, SCORES[:, :2]),
        *((name, CLASSES, SCORES) for name in ("MultiClassOneVsAll", "MCC", "Kappa", "AUC", "HammingLoss")),
        *((name, BINARY, SCORES[:, 0]) for name in ("BrierScore", "BalancedAccuracy", "NormalizedGini", "MCC")),
        *(
            (name, GRADES, SCORES[:, 0])
            for family in ("MAP", "MRR", "PrecisionAt", "RecallAt")
            for name in (family, f"{family}:top=3", f"{family}:top=4;border=1")
        ),
        *((name, GRADES, SCORES[:, 0]) for name in ("PairLogit", "QuerySoftMax:beta=1.5", "AverageGain:top=3")),
        *((name, CHANCES, SCORES[:, 0]) for name in ("PFound", "PFound:top=4;decay=0.5")),
        ("AUC:type=OneVsAll", CLASSES, SCORES),
    ],
)
def test_beside_catboosts_metric(name, label, scores):
    groups = GROUPS if label is GRADES or label is CHANCES else None
    pairs = (
        [(a, b) for a in range(N) for b in np.flatnonzero(GROUPS[a] == GROUPS) if label[a] > label[b]]
        if name == "PairLogit"
        else None
    )
    expected = catboosts(label, scores, name, group_id=groups, pairs=pairs)
    assert eval_metric(label, scores.T, name, group_id=groups) == eval_metric(label, scores, name, group_id=groups)
    assert eval_metric(label, scores, name, group_id=groups) == pytest.approx(
        expected, rel=1e-4 if name == "LogCosh" else 1e-6
    )


def test_beside_scikit_learns_metric_with_weights():
    mean, predicted, weighted = np.exp(SCORES[:, 0]), SCORES.argmax(axis=1), {"sample_weight": WEIGHT}
    for name, label, scores, expected in [
        ("PoissonDeviance", GRADES, SCORES[:, 0], metrics.mean_poisson_deviance(GRADES, mean, **weighted)),
        ("GammaDeviance", POSITIVE, SCORES[:, 0], metrics.mean_gamma_deviance(POSITIVE, mean, **weighted)),
        (
            "TweedieDeviance:variance_power=1.3",
            GRADES,
            SCORES[:, 0],
            metrics.mean_tweedie_deviance(GRADES, mean, power=1.3, **weighted),
        ),
        ("MSLE", GRADES, mean, metrics.mean_squared_log_error(GRADES, mean, **weighted)),
        ("MCC", CLASSES, SCORES, metrics.matthews_corrcoef(CLASSES, predicted, **weighted)),
        ("Kappa", CLASSES, SCORES, metrics.cohen_kappa_score(CLASSES, predicted, **weighted)),
        ("BalancedAccuracy", CLASSES, SCORES, metrics.balanced_accuracy_score(CLASSES, predicted, **weighted)),
        ("BrierScore", BINARY, SCORES[:, 0], metrics.brier_score_loss(BINARY, mean / (1 + mean), **weighted)),
    ]:
        assert eval_metric(label, scores, name, WEIGHT) == pytest.approx([expected], rel=1e-5), name

    model = estimator("MultiClass").fit(SCORES, CLASSES)
    area = model.eval_metrics(zb.Pool(SCORES, CLASSES, weight=WEIGHT), "AUC:type=OneVsAll")["AUC:type=OneVsAll"]
    shares = model.predict_proba(SCORES)
    assert area[-1] == pytest.approx(metrics.roc_auc_score(CLASSES, shares, multi_class="ovr", **weighted))

    def lorenz(order):
        shares = [np.r_[0, np.cumsum(own[np.argsort(-order)])] / own.sum() for own in (WEIGHT * POSITIVE, WEIGHT)]
        return np.trapezoid(*shares) - 0.5

    assert eval_metric(POSITIVE, mean, "NormalizedGini", WEIGHT) == pytest.approx(
        [lorenz(mean) / lorenz(POSITIVE)], rel=1e-4
    )


def rows_for(name, seed):
    frame, roles = table("RMSE", 1200, seed), {}
    label = np.exp(frame["y"] / 2)
    if name.startswith("Survival"):
        label = np.c_[label.clip(upper=2), label.where(label < 2, -1)]
    elif name.startswith(("Pair", "Query", "Yeti", "MultiClass")):
        label, roles = np.digitize(frame["y"], [0, 1, 2]), {"group_id": np.arange(1200) // 20}
    return zb.Pool(features(frame), label, weight=frame["w"], **roles)


@pytest.mark.parametrize("name", [*LABELS, "YetiRank"])
def test_each_learns_gives_one_model_and_exports(name, tmp_path, request):
    model = estimator(name, iterations=30).fit(rows_for(name, 0), eval_set=rows_for(name, 1), use_best_model=False)
    curve, X = model.evals_result_["validation"][name], rows_for(name, 1).data
    assert curve[-1] > curve[0] + 0.03 if name == "YetiRank" else curve[-1] < curve[0] - 0.03
    assert model.eval_metrics(rows_for(name, 1), name)[name] == pytest.approx(curve)
    request.getfixturevalue("many_blocks")
    assert_array_equal(raw(estimator(name, iterations=30).fit(rows_for(name, 0)), X), raw(model, X))
    model.save_model(tmp_path / "model.cbm")
    theirs = catboost.CatBoost().load_model(str(tmp_path / "model.cbm"))
    assert_allclose(theirs.predict(X), raw(model, X), atol=1e-12)
    assert_array_equal(zb.load_model(tmp_path / "model.cbm").predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["california", "bike"])
def test_gamma_beside_lightgbm(name):
    train, test = (part.select_dtypes("number") for part in real_table(name))
    y, y_test = train.pop("target"), test.pop("target")
    ours = zb.ZarrBoostRegressor(loss_function="Gamma", verbose=0)
    theirs = lightgbm.LGBMRegressor(objective="gamma", n_estimators=1000, learning_rate=0.03, verbose=-1, n_jobs=1)
    own, other = (metrics.mean_gamma_deviance(y_test, model.fit(train, y).predict(test)) for model in (ours, theirs))
    assert own < 1.02 * other


def test_labels_that_a_loss_cannot_take():
    for name, label, message in [
        ("Gamma", GRADES, "above 0"),
        ("SurvivalAft", POSITIVE, "two label columns"),
        ("SurvivalAft", np.c_[POSITIVE, POSITIVE / 2], "at least the lower"),
        ("Cox", -POSITIVE, "every row is censored"),
        ("StochasticRank", POSITIVE, "nearest is LambdaMart"),
    ]:
        with pytest.raises(zb.InputError, match=message):
            estimator(name).fit(SCORES, label)


def test_mape_takes_weighted_medians():
    model = estimator("MAPE", iterations=1, learning_rate=1, depth=1, bootstrap_type="No", boost_from_average=False)
    model.fit(np.repeat([[0], [1]], 3, axis=0), [1, 10, 11, 8, 10, 11])
    assert model.predict([[0], [1]]).tolist() == [1, 10]


def test_uncertainty(tmp_path):
    X = np.random.default_rng(0).random((4000, 2))
    y = 1000 * (X[:, 0] + np.random.default_rng(1).normal(size=4000) * np.where(X[:, 1] > 0.5, 1, 0.2))
    model = estimator("RMSEWithUncertainty", iterations=101, learning_rate=0.2, depth=2, custom_metric="RMSE").fit(X, y)
    mean, variance = model.predict(X).T
    for side, noise in (X[:, 1] > 0.5, 1000), (X[:, 1] < 0.5, 200):
        errors = np.std((mean - y)[side])
        assert np.sqrt(np.median(variance[side])) == pytest.approx(errors, rel=0.1) and 0.9 < errors / noise < 1.2
    assert model.evals_result_["learn"]["RMSE"][-1] == pytest.approx(np.sqrt(np.mean((mean - y) ** 2)))
    for theirs in (
        catboost.CatBoostRegressor(loss_function="RMSEWithUncertainty"),
        catboost.CatBoostRegressor(),
        catboost.CatBoostClassifier(),
    ):
        theirs.set_params(iterations=45, verbose=0, allow_writing_files=False, thread_count=1)
        theirs.fit(X, y > 0 if isinstance(theirs, catboost.CatBoostClassifier) else y / 1000).save_model(
            str(tmp_path / "m.cbm")
        )
        ours = zb.load_model(tmp_path / "m.cbm")
        for kind in "VirtEnsembles", "TotalUncertainty":
            assert_allclose(*(own.virtual_ensembles_predict(X[:50], kind, 0, 4) for own in (ours, theirs)), 1e-6, 1e-9)


def test_sorted_quantiles_never_cross():
    frame = table()
    model = estimator("MultiQuantile:alpha=0.52,0.48,0.5", iterations=20).fit(frame, "y")
    plain, ordered = model.predict(frame, "RawFormulaVal"), model.predict(frame, "SortedQuantiles")
    assert (np.diff(plain[:, [1, 2, 0]]) < 0).any()
    assert_array_equal(ordered[:, [1, 2, 0]], np.sort(plain))
    with pytest.raises(zb.InputError, match="needs MultiQuantile"):
        estimator().fit(frame, "y").predict(frame, "SortedQuantiles")


class Closeness:
    def evaluate(self, approxes, target, weight):
        return -weight @ (approxes[0] - target) ** 2, weight.sum()

    def get_final_error(self, error, weight):
        return error / weight

    def is_max_optimal(self):
        return True


class Unsummed(Closeness):
    def evaluate(self, approxes, target, weight):
        return np.corrcoef(approxes[0], target)[0, 1], 1


def test_a_metric_of_ones_own(many_blocks, tmp_path):
    model = estimator(iterations=200, learning_rate=1, eval_metric=Closeness(), early_stopping_rounds=3)
    model.fit(table(), "y", sample_weight="w", eval_set=table(seed=1)).save_model(tmp_path / "model.zbm")
    curves = model.evals_result_["validation"]
    assert curves["Closeness"] == pytest.approx(-np.square(curves["RMSE"])) and len(curves["RMSE"]) < 100
    for twin in zb.load_model(tmp_path / "model.zbm"), pickle.loads(pickle.dumps(model)):
        assert twin.best_score_["validation"]["Closeness"] == curves["Closeness"][model.tree_count_ - 1]
    pool = zb.Pool(table(seed=1), "y", weight="w")
    assert model.eval_metrics(pool, Closeness())["Closeness"] == pytest.approx(curves["Closeness"][: model.tree_count_])


class Thresholded(Closeness):
    """A mean for each call, which looks like a sum wherever all scores have one sign."""

    def evaluate(self, approxes, target, weight):
        return np.mean((approxes[0] > 0) == (target > 0)), 1


class Steps(Closeness):
    """It depends on the order of the rows."""

    def evaluate(self, approxes, target, weight):
        return np.abs(np.diff(approxes[0] - target)).mean(), 1


@pytest.mark.parametrize("metric", [Unsummed(), Thresholded(), Steps()], ids=lambda own: type(own).__name__)
def test_a_metric_of_ones_own_that_is_no_sum_gets_all_rows_at_once(metric, many_blocks, monkeypatch):
    held_out, name = table(seed=1), type(metric).__name__
    model = estimator(iterations=3, custom_metric=[metric]).fit(table(), "y", sample_weight="w", eval_set=held_out)
    counted = held_out[held_out["w"] > 0]
    expected = pytest.approx(metric.evaluate(model.predict(counted)[None], counted["y"].to_numpy(), None)[0])
    assert model.evals_result_["validation"][name][-1] == expected
    assert model.eval_metrics(zb.Pool(held_out, "y"), [metric])[name][-1] == expected
    monkeypatch.setattr("zarrboost.losses.custom_metrics._MOST_VALUES", 1000)
    with pytest.raises(zb.InputError, match=f"{name}.evaluate does not give sums"):
        model.eval_metrics(zb.Pool(held_out, "y"), [metric])


class Squares:
    def calc_ders_multi(self, approx, target, weight):
        return weight * (target - approx), [-weight] * len(approx)


class Softmax:
    def calc_ders_multi(self, approx, target, weight):
        shares = np.exp(approx) / np.exp(approx).sum()
        return weight * (np.eye(len(approx))[int(target)] - shares), weight * (
            np.outer(shares, shares) - np.diag(shares)
        )


def test_a_loss_of_ones_own_with_several_dimensions(tmp_path):
    plain = {"boost_from_average": False, "bootstrap_type": "No"}
    targets = pd.DataFrame({"cost": POSITIVE, "count": GRADES})
    own, built_in = (estimator(loss_function=loss, **plain).fit(SCORES, targets) for loss in (Squares(), "MultiRMSE"))
    assert_allclose(own.predict(SCORES), built_in.predict(SCORES))
    own.save_model(tmp_path / "model.zbm")
    own = zb.load_model(tmp_path / "model.zbm")
    assert own.target_names_ == ["cost", "count"] and "'cost', 'count'" in repr(own.summary())
    model = estimator("MultiClass", loss_function=Softmax()).fit(SCORES, np.array(list("abc"))[CLASSES])
    assert model.predict_proba(SCORES).shape == (N, 3) and model.evals_result_["learn"]["MultiClass"][-1] < 0.8


@pytest.mark.parametrize("loss", ["Logloss", "Poisson"])
def test_gradient_steps_are_catboosts(loss):
    same = {
        "iterations": 3,
        "depth": 2,
        "learning_rate": 0.3,
        "bootstrap_type": "No",
        "random_strength": 0,
        "verbose": 0,
    }
    same |= {"loss_function": loss, "leaf_estimation_method": "Gradient", "leaf_estimation_iterations": 1}
    X = SCORES.round(1)
    theirs = catboost.CatBoost(same | {"allow_writing_files": False}).fit(X, BINARY)
    assert_allclose(
        zb.ZarrBoost(same, boost_from_average=False).fit(X, BINARY).predict(X), theirs.predict(X), atol=1e-5
    )
