"""Files of every released format version still open. Run this file to write those of a new version."""

import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import ROOT, Watcher, estimator, raw

VERSIONS = sorted(pool.parent for pool in (ROOT / "tests/formats").glob("version-*/pool.zarr"))


def train(folder, checkpoints, watcher):
    model = estimator("Logloss", iterations=12, depth=3, checkpoint_dir=checkpoints)
    return model.fit(folder / "pool.zarr", callbacks=[watcher])


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_model_pool_and_checkpoint(folder, tmp_path):
    model, expected = zb.load_model(folder / "model.zbm"), np.loadtxt(folder / "raw-predictions.txt")
    assert_array_equal(raw(model, folder / "rows.csv"), expected)
    assert_array_equal(raw(model, zb.open_pool(folder / "pool.zarr")), expected)
    watcher = Watcher()
    resumed = train(folder, shutil.copytree(folder / "checkpoints", tmp_path / "checkpoints"), watcher)
    assert watcher.seen == [11, 12]
    assert_array_equal(
        *(fit.predict(folder / "rows.csv", "RawFormulaVal", 0, 11).compute() for fit in (resumed, model))
    )


def test_a_model_of_version_2():
    """It is version 1's model, with every other tree's nodes listed."""
    first, model = ROOT / "tests/formats/version-1", zb.load_model(ROOT / "tests/formats/version-2/model.zbm")
    assert [tree.symmetric for tree in model._model.trees[:2]] == [True, False]
    assert_array_equal(raw(model, first / "rows.csv"), np.loadtxt(first / "raw-predictions.txt"))


def test_estimators_that_were_pickled_with_their_insides():
    folder = ROOT / "tests/formats/version-1"
    saved = pickle.loads((folder / "estimators.pickle").read_bytes())
    X = pd.read_csv(folder / "rows.csv")
    for name, model in saved["estimators"].items():
        assert_array_equal(raw(model, X), saved["raw predictions"][name])
        assert_array_equal(raw(pickle.loads(pickle.dumps(model)), X), saved["raw predictions"][name])
    classifier, regressor, unfitted = *map(saved["estimators"].get, ("classifier", "regressor")), saved["unfitted"]
    assert type(classifier) is zb.ZarrBoostClassifier and classifier.classes_.tolist() == ["no", "yes"]
    assert len(classifier.evals_result_["validation"]["Logloss"]) == 4
    assert (
        regressor.get_params() == zb.ZarrBoostRegressor(n_estimators=4, depth=3, verbose=0, nan_mode="Max").get_params()
    )
    assert not unfitted.is_fitted() and unfitted.get_params() == zb.ZarrBoostRegressor(depth=3, eta=0.2).get_params()


if __name__ == "__main__":
    from support import table

    new = ROOT / "tests/formats" / f"version-{sys.argv[1]}"
    new.mkdir()
    table("Logloss", 300, categories=True).round(2).to_csv(new / "rows.csv", index=False)
    stored = zb.quantize(new / "rows.csv", new / "pool.zarr", label="y", weight="w", border_count=16, chunk_rows=200)
    whole = train(new, None, Watcher())
    whole.save_model(new / "model.zbm")
    np.savetxt(new / "raw-predictions.txt", raw(whole, stored))
    with pytest.raises(KeyboardInterrupt):
        train(new, new / "checkpoints", Watcher(11))
