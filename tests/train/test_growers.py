"""Each grower beside a slow, obvious one, and the rules that a tree must keep to."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import estimator, features, fitted, raw, table
from zarrboost.model.splits import SetSplit, SidedSplit, features_of

PLAIN = {"bootstrap_type": "No", "random_strength": 0, "rsm": 1, "leaf_estimation_iterations": 1, "l2_leaf_reg": 2}
PLAIN |= {"boost_from_average": False, "learning_rate": 0.5, "min_child_weight": 0}
POLICIES = {
    "SymmetricTree": {"depth": 4, "category_splits": "sets", "missing_splits": "learned"},
    "Depthwise": {"depth": 4},
    "Lossguide": {"depth": None, "max_leaves": 20},
}


def shaped(policy, **more):
    return {"grow_policy": policy, **POLICIES[policy], **more}


def coarse(loss, n_rows=900):
    """So few values that each has a bin, with columns that share a byte of a record."""
    frame = table(loss, n_rows)
    X = np.round(features(frame).to_numpy() * 3) / 3
    X[:, 3], X[:, 5] = X[:, 3] > 0, X[:, 0] + X[:, 5] > 0
    return X, frame["y"].to_numpy(), frame["w"].to_numpy() + 0.1


def derivatives(loss, scores, y):
    if loss == "RMSE":
        return y[:, None] - scores, np.ones_like(scores)
    p = 1 / (1 + np.exp(-scores)) if loss == "Logloss" else np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    return (y[:, None] if loss == "Logloss" else np.eye(scores.shape[1])[y]) - p, p * (1 - p)


def questions(X, learned):
    for column in X.T:
        for value in np.unique(np.nan_to_num(column, nan=-np.inf))[:-1]:
            yield column > value
            if learned and np.isnan(column).any():
                yield (column > value) | np.isnan(column)


class Slow:
    def __init__(self, X, gradient, hessian, weight, settings):
        self.gradient, self.hessian, self.settings = gradient * weight[:, None], hessian.mean(1) * weight, settings
        self.mass = self.hessian if "Newton" in settings["score_function"] else weight
        self.penalty, self.alpha = np.array([settings["l2_leaf_reg"], settings.get("reg_alpha", 0)]) * weight.mean()
        self.questions = list(questions(X, settings.get("missing_splits") != "fixed"))

    def worth(self, leaves):
        squares = np.array(
            [(np.maximum(abs(self.gradient[rows].sum(0)) - self.alpha, 0) ** 2).sum() for rows in leaves]
        )
        masses = np.array([self.mass[rows].sum() for rows in leaves])
        terms = squares / (masses + self.penalty)
        cosine = "Cosine" in self.settings["score_function"]
        return (
            terms.sum() ** 2 / (terms * masses / (masses + self.penalty)).sum()
            if cosine and terms.any()
            else terms.sum()
        )

    def best(self, rows):
        least_rows, least = self.settings.get("min_data_in_leaf", 1), self.settings["min_child_weight"]
        pairs = [(rows & ~answer, rows & answer) for answer in self.questions]
        pairs = [pair for pair in pairs if all(s.sum() >= least_rows and self.hessian[s].sum() >= least for s in pair)]
        pair = max(pairs, key=self.worth, default=[rows])
        return self.worth(pair) - self.worth([rows]), pair

    def by_node(self, wave_size, depth):
        waiting, leaves = [(*self.best(rows := np.ones(len(self.mass), bool)), rows, 0)], []
        while waiting:
            fit = [gain > self.settings.get("min_split_gain", 1e-9) and level < depth for gain, _, _, level in waiting]
            leaves += [node[2] for node, fits in zip(waiting, fit) if not fits]
            waiting = sorted(itertools.compress(waiting, fit), key=lambda node: -node[0])
            if not (size := wave_size(len(leaves) + len(waiting))):
                break
            waiting[:size] = [(*self.best(side), side, node[3] + 1) for node in waiting[:size] for side in node[1]]
        return leaves + [node[2] for node in waiting]

    def by_level(self, depth):
        leaves = [np.ones(len(self.mass), bool)]
        for _ in range(depth):
            candidates = ([rows & side for side in (~answer, answer) for rows in leaves] for answer in self.questions)
            leaves = max(candidates, key=self.worth)
        return leaves


def wave_size(n_leaves, most=20):
    left = most - n_leaves
    return min(1 + n_leaves // 2, max(int(0.15 * left), 1), left)


def as_sets(leaves):
    return {frozenset(np.flatnonzero(rows)) for rows in leaves if rows.any()}


@pytest.mark.parametrize(
    ("policy", "loss", "own"),
    [
        *itertools.product(POLICIES, ["RMSE", "Logloss", "MultiClass"], [{}]),
        *((policy, "Logloss", {"score_function": name}) for policy in POLICIES for name in ("L2", "NewtonCosine")),
        ("Depthwise", "Logloss", {"missing_splits": "fixed", "min_data_in_leaf": 40}),
        ("Depthwise", "Logloss", {"min_child_weight": 12}),
        ("Lossguide", "Logloss", {"score_function": "Cosine", "min_child_weight": 12, "min_data_in_leaf": 45}),
        ("Lossguide", "MultiClass", {"min_data_in_leaf": 30, "depth": 4}),
        ("Lossguide", "RMSE", {"min_split_gain": 25}),
        ("Lossguide", "RMSE", {"reg_alpha": 8}),
    ],
    ids=str,
)
def test_the_trees_are_those_of_a_slow_grower(policy, loss, own):
    (X, y, weight), settings = coarse(loss), shaped(policy, **PLAIN | {"score_function": "NewtonL2"} | own)
    model = estimator(loss, **settings, iterations=2).fit(X, y, sample_weight=weight)
    scores = np.zeros((len(y), model._model.dimensions))
    for number, found in enumerate(model.calc_leaf_indexes(X).T):
        gradient, hessian = derivatives(loss, scores, y)
        slow, size = Slow(X, gradient, hessian, weight, settings), wave_size if policy == "Lossguide" else lambda _: 99
        leaves = slow.by_level(4) if policy == "SymmetricTree" else slow.by_node(size, settings["depth"] or 99)
        assert as_sets(found == leaf for leaf in set(found)) == as_sets(leaves) and len(leaves) > 5
        before, scores = scores.copy(), model.predict(X, "RawFormulaVal", 0, number + 1).reshape(scores.shape)
        for rows in leaves if loss != "MultiClass" else ():
            total = slow.gradient[rows].sum()
            step = np.sign(total) * max(abs(total) - slow.alpha, 0) / (slow.hessian[rows].sum() + slow.penalty)
            assert_allclose((scores - before)[rows], step / 2, atol=1e-6)


def test_waves_are_few_and_come_close_to_one_leaf_at_a_time(many_blocks):
    X, y, weight = coarse("RMSE", 2000)
    settings = shaped("Lossguide", **PLAIN, max_leaves=40, score_function="L2", missing_splits="fixed", iterations=1)
    found = estimator(**settings).fit(X, y, sample_weight=weight).calc_leaf_indexes(X)[:, 0]
    slow = Slow(X, y[:, None], np.ones((len(y), 1)), weight, settings)
    strict = slow.by_node(lambda n_leaves: n_leaves < 40, 99)
    assert slow.worth([found == leaf for leaf in range(40)]) > 0.98 * slow.worth(strict)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("loss", ["RMSE", "MultiClass"])
def test_a_set_is_the_best_of_all_subsets(policy, loss):
    rng = np.random.default_rng(0)
    level = rng.choice(8, 4000, p=np.arange(5, 13) / 68)
    y = rng.normal(size=8)[level] + rng.normal(size=4000) / 4
    y = y if loss == "RMSE" else np.where(y > 0, 2, rng.random(4000) < 0.1)
    frame = pd.DataFrame({"shop": [f"s{value}" for value in level]})
    settings = shaped(policy, **PLAIN, score_function="L2", iterations=1) | {"depth": 1, "max_leaves": 2}
    model = estimator(loss, **settings).fit(frame, y)
    slow = Slow(
        level[:, None], *derivatives(loss, np.zeros((4000, model._model.dimensions)), y), np.ones(4000), settings
    )
    slow.questions = [np.isin(level, np.flatnonzero(bits)) for bits in itertools.product([0, 1], repeat=8)]
    found = model.calc_leaf_indexes(frame)[:, 0]
    assert as_sets([found == 0, found == 1]) == as_sets(slow.best(np.ones(4000, bool))[1])
    assert isinstance(model._model.trees[0].splits[0], SetSplit)
    assert model.calc_leaf_indexes(pd.DataFrame({"shop": ["new"]})) == 0


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
def test_missing_values_take_the_side_that_they_are_like(policy, nan_mode):
    x = np.append(np.arange(200.0), [np.nan] * 50)[:, None]
    y = np.where(np.isnan(x), nan_mode == "Min", x > 120)[:, 0] * 1.0
    settings = shaped(policy, **PLAIN, iterations=1, nan_mode=nan_mode) | {"depth": 1, "max_leaves": 2}
    model = estimator(**settings).fit(x, y)
    assert model._model.trees[0].splits == (SidedSplit(0, 120.5),)
    assert_array_equal(model.calc_leaf_indexes(x)[:, 0], y)
    fixed = estimator(**settings | {"missing_splits": "fixed"}).fit(x, y)
    assert (fixed.calc_leaf_indexes(x)[:, 0] != y).any()


@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
@pytest.mark.parametrize("own", [{}, {"category_splits": "statistics"}, {"bootstrap_type": "Bayesian"}], ids=str)
def test_no_leaf_has_fewer_rows_than_asked(policy, own):
    frame = table("Logloss", categories=True)
    smallest = [
        fitted("Logloss", frame, **shaped(policy, **own, min_data_in_leaf=least))._model.leaf_rows.min()
        for least in (1, 90)
    ]
    assert smallest[0] < 90 <= smallest[1]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("loss", ["RMSE", "Logloss", "MAE"])
def test_monotone_constraints(policy, loss):
    frame, directions = table(loss, categories=True), {"f0": 1, "f1": 1, "f2": -1}
    models = [
        fitted(loss, frame, **shaped(policy, iterations=30, monotone_constraints=own)) for own in (directions, None)
    ]
    rows = frame.iloc[np.repeat(np.arange(60), 50)]
    for name, sign in directions.items():
        swept = rows.assign(**{name: np.tile(np.linspace(-3, 3, 50), 60)})
        steps = [sign * np.diff(raw(model, swept).reshape(60, 50)) for model in models]
        assert steps[0].min() >= -1e-12 > steps[1].min() and (steps[0].max() > 0 or name == "f2")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("category_splits", ["sets", "statistics"])
def test_a_path_keeps_to_one_list_of_features(policy, category_splits):
    frame, lists = table(categories=True), [["f0", "a"], ["a", "f4", 1], ["b", "c"]]
    allowed = [{0, 6}, {6, 4, 1}, {7, 8}, {2, 3, 5}]

    def on_paths(constraints):
        settings = shaped(policy, iterations=25, category_splits=category_splits, interaction_constraints=constraints)
        trees = [tree.expanded() for tree in fitted("RMSE", frame, **settings)._model.trees]
        return [
            {f for node, _ in path for f in features_of(tree.splits[node])}
            for tree in trees
            for _, path in tree.paths()
        ]

    paths = on_paths(lists)
    assert all(any(path <= features for features in allowed) for path in paths)
    assert {4, 6} in paths or {1, 4, 6} in paths
    assert not all(any(path <= features for features in allowed) for path in on_paths(None))
    with pytest.raises(zb.InputError, match="interaction_constraints names 'f9'"):
        on_paths([["f0", "f9"]])


@pytest.mark.parametrize("policy", POLICIES)
def test_each_tree_is_offered_its_own_share_of_columns(policy):
    def used(share):
        trees = fitted("RMSE", table(), **shaped(policy, iterations=20, colsample_bytree=share))._model.trees
        return [frozenset(split.feature for split in tree.splits) for tree in trees]

    assert np.mean(list(map(len, used(0.2)))) < 2 < np.mean(list(map(len, used(1)))) and len(set(used(0.2))) > 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_leaves": 40}, "max_leaves does not apply to grow_policy='SymmetricTree'"),
        ({"max_leaves": 40, "grow_policy": "Depthwise"}, "max_leaves does not apply to grow_policy='Depthwise'"),
        ({"min_data_in_leaf": 5}, "min_data_in_leaf does not apply"),
        ({"min_child_samples": 5}, "min_data_in_leaf does not apply"),
        ({"min_child_weight": 5}, "min_child_weight does not apply"),
        ({"min_split_gain": 5}, "min_split_gain does not apply"),
        ({"grow_policy": "Region"}, "grow_policy"),
        ({"grow_policy": "Lossguide", "max_leaves": 1}, "max_leaves"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused_by_name(settings, message):
    with pytest.raises(zb.InputError, match=message):
        fitted("RMSE", table(), **settings)


def test_the_size_of_a_tree():
    def size(**settings):
        model = zb.ZarrBoostRegressor(iterations=1, verbose=0, l2_leaf_reg=0, **settings).fit(X, y)
        assert size_of(type(model)(**model.get_all_params(), verbose=0).fit(X, y)) == size_of(model)
        return size_of(model)

    def size_of(model):
        return model._model.trees[0].n_leaves, model._model.trees[0].depth

    X, y = features(frame := table(n_rows=30_000)), frame["y"]
    assert size(grow_policy="Lossguide") == (31, 6)
    assert size(grow_policy="Depthwise", depth=3) == size(grow_policy="Lossguide", depth=3, max_leaves=99) == (8, 3)
    assert size(num_leaves=4096)[0] == 4096 and size(grow_policy="Lossguide", max_leaves=64)[1] > 6
    assert size(grow_policy="Lossguide", min_split_gain=1e9) == (1, 0)


@pytest.mark.parametrize("own", [{}, {"min_data_in_leaf": 2}], ids=["packed", "unpacked"])
def test_a_common_level_is_set_apart_alone_where_the_rare_ones_differ_by_chance(own):
    rng = np.random.default_rng(0)
    level = np.where(rng.random(3000) < 0.4, 0, rng.integers(1, 200, 3000))
    frame, y = pd.DataFrame({"shop": [f"s{value}" for value in level]}), 0.9 * (level == 0) + rng.normal(size=3000)
    model = estimator(**shaped("Lossguide", **PLAIN, **own, max_leaves=2, iterations=1)).fit(frame, y - y.mean())
    assert as_sets([model.calc_leaf_indexes(frame)[:, 0] == 1]) == as_sets([level == 0])
    assert model.predict(pd.DataFrame({"shop": ["new"]})) == model.predict(frame[level > 0][:1])
