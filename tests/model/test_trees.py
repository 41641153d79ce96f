"""Everything that takes a model takes trees of any shape."""

import functools
import itertools
import math
from dataclasses import replace

import catboost
import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import LOSSES, features, fitted, raw, table

CATEGORIES = ["a", "b", "c"]


def with_trees(model, change):
    changed = replace(model._model, trees=[change(number, tree) for number, tree in enumerate(model._model.trees)])
    return type(model)()._become(changed)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_symmetric_tree_with_its_nodes_listed_is_the_same_tree(loss, tmp_path):
    frame = table(loss, categories=True)
    model = fitted(loss, frame)
    mixed = with_trees(model, lambda number, tree: tree.expanded() if number % 3 else tree)
    assert [tree.depth for tree in mixed._model.trees] == [len(tree.splits) for tree in model._model.trees]
    for name in "model.zbm", "model.json":
        mixed.save_model(tmp_path / name)
        assert_array_equal(raw(zb.load_model(tmp_path / name), frame), raw(model, frame))
    assert_array_equal(mixed.calc_leaf_indexes(frame, 2, 7), model.calc_leaf_indexes(frame, 2, 7))
    assert_array_equal(mixed.leaf_statistics(features(frame)), model.leaf_statistics(features(frame)))
    for kind in "ShapValues", "LossFunctionChange", "Interaction":
        pool = zb.Pool(frame[:300], "y", weight="w")
        assert_allclose(mixed.get_feature_importance(pool, kind), model.get_feature_importance(pool, kind), atol=1e-12)


@functools.cache
def their_model(loss, policy):
    frame = table(loss, categories=True)
    settings = {"loss_function": loss, "iterations": 12, "grow_policy": policy, "depth": 5, "min_data_in_leaf": 150}
    model = catboost.CatBoost(settings | {"learning_rate": 0.3, "verbose": 0, "allow_writing_files": False})
    return model.fit(features(frame), frame["y"], CATEGORIES, sample_weight=frame["w"])


def imported(theirs, folder):
    theirs.save_model(str(folder / "theirs.json"), "json")
    return zb.load_model(folder / "theirs.json")


@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
@pytest.mark.parametrize("loss", LOSSES)
def test_catboosts_other_trees(loss, policy, tmp_path):
    theirs, X = their_model(loss, policy), features(table(loss, 400, seed=1, categories=True))
    ours, pool = imported(theirs, tmp_path), catboost.Pool(X, cat_features=CATEGORIES)
    assert not any(tree.symmetric for tree in ours._model.trees)
    assert_allclose(raw(ours, X), theirs.predict(X, "RawFormulaVal"), atol=1e-12)
    reread = catboost.CatBoost().load_model(str(tmp_path / "theirs.json"), "json")
    assert_array_equal(ours.calc_leaf_indexes(X), reread.calc_leaf_indexes(pool))
    assert_allclose(ours.feature_importances_, theirs.get_feature_importance(), atol=1e-6)
    # CatBoost's own SHAP values for these trees do not add up to its predictions, so they are no check.
    assert_allclose(ours.get_feature_importance(X, "ShapValues").sum(axis=-1), raw(ours, X), atol=1e-12)
    ours.save_model(tmp_path / "ours.json")
    exported = catboost.CatBoost().load_model(str(tmp_path / "ours.json"), "json")
    assert_allclose(exported.predict(X, "RawFormulaVal"), raw(ours, X), atol=1e-12)


def test_shap_values_equal_enumerated_subsets(tmp_path):
    def worth(tree, sides, row, known, node=0):
        if node < 0:
            return tree.values[~node, 0]
        split, children = tree.splits[node], tree.children[node]
        if split.feature in known:
            return worth(tree, sides, row, known, children[int(row[split.feature] > split.border)])
        return np.average([worth(tree, sides, row, known, child) for child in children], weights=sides[node])

    X, y = features(table()).to_numpy(), table()["y"]
    settings = {
        "iterations": 3,
        "grow_policy": "Lossguide",
        "max_leaves": 20,
        "verbose": 0,
        "allow_writing_files": False,
    }
    model = imported(catboost.CatBoost(settings).fit(X, y), tmp_path)
    trees = [(tree, tree.side_sums(tree.weights)) for tree in model._model.trees]
    subsets = [frozenset(known) for size in range(7) for known in itertools.combinations(range(6), size)]
    for row, found in zip(X[:4], model.get_feature_importance(X[:4], "ShapValues")):
        worths = {known: sum(worth(*tree, row, known) for tree in trees) for known in subsets}
        expected = [
            sum(
                (worths[known | {feature}] - worths[known]) / 6 / math.comb(5, len(known))
                for known in subsets
                if feature not in known
            )
            for feature in range(6)
        ]
        assert_allclose(found[:-1], expected, atol=1e-12)


def test_drift_and_pictures(tmp_path):
    model, new = imported(their_model("RMSE", "Lossguide"), tmp_path), table(seed=1, categories=True)
    reference = table(seed=2, categories=True)
    assert model.leaf_drift(new, reference).score < 0.02
    drift = model.leaf_drift(new.assign(f0=new["f0"] + 1), reference)
    assert drift.features.index.tolist() == ["f0"] and drift.score == pytest.approx(0.35, abs=0.1)
    matplotlib.use("agg")
    tree, figure = model._model.trees[0], model.plot_tree(0, new)
    assert len(figure.axes[0].patches) == 2 * len(tree.splits) and figure.axes[0].texts
    assert [bar.get_height() for bar in figure.axes[2].patches] == pytest.approx(tree.weights / tree.weights.sum())
    assert f"of depth {max(tree.depth for tree in model._model.trees)}" in repr(model.summary())


@pytest.mark.parametrize(
    "children",
    [
        [[0, -1], [-2, -3]],
        [[1, -1], [1, -2]],
        [[1, -1], [-2, -4]],
        [[1, -1], [-1, -2]],
        [[-1, -2], [1, -3]],
        [[2, -1], [-2, -3]],
    ],
)
def test_nodes_that_form_no_tree_are_refused(children, tmp_path):
    def two_nodes(number, tree):
        return replace(tree, values=tree.values[:3], weights=tree.weights[:3], rows=None, children=np.int32(children))

    with_trees(fitted("RMSE", table(), depth=2, iterations=1), two_nodes).save_model(tmp_path / "model.zbm")
    with pytest.raises(zb.InputError, match="damaged.*a tree's nodes"):
        zb.load_model(tmp_path / "model.zbm")
