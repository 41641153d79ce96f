"""CatBoost's models in zarrboost, and zarrboost's in CatBoost."""

import functools
import json

import catboost
import catboost.utils
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import zarrboost as zb
from support import LOSSES, estimator, features, fitted, raw, real_table, table
from zarrboost.apply.forest import forest_of

CATEGORIES = ["a", "b", "c"]
SETTINGS = {
    "RMSE": {"nan_mode": "Max", "ignored_features": ["f5"]},
    "Logloss": {"class_weights": [1, 2.5]},
    "MultiClass": {
        "model_size_reg": 0,
        "auto_class_weights": "Balanced",
        "simple_ctr": ["Borders", "Buckets", "Counter"],
    },
}


def with_unseen_levels(loss):
    frame = table(loss, 700, seed=1, categories=True)
    frame.loc[::9, CATEGORIES] = "unseen"
    return frame


def their_pool(frame):
    X = features(frame)
    return catboost.Pool(
        X, frame["y"], weight=frame["w"], cat_features=[name for name in X if X[name].dtype.kind not in "iuf"]
    )


def train_catboost(frame, **params):
    model = catboost.CatBoost(
        {"iterations": 40, "depth": 5, "max_ctr_complexity": 4, "verbose": 0, "allow_writing_files": False} | params
    )
    return model.fit(their_pool(frame))


@functools.cache
def their_model(loss):
    return train_catboost(table(loss, categories=True), loss_function=loss, learning_rate=0.3, **SETTINGS[loss])


def imported(theirs, folder, format="cbm"):
    theirs.save_model(str(folder / f"model.{format}"), format=format)
    return zb.load_model(folder / f"model.{format}")


def assert_agree(ours, theirs, frame, tolerance):
    pool, own_pool = their_pool(frame), zb.Pool(features(frame), frame["y"], weight=frame["w"])
    assert_allclose(raw(ours, frame), theirs.predict(pool, "RawFormulaVal"), rtol=0, atol=tolerance)
    assert_allclose(ours.feature_importances_, theirs.get_feature_importance(), rtol=0, atol=1e-6)
    for kind in "PredictionValuesChange", "LossFunctionChange", "ShapValues":
        expected = theirs.get_feature_importance(pool, kind)
        assert_allclose(ours.get_feature_importance(own_pool, kind), expected, rtol=0, atol=1e-6, err_msg=kind)


@pytest.mark.parametrize("format", ["json", "cbm"])
@pytest.mark.parametrize("loss", LOSSES)
def test_import(loss, format, tmp_path):
    theirs, frame = their_model(loss), with_unseen_levels(loss)
    ours = imported(theirs, tmp_path, format)
    assert any(tensor.splits for tensor in ours._model.tables) and any(
        len(own.categories) > 1 for own in ours._model.tables
    )
    assert_agree(ours, theirs, frame, 1e-9)
    assert_array_equal(ours.calc_leaf_indexes(frame, 3, 9), theirs.calc_leaf_indexes(their_pool(frame), 3, 9))
    for start, end in (0, 7), (5, 40), (5, 11):
        expected = theirs.predict(their_pool(frame), "RawFormulaVal", start, end)
        assert_allclose(ours.predict(frame, "RawFormulaVal", start, end), expected, atol=1e-9)
    for name in "again.zbm", "again.json":
        ours.save_model(tmp_path / name)
        assert_array_equal(raw(zb.load_model(tmp_path / name), frame), raw(ours, frame))


@pytest.mark.parametrize("format", ["json", "cbm"])
@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("adult", "Logloss"),
        ("amazon", "Logloss"),
        ("flights", "RMSE"),
        ("california", "RMSE"),
        ("letter", "MultiClass"),
    ],
)
def test_import_on_real_tables(name, loss, format, tmp_path):
    train, test = (
        part.sample(min(len(part), size), random_state=0)
        .rename(columns={"target": "y"})
        .assign(w=lambda own: 1 + np.arange(len(own)) % 3)
        for part, size in zip(real_table(name), (8000, 500))
    )
    theirs = train_catboost(
        train, loss_function=loss, iterations=25, **({"class_weights": [3, 1]} if loss == "Logloss" else {})
    )
    assert_agree(imported(theirs, tmp_path, format), theirs, test, 1e-9)


