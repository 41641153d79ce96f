"""`model_shrink_rate` and `posterior_sampling`."""

import catboost
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import Watcher, estimator, features, raw, table

FRAME = table(n_rows=1000)
X, Y = features(FRAME), FRAME["y"]
PLAIN = {"iterations": 12, "learning_rate": 0.3, "depth": 3, "bootstrap_type": "No", "random_strength": 0, "verbose": 0}


def test_the_trees_are_catboosts():
    """It does not shrink after its last tree."""
    params = PLAIN | {"model_shrink_rate": 0.2, "boost_from_average": False}
    theirs = catboost.CatBoostRegressor(**params, allow_writing_files=False).fit(X, Y)
    assert_allclose(raw(zb.ZarrBoostRegressor(**params).fit(X, Y), X), theirs.predict(X) * (1 - 0.2 * 0.3), atol=1e-5)


def test_the_bias_and_the_baseline_stay_and_the_curve_is_the_models():
    offset = np.linspace(0, 50, len(Y))
    pool = zb.Pool(X, Y + offset + 100, baseline=offset)
    model = estimator(**PLAIN, model_shrink_rate=0.5, boost_from_average=True).fit(pool)
    errors = pool.label - raw(model, pool)
    assert abs(errors.mean()) < 0.05
    assert model.evals_result_["learn"]["RMSE"][-1] == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-5)


def test_the_best_model_and_virtual_ensembles_are_as_shorter_fits():
    def fit(count, **given):
        return estimator(**PLAIN | {"iterations": count}, model_shrink_rate=0.2).fit(X, Y, **given)

    best = fit(12, eval_set=(X, raw(fit(5), X)))
    assert best.tree_count_ == 5
    assert_array_equal(raw(best, X), raw(fit(5), X))
    members = fit(12).virtual_ensembles_predict(X, virtual_ensembles_count=2)[:, :, 0]
    assert_allclose(members.T, [raw(fit(9), X), raw(fit(12), X)], atol=1e-12)


@pytest.mark.parametrize("shape", ["SymmetricTree", "Lossguide"])
def test_posterior_sampling_varies_with_the_seed_alone(shape, tmp_path):
    frame = table("Logloss", 1000, categories=True)
    rows, labels, params = features(frame), frame["y"], PLAIN | {"posterior_sampling": True, "grow_policy": shape}
    model = estimator("Logloss", **params).fit(rows, labels)
    assert model.get_all_params()["model_shrink_rate"] == 1 / 2000
    resumed = estimator("Logloss", **params, checkpoint_dir=tmp_path, thread_count=1)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(rows, labels, callbacks=[Watcher(interrupt_at=6)])
    resumed.fit(dd.from_pandas(frame.drop(columns="w"), 3), "y", callbacks=[watcher := Watcher()])
    assert watcher.seen[0] > 1
    assert_array_equal(raw(resumed, rows), raw(model, rows))
    for sampling in False, True:
        first, second = (
            raw(estimator(**params | {"posterior_sampling": sampling}, random_seed=seed).fit(X, Y), X)
            for seed in (1, 2)
        )
        assert (first != second).any() == sampling


def test_what_cannot_shrink_is_refused():
    with pytest.raises(zb.InputError, match="model_shrink_rate=0"):
        estimator(posterior_sampling=True).fit(X, Y, init_model=estimator().fit(X, Y))
    with pytest.raises(zb.InputError, match="product is below 1"):
        estimator(model_shrink_rate=4).fit(X, Y)
    with pytest.raises(zb.InputError, match="shrunk to nothing"):
        estimator(iterations=100, learning_rate=1, model_shrink_rate=1 - 1e-9).fit(X, Y).virtual_ensembles_predict(X)
