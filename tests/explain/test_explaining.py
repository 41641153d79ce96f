"""SHAP values and drift."""

import itertools
import math

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import LOSSES, estimator, features, fitted, raw, real_table, table


@pytest.mark.parametrize("loss", LOSSES)
def test_shap_values_add_up_and_are_lazy(loss):
    frame = table(loss, categories=True)
    model = fitted(loss, frame, depth=7)
    values = model.get_feature_importance(frame, type="ShapValues")
    assert_allclose(values.sum(axis=-1), raw(model, frame), atol=1e-12)
    lazy = model.get_feature_importance(dd.from_pandas(frame, npartitions=3), type="ShapValues")
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), values)


def test_shap_values_equal_enumerating_subsets():
    frame = table()
    model, X = fitted("RMSE", frame, iterations=4, depth=5), features(frame).to_numpy()[:5]

    def worth(tree, row, known, depth, first=0):
        if depth == 0:
            return tree.values[first, 0]
        split, size = tree.splits[depth - 1], 1 << (depth - 1)
        sides = [worth(tree, row, known, depth - 1, first + side * size) for side in (0, 1)]
        if split.feature in known:
            return sides[int(row[split.feature] > split.border)]
        weights = tree.weights[first : first + 2 * size].reshape(2, -1).sum(axis=1)
        return np.average(sides, weights=weights) if weights.any() else 0

    expected = np.zeros((5, 6))
    for (at, row), size in itertools.product(enumerate(X), range(7)):
        for known in itertools.combinations(range(6), size):
            value = sum(worth(tree, row, known, len(tree.splits)) for tree in model._model.trees)
            for feature in range(6):
                others = size - (feature in known)
                expected[at, feature] += (1 if feature in known else -1) * value / (6 * math.comb(5, others))
    assert_allclose(model.get_feature_importance(X, type="ShapValues")[:, :-1], expected, atol=1e-12)


def test_prettified_importances():
    frame = table()
    model = fitted("RMSE", frame)
    listed = model.get_feature_importance(prettified=True)
    assert listed["Feature Id"][0] == "f0" and listed["Importances"].is_monotonic_decreasing
    product = fitted("RMSE", frame.assign(y=(frame["f2"] > 0) & (frame["f4"] > 0)))
    assert product.get_feature_importance(type="Interaction", prettified=True).iloc[0, :2].tolist() == [2, 4]
    assert list(model.get_feature_importance(frame, "ShapValues", True)) == [*model.feature_names_, "expected_value"]


@pytest.mark.slow
def test_results_are_the_same_on_a_cluster(request):
    frame = table("Logloss", categories=True)
    model = fitted("Logloss", frame, class_weights=[1, 3])

    def results(data):
        pool = zb.Pool(data, "y", weight="w")
        return (
            model.leaf_statistics(pool),
            model.get_feature_importance(pool, "LossFunctionChange"),
            model.leaf_drift(pool).score,
        )

    expected = results(frame)
    request.getfixturevalue("client")
    for own, other in zip(results(dd.from_pandas(frame, npartitions=11)), expected):
        assert_array_equal(own, other)


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("format", ["zbm", "json"])
def test_drift(format, reference, tmp_path):
    def rows(seed, n_rows=6000):
        frame = table("Logloss", n_rows, seed, categories=True)
        user = np.random.default_rng(seed).zipf(1.3, n_rows)
        return frame.assign(user=user.astype(str), y=np.where(user % 5 == 0, 1, frame["y"]), w=1)

    fitted("Logloss", rows(0), iterations=60).save_model(tmp_path / f"model.{format}")
    model, before = zb.load_model(tmp_path / f"model.{format}"), features(rows(0)) if reference else None
    fresh = features(rows(1))
    for same in fresh, fresh[:200]:
        assert model.leaf_drift(same, before).score < 0.02
    for name, column in (
        ("f2", fresh["f2"] + 1),
        ("f1", np.nan),
        ("a", "a3"),
        ("user", "new" + fresh["user"]),
        ("c", "x"),
    ):
        drift = model.leaf_drift(fresh.assign(**{name: column}), before)
        assert drift.features.index.tolist() == [name] and 0.25 < drift.score <= 1


def test_weights_of_training_raise_no_alarm_on_rows_without_them():
    frame = table("Logloss").assign(w=lambda own: np.where(own["f0"] > 0, 10, 1))
    model = fitted("Logloss", frame, class_weights=[1, 20])
    fresh = table("Logloss", seed=1).assign(w=lambda own: np.where(own["f0"] > 0, 10, 1))
    for pool in fresh, zb.Pool(fresh, weight="w"), zb.Pool(fresh, "y", weight="w"):
        assert model.leaf_drift(pool).score < 0.02


def test_drift_on_flights():
    train, test = real_table("flights")
    model = estimator(iterations=60, depth=6, learning_rate=0.2).fit(train, "target")
    assert model.leaf_drift(test).score < 0.01
    for name, shift in ("dep_delay", 30), ("distance", 500):
        drift = model.leaf_drift(test.assign(**{name: test[name] + shift}))
        assert drift.features.index[0] == name and drift.score > 0.1
