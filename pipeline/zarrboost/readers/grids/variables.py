"""xarray's objects and stores as Datasets of decoded variables. xarray is an extra, imported on first use."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from zarrboost.errors import InputError
from zarrboost.readers.paths.files import natural_key

_FEATURE_DIMENSIONS = ("feature", "features", "variable", "band")
_PACKING = {"scale_factor", "add_offset"}
_CF_ATTRIBUTES = {*_PACKING, "_FillValue", "missing_value", "calendar"}


def xarray() -> ModuleType:
    try:
        import xarray
    except ImportError:
        raise InputError(
            "A grid needs xarray. Run `pip install xarray`, or `pip install '.[grids]'` in a clone of zarrboost."
        ) from None
    return xarray


def is_dataset(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("xarray"), "Dataset", ()))


def is_data_array(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("xarray"), "DataArray", ()))


def as_dataset(data: Any) -> Any:
    """Make a Dataset. A DataArray gives one variable, or one for each step along a dimension such as "feature"."""
    if is_data_array(data):
        along = next((dim for dim in _FEATURE_DIMENSIONS if dim in data.dims), None)
        data = data.to_dataset(dim=along) if along else data.to_dataset(name=data.name or "value")
    return data.rename_vars({name: str(name) for name in data.variables if not isinstance(name, str)})


def decoded(dataset: Any) -> Any:
    """Apply a Dataset's CF attributes, lazily."""
    try:
        # decode_cf fails on pandas' own types, which have nothing to decode.
        extended = {name: array for name, array in dataset.data_vars.items() if not isinstance(array.dtype, np.dtype)}
        return xarray().decode_cf(
            dataset.assign({name: array.copy(data=np.asarray(array)) for name, array in extended.items()})
        )
    except (ValueError, TypeError, OverflowError, ImportError) as error:
        raise InputError(f"Cannot decode the grid's CF attributes: {error}") from error


def with_plain_times(variable: Any) -> Any:
    """Turn the dates of a climate model's calendar into seconds since 1970, like any others."""
    if variable.dtype != object or not variable.size or variable.chunks:
        return variable
    if not hasattr(first := variable[(0,) * variable.ndim].values.item(), "calendar"):
        return variable
    epoch = first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    seconds = np.vectorize(lambda time: (time - epoch).total_seconds(), otypes=[float])
    return xarray().Variable(variable.dims, seconds(variable.values))


def masks_zeros(variable: Any) -> bool:
    """Tell whether xarray took a Zarr array's fill value of 0, which is often a mere default, for missing values."""
    encoding = variable.encoding
    # Only format 3 has a serializer. It keeps _FillValue apart from the fill value, so there a 0 was meant.
    of_format_2 = not {"compressor", "compressors"}.isdisjoint(encoding) and "serializer" not in encoding
    return of_format_2 and np.array_equal(encoding.get("_FillValue"), 0) and _PACKING.isdisjoint(encoding)


def describes_the_grid(name: str, dataset: Any) -> bool:
    """Tell whether a variable is the bounds or the map projection of another."""
    return any(
        name == notes.get(key)
        for variable in dataset.variables.values()
        for notes in (variable.attrs, variable.encoding)
        for key in ("bounds", "grid_mapping")
    )


def _dimension_names(array: Any) -> tuple[str, ...] | None:
    names = array.attrs.get("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    return () if not array.ndim else tuple(names) if names and all(names) else None


def holds_variables(arrays: Mapping[str, Any]) -> bool:
    """Tell whether the arrays of a Zarr group are a grid, or need decoding, rather than plain columns."""
    names = {name: _dimension_names(array) for name, array in arrays.items()}
    if None in names.values():
        return len({array.shape for array in arrays.values()}) == 1 and all(array.ndim > 1 for array in arrays.values())
    return any(
        array.ndim != 1 or names[name] == (name,) or not _CF_ATTRIBUTES.isdisjoint(array.attrs)
        for name, array in arrays.items()
    )


def group_dataset(group: Any, arrays: Mapping[str, Any]) -> Any:
    """Open a Zarr group as a lazy Dataset that is not yet decoded, with its variables in natural order."""
    xr = xarray()
    if any(_dimension_names(array) is None for array in arrays.values()):
        import dask.array as da

        return xr.Dataset(
            {name: xr.DataArray(da.from_zarr(array), attrs=dict(array.attrs)) for name, array in arrays.items()}
        )
    format_ = group.metadata.zarr_format
    try:
        dataset = xr.open_zarr(
            group.store, group.path or None, chunks=None, decode_cf=False, consolidated=False, zarr_format=format_
        )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read {group.store} as a grid: {error}") from error
    for variable in dataset.variables.values():
        # Format 2 keeps _FillValue as Zarr's fill value, which is 0 wherever the writer gave it no thought.
        if format_ == 2 and not variable.attrs.get("_FillValue") and _PACKING.isdisjoint(variable.attrs):
            variable.attrs.pop("_FillValue", None)
    return dataset[sorted(dataset.variables, key=natural_key)]
