"""The calls that CatBoost's scripts make."""

import io
import pickle

import catboost
import catboost.utils
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import zarrboost as zb
from support import Watcher, estimator, features, raw, table
from zarrboost import metrics, utils

FRAME = table("Logloss", 600, categories=True)
X, Y = features(FRAME), FRAME["y"]


def test_the_pools_accessors():
    pool = zb.Pool(X, Y, weight=FRAME["w"].to_numpy(), filters=[("f0", ">", 0)])
    kept = FRAME[FRAME["f0"] > 0]
    assert (pool.shape, pool.get_feature_names(), pool.get_cat_feature_indices()) == (
        (len(kept), 9),
        list(X),
        [6, 7, 8],
    )
    part = pickle.loads(pickle.dumps(pool.slice([5, 2])))
    assert (part.get_label().tolist(), part.get_weight().tolist()) == tuple(
        kept[name].iloc[[5, 2]].tolist() for name in "yw"
    )
    assert (
        zb.Pool([[1, "a"], [2, "b"]], [0, 1]).slice(range(1, 2)).data == [[2, "b"]] and zb.Pool(X).get_label() is None
    )


@pytest.mark.parametrize("header", [False, True])
def test_a_column_description(header, tmp_path):
    frame = FRAME[["y", "f0", "f3", "f4", "w", "f2"]].assign(f4=FRAME["f4"].astype(int))
    frame.to_csv(tmp_path / "rows.tsv", sep="\t", header=header, index=False)
    roles = {"label": 0, "cat_features": [3], "weight": 4, "auxiliary_columns": 2, "feature_names": {1: "first"}}
    (
        utils.create_cd(**roles, output_path=tmp_path / "ours.cd"),
        catboost.utils.create_cd(**roles, output_path=tmp_path / "theirs.cd"),
    )
    assert (tmp_path / "ours.cd").read_text() == (tmp_path / "theirs.cd").read_text()
    pool = zb.Pool(tmp_path / "rows.tsv", column_description=tmp_path / "ours.cd", delimiter="\t", has_header=header)
    assert pool.get_feature_names() == ["first", *(["f4", "f2"] if header else ["1", "2"])]
    array = frame[["f0", "f4", "f2"]].to_numpy()
    expected = estimator("Logloss").fit(array, frame["y"], [1], sample_weight=frame["w"])
    assert_array_equal(raw(estimator("Logloss").fit(pool), array), raw(expected, array))
    (tmp_path / "ours.cd").write_text("0\tLabel\n1\tText\n")
    with pytest.raises(zb.InputError, match="'1 Text'"):
        zb.Pool(tmp_path / "rows.tsv", column_description=tmp_path / "ours.cd")


def test_one_flat_row(tmp_path):
    model, row = estimator("Logloss").fit(X, Y), X.iloc[4]
    for given in row, row.tolist(), tuple(row), row.to_dict(), row[::-1], pd.Series(row.tolist()):
        assert model.predict(data=given) == model.predict(X)[4]
        assert_array_equal(model.predict_proba(given), model.predict_proba(X)[4], strict=True)
    with pytest.raises(zb.InputError, match="two dimensions"):
        model.predict(row.to_numpy())
    texts = estimator("Logloss").fit(X[["a", "b"]], Y)
    assert texts.predict(["a1", "bé2"]) in (0, 1) and len(texts.predict(X[:3].to_dict("list"))) == 3
    X.to_csv(file := str(tmp_path / "rows.csv"))
    X.to_csv(other := str(tmp_path / "other.csv"))
    assert len(texts.predict([file, other])) == 1200
    with pytest.raises(FileNotFoundError):
        texts.predict([file, "misspelt.csv"])


def test_snapshots_are_checkpoints(tmp_path):
    model, watcher = estimator("Logloss", train_dir=tmp_path, snapshot_interval=600), Watcher()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, save_snapshot=True, snapshot_file="run.bkp", callbacks=[Watcher(5)])
    assert len(list(tmp_path.glob("run.bkp/*.zbc"))) == 1
    model.set_params(save_snapshot=True, snapshot_file="run.bkp").fit(X, Y, callbacks=[watcher], verbose_eval=False)
    assert watcher.seen == [5, 6, 7, 8]


