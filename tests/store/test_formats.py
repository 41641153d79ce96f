"""Files of every released format version still open. Run this file to write those of a new version."""

import pickle
import shutil
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import recorded
import zarrboost as zb
from support import ROOT, Watcher, estimator, raw, table
from zarrboost.engine.current import current_executor
from zarrboost.legacy import checkpoints as legacy
from zarrboost.losses.names import make_loss
from zarrboost.model.ensemble import Model
from zarrboost.params import CLASSIFY, checked
from zarrboost.train.setup.opening import Opened
from zarrboost.train.setup.preparation import prepare

FORMATS = ROOT / "tests/formats"
# The folder with each model and its checkpoint, the one with its rows and their pool, and its settings
FITS = {
    "version-1": ("version-1", {"depth": 3}),
    "version-3": (
        "version-1",
        {"grow_policy": "Lossguide", "max_leaves": 6, "subsample": 0.8, "numeric_combinations": 4},
    ),
    "version-4": ("version-4", {"depth": 3, "missing_splits": "learned"}),
}

_EARLIER = partial(recorded.case, features=recorded.MIXED, iterations=13, numeric_combinations=4, learning_rate=None)
RELEASED = {
    "means": _EARLIER("Tweedie:variance_power=1.5", "count", roles=recorded.WEIGHTS, evals=1, use_best_model=False),
    "shares": _EARLIER("MultiClass", "kind", grow_policy="Depthwise", category_splits="statistics", l2_leaf_reg=2),
}


def train(version, checkpoints, watcher):
    rows, settings = FITS[version]
    model = estimator("Logloss", iterations=12, checkpoint_dir=checkpoints).set_params(**{"depth": None} | settings)
    return model.fit(FORMATS / rows / "pool.zarr", callbacks=[watcher])


@pytest.mark.parametrize("version", FITS)
def test_model_pool_and_checkpoint(version, tmp_path):
    folder, rows = FORMATS / version, FORMATS / FITS[version][0]
    model, expected = zb.load_model(folder / "model.zbm"), np.loadtxt(folder / "raw-predictions.txt")
    assert_array_equal(raw(model, rows / "rows.csv"), expected)
    assert_array_equal(raw(model, zb.open_pool(rows / "pool.zarr")), expected)
    watcher = Watcher()
    resumed = train(version, shutil.copytree(folder / "checkpoints", tmp_path / "checkpoints"), watcher)
    assert watcher.seen == [11, 12]
    assert_array_equal(*(fit.predict(rows / "rows.csv", "RawFormulaVal", 0, 11).compute() for fit in (resumed, model)))


@pytest.mark.parametrize("name", RELEASED)
def test_checkpoints_of_0_1_0_keep_their_trees(name, tmp_path):
    """That release left each after 11 trees, whose raw scores lie beside it."""
    folder, watcher = FORMATS / "checkpoints-0.1.0" / name, Watcher()
    checkpoints = shutil.copytree(folder / "checkpoints", tmp_path / "checkpoints")
    RELEASED[name](tmp_path, checkpoint_dir=checkpoints, random_seed=1)
    assert [file.name for file in checkpoints.iterdir()] == [file.name for file in folder.glob("*/*.zbc")]
    model = RELEASED[name](tmp_path, callbacks=[watcher], checkpoint_dir=checkpoints)
    assert watcher.seen == [11, 12, 13] and not list(checkpoints.iterdir())
    assert_array_equal(model.predict(recorded.rows(50, 9), "RawFormulaVal", 0, 11), np.load(folder / "scores.npy"))


def test_a_released_checkpoint_is_looked_for_under_the_sampling_of_its_time():
    params = checked({"grow_policy": "Lossguide", "loss_function": "MultiClass"})
    opened = Opened(zb.Pool(table("MultiClass", 10_000), "y"), [], params, CLASSIFY, None, current_executor(1, None))
    prepared = prepare(opened, params)
    assert (prepared.bootstrap.name, legacy._bootstrap(prepared).name) == ("MVS", "Bayesian")
    tall = replace(prepared.objective, loss=make_loss("Logloss"), n_rows=10**9)
    assert legacy._bootstrap(replace(prepared, objective=tall)) == ("MVS", 0.3, 0.3, False)


def test_a_model_of_version_2():
    """It is version 1's model, with every other tree's nodes listed."""
    first, model = ROOT / "tests/formats/version-1", zb.load_model(ROOT / "tests/formats/version-2/model.zbm")
    assert [tree.symmetric for tree in model._model.trees[:2]] == [True, False]
    assert_array_equal(raw(model, first / "rows.csv"), np.loadtxt(first / "raw-predictions.txt"))


def test_a_pool_of_version_2():
    """0.1.0 wrote version 1's rows over another pool on object storage, with classes from 2**53 on."""
    pool, first = zb.open_pool(FORMATS / "version-2/pool.zarr"), zb.open_pool(FORMATS / "version-1/pool.zarr")
    assert_array_equal(pool.to_dask(), first.to_dask())
    model, expected = (estimator("Logloss").fit(own) for own in (pool, first))
    assert model.classes_.tolist() == [2**53, 2**53 + 1]
    assert_array_equal(raw(model, pool), raw(expected, first))


def test_pickled_parameters_whose_defaults_had_types_of_their_own():
    saved = pickle.loads((FORMATS / "version-3/params.pickle").read_bytes())
    assert [type(saved[name]) for name in ("depth", "rsm", "score_function")] == [int, float, str]
    assert (saved["depth"], saved["rsm"], saved["score_function"], saved["learning_rate"]) == (6, 1, "Cosine", 0.2)


def test_estimators_that_were_pickled_with_their_insides():
    folder = ROOT / "tests/formats/version-1"
    saved = pickle.loads((folder / "estimators.pickle").read_bytes())
    X = pd.read_csv(folder / "rows.csv")
    for name, model in saved["estimators"].items():
        assert_array_equal(raw(model, X), saved["raw predictions"][name])
        assert_array_equal(raw(pickle.loads(pickle.dumps(model)), X), saved["raw predictions"][name])
        assert type(model._model) is Model
    classifier, regressor, unfitted = *map(saved["estimators"].get, ("classifier", "regressor")), saved["unfitted"]
    assert type(classifier) is zb.ZarrBoostClassifier and classifier.classes_.tolist() == ["no", "yes"]
    assert len(classifier.evals_result_["validation"]["Logloss"]) == 4
    assert (
        regressor.get_params() == zb.ZarrBoostRegressor(n_estimators=4, depth=3, verbose=0, nan_mode="Max").get_params()
    )
    assert not unfitted.is_fitted() and unfitted.get_params() == zb.ZarrBoostRegressor(depth=3, eta=0.2).get_params()


if __name__ == "__main__":
    from support import table

    version = f"version-{sys.argv[1]}"  # which needs its entry in FITS
    new, rows = FORMATS / version, FORMATS / FITS[version][0]
    new.mkdir()
    if rows == new:
        frame = table("Logloss", 300, categories=True).round(2)
        frame.assign(f4=frame["f4"].astype(int) + 10**9).to_csv(new / "rows.csv", index=False)
        zb.quantize(new / "rows.csv", new / "pool.zarr", label="y", weight="w", border_count=16, chunk_rows=200)
    whole = train(version, None, Watcher())
    whole.save_model(new / "model.zbm")
    np.savetxt(new / "raw-predictions.txt", raw(whole, rows / "rows.csv"))
    with pytest.raises(KeyboardInterrupt):
        train(version, new / "checkpoints", Watcher(11))
