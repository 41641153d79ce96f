"""The `Pool` that users get: ours, with CatBoost's accessors and its way to describe a text file's columns."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from zarrboost.api.catboost.keywords import suggesting
from zarrboost.api.catboost.names import LACKING, translated
from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.param_rules import choice
from zarrboost.params import clean, refuse_unknown
from zarrboost.pool import pool
from zarrboost.store.location import Location

if TYPE_CHECKING:
    from zarrboost.pool.dataset import Dataset
    from zarrboost.pool.rows.batches import PoolBatch

_ROLES = {
    "Label": "label",
    "Weight": "weight",
    "Baseline": "baseline",
    "GroupId": "group_id",
    "GroupWeight": "group_weight",
}
_OTHER_NAMES = {"Target": "Label", "QueryId": "GroupId"}
_UNUSED = "Auxiliary", "SampleId", "DocId", "SubgroupId", "Timestamp"
_MORE = """    column_description
        CatBoost's .cd file for `data`, which is then taken to have no header unless `has_header`. It is read at once.
    delimiter, has_header
        CatBoost's names for those of the `csv_options`.
"""


@dataclass(eq=False, repr=False, kw_only=True)
class Pool(pool.Pool):
    __doc__ = (pool.Pool.__doc__ or "").replace("    storage_options\n", f"{_MORE}    storage_options\n")

    column_description: Any = None
    delimiter: str | None = None
    has_header: bool | None = None

    def __post_init__(self) -> None:
        described = self.column_description
        own = self.csv_options or {}
        given = {"delimiter": self.delimiter, "header": self.has_header}
        options = {name: value for name, value in given.items() if value is not None}
        if differing := [name for name, value in options.items() if own.get(name, value) != value]:
            raise InputError(f"The {differing[0]} is given both in csv_options and by itself, and differs. Give one.")
        options = {"header": False} | options if described else options
        self.csv_options = options | own if options else self.csv_options
        self.column_description = self.delimiter = self.has_header = None
        super().__post_init__()
        if described is not None:
            self._describe(Location.of(described, self.storage_options))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of features."""
        return self.num_row(), self.num_col()

    def num_row(self) -> int:
        """Count the rows, which may take a pass over the table."""
        return self._open().n_rows

    def num_col(self) -> int:
        """Count the features."""
        return len(self.get_feature_names())

    def get_feature_names(self) -> list[str]:
        """List the features' names, or for a table without names their positions."""
        return list(self._open().schema.names)

    def get_cat_feature_indices(self) -> list[int]:
        """List the categories' positions among the features, as far as the columns' types and `cat_features` tell."""
        return list(self._open().schema.categories)

    def has_label(self) -> bool:
        """Tell whether a label is named, passed or stored."""
        return bool(self._open().width("label"))

    def get_label(self) -> Array | None:
        """Read all rows' labels into memory."""
        return self._gather(["label"], lambda batch: batch.plain_labels()) if self.has_label() else None

    def get_weight(self) -> Array:
        """Read all rows' weights into memory."""
        return self._gather(["weight"], lambda batch: batch.factor("weight"))

    def slice(self, rindex: Any) -> Pool:
        """Make a pool of the rows at these positions. The table must be in memory."""
        dataset = self._open()
        if dataset.table.lazy or dataset.table.grid:
            raise InputError("Only a pool of rows in memory can be sliced. Use filters, or slice the table itself.")
        positions = [
            own
            for own, _ in dataset.only([], numbers=(), categories=())
            .table_span(0, dataset.table.offsets[-1])
            .placed_batches()
        ]
        try:
            rows = np.concatenate([np.empty(0, np.int64), *positions])[np.asarray(rindex) if len(rindex) else slice(0)]
        except (IndexError, TypeError):
            raise InputError(f"rindex must list positions from 0 to {dataset.n_rows - 1}.") from None
        beside = dataset.reading.roles.keys() - dataset.role_columns.keys()
        return replace(self, **{name: _take(getattr(self, name), rows) for name in ("data", *beside)})

    def quantize(
        self,
        ignored_features: Any = None,
        *,
        border_count: int | None = None,
        max_bin: int | None = None,
        nan_mode: str | None = None,
        input_borders: Any = None,
        **others: Any,
    ) -> None:
        """Settle `borders` for every numeric feature, now. No rows are copied, which `zb.quantize` does.

        Parameters
        ----------
        ignored_features, border_count, max_bin, nan_mode
            As for an estimator.
        input_borders
            A file as `save_quantization_borders` writes, for some of the features or all.
        **others
            CatBoost's `feature_border_type` may be "GreedyLogSum".

        Examples
        --------
        >>> import zarrboost as zb
        >>> pool = zb.Pool({"age": [20, 30, 60], "cost": [1, 2, 4]}, "cost")
        >>> pool.quantize()
        >>> pool.borders
        {'age': [25.0, 45.0]}
        """
        from zarrboost.api.quantize import settled_borders
        from zarrboost.pool.given_borders import read_borders

        clean("feature_border_type", others.pop("feature_border_type", None), choice("GreedyLogSum"))
        refuse_unknown(others, inspect.signature(Pool.quantize).parameters, LACKING)
        count = translated({"border_count": border_count, "max_bin": max_bin}).get("border_count")
        given = pool.as_pool(
            self,
            ignored_features=ignored_features,
            borders=None if input_borders is None else read_borders(Location.of(input_borders, self.storage_options)),
        )
        self.borders = settled_borders(given, clean("border_count", count), clean("nan_mode", nan_mode))
        self.ignored_features = given.ignored_features

    def save_quantization_borders(self, output_file: str | os.PathLike[str]) -> None:
        """Write `borders` to a file, in CatBoost's form."""
        from zarrboost.pool.given_borders import write_borders

        dataset = self._open()
        if not (given := dataset.borders.by_column):
            raise InputError("The pool has no borders yet. Call its quantize first.")
        by_position = {at: given[name] for at, name in enumerate(dataset.columns) if name in given}
        write_borders(by_position, Location.of(output_file, self.storage_options), dataset.locations)

    def _open(self) -> Dataset:
        from zarrboost.engine.current import current_executor
        from zarrboost.pool.dataset import Dataset

        return Dataset(self, current_executor())

    def _gather(self, roles: list[str], values: Callable[[PoolBatch], Array]) -> Array:
        dataset = self._open().only(roles, numbers=(), categories=())
        parts = dataset.executor.map("gather", lambda span: list(map(values, span.batches())), dataset.spans())
        return np.concatenate([part for of_span in parts for part in of_span] or [np.empty(0)])

    def _describe(self, file: Location) -> None:
        if not file.is_file():
            raise InputError(f"There is no column description at {file}. Check the path.")
        with file.open() as opened:
            lines = [
                line.split(None, 2)
                for line in opened.read().decode("utf-8-sig", "replace").splitlines()
                if line.strip()
            ]
        table = replace(self, label=None, cat_features=None, feature_names=None, features=None)._open().table
        columns = list(table.types)
        kinds = dict[str, str]()
        names = dict[str, str]()
        for line in lines:
            kind = _OTHER_NAMES.get(line[1], line[1]) if line[1:] else None
            if not (
                line[0].isdecimal() and int(line[0]) < len(columns) and kind in (*_ROLES, *_UNUSED, "Num", "Categ")
            ):
                raise InputError(
                    f"{file} has the line {' '.join(line)!r}. Each must have a column from 0 to {len(columns) - 1} and "
                    f"one of {', '.join([*_ROLES, *_UNUSED])}, Num or Categ."
                )
            kinds[columns[int(line[0])]] = kind
            names |= {columns[int(line[0])]: line[2].strip()} if line[2:] else {}
        features = [column for column in columns if kinds.get(column) not in (*_ROLES, *_UNUSED)]
        named = {column: column if table.named else f"<{kinds.get(column)} {column}>" for column in columns}
        named |= {column: names.get(column, column if table.named else str(at)) for at, column in enumerate(features)}
        self.csv_options = (self.csv_options or {}) | {"column_names": list(named.values())}
        for kind, role in _ROLES.items():
            if own := [named[column] for column in columns if kinds.get(column) == kind]:
                setattr(self, role, own if own[1:] else own[0])
        self.features = self.features or [named[column] for column in features]
        self.cat_features = [named[column] for column in features if kinds.get(column) == "Categ"] or self.cat_features


Pool.__module__ = "zarrboost"
Pool.__init__ = suggesting(Pool.__init__)  # type: ignore[method-assign]


def _take(values: Any, rows: Array) -> Any:
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if isinstance(values, dict):
        return {name: _take(column, rows) for name, column in values.items()}
    if isinstance(values, list | tuple | range):
        return [values[row] for row in rows.tolist()]
    if hasattr(values, "to_batches") or hasattr(values, "to_pylist"):
        return values.take(rows)
    return (values.tocsr() if hasattr(values, "tocsr") else values)[rows]
