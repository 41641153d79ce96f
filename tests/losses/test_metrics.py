"""Each metric is scikit-learn's on the model's own predictions, and an undefined one decides nothing."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import huber
from sklearn import metrics

import zarrboost as zb
from support import estimator, features, table, warns
from zarrboost.engine.current import current_executor
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folds import Dealing


def up_to_constant(power):
    """Ours are the negative log-likelihoods: half the deviance, plus their value for a perfect prediction."""

    def metric(y, predicted, sample_weight):
        perfect = y - y * np.log(y) if power == 1 else y ** (2 - power) / (2 - power) - y ** (2 - power) / (1 - power)
        deviance = metrics.mean_tweedie_deviance(y, predicted, sample_weight=sample_weight, power=power)
        return deviance / 2 + np.average(perfect, weights=sample_weight)

    return metric


OF_NUMBERS = {
    "RMSE": metrics.root_mean_squared_error,
    "MAE": metrics.mean_absolute_error,
    "R2": metrics.r2_score,
    "MAPE": metrics.mean_absolute_percentage_error,
    "Quantile:alpha=0.8": lambda *pair, sample_weight: metrics.mean_pinball_loss(
        *pair, sample_weight=sample_weight, alpha=0.8
    ),
    "Huber:delta=1": lambda y, predicted, sample_weight: np.average(huber(1, y - predicted), weights=sample_weight),
    "Poisson": up_to_constant(1),
    "Tweedie:variance_power=1.5": up_to_constant(1.5),
}
OF_CLASSES = {
    "Accuracy": metrics.accuracy_score,
    "TotalF1": lambda *pair, sample_weight: metrics.f1_score(*pair, sample_weight=sample_weight, average="weighted"),
    "Precision": metrics.precision_score,
    "Recall": metrics.recall_score,
    "F1": metrics.f1_score,
}


def unweighted(name):
    return name + (";" if ":" in name else ":") + "use_weights=false"


def assert_like_scikit_learn(loss, frame, expected, class_weights=None):
    """`expected` gives the metrics of a model by name, for some weights."""
    names = list(expected(None, None, None))
    model = estimator(
        loss, custom_metric=names + list(map(unweighted, names)), use_best_model=False, class_weights=class_weights
    )
    held_out = frame[2000:]
    model.fit(frame[:2000], "y", sample_weight="w", eval_set=held_out)
    weight = held_out["w"] * (np.take(class_weights, held_out["y"]) if class_weights else 1)
    for spell, weights in (str, weight), (unweighted, 1.0 * (weight > 0)):
        afterwards = model.eval_metrics(zb.Pool(held_out, "y", weight="w"), list(map(spell, names)))
        for name, value in expected(model, held_out, weights).items():
            during = model.evals_result_["validation"][spell(name)][-1]
            assert [during, afterwards[spell(name)][-1]] == pytest.approx([value()] * 2, rel=1e-5), spell(name)


def of_predictions(functions):
    return lambda model, rows, weights: {
        name: lambda function=function: function(rows["y"], model.predict(rows), sample_weight=weights)
        for name, function in functions.items()
    }


@pytest.mark.parametrize("loss", [name for name in OF_NUMBERS if name not in ("R2", "MAPE")])
def test_metrics_of_numbers(loss):
    frame = table()
    assert_like_scikit_learn(loss, frame.assign(y=np.exp(frame["y"] / 4) + 1), of_predictions(OF_NUMBERS))


@pytest.mark.parametrize("loss", ["Logloss", "CrossEntropy", "MultiClass"])
def test_metrics_of_classes(loss):
    several = loss == "MultiClass"

    def expected(model, rows, weights):
        of_classes = of_predictions(dict([*OF_CLASSES.items()][: 2 if several else None]))(model, rows, weights)
        of_classes[loss] = lambda: metrics.log_loss(rows["y"], model.predict_proba(rows), sample_weight=weights)
        if not several:
            of_classes["AUC"] = lambda: metrics.roc_auc_score(
                rows["y"], model.predict_proba(rows)[:, 1], sample_weight=weights
            )
        return of_classes

    class_weights = {"Logloss": [1, 4], "MultiClass": [1, 2, 3, 4]}.get(loss)
    assert_like_scikit_learn(loss, table("MultiClass" if several else "Logloss"), expected, class_weights)


@pytest.mark.parametrize(
    ("loss", "label", "metric"),
    [
        ("MultiQuantile:alpha=0.1,0.9", "y", "MultiRMSE"),
        ("MultiRMSE", ["y", "f0"], "MultiQuantile:alpha=0.1,0.9"),
        ("RMSE", "y", "MultiQuantile:alpha=0.1,0.9"),
        ("RMSE", "y", "RMSE:use_weights=never"),
    ],
)
def test_a_metric_that_does_not_fit_is_refused(loss, label, metric):
    with pytest.raises(zb.InputError, match="cannot score|true, false or rows"):
        estimator(loss, eval_metric=metric).fit(table(), label)


def test_r2_of_a_constant_label():
    frame = table()
    pool = zb.Pool(features(frame), np.full(3000, 0.7), weight=frame["w"])
    assert estimator().fit(features(frame), frame["y"]).eval_metrics(pool, "R2")["R2"][-1] == 0


@pytest.mark.parametrize("patience", [None, 2])
@pytest.mark.parametrize(
    ("metric", "message"),
    [("AUC", "undefined"), ("PRAUC", "undefined"), ("Recall", "is 0 on the eval set"), ("F1", "is 0 on the eval set")],
)
def test_a_metric_that_says_nothing_keeps_all_trees(metric, message, patience):
    frame = table("Logloss")
    model = estimator("Logloss", eval_metric=metric, early_stopping_rounds=patience)
    with warns(message):
        model.fit(frame, "y", eval_set=frame[frame["y"] == 0])
    assert (model.tree_count_, model.best_iteration_) == (8, 7)


def test_patience_starts_when_f1_does():
    frame = table().assign(y=lambda rows: rows["y"] > 2.5)
    model = estimator("Logloss", eval_metric="F1", early_stopping_rounds=3, boost_from_average=True, iterations=60)
    model.set_params(learning_rate=0.1).fit(frame, "y", eval_set=frame)
    assert model.evals_result_["validation"]["F1"][:4] == [0] * 4 and model.best_score_["validation"]["F1"] > 0


@pytest.mark.parametrize("loss", ["LambdaMart", "QueryRMSE"])
def test_a_ranker_with_nothing_to_order(loss):
    X, grade, group = features(table()), np.arange(3000) // 750, np.arange(3000) // 10
    with pytest.raises(zb.InputError, match="no group has two different labels"):
        estimator(loss).fit(X, grade, group_id=group)
    model = estimator(loss).fit(X, np.arange(3000) % 3, group_id=group)
    with warns("no group has two different labels"):
        assert np.isnan(model.score(X, grade, group))


def test_the_worst_order_is_never_perfect():
    def score(metric, labels):
        return zb.utils.eval_metric(labels, [3, 2, 1], metric, group_id=[0, 0, 0])[0]

    assert score("NDCG:type=Exp", [2000, 2001, 2002]) == pytest.approx(score("NDCG", [1, 2, 4]))
    assert score("NDCG:type=Exp", [0, 1e-20, 2e-20]) == pytest.approx(score("NDCG", [0, 1, 2]))
    for metric in "NDCG", "NDCG:type=Exp", "QuerySoftMax":
        with pytest.raises(zb.InputError, match="labels of at least 0, but one is -3"):
            score(metric, [-3, -2, -1])
    for metric, labels in ("MAP", [5, 6, 7]), ("MRR", [5, 6, 7]), ("RecallAt:top=1", [-3, -2, -1]):
        with pytest.raises(zb.InputError, match="Give a border"):
            score(metric, labels)
    assert score("MRR:border=6.5", [5, 6, 7]) == pytest.approx(1 / 3)


@pytest.mark.parametrize("more", [{}, {"use_best_model": False}])
def test_the_best_iteration_counts_the_trees_before(more, tmp_path):
    frame, held_out = table(n_rows=500), table(seed=1)
    first = estimator(iterations=5).fit(frame, "y")
    estimator(iterations=60, **more).fit(frame, "y", eval_set=held_out, init_model=first).save_model(tmp_path / "m.zbm")
    model = zb.load_model(tmp_path / "m.zbm")
    at_best = model.predict(held_out, ntree_end=model.best_iteration_ + 1)
    assert metrics.root_mean_squared_error(held_out["y"], at_best) == pytest.approx(
        model.best_score_["validation"]["RMSE"]
    )


def parts_of(frame, dealing):
    dataset = Dataset(zb.Pool(frame, "y"), current_executor(1)).dealt(dealing)
    spans = [dataset.span(start, min(start + 37, dataset.n_rows)) for start in range(0, dataset.n_rows, 37)]
    found = dataset.executor.map("rows", lambda span: [batch.fold_ids // 2 for batch in span.batches()], spans)
    return np.concatenate([parts for of_span in found for parts in of_span])


@pytest.mark.parametrize("scheme", ["hash", "blocks"])
def test_stratified_folds_share_each_class_however_the_table_is_divided(scheme):
    y = np.random.default_rng(0).permutation(np.repeat(["common", "rare", "scarce"], [580, 15, 5]))
    frame, dealing = pd.DataFrame({"row": range(600), "y": y}), Dealing(scheme, 5, stratified=True)
    parts = parts_of(frame, dealing)
    assert pd.crosstab(parts, y).to_numpy().tolist() == [[116, 3, 1]] * 5
    assert (parts_of(dd.from_pandas(frame, npartitions=7), dealing) == parts).all()


def test_cv_stratifies_classes_and_says_when_a_fold_lacks_a_class():
    frame = table().assign(y=np.arange(3000) % 600 == 7)
    params = {"iterations": 2, "verbose": 0, "eval_metric": "AUC", "fold_count": 5}
    assert zb.cv(zb.Pool(frame, "y"), **params)["test-AUC-mean"].notna().all()
    with warns("AUC is undefined"):
        zb.cv(zb.Pool(frame, "y"), stratified=False, **params)
    with warns("stratified has no effect beside group_id"):
        zb.cv(zb.Pool(table("Logloss"), "y", group_id=np.arange(3000) // 5), stratified=True, **params)


@pytest.mark.parametrize("how", [{"type": "TimeSeries"}, {"shuffle": False}], ids=str)
def test_folds_in_order_are_cut_from_the_rows_that_are_kept(how):
    frame = table().assign(day=np.arange(3000), y=lambda rows: rows["y"].where(rows.index % 7 > 0))
    pool = zb.Pool(dd.from_pandas(frame, npartitions=4), "y", filters=[("day", "<", 2000)], missing_label="drop")
    found, expected = (
        zb.cv(rows, iterations=3, verbose=0, **how) for rows in (pool, zb.Pool(frame[:2000].dropna(subset="y"), "y"))
    )
    pd.testing.assert_frame_equal(found, expected)
