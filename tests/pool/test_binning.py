"""Binning keeps each feature, or says which it loses."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import zarrboost as zb
from support import REAL_TABLES, estimator, real_table
from zarrboost.pool.profiling import profiles
from zarrboost.pool.rows import labels


@pytest.mark.parametrize(("usual", "rare"), [(0, 1), (1, 0), (0, -2.5), (np.nan, 1)])
def test_a_flag_that_the_sample_misses_gets_a_border(usual, rare, monkeypatch):
    monkeypatch.setattr(profiles, "_SAMPLE_ROWS", 50)
    X = np.full((5000, 8), usual, np.float32)
    X[np.arange(8) * 601, np.arange(8)] = rare
    y = 100.0 * np.equal(X, rare).sum(axis=1)
    model = estimator(iterations=40, learning_rate=1, bootstrap_type="No", l2_leaf_reg=0).fit(X, y)
    assert model.predict(X) == pytest.approx(y, abs=1)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 1), (700, 3), (5, 300)], ids=str)
def test_the_extremes_of_columns(order, shape):
    values = np.array([np.nan, -np.nan, -np.inf, np.inf, -2.5, -1e-40, 0, 3, 1e38], np.float32)
    for choices in values, values[2:], values[:2], values[[0, 4, 5]]:
        floats = np.asarray(np.random.default_rng(0).choice(choices, shape), order=order)
        expected = np.isnan(floats).any(axis=0), np.fmin.reduce(floats), np.fmax.reduce(floats)
        np.testing.assert_array_equal(profiles._extremes(floats), expected)


@pytest.mark.parametrize("n_classes", [1, 2, 32, 33])
def test_the_positions_of_labels(n_classes):
    classes = np.arange(n_classes) * 2.0
    positions = labels.positions_among(classes, np.append(classes[::-1], [-1, 1, 99, np.nan]))
    assert positions[:n_classes].tolist() == list(range(n_classes))[::-1]
    assert set(positions[n_classes:]) <= set(range(n_classes))


STEPS = np.arange(2800) % 28


def test_large_values():
    rng = np.random.default_rng(0)
    seconds = rng.integers(1.7e9, 1.8e9, 9000)
    frame = pd.DataFrame(
        {"a": seconds, "b": pd.to_datetime(seconds, unit="s"), "c": rng.random(9000) * 1e12, "d": 2**40}
    )
    assert estimator().fit(frame, -seconds).score(frame, -seconds) > 0.9


def test_zeros_that_xarray_masked(tmp_path):
    group = zarr.create_group(tmp_path / "rows.zarr", zarr_format=2)
    for name, values in {"x": np.arange(100.0), "y": np.arange(100.0) % 3}.items():
        group.create_array(name, data=values, fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["row"]})
    masked = xr.open_zarr(tmp_path / "rows.zarr", consolidated=False)
    for X, y in (masked, "y"), (np.arange(100)[:, None], masked["y"]):
        with pytest.raises(zb.InputError, match="may be a true zero.*fill value") as refusal:
            estimator().fit(X, y)
        assert "missing_label" not in str(refusal.value)
    for pool in zb.Pool(masked, "y", missing_label="drop"), zb.Pool(masked[["x"]], np.arange(100.0)):
        with pytest.raises(zb.InputError, match="may be a true zero.*fill value"):
            estimator().fit(pool)
    advised = xr.open_zarr(tmp_path / "rows.zarr", consolidated=False, mask_and_scale=False).drop_attrs()
    for source in tmp_path / "rows.zarr", advised:
        assert estimator().fit(source, "y")._model.n_rows == 100


@pytest.mark.parametrize(
    "name", [path.name.split(".")[0] for path in sorted(REAL_TABLES.glob("*.test.parquet"))] or ["none"]
)
def test_real_tables_give_no_warning(name, tmp_path):
    _, held_out = real_table(name)
    assert len(zb.quantize(held_out, tmp_path / "pool.zarr", label="target")) == len(held_out)
