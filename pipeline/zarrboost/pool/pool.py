"""`Pool`, which says what a table's columns mean."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from zarrboost.errors import InputError, ParameterError
from zarrboost.readers.csv.options import CsvOptions
from zarrboost.store.location import StorageOptions


@dataclass(eq=False, repr=False)
class Pool:
    """A table with its label, weights and kinds of feature. Nothing is read until the pool is used.

    Parameters
    ----------
    data
        A NumPy, CuPy, Dask or Zarr array; a pandas, Polars or Dask DataFrame; an Arrow table; an xarray Dataset; a
        stored pool; or a path, URL, glob or list of Parquet, CSV or Zarr.
    label, weight, group_id, group_weight, baseline
        A column's name, or an array with one entry per row of `data`. A fitted model finds the columns of its weights
        and its baseline by itself, and False has it do without them.
    cat_features
        Names or positions of features that are categories although they hold numbers. Text columns always are.
    feature_names
        Names for the features of a table that has none.
    features
        The columns to use, in place of all that have no other role.
    ignored_features
        Names or positions of features that are never read.
    borders
        Where trees may cut some numeric features, as in {"age": [18, 25, 65]}. A value on a border is below it.
    filters
        The rows to use, as for `pandas.read_parquet`: [("year", ">=", 2020), ("origin", "in", ["JFK"])].
    missing_label
        "raise" to refuse rows without a label, or "drop" to leave them out.
    csv_options
        How CSV files are written, where that is guessed wrongly or cannot be: {"delimiter": ";", "decimal": ","}.
        docs/inputs.md lists the options.
    storage_options
        Passed to fsspec. They are never saved or logged.

    Examples
    --------
    >>> import zarrboost as zb
    >>> zb.Pool("flights/*.parquet", "delay", cat_features=["flight"], ignored_features=["id"])
    <Pool of str, label='delay'>
    """

    data: Any
    label: Any = None
    cat_features: Any = None
    _: KW_ONLY
    weight: Any = None
    group_id: Any = None
    group_weight: Any = None
    baseline: Any = None
    feature_names: Any = None
    features: Any = None
    ignored_features: Any = None
    borders: Any = None
    filters: Any = None
    missing_label: str = "raise"
    csv_options: dict[str, Any] | None = None
    storage_options: StorageOptions = None

    def __post_init__(self) -> None:
        if self.missing_label not in ("raise", "drop"):
            raise ParameterError(f"missing_label must be 'raise' or 'drop', not {self.missing_label!r}.")
        CsvOptions.parse(self.csv_options)
        if isinstance(self.data, Pool):
            raise InputError("The data is already a Pool. Use it as it is, or make a new Pool from its table.")

    def __repr__(self) -> str:
        label = f", label={self.label!r}" if isinstance(self.label, str) else ""
        return f"<Pool of {type(self.data).__name__}{label}>"


@dataclass(eq=False, repr=False, kw_only=True)
class FoldPool(Pool):
    fold: Any  # a column's name or an array, which says what part each row is in


class BareTable(Pool):
    """An eval set whose label, weight and so on are in the columns where the training table has them."""


def as_pool(data: object, **given: Any) -> Pool:
    """Make one Pool from a table or Pool and the arguments that were passed beside it."""
    given = {name: value for name, value in given.items() if value is not None}
    if not isinstance(data, Pool):
        return Pool(data, **given)
    for name, value in given.items():
        held = getattr(data, name)
        same = held is value or (isinstance(held, str | list | dict) and type(held) is type(value) and held == value)
        if held is not None and not same and name != "missing_label":
            raise InputError(f"The Pool has its own {name}, and another was passed beside it. Give only one.")
    return replace(data, **given) if given else data


def eval_pools(eval_set: object, learn: Pool) -> list[Pool]:
    """List the pools that `eval_set` stands for."""
    shared = {name: getattr(learn, name) for name in ("missing_label", "csv_options", "storage_options")}
    pools = []
    for item in eval_set if isinstance(eval_set, list) else [] if eval_set is None else [eval_set]:
        if isinstance(item, tuple) and len(item) != 2:
            raise InputError(f"A tuple in eval_set must be (X, y), but has {len(item)} items. Use a Pool for more.")
        if isinstance(item, tuple):
            pools.append(Pool(item[0], item[1], **shared))
        else:
            pools.append(item if isinstance(item, Pool) else BareTable(item, **shared))
    return pools


def with_roles(held_out: Pool, learn: Pool) -> Pool:
    """Give an eval set the label and groups of training. The fitted model finds its weights and baseline itself."""
    roles = ("label", "group_id") if isinstance(held_out, BareTable) else ()
    named = {role: getattr(learn, role) for role in roles}
    return as_pool(held_out, **{role: name for role, name in named.items() if _are_names(name)})


def _are_names(given: object) -> bool:
    if not isinstance(given, list):
        return isinstance(given, str)
    return len(set(map(str, given))) == len(given) and all(isinstance(item, str) for item in given)