@pytest.mark.parametrize("format", ["json", "cbm"])
@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [3, 7], [0.5, 2.0], ["c", "a", "b"], [5, 1, 9]], ids=str
)
def test_classes_travel_both_ways(labels, format, tmp_path):
    frame = table("MultiClass")
    X, y = features(frame).to_numpy(), np.array(labels)[frame["y"] % len(labels)]
    theirs = catboost.CatBoostClassifier(5, verbose=0, allow_writing_files=False).fit(X, y)
    assert imported(theirs, tmp_path, format).predict(X).tolist() == theirs.predict(X).ravel().tolist()
    ours = zb.ZarrBoostClassifier(iterations=5, verbose=0).fit(X, y)
    ours.save_model(tmp_path / "ours.json")
    back = catboost.CatBoostClassifier().load_model(str(tmp_path / "ours.json"), "json")
    assert back.predict(X).ravel().tolist() == ours.predict(X).tolist()


def test_scale_bias_depth_zero_and_many_borders(tmp_path):
    frame = table()[["f0", "y", "w"]]
    theirs = train_catboost(frame, iterations=400, border_count=1000, random_strength=50)
    theirs.set_scale_and_bias(0.5, [3.0])
    ours = imported(theirs, tmp_path, "json")
    assert len(forest_of(ours._model).binarizer.numbers) > 1
    assert_allclose(ours.predict(frame), theirs.predict(features(frame)), atol=1e-9)
    assert_allclose(ours.get_feature_importance(frame, "ShapValues").sum(axis=1), ours.predict(frame), atol=1e-9)
    stumps = train_catboost(frame, depth=0)
    assert_allclose(imported(stumps, tmp_path).predict(frame), stumps.predict(features(frame)), atol=1e-9)


def test_mean_statistics_from_cbm(tmp_path):
    frame = table(categories=True)
    theirs = train_catboost(frame, simple_ctr="BinarizedTargetMeanValue:TargetBorderCount=5")
    assert_allclose(imported(theirs, tmp_path).predict(frame), theirs.predict(their_pool(frame)), atol=1e-9)


def test_a_file_with_only_what_prediction_needs(tmp_path):
    frame, path = with_unseen_levels("RMSE"), tmp_path / "model.json"
    expected = imported(their_model("RMSE"), tmp_path, "json").predict(frame)
    document = json.loads(path.read_text())
    del document["model_info"]
    for tree in document["oblivious_trees"]:
        del tree["leaf_weights"]
    path.write_text(json.dumps(document))
    ours, theirs = zb.load_model(path), catboost.CatBoost().load_model(str(path), "json")
    assert_array_equal(ours.predict(frame), expected)
    shap = ours.get_feature_importance(zb.Pool(frame, "y", weight="w"), "ShapValues")
    assert_allclose(shap[:, -1], theirs.get_feature_importance(their_pool(frame), "ShapValues")[:, -1], atol=1e-6)
    with pytest.raises(zb.InputError, match="no leaf weights"):
        ours.get_feature_importance()


def test_interactions_of_numeric_features(tmp_path):
    theirs = train_catboost(table())
    assert_allclose(
        imported(theirs, tmp_path).get_feature_importance(type="Interaction"),
        theirs.get_feature_importance(type="Interaction"),
    )


