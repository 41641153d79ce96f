"""`sum_models`."""

import catboost
import numpy as np
import pytest
from numpy.testing import assert_allclose

import zarrboost as zb
from support import estimator, features, fitted, raw, table


def rows(loss, seed):
    return table(loss, 800, seed, categories=True)


@pytest.mark.parametrize("loss", ["RMSE", "MultiClass"])
def test_scores_add_up_in_every_format(loss, tmp_path):
    models = [fitted(loss, rows(loss, seed), depth=depth) for seed, depth in [(0, 3), (1, 4), (2, 5), (0, 2)]]
    models[1].set_scale_and_bias(0.5, 2.0)
    new, weights = features(rows(loss, 3)), [0.5, -1, 2, 0.25]
    expected = sum(weight * raw(model, new) for weight, model in zip(weights, models))
    total = zb.sum_models(models, weights)
    for name in "model.zbm", "model.cbm", "model.json":
        total.save_model(tmp_path / name)
        assert_allclose(raw(zb.load_model(tmp_path / name), new), expected, atol=1e-12)
    assert_allclose(total.predict(new), expected, atol=1e-12)
    assert_allclose(zb.Predictor.load(tmp_path / "model.zbm").predict(new, "RawFormulaVal"), expected, atol=1e-12)
    assert_allclose(catboost.CatBoost().load_model(str(tmp_path / "model.cbm")).predict(new), expected, atol=1e-12)
    assert_allclose(raw(zb.sum_models([total, total, models[2]]), new), 2 * expected + raw(models[2], new), atol=1e-12)


def test_a_table_that_is_the_same_is_kept_once():
    model = fitted("RMSE", rows("RMSE", 0))
    assert zb.sum_models([model, model])._model.tables.keys() == model._model.tables.keys()


def test_a_level_that_only_a_later_model_knows_is_no_novelty(tmp_path):
    frames = [rows("RMSE", seed).assign(a=[f"{seed}-{at % 300}" for at in range(800)]) for seed in (0, 1)]
    frames = [frame.assign(y=frame["y"] + np.arange(800) % 300 / 10) for frame in frames]
    zb.sum_models([fitted("RMSE", frame) for frame in frames]).save_model(tmp_path / "model.zbm")
    predictor = zb.Predictor.load(tmp_path / "model.zbm", strict=True)
    assert len(predictor.predict(features(frames[1]))) == 800
    with pytest.raises(zb.InputError, match="never saw"):
        predictor.predict(features(frames[1]).assign(a="new"))


def test_a_feature_that_one_model_ignores_is_read():
    frame = rows("RMSE", 0)
    models = [fitted("RMSE", frame, ignored_features=[name]) for name in ("f0", "a")]
    assert_allclose(zb.sum_models(models).predict(frame), raw(models[0], frame) + raw(models[1], frame), atol=1e-12)


def test_models_whose_scores_would_not_add_up_are_refused():
    frame = rows("Logloss", 0)
    model = fitted("Logloss", frame)
    for other, cause in [
        (fitted("Logloss", frame.drop(columns="f3")), "features"),
        (fitted("RMSE", frame), "meanings"),
        (fitted("Logloss", frame.assign(y=frame["y"] + 1)), "classes"),
        (fitted("Logloss", frame, nan_mode="Max"), "sides for missing values"),
        (fitted("Logloss", frame, cat_features=["f4"]), "kinds for 'f4'"),
    ]:
        with pytest.raises(zb.InputError, match=cause):
            zb.sum_models([model, other])
    for arguments, cause in [([[]], "one or more"), ([[model], [1, 2]], "one for each"), ([[model], ["a"]], "numbers")]:
        with pytest.raises(zb.InputError, match=cause):
            zb.sum_models(*arguments)
    with pytest.raises(ValueError, match="fit"):
        zb.sum_models([model, estimator()])
