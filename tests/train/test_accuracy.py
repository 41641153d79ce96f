"""Held-out loss on real tables, beside CatBoost's with the same settings."""

import json

import catboost
import numpy as np
import pytest
from sklearn import metrics

import zarrboost as zb
from support import REAL_TABLES, estimator, real_table

SETTINGS = {"iterations": 500, "learning_rate": 0.08, "depth": 6}
slow = pytest.mark.slow


def held_out_loss(loss, model, X, y, weight):
    name, _, setting = loss.partition(":")
    if name in ("Logloss", "MultiClass"):
        return metrics.log_loss(y, model.predict_proba(X))
    predicted, numbers = model.predict(X), [float(own) for own in setting.partition("=")[2].split(",") if own]
    if name in ("Poisson", "Tweedie"):
        return metrics.mean_tweedie_deviance(y, predicted, sample_weight=weight, power=[*numbers, 1][0])
    if name.endswith("Quantile"):
        return np.mean(
            [
                metrics.mean_pinball_loss(y, own, alpha=alpha)
                for alpha, own in zip(numbers, predicted.reshape(len(y), -1).T)
            ]
        )
    error = np.abs(np.asarray(y) - predicted)
    if name == "Huber":
        return np.where(error < numbers[0], error**2 / 2, numbers[0] * (error - numbers[0] / 2)).mean()
    return error.mean() if name == "MAE" else np.sqrt(np.mean(error**2))


def mean_loss(make, loss, train, test, seeds):
    def columns(frame):
        X, y = frame.drop(columns=["target", "weight"], errors="ignore"), frame["target"]
        return X, np.column_stack([y, np.abs(y)]) if loss == "MultiRMSE" else y, frame.get("weight")

    X, y, weight = columns(train)
    categories = [name for name in X if X[name].dtype.kind not in "iuf"]
    models = (make(loss, seed).fit(X, y, cat_features=categories, sample_weight=weight) for seed in range(seeds))
    return np.mean([held_out_loss(loss, model, *columns(test)) for model in models])


def ours(loss, seed):
    return estimator(loss, **SETTINGS, random_seed=seed)


def theirs(loss, seed):
    kind = catboost.CatBoostClassifier if loss in ("Logloss", "MultiClass") else catboost.CatBoostRegressor
    return kind(
        loss_function=loss, **SETTINGS, random_seed=seed, boosting_type="Plain", verbose=0, allow_writing_files=False
    )


@pytest.mark.parametrize(
    "name", ["california", *(pytest.param(own, marks=slow) for own in ("amazon", "adult", "letter", "flights"))]
)
def test_beside_catboosts_recorded_score(name):
    train, test = real_table(name)
    peer = json.loads((REAL_TABLES / "peers.json").read_text())[name]
    loss = mean_loss(ours, peer["loss"], train, test, seeds=3)
    print(f"{name}: {loss:.4f}, CatBoost {peer['catboost']:.4f}")
    assert loss <= (0.139 if name == "amazon" else 1.01 * peer["catboost"])


OTHER_LOSSES = {
    "MAE": 0.02,
    "Quantile:alpha=0.9": 0.02,
    "MultiQuantile:alpha=0.1,0.5,0.9": 0.02,
    "Huber:delta=1": 0.01,
    "MultiRMSE": 0.01,
}


@slow
@pytest.mark.parametrize(
    ("name", "rows", "loss", "seeds", "margin"),
    [
        ("adult", "numeric", "Logloss", 1, 0.01),
        ("flights", "numeric", "RMSE", 1, 0.01),
        ("adult", 3000, "Logloss", 3, 0.02),
        ("amazon", 3000, "Logloss", 3, 0.02),
        ("insurance", "all", "Tweedie:variance_power=1.5", 3, 0.01),
        *(
            (name, "all", loss, 1, margin)
            for name in ("california", "flights")
            for loss, margin in OTHER_LOSSES.items()
        ),
    ],
)
def test_beside_catboost(name, rows, loss, seeds, margin):
    train, test = real_table(name)
    if rows == "numeric":
        train, test = train.select_dtypes("number"), test.select_dtypes("number")
    elif rows != "all":
        train = train.sample(rows, random_state=0)
    own, peer = (mean_loss(make, loss, train, test, seeds) for make in (ours, theirs))
    print(f"{name}, {rows}, {loss}: {own:.4f}, CatBoost {peer:.4f}")
    assert own <= (1 + margin) * peer


@slow
def test_rare_claims_at_the_best_number_of_trees():
    """With so few claims both libraries overfit long before the last tree, so each is judged where it is best."""
    train, test = real_table("insurance")
    features = list(train.columns.drop(["target", "weight"]))
    categories = [name for name in features if train[name].dtype.kind not in "iuf"]

    def least_deviance(model):
        model.fit(train[features], train["target"], cat_features=categories, sample_weight=train["weight"])
        stages = model.staged_predict(test[features], prediction_type="Exponent", eval_period=10)
        return min(metrics.mean_poisson_deviance(test["target"], own, sample_weight=test["weight"]) for own in stages)

    own, peer = (np.mean([least_deviance(make("Poisson", seed)) for seed in range(3)]) for make in (ours, theirs))
    print(f"insurance, Poisson: {own:.4f}, CatBoost {peer:.4f}")
    assert own <= 1.01 * peer


@slow
@pytest.mark.parametrize(("loss", "least"), [("LambdaMart", 0.775), ("QueryRMSE", 0.99 * 0.778)])
def test_ranking(loss, least):
    """CatBoost reaches 0.775 with YetiRank, and 0.778 with QueryRMSE."""
    train, test = (zb.Pool(part, "target", group_id="group") for part in real_table("lambdarank"))
    metric = "NDCG:top=10;type=Exp"
    score = np.mean(
        [ours(loss, seed).fit(train).eval_metrics(test, metric, eval_period=500)[metric][-1] for seed in range(3)]
    )
    print(f"lambdarank, {loss}: {score:.4f}")
    assert score >= least
