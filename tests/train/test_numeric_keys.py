"""`numeric_keys`: numbers whose bins serve as the levels of a category."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import Watcher, estimator, raw
from zarrboost.cli.main import main

KEYS = ["code", ["north", "east"]]


def rows(seed, n_rows=6000):
    """A label with an effect for each value of one number, and one for each square of two others."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 200))
    code, north, east = rng.integers(200, size=n_rows), *rng.integers(12, size=(2, n_rows))
    y = effects[0, code] + effects[1, 12 * north + east] + rng.normal(0, 0.3, n_rows)
    return pd.DataFrame(
        {"code": np.where(code, code, np.nan), "north": north, "east": east, "z": y * 0 + code % 2, "y": y}
    )


def error(model, frame):
    return np.sqrt(np.mean((model.predict(frame) - frame["y"]) ** 2))


@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
def test_they_find_what_trees_would_need_many_splits_for(policy):
    plain, keyed = (
        estimator(iterations=20, grow_policy=policy, numeric_keys=keys).fit(rows(0), "y") for keys in (None, KEYS)
    )
    assert error(keyed, rows(1)) < 0.6 < 0.9 < error(plain, rows(1))
    values = keyed.get_feature_importance(rows(1), "ShapValues")
    assert_allclose(values.sum(axis=1), keyed.predict(rows(1)), atol=1e-9)
    assert (np.abs(values[:, :3]).mean(axis=0) > 0.2).all() and (keyed.feature_importances_[:3] > 15).all()


def test_they_do_not_leak_the_label():
    frame = rows(0, 20_000).assign(y=np.random.default_rng(3).normal(size=20_000))
    model = estimator(iterations=20, numeric_keys=KEYS).fit(frame[:12_000], "y")
    assert error(model, frame[12_000:]) < 1.01 * frame["y"][12_000:].std()


def test_one_model_from_a_stored_pool_and_a_checkpoint(tmp_path):
    expected = raw(estimator(numeric_keys=KEYS).fit(rows(0), "y"), rows(1))
    stored = zb.quantize(rows(0), tmp_path / "pool.zarr", label="y", chunk_rows=700)
    model = estimator(numeric_keys=[[2, 1], 0, "code"], checkpoint_dir=tmp_path / "saved")
    with pytest.raises(KeyboardInterrupt):
        model.fit(stored, callbacks=[Watcher(4)])
    assert_array_equal(raw(model.fit(stored), rows(1)), expected)


@pytest.mark.parametrize(
    ("text", "keys"), [("code, east", [["code"], ["east"]]), ('[["north", "east"]]', [["north", "east"]])]
)
def test_the_flag_takes_names_or_json(text, keys, tmp_path):
    rows(0, 500).to_parquet(data := tmp_path / "rows.parquet")
    model = tmp_path / "model.zbm"
    with pytest.raises(SystemExit, match="^0$"):
        main(["fit", str(data), "--model", str(model), "--label", "y", "--iterations", "2", "--numeric-keys", text])
    assert zb.load_model(model).get_all_params()["numeric_keys"] == keys


def test_a_continued_model_keeps_its_own_tables(tmp_path):
    first = estimator(numeric_keys=KEYS, iterations=3).fit(rows(0), "y")
    estimator(numeric_keys=KEYS).fit(rows(2), "y", init_model=first).save_model(tmp_path / "model.zbm")
    both = zb.load_model(tmp_path / "model.zbm")
    assert len(both._model.tables) == 4 and error(both, rows(1)) < error(first, rows(1))
    assert_array_equal(both.predict(rows(1), ntree_end=3), first.predict(rows(1)))


def test_what_they_cannot_be_is_refused(tmp_path):
    for params, cause in [
        ({"numeric_keys": ["cod"]}, "which is no feature"),
        ({"numeric_keys": [["code", "north", "east"]]}, "pairs"),
        ({"numeric_keys": ["north"], "cat_features": ["north"]}, "is a category already"),
        ({"numeric_keys": KEYS, "monotone_constraints": {"east": 1}}, "monotone"),
    ]:
        with pytest.raises(zb.InputError, match=cause):
            estimator(**params).fit(rows(0), "y")
    with pytest.raises(zb.InputError, match=r"numeric keys.*numeric_keys=\[\]"):
        estimator(numeric_keys=KEYS).fit(rows(0), "y").save_model(tmp_path / "model.cbm")
