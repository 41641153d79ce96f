"""`blend`: one model that is the mean of several fits."""

import functools

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import Watcher, estimator, features, raw, table

MEMBERS = [{"random_seed": 1, "iterations": 4}, {"grow_policy": "Lossguide", "depth": None, "max_leaves": 6}]
ROWS, NEW = (table("Logloss", 1200, seed, categories=True) for seed in (0, 1))


def pool(frame):
    return zb.Pool(frame, "y", weight="w")


def blend(**params):
    return estimator("Logloss", blend=MEMBERS, **params)


@functools.cache
def reference():
    return blend().fit(pool(ROWS))


@functools.cache
def members():
    return [estimator("Logloss", **changes).fit(pool(ROWS)) for changes in [{}, *MEMBERS]]


def test_it_is_the_mean_of_its_members():
    assert reference().tree_count_ == 8 + 4 + 8
    assert_allclose(raw(reference(), NEW), np.mean([raw(member, NEW) for member in members()], axis=0), atol=1e-12)


def test_its_first_trees_are_the_mean_of_shorter_members():
    halves = [member.predict(NEW, "RawFormulaVal", ntree_end=member.tree_count_ // 2) for member in members()]
    assert_allclose(reference().predict(NEW, "RawFormulaVal", ntree_end=10), np.mean(halves, axis=0), atol=1e-12)


def test_its_parameters_and_its_file_give_it_again(tmp_path):
    again = zb.ZarrBoostClassifier(**reference().get_all_params(), verbose=0).fit(pool(ROWS))
    reference().save_model(tmp_path / "model.zbm")
    for model in again, zb.load_model(tmp_path / "model.zbm"):
        assert model.get_all_params() == reference().get_all_params()
        assert_array_equal(raw(model, NEW), raw(reference(), NEW))


@pytest.mark.slow
def test_one_blend_from_a_stored_pool_and_on_a_cluster(tmp_path, client):
    stored = zb.quantize(ROWS, tmp_path / "pool.zarr", label="y", weight="w", chunk_rows=250)
    for rows in stored, pool(dd.from_pandas(ROWS, npartitions=3)):
        model = blend().fit(rows)
        assert_array_equal(raw(model, NEW), raw(reference(), NEW))
        assert model.evals_result_ == reference().evals_result_


def test_its_curves_are_its_own_and_cut_it():
    flipped = NEW.assign(y=np.where(np.arange(1200) % 3, NEW["y"], 1 - NEW["y"]))
    whole = blend(use_best_model=False, custom_metric="AUC", learning_rate=1).fit(pool(ROWS), eval_set=pool(flipped))
    assert whole.evals_result_["validation"] == whole.eval_metrics(pool(flipped), ["Logloss", "AUC"])
    assert whole.evals_result_["learn"] == whole.eval_metrics(pool(ROWS), ["Logloss"])
    cut = blend(learning_rate=1).fit(pool(ROWS), eval_set=pool(flipped))
    curve = cut.evals_result_["validation"]["Logloss"]
    assert cut.tree_count_ == cut.best_iteration_ + 1 == np.argmin(curve) + 1 < 20
    assert cut.eval_metrics(pool(flipped), ["Logloss"])["Logloss"][-1] == min(curve)


def test_all_members_hold_out_the_same_rows():
    model = blend(eval_fraction=0.3, use_best_model=False).fit(pool(ROWS))
    assert len({tree.rows.sum() for tree in model._model.trees}) == 1
    assert model.evals_result_["validation"]["Logloss"][-1] > model.evals_result_["learn"]["Logloss"][-1]


def test_cross_validation_scores_the_blend():
    parts = np.arange(1200) % 2
    curves, models = zb.cv(pool(ROWS), blend().get_params(), folds=parts, return_models=True)
    losses = [
        model.eval_metrics(pool(ROWS[parts == part]), ["Logloss"])["Logloss"] for part, model in enumerate(models)
    ]
    assert len(curves) == 20
    assert_allclose(curves["test-Logloss-mean"], np.mean(losses, axis=0), rtol=1e-9)


def test_it_continues_a_model_and_is_continued():
    first = members()[0]
    model = blend().fit(pool(NEW), init_model=first)
    each = [estimator("Logloss", **changes).fit(pool(NEW), init_model=first) for changes in [{}, *MEMBERS]]
    assert model.tree_count_ == 28 and len(model.evals_result_["learn"]["Logloss"]) == 20
    assert_allclose(raw(model, ROWS), np.mean([raw(own, ROWS) for own in each], axis=0), atol=1e-12)
    longer = estimator("Logloss").fit(pool(ROWS), init_model=model)
    assert_allclose(longer.predict(ROWS, "RawFormulaVal", ntree_end=28), raw(model, ROWS), atol=1e-12)


def test_it_resumes_within_a_later_member(tmp_path):
    model, watcher = blend(checkpoint_dir=tmp_path), Watcher()
    with pytest.raises(KeyboardInterrupt):
        model.fit(pool(ROWS), callbacks=[Watcher(15)])
    model.fit(pool(ROWS), callbacks=[watcher])
    assert_array_equal(raw(model, NEW), raw(reference(), NEW))
    assert watcher.seen == [8, 12, *range(15, 21)] and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("stop_at", "n_trees"), [(5, 5), (10, 8), (15, 12)])
def test_a_callback_that_stops_it_leaves_the_finished_members(stop_at, n_trees):
    class Stop:
        def after_iteration(self, info):
            assert len(info.metrics["learn"]["Logloss"]) == info.iteration
            return info.iteration < stop_at

    assert blend().fit(pool(ROWS), callbacks=[Stop()]).tree_count_ == n_trees


def test_it_is_explained():
    values = reference().get_feature_importance(pool(NEW), "ShapValues")
    each = [member.get_feature_importance(pool(NEW), "ShapValues") for member in members()]
    assert_allclose(values, np.mean(each, axis=0), atol=1e-9)


def test_influences_are_the_mean_of_the_members():
    """For RMSE they are linear in the judged rows' residuals, which are made the same for each member."""

    def influences(model):
        judged = zb.Pool(X[:50], model.predict(X[:50]) + 1)
        rows, values = model.get_object_importance(judged, zb.Pool(X, y))
        return np.array(values)[np.argsort(rows)]

    X, y = features(table()[:300]), table()["y"][:300]
    changes = [{"learning_rate": 0.1, "l2_leaf_reg": 20}, *MEMBERS]
    each = [influences(estimator(**own).fit(X, y)) for own in [{}, *changes]]
    assert_allclose(influences(estimator(blend=changes).fit(X, y)), np.mean(each, axis=0), atol=1e-7)


def test_it_is_calibrated_out_of_fold():
    model = reference().copy()
    model.calibrate(pool(ROWS), fold_count=2)
    assert model.get_scale_and_bias()[0] > 1  # since so few trees are too timid


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"blend": [{"loss_function": "MAE"}]}, "cannot differ in loss_function"),
        ({"blend": [{"dept": 3}]}, "'depth'"),
        ({"blend": [{"depth": 0}]}, "depth must be"),
        ({"blend": [{"depth": 40}]}, "depth must be"),
        ({"blend": [{"max_leaves": 5}]}, "max_leaves does not apply"),
        ({"blend": {"depth": 3}}, "list of dicts"),
        ({"blend": [{}], "posterior_sampling": True}, "no single path"),
        ({"blend": [{}], "iterations": 600_000}, "at most 1,000,000"),
    ],
)
def test_what_cannot_be_blended_is_refused_before_any_tree(params, cause):
    watcher = Watcher()
    with pytest.raises(zb.InputError, match=cause):
        estimator(**params).fit(pool(ROWS), callbacks=[watcher])
    assert not watcher.seen