@pytest.mark.parametrize("categories", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_export(loss, categories, tmp_path):
    frame = with_unseen_levels(loss) if categories else table(loss, seed=1)
    weights = {} if loss == "RMSE" else {"auto_class_weights": "Balanced"}
    ours = fitted(loss, table(loss, categories=categories), iterations=40, nan_mode="Max", model_size_reg=0, **weights)
    assert any(tensor.splits for tensor in ours._model.tables) == categories
    ours.save_model(tmp_path / "model.json")
    assert_agree(ours, catboost.CatBoost().load_model(str(tmp_path / "model.json"), "json"), frame, 1e-9)


@pytest.mark.parametrize("format", ["cbm", "json"])
@pytest.mark.parametrize("classes", [[0, 1], [2, 7], ["no", "yes"], ["a", "b", "c"]], ids=str)
def test_catboost_judges_an_exported_classifier(classes, format, tmp_path):
    X = features(frame := table())
    y = np.array(classes)[np.digitize(frame["y"], [0, 1][: len(classes) - 1])]
    ours = zb.ZarrBoostClassifier(iterations=5, verbose=0).fit(X, y)
    ours.save_model(tmp_path / f"ours.{format}")
    theirs = catboost.CatBoostClassifier().load_model(str(tmp_path / f"ours.{format}"), format)
    expected = metrics.confusion_matrix(y, ours.predict(X))
    assert_array_equal(catboost.utils.get_confusion_matrix(theirs, catboost.Pool(X, y)), expected)
    if len(classes) == 2:
        area = metrics.auc(*catboost.utils.get_roc_curve(theirs, catboost.Pool(X, y))[:2])
        assert area == pytest.approx(metrics.roc_auc_score(y, ours.predict_proba(X)[:, 1]), abs=1e-3)


def test_catboost_scores_an_export_on_probabilities(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where it leaves a folder
    X, y = features(frame := table()), 1 / (1 + np.exp(-frame["y"]))
    ours = estimator("CrossEntropy").fit(X, y)
    ours.save_model(path := str(tmp_path / "ours.cbm"))
    theirs = catboost.CatBoostClassifier().load_model(path)
    [curve] = theirs.eval_metrics(catboost.Pool(X, y), "CrossEntropy").values()
    assert_allclose(curve, ours.evals_result_["learn"]["CrossEntropy"], rtol=1e-6)
    assert_array_equal(zb.load_model(path).predict(X), ours.predict(X), strict=True)


@pytest.mark.parametrize("n_features", [1, 6])
def test_features_without_names_have_none_in_catboost(n_features, tmp_path):
    named = features(frame := table()).iloc[:, :n_features]
    ours = estimator().fit(X := named.to_numpy(), frame["y"])
    ours.save_model(path := str(tmp_path / "ours.cbm"))
    theirs = catboost.CatBoostRegressor().load_model(path)
    assert_allclose(theirs.predict(named), ours.predict(X), atol=1e-9)
    more = catboost.CatBoostRegressor(iterations=2, verbose=0, allow_writing_files=False)
    assert more.fit(X, frame["y"], init_model=theirs).tree_count_ == ours.tree_count_ + 2
    assert zb.load_model(path)._model.schema == ours._model.schema


def test_export_of_many_classes_and_an_ignored_text_column(tmp_path):
    frame = table(categories=True).assign(y=lambda own: own["b"].str[2:].astype(int) % 20, id="text")
    ours = estimator("MultiClass", ignored_features=["id"]).fit(frame, "y", sample_weight="w")
    ours.save_model(tmp_path / "model", format="json")
    theirs = catboost.CatBoostClassifier().load_model(str(tmp_path / "model"), "json")
    assert_allclose(theirs.predict_proba(features(frame)), ours.predict_proba(frame), atol=1e-9)


def test_what_cannot_be_represented_is_refused_by_name(tmp_path):
    frame = table("Logloss", 300)
    for kind, column in (
        ("text", np.where(frame["y"], "good fine day", "bad poor night")),
        ("embedding", list(np.eye(3)[frame["y"]] + np.random.default_rng(0).random((300, 3)))),
    ):
        theirs = catboost.CatBoostClassifier(2, verbose=0, allow_writing_files=False)
        theirs.fit(frame[["f0"]].assign(other=column), frame["y"], **{f"{kind}_features": ["other"]})
        with pytest.raises(zb.InputError, match=f"{kind} features"):
            imported(theirs, tmp_path)


@pytest.mark.parametrize("format", ["json", "cbm"])
def test_truncated_and_corrupted_files_never_crash(format, tmp_path):
    frame, path = table(n_rows=300, categories=True), tmp_path / f"model.{format}"
    imported(train_catboost(frame, iterations=6), tmp_path, format)
    sound, rng = path.read_bytes(), np.random.default_rng(0)
    for size in rng.integers(len(sound) - 8, size=50):
        path.write_bytes(sound[:size])
        with pytest.raises(zb.InputError):
            zb.load_model(path)
    outcomes = set()
    for _ in range(300):
        damaged = np.frombuffer(sound, np.uint8).copy()
        damaged[rng.integers(len(sound), size=3)] = rng.integers(256, size=3)
        path.write_bytes(damaged.tobytes())
        try:
            outcomes.add(raw(zb.load_model(path), frame).shape)
        except zb.InputError:
            outcomes.add("refused")
    assert "refused" in outcomes and outcomes <= {"refused", (300,)}


class OwnLogloss:
    def calc_ders_multi(self, scores, labels, weight):
        shares = 1 / (1 + np.exp(-np.asarray(scores)))
        return weight * (labels - shares), -weight * shares * (1 - shares)


@pytest.mark.parametrize("format_", ["cbm", "json"])
def test_a_loss_that_catboost_lacks_keeps_its_link(format_, tmp_path):
    frame, path = table(n_rows=200), str(tmp_path / f"model.{format_}")
    X, flags = features(frame), (frame[["f0", "f2"]] > 0).astype(int)
    gamma = estimator("Gamma").fit(X, np.exp(frame["y"]))
    labels = estimator("MultiLogloss", loss_function=OwnLogloss(), iterations=3).fit(X, flags)
    for model, kind, method in (
        (gamma, catboost.CatBoostRegressor, "predict"),
        (labels, catboost.CatBoostClassifier, "predict_proba"),
    ):
        model.save_model(path)
        theirs, back = kind().load_model(path, format_), zb.load_model(path)
        assert_allclose(getattr(theirs, method)(X), getattr(model, method)(X))
        assert_allclose(theirs.predict(X), model.predict(X))
        assert back._model.loss == model._model.loss
