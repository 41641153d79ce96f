"""A grid gives the model of its flattened twin, and results come back on it."""

import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import zarrboost as zb
from grids import DIMS, PACKED, grid, stored
from support import estimator, raw
from zarrboost.apply import results
from zarrboost.readers.grids import tables

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore::zarr.errors.UnstableSpecificationWarning"
)
FEATURES = ["height", "season", "temperature", "wind"]


def flat(dataset):
    return dataset.to_dataframe(DIMS).reset_index()


def fit(data, label="y", loss="RMSE", **keywords):
    return estimator(loss).fit(zb.Pool(data, label, missing_label="drop", **keywords))


@pytest.fixture(scope="module")
def twin():
    return fit(flat(grid()), features=FEATURES)


def expected(model):
    return raw(model, flat(grid())).reshape(7, 12, 15)


FORMS = {
    "numpy": lambda folder: grid(),
    "dask": lambda folder: grid().chunk(time=3, lon=4),
    "zarr-2": lambda folder: stored(folder, 2),
    "zarr-3": stored,
    "group": lambda folder: zarr.open_group(stored(folder), mode="r"),
    "undecoded": lambda folder: xr.open_zarr(stored(folder), decode_cf=False)[[*FEATURES, "y"]],
    "lazily-indexed": lambda folder: xr.open_zarr(stored(folder), chunks=None)[[*FEATURES, "y"]],
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_flat_model(form, twin, tmp_path):
    data = FORMS[form](tmp_path)
    model = fit(data)
    predicted = model.predict(data)
    assert model.feature_names_ == FEATURES and (predicted.name, predicted.dims) == ("prediction", DIMS)
    assert isinstance(predicted.data, np.ndarray if form == "numpy" else da.Array)
    assert_array_equal(predicted, expected(twin))
    assert predicted.coords.equals(grid().coords)


@pytest.mark.parametrize(("form", "rows"), [("numpy", 4), ("dask", 40), ("zarr-3", 40), ("dask", 200), ("zarr-3", 200)])
def test_blocks_of_any_size(form, rows, twin, tmp_path, monkeypatch, many_blocks):
    monkeypatch.setattr(tables, "piece_rows", lambda row_bytes: 3 * rows)
    monkeypatch.setattr(tables, "PIECE_BYTES", 100 * rows)
    monkeypatch.setattr(results, "_BLOCK_BYTES", 16 * rows)
    data = FORMS[form](tmp_path)
    fit(data).predict(data).to_zarr(tmp_path / "out.zarr")
    assert_array_equal(xr.open_zarr(tmp_path / "out.zarr")["prediction"], expected(twin))


@pytest.mark.slow
def test_a_cluster(twin, client, tmp_path):
    model = fit(grid().chunk(time=3).persist())
    assert_array_equal(model.predict(stored(tmp_path)), expected(twin))


def test_a_stored_pool(twin, tmp_path):
    pool = zb.quantize(stored(tmp_path), tmp_path / "pool.zarr", label="y", missing_label="drop")
    assert_array_equal(estimator().fit(pool).predict(grid()), expected(twin))


def test_the_label_sets_the_order_and_coordinates_are_features_when_named():
    order, names = ("lon", "time", "lat"), [*FEATURES, "lat", "time"]
    dataset = grid().assign(y=lambda own: own["y"].transpose(*order))
    model = fit(dataset, features=names)
    frame = dataset.to_dataframe(order).reset_index()
    assert_array_equal(model.predict(dataset).values.ravel(), raw(fit(frame, features=names), frame))
    assert model.predict(dataset).dims == order
    unlabelled = model.predict(dataset.drop_vars("y").transpose("lat", "lon", "time"))
    assert unlabelled.dims == ("lat", "lon", "time") and unlabelled.transpose(*order).equals(model.predict(dataset))
    assert model.predict(dataset.isel(time=2)).equals(model.predict(dataset).isel(time=2))


def test_arrays_beside_a_grid(twin):
    dataset, X = grid(), grid()[FEATURES]
    bands = X.to_dataarray("feature")
    for data, label in (X, dataset["y"]), (X.chunk(lat=5), dataset["y"].chunk(time=2)), (bands, dataset["y"]):
        assert_array_equal(fit(data, label).predict(data).transpose(*DIMS), expected(twin))
    assert_array_equal(fit(X, dataset["y"].values).predict(X), expected(twin))
    frame = flat(dataset).assign(w=lambda own: np.cos(np.deg2rad(own["lat"])))
    weighted = fit(dataset, weight=np.cos(np.deg2rad(dataset["lat"])))
    assert_array_equal(weighted.predict(dataset), expected(fit(frame, features=FEATURES, weight="w")))
    with pytest.raises(zb.InputError, match="differ along 'lat'"):
        fit(X, dataset["y"].sortby("lat"))


def test_classes_shap_values_and_leaves_come_on_the_grid(tmp_path):
    kind = xr.where(grid()["y"] > 7, "wet", xr.where(grid()["y"] > 5, "mild", "arid"))
    dataset = grid().drop_vars("y").assign(kind=kind.transpose(*DIMS))
    model, frame, lazy = fit(dataset, "kind", "MultiClass"), flat(dataset), dataset.chunk(time=2)
    for method, name, axes in [
        (model.predict, "prediction", {}),
        (model.predict_proba, "probability", {"class": ["arid", "mild", "wet"]}),
        (model.calc_leaf_indexes, "leaf_index", {"tree": list(range(8))}),
        (
            lambda data: model.get_feature_importance(data, "ShapValues"),
            "shap_values",
            {"class": ["arid", "mild", "wet"], "feature": [*FEATURES, "expected_value"]},
        ),
    ]:
        with dask.config.set(scheduler=lambda *arguments, **keywords: pytest.fail("something was computed")):
            result = method(lazy)
        result.to_zarr(tmp_path / name)
        written = xr.open_zarr(tmp_path / name)[name]
        assert written.dims == (*DIMS, *axes) and {dim: written[dim].values.tolist() for dim in axes} == axes
        assert written.values.reshape(len(frame), *written.shape[3:]).tolist() == method(frame).tolist()


def test_cells_that_are_left_out_are_missing(twin):
    pool = zb.Pool(grid().chunk(time=2), "y", missing_label="drop", filters=[("time", ">", "2026-01-02")])
    kept = (grid()["y"].notnull() & (grid()["time"] > np.datetime64("2026-01-02"))).values
    assert_array_equal(twin.predict(pool), np.where(kept, expected(twin), np.nan))
    rows = twin.predict(grid(), keep=["lat", "lon"])
    assert_array_equal(rows, flat(grid())[["lat", "lon"]].assign(prediction=expected(twin).ravel()))


def test_variables_that_are_not_on_the_grid(twin):
    dataset = grid().assign(time_bounds=(("time", "side"), np.ones((7, 2))), crs=0)
    dataset["time"].encoding["bounds"], dataset["wind"].attrs["grid_mapping"] = "time_bounds", "crs"
    assert fit(dataset).feature_names_ == FEATURES
    dataset["profile"] = ("time", "level"), np.ones((7, 3))
    with pytest.raises(zb.InputError, match=r"'profile' has the dimensions \('time', 'level'\).*ignored_features"):
        fit(dataset)
    assert_array_equal(fit(dataset, ignored_features=["profile"]).predict(dataset), expected(twin))
    with pytest.raises(zb.InputError, match="label is missing"):
        estimator().fit(grid(), "y")


@pytest.mark.parametrize("named", [True, False])
def test_a_fill_value_of_zero_is_no_missing_value(named, tmp_path):
    group, values = zarr.create_group(tmp_path / "grid.zarr", zarr_format=2), np.arange(-50, 50).reshape(10, 10) // 20
    for name, factor in ("x", 1), ("y", 2):
        attributes = {"_ARRAY_DIMENSIONS": ["lat", "lon"]} if named else {}
        group.create_array(name, data=values * factor, chunks=(2, 10), fill_value=0, attributes=attributes)
    frame = pd.DataFrame({"x": values.ravel(), "y": 2 * values.ravel()})
    predicted = estimator().fit(tmp_path / "grid.zarr", "y").predict(tmp_path / "grid.zarr")
    assert_array_equal(predicted, raw(estimator().fit(frame, "y"), frame).reshape(10, 10))


def test_a_store_of_one_dimension_is_decoded_and_gives_a_plain_array(twin, tmp_path):
    flat(grid())[[*FEATURES, "y"]].to_xarray().to_zarr(tmp_path / "rows.zarr", encoding=PACKED)
    predicted = fit(tmp_path / "rows.zarr").predict(tmp_path / "rows.zarr")
    assert isinstance(predicted, da.Array)
    assert_array_equal(predicted, expected(twin).ravel())


def test_other_calendars_count_seconds():
    pytest.importorskip("cftime")
    times = xr.date_range("1971-01-01", periods=7, calendar="360_day", use_cftime=True)
    dataset = grid().assign_coords(time=times)
    seconds = fit(dataset, features=["time"]).predict(dataset, keep=["time"])["time"].unique()
    assert seconds.tolist() == [86400 * day for day in range(360, 367)]


def test_eval_sets_and_chunks_that_exceed_the_memory_limit(twin):
    model = estimator().fit(zb.Pool(grid(), "y", missing_label="drop"), eval_set=grid().transpose("lon", ...))
    assert model.evals_result_["validation"]["RMSE"] == pytest.approx(model.evals_result_["learn"]["RMSE"])
    series = xr.Dataset({name: (DIMS, da.zeros((2000, 200, 200), chunks=(-1, 100, 100))) for name in "xy"})
    with pytest.raises(zb.InputError, match="smaller chunks"):
        estimator(memory_limit="1GB").fit(series, "y")


def test_without_xarray_the_extra_is_named(tmp_path, monkeypatch):
    path = stored(tmp_path)
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(zb.InputError, match=r"\[grids\]"):
        fit(path)
