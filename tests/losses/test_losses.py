"""Losses, metrics, ranking and monotone constraints."""

from collections import namedtuple

import catboost
import dask.dataframe as dd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import zarrboost as zb
from support import estimator, features, fitted, raw, table
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.losses import leaves, ranking
from zarrboost.losses import curves
from zarrboost.losses.names import make_loss, make_metric
from zarrboost.pool import groups

Rows = namedtuple("Rows", ["label", "weight", "group_starts", "first_row"], defaults=[0])
POINTWISE = [
    "MAE",
    "Quantile:alpha=0.9",
    "MultiQuantile:alpha=0.1,0.7",
    "Huber:delta=1",
    "Poisson",
    "Tweedie:variance_power=1.5",
    "MultiRMSE",
    "CrossEntropy",
    "MultiLogloss",
]


def pool_for(loss, n_rows=3000, seed=0, wrap=lambda frame: frame, categories=True):
    frame = table(n_rows=n_rows, seed=seed, categories=categories).assign(g=np.arange(n_rows) ** 0.8 // 3)
    y = frame["y"]
    labels = {"y": y, "z": frame["f0"] * 2} if loss == "MultiRMSE" else {"y": y}
    labels = {"y": y > 0, "z": frame["f0"] > 1} if loss == "MultiLogloss" else labels
    labels = {"y": 1 / (1 + np.exp(-y))} if loss == "CrossEntropy" else labels
    labels = {"y": np.clip(y, 0, 4).round()} if loss.startswith(("Poisson", "Tweedie", "Query", "Lambda")) else labels
    grouped = {"group_id": "g"} if loss in ("QueryRMSE", "LambdaMart") else {"ignored_features": ["g"]}
    return zb.Pool(wrap(frame.assign(**labels)), list(labels), weight="w", **grouped)


@pytest.mark.parametrize("name", ["RMSE", "Logloss", "MultiClass", "QueryRMSE", *POINTWISE])
def test_derivatives_pass_finite_differences(name):
    rng, loss = np.random.default_rng(0), make_loss(name)
    dimensions = 3 if name == "MultiClass" else loss.dimensions(2 if loss.many_labels else 1)
    label = rng.integers(3, size=(1, 12)) if name == "MultiClass" else rng.random((2 if loss.many_labels else 1, 12))
    scores = rng.normal(size=(dimensions, 12))
    rows = Rows(label.astype(np.float32), np.ones(12, np.float32), np.array([0, 5, 12]))
    # What is reported differs from what is differentiated by a constant factor for some losses.
    factor = {"RMSE": 0.5, "MultiRMSE": 0.5, "QueryRMSE": 0.5, "MAE": 0.5, "MultiLogloss": 2}.get(
        name, 2 if name.startswith("MultiQ") else 1
    )
    sums, by_row = exact.zeros(dimensions + 1, 2, 12), np.arange(12, dtype=np.uint16)
    formula = loss.formula(scores, rows)
    leaves.add_leaf_sums(formula, scores, rows.label, rows.weight, by_row, sums, np.zeros(0, np.int64), 1.0)
    gradient, hessian = exact.to_float(sums)[:-1].swapaxes(0, 1)
    for at in np.ndindex(scores.shape):
        step = np.zeros_like(scores)
        step[at] = 1e-4
        below, here, above = (factor * loss.row_values(scores + side * step, rows).sum() for side in (-1, 0, 1))
        assert gradient[at] == pytest.approx((below - above) / 2e-4, abs=1e-6)
        if loss.curvature != "quantile" and not name.startswith("Huber"):  # whose leaves do not use the true Hessian
            assert hessian[at] == pytest.approx((below - 2 * here + above) / 1e-8, abs=1e-4)


def test_lambda_derivatives_are_those_of_the_pairs_weighted_by_ndcg_and_closeness():
    scores, label = np.array([[0.3, 2.0, -1.0, 0.5]]), np.float32([[2, 0, 1, 0]])
    rows, loss = Rows(label, np.ones(4, np.float32), np.array([0, 4])), make_loss("LambdaMart")
    pairs = []
    for good, bad in zip(*np.nonzero(label < label.T)):
        swapped = scores.copy()
        swapped[0, [good, bad]] = scores[0, [bad, good]]
        change = abs(metrics.ndcg_score(label, swapped) - metrics.ndcg_score(label, scores))
        pairs.append((good, bad, change / (0.01 + abs(scores[0, good] - scores[0, bad]))))

    def total(scores):
        return sum(change * np.log1p(np.exp(scores[bad] - scores[good])) for good, bad, change in pairs)

    slopes = np.array([(total(scores[0] - step) - total(scores[0] + step)) / 2e-5 for step in np.eye(4) * 1e-5])
    gradient = loss.derivatives(scores, rows)[0][0]
    assert_allclose(gradient / np.abs(gradient).sum(), slopes / np.abs(slopes).sum(), atol=1e-6)


@pytest.mark.parametrize("n_rows", [1, 2, 7, 64, 301])
def test_a_group_is_ranked_by_score_and_ties_by_the_least_relevant(n_rows):
    scores, gains = np.random.default_rng(n_rows).integers(5, size=(2, n_rows)).astype(float)
    rows, ideal = ranking._ranked(scores, gains, np.ones(n_rows, np.float32), 0, n_rows)
    assert rows.tolist() == np.lexsort((gains, -scores)).tolist()
    assert ideal.tolist() == sorted(gains, reverse=True)


def test_a_ranking_loss_is_derived_once_for_each_tree(monkeypatch):
    def counted(*arguments):
        calls.append(1)
        return derive(*arguments)

    calls, derive = [], ranking.lambda_derivatives
    monkeypatch.setattr(ranking, "lambda_derivatives", counted)
    frame = table("MultiClass", 500).drop(columns="w")
    estimator("LambdaMart", iterations=10, thread_count=1).fit(frame, "y", group_id=np.arange(500) // 10)
    assert len(calls) == 11


def area_under_precision(y, scores, sample_weight):
    precision, recall, _ = metrics.precision_recall_curve(y, scores, sample_weight=sample_weight)
    return metrics.auc(recall, precision)


@pytest.mark.parametrize(
    ("loss", "metric", "expected"),
    [
        ("Logloss", "AUC", metrics.roc_auc_score),
        ("Logloss", "PRAUC", area_under_precision),
        ("Logloss", "Accuracy", metrics.accuracy_score),
        ("Logloss", "Precision", metrics.precision_score),
        ("Logloss", "Recall", metrics.recall_score),
        ("Logloss", "F1", metrics.f1_score),
        ("MultiClass", "Accuracy", metrics.accuracy_score),
        ("MultiClass", "TotalF1", lambda *own, **more: metrics.f1_score(*own, **more, average="weighted")),
        ("RMSE", "R2", metrics.r2_score),
        ("RMSE", "MAE", metrics.mean_absolute_error),
        ("RMSE", "MAPE", metrics.mean_absolute_percentage_error),
        ("RMSE", "Quantile:alpha=0.8", lambda *own, **more: metrics.mean_pinball_loss(*own, **more, alpha=0.8)),
    ],
)
def test_metrics_match_scikit_learn(loss, metric, expected, many_blocks):
    frame = table(loss, seed=1)
    model = estimator(loss, custom_metric=[metric], use_best_model=False).fit(
        table(loss), "y", sample_weight="w", eval_set=frame
    )
    predicted = raw(model, frame) if "AUC" in metric else model.predict(frame)
    value = expected(frame["y"].astype(float), predicted, sample_weight=frame["w"].astype(float))
    curve = model.eval_metrics(zb.Pool(frame, "y", weight="w"), [metric], eval_period=3)[metric]
    assert len(curve) == 4 and curve[-1] == pytest.approx(value, rel=1e-9)
    assert model.evals_result_["validation"][metric][-1] == pytest.approx(value, rel=1e-9)


@pytest.mark.parametrize("spread", [1, 1e-9])
def test_auc_of_many_rows_is_close_bounded_and_the_same_for_any_chunks(spread):
    rng = np.random.default_rng(0)
    label = (rng.random(300_000) < 0.02).astype(np.float32)
    scores, weight = (
        -3 + spread * (label + rng.normal(size=len(label))),
        np.sort(10 ** rng.uniform(-12, 6, len(label))).astype(np.float32),
    )
    auc, values = make_metric("AUC"), set()
    for count in 1, 7, 40:
        parts = [
            auc.summarize(scores[None, at], Rows(label[None, at], weight[at], None))[0]
            for at in np.array_split(np.arange(len(label)), count)
        ]
        total = sum(parts[-2::-1], parts[-1])
        assert len(total.keys) <= curves.MAX_BUCKETS
        values.add(auc.value([total]))
    assert list(values) == [pytest.approx(metrics.roc_auc_score(label, scores, sample_weight=weight), abs=2e-5)]


@pytest.mark.parametrize("loss", [*POINTWISE, "QueryRMSE", "LambdaMart"])
def test_each_loss_learns_gives_one_model_and_exports(loss, tmp_path, request):
    model = estimator(loss, iterations=12, thread_count=1).fit(
        pool_for(loss), eval_set=pool_for(loss, 800, 1), use_best_model=False
    )
    curve, pool = model.evals_result_["validation"][loss], pool_for(loss, 800, 1)
    assert (curve[-1] > curve[0]) == (loss == "LambdaMart")
    assert_allclose(model.eval_metrics(pool, [loss])[loss], curve, rtol=1e-9)

    for name in "model.zbm", "model.json":
        model.save_model(tmp_path / name)
        loaded = zb.load_model(tmp_path / name)
        assert type(loaded) is type(model)
        assert_array_equal(loaded.predict(pool), model.predict(pool))
    theirs = getattr(catboost, type(model).__name__.replace("Zarr", "Cat"))().load_model(
        str(tmp_path / "model.json"), "json"
    )
    assert_allclose(theirs.predict(pool.data[model.feature_names_]), model.predict(pool), atol=1e-6)

    request.getfixturevalue("many_blocks")
    lazy = pool_for(loss, wrap=lambda frame: dd.from_pandas(frame, npartitions=7))
    assert_array_equal(
        raw(estimator(loss, iterations=12).fit(zb.quantize(lazy, tmp_path / "pool.zarr", chunk_rows=101)), pool),
        raw(model, pool),
    )


def test_quantile_leaves_respect_weights():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(5000, 1))
    y = (rng.normal(size=5000) + 9 * x[:, 0] - 4).astype(np.float32)
    weight = np.exp(y - 9 * x[:, 0]).astype(np.float32)
    model = estimator("MultiQuantile:alpha=0.2,0.9", iterations=1, depth=1, learning_rate=1).fit(
        x, y, sample_weight=weight
    )
    expected = [
        np.quantile(y[x[:, 0] == side], [0.2, 0.9], weights=weight[x[:, 0] == side], method="inverted_cdf")
        for side in (0, 1)
    ]
    assert_allclose(model.predict([[0], [1]]), expected, atol=3e-4)


class OwnLogloss:
    def calc_ders_range(self, approxes, targets, weights):
        p = 1 / (1 + np.exp(-approxes))
        return list(zip(weights * (targets - p), -weights * p * (1 - p)))


def test_a_users_own_loss(tmp_path):
    frame, params = table("Logloss"), {"bootstrap_type": "No", "leaf_estimation_iterations": 1}
    own = fitted("Logloss", frame, loss_function=OwnLogloss(), eval_metric="AUC", **params)
    assert_allclose(own.predict_proba(frame), fitted("Logloss", frame, **params).predict_proba(frame), atol=1e-9)
    own.save_model(tmp_path / "model.zbm")
    assert_array_equal(zb.load_model(tmp_path / "model.zbm").predict(frame), own.predict(frame))


@pytest.mark.slow
def test_ranking_quantiles_an_own_loss_and_cv_on_a_cluster(request):
    def results(wrap):
        models = [estimator(loss, iterations=2).fit(pool_for(loss, wrap=wrap)) for loss in ("LambdaMart", "MAE")]
        models.append(fitted("Logloss", wrap(table("Logloss")), loss_function=OwnLogloss(), iterations=2))
        folds = zb.cv(
            pool_for("QueryRMSE", wrap=wrap), loss_function="QueryRMSE", iterations=1, fold_count=2, verbose=0
        )
        return [model.evals_result_ for model in models], folds.to_dict()

    expected = results(lambda frame: frame)
    request.getfixturevalue("client")
    assert results(lambda frame: dd.from_pandas(frame, npartitions=5)) == expected


def test_ndcg_matches_scikit_learn_with_group_weights():
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(1200, 3)), np.repeat(np.arange(60), 20)
    y = np.clip(X[:, 0] + X[:, 1] + rng.normal(size=1200) + 1, 0, 4).round()
    pool = zb.Pool(X, y, group_id=group.astype(str), group_weight=group % 3 + 1)
    model = zb.ZarrBoostRanker(iterations=60, verbose=0).fit(pool)
    scores = model.predict(X).reshape(60, 20)
    for metric, gains in ("NDCG:top=5", y), ("NDCG:top=5;type=Exp", 2**y - 1):
        expected = metrics.ndcg_score(gains.reshape(60, 20), scores, k=5, sample_weight=np.arange(60) % 3 + 1)
        assert model.eval_metrics(pool, metric)[metric][-1] == pytest.approx(expected, abs=1e-6)
    assert model.score(X, y, group) > 0.9


