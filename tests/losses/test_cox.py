"""Proportional hazards."""

import catboost
import catboost.utils
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import Watcher, estimator, features, raw, table
from zarrboost import utils
from zarrboost.losses.base import HostRows
from zarrboost.losses.names import make_loss


def lives(n_rows, seed=0, categories=False):
    """With the true scores."""
    frame, rng = table(n_rows=n_rows, seed=seed, categories=categories), np.random.default_rng(seed + 10)
    scores = frame["y"].to_numpy(np.float64) / 2
    time, leaving = rng.exponential(np.exp(-scores)), rng.exponential(2, n_rows)
    return frame.assign(y=np.where(time < leaving, time, -leaving).astype(np.float32)), scores


def likelihood(label, scores, weight):
    at_risk = (np.abs(label) >= np.abs(label)[:, None]) @ (weight * np.exp(scores))
    return sum((weight * (scores - np.log(at_risk)))[(label > 0) & (weight > 0)])


@pytest.mark.parametrize("level", [0, -30, 30])
def test_the_likelihood_and_its_gradient_with_ties_and_weights(level):
    frame, scores = lives(60)
    label, weight, scores = np.ceil(frame["y"].to_numpy() * 4), frame["w"].to_numpy() + 0, scores + level
    assert utils.eval_metric(label, scores, "Cox", weight) == pytest.approx([likelihood(label, scores, weight)], 1e-6)
    loss, rows = make_loss("Cox"), HostRows(label[None], weight, np.array([0, 60]))
    loss.settle(loss.summarize(scores[None], rows))
    steps = np.eye(60) * 1e-5
    slopes = [(likelihood(label, scores + s, weight) - likelihood(label, scores - s, weight)) / 2e-5 for s in steps]
    assert_allclose(loss.derivatives(scores[None], rows)[0][0] * weight, slopes, atol=1e-5)


def test_beside_catboost(tmp_path):
    (learn, _), (held_out, truth) = lives(3000), lives(2000, 1)
    X, y, params = features(held_out), held_out["y"], {"iterations": 100, "learning_rate": 0.1, "depth": 4}
    ours = estimator("Cox", **params).fit(features(learn), learn["y"], eval_set=(X, y), use_best_model=False)
    theirs = catboost.CatBoostRegressor(loss_function="Cox", verbose=0, allow_writing_files=False, **params)
    theirs.fit(features(learn), learn["y"])
    [own], [other], [best], [none] = (
        catboost.utils.eval_metric(y, scores, "Cox") for scores in (raw(ours, X), theirs.predict(X), truth, 0 * truth)
    )
    assert ours.evals_result_["validation"]["Cox"][-1] == pytest.approx(own, 1e-5)
    assert own - none > max(0.97 * (other - none), 0.7 * (best - none))
    ours.save_model(tmp_path / "model.cbm")
    assert_allclose(catboost.CatBoost().load_model(str(tmp_path / "model.cbm")).predict(X), ours.predict(X))


def test_more_times_than_buckets():
    frame, scores = lives(60_000)
    label = frame["y"].to_numpy(np.float64)
    order = np.argsort(-np.abs(label))
    exactly = (scores[order] - np.log(np.cumsum(np.exp(scores[order]))))[label[order] > 0].sum()
    assert utils.eval_metric(label, scores, "Cox") == pytest.approx([exactly], 1e-4)


@pytest.mark.parametrize("shape", ["SymmetricTree", "Lossguide"])
@pytest.mark.slow
def test_one_model_on_a_cluster_and_after_a_restart(shape, tmp_path, request):
    frame, _ = lives(1500, categories=True)
    expected = estimator("Cox", grow_policy=shape).fit(frame, "y", sample_weight="w")
    request.getfixturevalue("client")
    model, rows = estimator("Cox", grow_policy=shape, checkpoint_dir=tmp_path), dd.from_pandas(frame, 4)
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows, "y", sample_weight="w", callbacks=[Watcher(interrupt_at=3)])
    model.fit(rows, "y", sample_weight="w")
    assert model.evals_result_ == expected.evals_result_
    assert_array_equal(raw(model, frame), raw(expected, frame))


def test_a_search_takes_the_higher_likelihood():
    frame, _ = lives(1500)
    found = estimator("Cox").grid_search({"learning_rate": [1e-4, 0.3]}, zb.Pool(frame, "y", weight="w"), verbose=False)
    assert found["params"] == {"learning_rate": 0.3}
