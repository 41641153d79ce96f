"""What a fit does besides growing trees, and how it copes with hard numbers."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, root_mean_squared_error

import zarrboost as zb
from support import LOSSES, estimator, features, fitted, raw, table
from zarrboost.engine import cache
from zarrboost.kernels.cpu.losses import sampling
from zarrboost.train.sampling import Magnitudes


@pytest.mark.parametrize("loss", LOSSES)
def test_eval_sets_are_scored_after_every_tree(loss):
    train, held_out = table(loss), table(loss, 900, seed=1)
    model = estimator(loss).fit(train, "y", sample_weight="w", eval_set=[(features(train), train["y"]), held_out])
    assert list(model.evals_result_) == ["learn", "validation_0", "validation_1"]
    for name, frame, weight in [
        ("learn", train, train["w"]),
        ("validation_0", train, None),
        ("validation_1", held_out, held_out["w"]),
    ]:
        weight = None if weight is None else weight.astype(float)
        if loss == "RMSE":
            expected = root_mean_squared_error(frame["y"].astype(float), model.predict(frame), sample_weight=weight)
        else:
            expected = log_loss(frame["y"], model.predict_proba(frame), sample_weight=weight)
        curve = model.evals_result_[name][loss]
        assert len(curve) == 8 and curve[model.tree_count_ - 1] == pytest.approx(expected, rel=1e-12)


def test_early_stopping_keeps_the_best_trees():
    train, held_out = table(n_rows=300), table(n_rows=300, seed=1)
    model = estimator(iterations=500, learning_rate=0.7)
    model.fit(train, "y", sample_weight="w", eval_set=held_out, early_stopping_rounds=5)
    curve = model.evals_result_["validation"]["RMSE"]
    assert model.best_iteration_ == np.argmin(curve) == model.tree_count_ - 1 == len(curve) - 6
    assert model.best_score_["validation"]["RMSE"] == min(curve)
    assert_array_equal(
        raw(model, train), raw(fitted("RMSE", train, iterations=model.tree_count_, learning_rate=0.7), train)
    )


def test_callbacks_see_each_tree_and_can_stop_or_fail():
    class Callback:
        def __init__(self, last_act):
            self.seen, self.last_act = [], last_act

        def after_iteration(self, info):
            self.seen.append((info.iteration, len(info.metrics["learn"]["RMSE"])))
            return self.last_act() if info.iteration == 3 else None

    stopper = Callback(lambda: False)
    assert estimator().fit(table(), "y", callbacks=[stopper]).tree_count_ == 3
    assert stopper.seen == [(1, 1), (2, 2), (3, 3)]
    with pytest.raises(ZeroDivisionError):
        estimator().fit(table(), "y", callbacks=[Callback(lambda: 1 / 0)])
    assert not cache._fits


def test_progress_goes_to_standard_error(capsys):
    fitted("RMSE", table(), verbose=3)
    out, error = capsys.readouterr()
    assert not out and [line.split(":")[0] for line in error.splitlines()] == ["Tree 3/8", "Tree 6/8", "Tree 8/8"]
    fitted("RMSE", table(), verbose=False)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [2**40, 2**40 + 1], [-1.5, 2.5]])
def test_classes_keep_their_type(labels, tmp_path):
    frame = table("Logloss")
    y = np.array(labels)[frame["y"]]
    estimator("Logloss").fit(zb.quantize(features(frame), tmp_path / "pool.zarr", label=y)).save_model(
        tmp_path / "m.zbm"
    )
    model = zb.load_model(tmp_path / "m.zbm")
    assert [(type(value), value) for value in model.classes_.tolist()] == [(type(value), value) for value in labels]
    assert (model.predict(frame) == y).mean() > 0.75


@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
def test_missing_values_and_infinities_are_told_apart(nan_mode):
    x = np.tile([np.nan, -1, 0, 1, np.inf if nan_mode == "Min" else -np.inf], 100)[:, None]
    y = np.tile([5.0, 1, 2, 3, 9], 100)
    assert_allclose(estimator(iterations=60, nan_mode=nan_mode).fit(x, y).predict(x), y, atol=0.01)


@pytest.mark.parametrize("factor", [2.0**-70, 2.0**70])
def test_the_size_of_labels_does_not_matter(factor):
    frame = table()
    scaled = fitted("RMSE", frame.assign(y=frame["y"] * np.float32(factor)))
    assert_allclose(raw(scaled, frame) / factor, raw(fitted("RMSE", frame), frame), atol=1e-14)


def test_a_wild_label_costs_the_other_rows_no_precision():
    """Only a split on the second feature helps the other rows, and in float64 its gain would still show."""
    x = np.random.default_rng(0).random((20_000, 3))
    y = (x[:, 1] > 0.5).astype(float)
    x[:, 0], x[0, 0], y[0] = 0, 1, 1e7
    params = {"bootstrap_type": "No", "random_strength": 0, "score_function": "L2", "boost_from_average": False}
    splits = estimator(iterations=1, depth=2, **params).fit(x, y)._model.trees[0].splits
    assert [split.feature for split in splits] == [0, 1] and splits[1].border == pytest.approx(0.5, abs=0.005)


def test_a_wild_gradient_leaves_the_fixed_point_as_it_was():
    def scale(largest):
        counts = np.zeros(sampling.N_MAGNITUDES, np.int64)
        sampling.count_magnitudes(counts, np.append(np.ones(20_000), largest) ** 2)
        return Magnitudes(counts, int(counts.sum())).scale

    assert scale(1e7) == scale(1) >= 2**13


def test_weights_across_twelve_orders_of_magnitude():
    frame = table().assign(w=10 ** np.random.default_rng(0).uniform(-6, 6, 3000).astype(np.float32))
    model = fitted("RMSE", frame, iterations=1, l2_leaf_reg=0, learning_rate=1)
    leaf = np.unique(raw(model, frame), return_inverse=True)[1]
    weight = frame["w"].astype(float)
    means = np.bincount(leaf, weight * frame["y"]) / np.bincount(leaf, weight)
    assert_allclose(raw(model, frame), means[leaf], rtol=1e-10)


@pytest.mark.parametrize("loss", ["Logloss", "MultiClass"])
def test_hessians_near_zero(loss):
    x = np.random.default_rng(0).random((600, 2))
    y = np.round(x[:, 0] * (1 if loss == "Logloss" else 2)).astype(int)
    x[:, 0] = y + 1
    model = estimator(loss, iterations=250, learning_rate=1, l2_leaf_reg=0).fit(x, y)
    assert np.isfinite(raw(model, x)).all() and model.evals_result_["learn"][loss][-1] < 1e-9


def test_a_constant_label_is_predicted():
    frame = table().assign(y=2.5)
    assert_allclose(fitted("RMSE", frame).predict(frame), 2.5)


def test_more_classes_than_get_a_full_hessian():
    y = np.arange(2100) % 70
    X = np.column_stack([y % 10, y // 10])
    assert estimator("MultiClass", iterations=25, depth=6).fit(X, y).score(X, y) == 1


def test_a_baseline_is_an_offset():
    frame = table()
    offset = np.arange(3000) % 4 * 0.25
    y = np.round(frame["y"] * 64) / 64
    model = estimator().fit(features(frame), y + offset, baseline=offset)
    plain = estimator(boost_from_average=False).fit(features(frame), y)
    assert_allclose(model.predict(zb.Pool(frame, baseline=offset)), plain.predict(frame) + offset, atol=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
def test_saved_and_pickled_models_predict_the_same(loss, tmp_path):
    frame = table(loss, categories=True)
    model = fitted(loss, frame, nan_mode="Max")
    model.save_model(tmp_path / "m.zbm")
    for copy in zb.load_model(tmp_path / "m.zbm"), pickle.loads(pickle.dumps(model)):
        assert type(copy) is type(model) and copy.evals_result_ == model.evals_result_ and copy.depth == 4
        assert_array_equal(raw(copy, frame), raw(model, frame))
    fitted(loss, frame, nan_mode="Max", thread_count=1).save_model(tmp_path / "again.zbm")
    assert (tmp_path / "again.zbm").read_bytes() == (tmp_path / "m.zbm").read_bytes()


def test_an_eval_table_has_the_columns_that_a_stored_pool_was_made_from(tmp_path):
    pool, held_out = zb.quantize(table(), tmp_path / "pool.zarr", label="y", weight="w"), table(seed=1)
    unweighted = held_out.drop(columns="w")
    for bare, explicit in (held_out, zb.Pool(held_out, "y", weight="w")), (unweighted, (unweighted, "y")):
        assert (
            estimator().fit(pool, eval_set=bare).evals_result_ == estimator().fit(pool, eval_set=explicit).evals_result_
        )
    with pytest.raises(zb.InputError, match="label is 'y', not 'f0'"):
        estimator().fit(pool, "f0")