@pytest.mark.parametrize("per_pass", [7, 10**6])
def test_groups_must_be_contiguous(per_pass, monkeypatch):
    monkeypatch.setattr(groups, "_GROUPS_PER_PASS", per_pass)
    frame, group = table("MultiClass"), np.arange(3000) // 100
    group[-1] = 4
    with pytest.raises(zb.InputError, match="contiguous.* row 400 comes again at row 2999"):
        estimator("LambdaMart").fit(frame, "y", group_id=group)


@pytest.mark.parametrize(
    ("loss", "params", "message"),
    [
        ("Poisson", {}, "none negative"),
        ("CrossEntropy", {}, "from 0 to 1"),
        ("QueryRMSE", {}, "needs groups"),
        ("Huber", {}, "delta"),
        ("Quantile:alpha=1.5", {}, "alpha must be"),
        ("RMSE", {"eval_metric": "AUC"}, "AUC cannot score"),
        ("RMSE", {"custom_metric": "WKappa"}, "'WKappa' is not supported"),
        ("RMSE", {"monotone_constraints": {"a": 1}}, "a category has no order"),
        ("RMSE", {"monotone_constraints": [2]}, "monotone_constraints must be"),
    ],
)
def test_refusals(loss, params, message):
    with pytest.raises(zb.InputError, match=message):
        fitted(loss, table(categories=True), **params)