def test_the_plain_class_and_small_methods(capsys):
    model = zb.ZarrBoost(
        {"iterations": 8, "loss_function": metrics.Logloss(), "custom_loss": [metrics.AUC()]}, random_seed=3
    )
    model = clone(model).fit(X, Y, metric_period=4)
    assert [line[:8] for line in capsys.readouterr().err.splitlines() if "Tree" in line] == ["Tree 4/8", "Tree 8/8"]
    assert_array_equal(model.predict(X), raw(model, X))
    assert_allclose(model.predict_log_proba(X), np.log(model.predict_proba(X)))
    assert model.random_seed_ == 3 and "'iterations': 8" in repr(model)
    for start, end in (0, 3), (2, 5):
        (part := model.copy()).shrink(end, start)
        assert_array_equal(pickle.loads(pickle.dumps(part)).predict(X), model.predict(X, None, start, end))
    assert metrics.Quantile(alpha=0.9) == "Quantile:alpha=0.9" and model.tree_count_ == 8


def test_metrics_as_objects():
    loss = metrics.Lq(q=4).set_hints(skip_train=True)
    assert (loss.q, metrics.Quantile().alpha, loss.params_with_defaults()["q"]["is_mandatory"]) == (4, 0.5, True)
    assert loss.eval([1, 2], [1, 4]) == pytest.approx([8]) and "Lq" in metrics.__all__
    model = pickle.loads(pickle.dumps(estimator(loss_function=loss).fit(X, Y)))
    assert list(model.best_score_["learn"]) == ["Lq:q=4"]
    assert_array_equal(model.get_feature_importance(type=zb.EFstrType.FeatureImportance), model.feature_importances_)
    assert zb.ZarrBoost(iterations=1, verbose=0).fit(X, Y).get_all_params()["loss_function"] == "RMSE"


def test_keywords_about_threads_and_logs():
    model = estimator("Logloss").fit(X, Y, verbose=4, log_cout=(log := io.StringIO()), log_cerr=io.StringIO())
    assert "Tree 4/8" in log.getvalue()
    assert_array_equal(model.predict_proba(data=X, thread_count=1, verbose=False), model.predict_proba(X))
    assert (
        len(list(model.staged_predict(data=X, thread_count=-1))) == 8 and model.thread_count == estimator().thread_count
    )
    with pytest.raises(zb.InputError, match="thread_count"):
        model.get_feature_importance(X, thread_count="many")
    assert len(zb.cv(dtrain=zb.Pool(X, Y), num_boost_round=2, verbose=0)) == 2
    how = zb.EFeaturesSelectionAlgorithm.RecursiveByShapValues, 1, zb.EShapCalcType.Regular
    assert len(model.select_features(X, Y, None, "0-5", 2, *how)["eliminated_features"]) == 4


def test_class_names_set_the_order():
    labels = np.array(["good", "bad"])[Y]
    model = estimator("Logloss", class_names=("good", "bad")).fit(X, labels)
    assert model.classes_.tolist() == ["good", "bad"]
    assert_array_equal(raw(model, X), raw(estimator("Logloss").fit(X, Y), X))
    assert estimator("MultiClass", classes_count=4).fit(X, Y).predict_proba(X).shape == (600, 4)
    with pytest.raises(zb.InputError, match="each of 'bad', 'good'"):
        estimator("Logloss", class_names=["good", "poor"]).fit(X, labels)


def test_utils_beside_catboosts(tmp_path):
    theirs = catboost.CatBoostClassifier(iterations=8, learning_rate=0.3, verbose=0, allow_writing_files=False)
    theirs.fit(pool := catboost.Pool(X, Y, ["a", "b", "c"])).save_model(str(tmp_path / "model.cbm"))
    model = zb.load_model(tmp_path / "model.cbm")
    curve, their_curve = utils.get_roc_curve(model, zb.Pool(X, Y)), catboost.utils.get_roc_curve(theirs, pool)
    assert np.trapezoid(curve[1], curve[0]) == pytest.approx(np.trapezoid(their_curve[1], their_curve[0]))
    for rate in {"FPR": 0.1}, {"FNR": 0.05}, {}:
        expected = catboost.utils.select_threshold(theirs, pool, **rate)
        assert utils.select_threshold(model, zb.Pool(X, Y), **rate) == pytest.approx(expected, abs=0.02)
    assert_array_equal(utils.get_fnr_curve(curve=curve), [curve[2], 1 - curve[1]])
    assert_array_equal(utils.get_fpr_curve(model, zb.Pool(X, Y)), [curve[2], curve[0]])
    assert_array_equal(
        utils.get_confusion_matrix(model, zb.Pool(X, Y)), catboost.utils.get_confusion_matrix(theirs, pool)
    )
    labels, scores = np.c_[Y, FRAME["f0"] > 0], X[["f0", "f2"]].to_numpy()
    for name in "Accuracy", "Accuracy:type=PerClass", "HammingLoss", "F1", "MultiLogloss", "MultiRMSE":
        assert utils.eval_metric(labels, scores, name) == pytest.approx(
            catboost.utils.eval_metric(labels, scores, name)
        )


