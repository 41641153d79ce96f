"""A small grid that tests share."""

import numpy as np
import pandas as pd
import xarray as xr

DIMS = ("time", "lat", "lon")

PACKED = {"temperature": {"dtype": "int16", "scale_factor": 0.25, "add_offset": 8.0, "_FillValue": -9999}}


def grid():
    rng = np.random.default_rng(0)
    temperature = np.round(rng.normal(size=(7, 12, 15)) * 20) / 4
    wind, height, season = rng.integers(4, size=(15, 7, 12)), rng.random((12, 15)), rng.random(7)
    dataset = xr.Dataset(
        {
            "height": (("lat", "lon"), height),
            "season": ("time", season),
            "temperature": (DIMS, np.where(rng.random(temperature.shape) < 0.05, np.nan, temperature)),
            "wind": (("lon", "time", "lat"), wind),
        },
        {"time": pd.date_range("2026-01-01", periods=7), "lat": np.linspace(60, 5, 12), "lon": np.arange(15.0)},
    )
    signal = dataset["temperature"].fillna(0) / 5 + dataset["wind"] + 3 * dataset["season"] + dataset["lat"] / 10
    return dataset.assign(y=signal.where(dataset["height"] > 0.3))


def stored(folder, zarr_format=3):
    grid().chunk(time=2, lat=5).to_zarr(folder / "grid.zarr", encoding=PACKED, zarr_format=zarr_format)
    return folder / "grid.zarr"