def test_early_stopping_picks_the_same_tree_on_a_cluster(request):
    def stopped(wrap):
        held_out = table("Logloss", 400, seed=1)
        model = estimator("Logloss", iterations=60, learning_rate=0.9, eval_metric="AUC", early_stopping_rounds=4)
        model.fit(table("Logloss", 600), "y", sample_weight="w", eval_set=[held_out[:20], wrap(held_out)])
        return model.tree_count_, model.evals_result_["validation_1"]

    count, scores = stopped(lambda frame: frame)
    assert count == np.argmax(scores["AUC"]) + 1 == len(scores["AUC"]) - 4
    request.getfixturevalue("client")
    assert stopped(
        lambda frame: dd.concat([dd.from_pandas(frame[a:b], npartitions=1) for a, b in ((0, 0), (0, 3), (3, 400))])
    ) == (count, scores)


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from([-1, 0, 1]), min_size=5, max_size=5),
    st.sampled_from(["RMSE", "Logloss", "MAE"]),
    st.integers(0, 9),
)
def test_predictions_are_monotone_in_each_constrained_feature(directions, loss, seed):
    frame = table(loss, 1500, seed, categories=True)
    model = fitted(loss, frame, monotone_constraints=directions, iterations=25, depth=6)
    grid = np.linspace(-3, 3, 40)
    rows = features(frame).loc[np.repeat(np.arange(30), len(grid))]
    for feature, direction in enumerate(directions):
        steps = np.diff(raw(model, rows.assign(**{f"f{feature}": np.tile(grid, 30)})).reshape(30, -1))
        assert (steps * direction >= 0).all()


def test_a_true_constraint_costs_nothing_and_a_false_one_does_not_stall():
    frame, held_out = table(), table(seed=1)
    free, true, false = (
        fitted("RMSE", frame, iterations=60, monotone_constraints=own).score(features(held_out), held_out["y"])
        for own in (None, "f0:1", {"f0": -1})
    )
    assert true > free - 0.01 and false > 0.35