def test_a_pool_names_the_keyword_that_was_meant():
    with pytest.raises(TypeError, match="'cat_feature' is unknown.*'cat_features'"):
        zb.Pool(X, Y, cat_feature=["a"])


def test_what_we_lack_is_refused_with_the_nearest():
    for call in (
        lambda: zb.ZarrBoostRegressor(langevin=True),
        lambda: estimator().fit(X, Y, text_features=["a"]),
        lambda: zb.Pool(X, Y, pairs=[(0, 1)]),
        lambda: zb.cv(zb.Pool(X, Y), {"first_feature_use_penalties": [1]}),
    ):
        with pytest.raises(zb.InputError, match="not supported. The nearest is"):
            call()


def test_the_auc_of_each_class():
    frame = table("MultiClass", 600)
    model, pool = estimator("MultiClass").fit(features(frame), frame["y"]), zb.Pool(features(frame), frame["y"])
    shares, found = model.predict_proba(features(frame)), model.eval_metrics(pool, "AUC:type=OneVsAll")
    expected = {f"AUC:class={at}": roc_auc_score(frame["y"] == at, shares[:, at]) for at in range(4)}
    expected["AUC:type=OneVsAll"] = np.mean(list(expected.values()))
    assert {name: curve[-1] for name, curve in found.items()} == pytest.approx(expected)


@pytest.mark.parametrize("n_rows", [500, 100_000])
def test_ranking_auc_is_catboosts_however_the_rows_are_divided(n_rows):
    frame = table(n_rows=n_rows).assign(y=lambda frame: frame["y"].round().clip(-3, 3) / 5).sort_values("y")
    model, name = estimator(iterations=20, depth=8).fit(frame, "y", sample_weight="w"), "AUC:type=Ranking"
    scores = raw(model, frame)
    expected = catboost.utils.eval_metric(frame["y"], scores, f"{name};use_weights=true", weight=frame["w"])
    [whole] = utils.eval_metric(frame["y"], scores, name, weight=frame["w"])
    assert [whole] == pytest.approx(expected, abs=1e-6) and 0.8 < whole < 1
    in_parts = zb.Pool(dd.from_pandas(frame, npartitions=7, sort=False), "y", weight="w")
    assert model.eval_metrics(in_parts, name, eval_period=20)[name][-1] == pytest.approx(whole, abs=1e-12)


def test_ranking_auc_picks_the_best_tree_and_needs_a_few_grades():
    frame, name = table(), "AUC:type=Ranking"
    grades = frame["y"].round().clip(0, 3)
    model = estimator(eval_metric=name, eval_fraction=0.3).fit(features(frame), grades)
    assert model.best_score_["validation"][name] == max(model.evals_result_["validation"][name]) > 0.8
    assert np.isnan(utils.eval_metric([1, 1], [0.2, 0.4], name))
    with pytest.raises(zb.InputError, match="at most 64 different labels. Round them"):
        utils.eval_metric(frame["y"], frame["f0"], name)


def test_auc_with_costs_and_hints():
    labels, scores = FRAME["a"].str[1:].astype(int) % 3, X[["f0", "f2", "f3"]].to_numpy(np.float64)
    name = "AUC:type=Mu;misclass_cost_matrix=0/3/1/1/0/2/5/1/0;hints=skip_train~false"
    assert utils.eval_metric(labels, scores, name) == pytest.approx(catboost.utils.eval_metric(labels, scores, name))
    with pytest.raises(zb.InputError, match="its 2 classes"):
        utils.eval_metric(labels, scores, "AUC:misclass_cost_matrix=0/1/2/0")


def test_one_hot_splits_of_many_levels():
    assert_array_equal(*(raw(estimator(one_hot_max_size=size).fit(X, Y), X) for size in (40, 300)))
    with pytest.raises(zb.InputError, match="'b' has more"):
        estimator(one_hot_max_size=300).fit(X.assign(b=X.index.astype(str)), Y)


def test_any_shap_calc_type_gives_the_regular_values():
    model = estimator().fit(X, Y)
    expected = model.get_feature_importance(X, "ShapValues")
    assert_array_equal(model.get_feature_importance(X, "ShapValues", shap_calc_type="Approximate"), expected)
    with pytest.raises(zb.errors.ParameterError, match="shap_calc_type.*Regular"):
        model.get_feature_importance(X, "ShapValues", shap_calc_type="Quick")
