"""The byte columns of a fit that a grower may split, and what a split of each means for the model."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Callable

import numpy as np

from zarrboost.errors import InputError
from zarrboost.kernels.cpu.gains import JOINT, ONE_HOT, ORDERED
from zarrboost.model.borders import Borders
from zarrboost.model.schema import CATEGORY, Schema
from zarrboost.model.splits import FloatSplit, OneHotSplit, Split, Tensor
from zarrboost.params import Directions, Params
from zarrboost.train.categories.limits import SMALL_TABLE
from zarrboost.train.categories.scheme import Scheme, Statistic
from zarrboost.train.categories.tracker import Parts
from zarrboost.train.cuts import Cut

_MAX_COMBINATIONS = 32
_MAX_SHELF_COLUMNS = 128


class Columns:
    """Numeric features, then one-hot features, then a run of statistics for each place that can hold a tensor.

    The first places hold the single `categories` for good, and the rest are the shelf. A constant has no column.
    """

    def __init__(
        self,
        numbers: list[int],
        borders: Borders,
        levels: dict[int, list[int] | None],
        scheme: Scheme | None,
        params: Params,
        n_rows: int,
        rename: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`levels` has each categorical feature's hashes, or None if they are many. `rename` renames tensors."""
        varying = [column for column, values in enumerate(borders.values) if len(values)]
        self.numbers, self.borders = [numbers[column] for column in varying], borders.take(varying)
        self.one_hots = {
            feature: np.array(sorted(hashes), np.uint32)
            for feature, hashes in levels.items()
            if hashes is not None and 1 < len(hashes) <= params.one_hot_max_size
        }
        many = {
            feature: hashes
            for feature, hashes in levels.items()
            if hashes is None or len(hashes) > max(params.one_hot_max_size, 1)
        }
        self.categories = list(many)
        self.most_levels = [1 << 32 if hashes is None else len(hashes) for hashes in many.values()]
        self.scheme = scheme if many else None
        self.statistics = self.scheme.statistics if self.scheme else ()
        self._rename = rename

        combinable = params.max_ctr_complexity > 1 and many and len(self.numbers) + len(self.one_hots) + len(many) > 1
        most = min(
            _MAX_COMBINATIONS,
            (6 if n_rows < SMALL_TABLE else 3) * len(many),
            _MAX_SHELF_COLUMNS // max(len(self.statistics), 1),
        )
        self.n_combinations = most if combinable else 0
        self.tensors: list[Parts | None] = [None] * (len(many) + self.n_combinations)  # by place

        plain = [(len(values) + 1, ORDERED) for values in self.borders.values]
        plain += [(len(hashes) + 1, ONE_HOT) for hashes in self.one_hots.values()]  # the last bin is for other levels
        of_single = [(statistic.n_codes, JOINT if statistic.joint else ORDERED) for statistic in self.statistics]
        runs = [plain] + [of_single] * len(many) + [of_single[:-1]] * self.n_combinations
        self.n_binned = len(plain)  # the columns that blocks hold, as opposed to a fit's states
        self._ends = list(itertools.accumulate(map(len, runs)))
        self.n_bins, self.kinds = np.array([column for run in runs for column in run], np.int64).reshape(-1, 2).T.copy()
        self.directions = np.zeros(len(self), np.int64)  # of monotone constraints
        self.factors = (np.arange(len(self)) < len(plain)).astype(np.float64)  # on the score; 0 for an empty place

    def __len__(self) -> int:
        return len(self.n_bins)

    def of_place(self, place: int) -> range:
        return range(self._ends[place], self._ends[place + 1])

    def statistic_at(self, column: int) -> tuple[Parts, Statistic] | None:
        if (place := bisect_right(self._ends, column) - 1) < 0:
            return None
        tensor = self.tensors[place]
        assert tensor is not None
        return tensor, self.statistics[column - self._ends[place]]

    def split(self, cut: Cut) -> Split:
        if held := self.statistic_at(cut.column):
            return held[1].split(self.tensor(held[0]), max(cut.prior, 0), cut.low - 1)
        if cut.column < len(self.numbers):
            return FloatSplit(self.numbers[cut.column], float(self.borders.values[cut.column][cut.low - 1]))
        feature = list(self.one_hots)[cut.column - len(self.numbers)]
        return OneHotSplit(feature, int(self.one_hots[feature][cut.low]))

    def tensor(self, parts: Parts) -> Tensor:
        splits = [self.split(cut) for cut in parts.cuts]
        tensor = Tensor(
            tuple(self.categories[row] for row in parts.categories),
            tuple(split for split in splits if isinstance(split, FloatSplit)),
            tuple(split for split in splits if isinstance(split, OneHotSplit)),
        )
        return self._rename(tensor) if self._rename else tensor


def directions_by_feature(constraints: Directions | None, schema: Schema, dimensions: int) -> dict[int, int]:
    """From a list by position, or a dict by name or position."""
    given = constraints if isinstance(constraints, dict) else dict(enumerate(constraints or ()))
    # JSON, and CatBoost's text form, have only text for positions.
    keys = [int(key) if str(key).isdigit() and key not in schema.names else key for key in given]
    found = {feature: sign for feature, sign in zip(schema.find(keys, "monotone_constraints"), given.values()) if sign}
    if categories := [schema.names[feature] for feature in found if schema.kinds[feature] == CATEGORY]:
        raise InputError(f"monotone_constraints names {categories[0]!r}, but a category has no order. Leave it out.")
    if found and dimensions > 1:
        raise InputError(f"monotone_constraints need a loss with one dimension, but this one has {dimensions}.")
    return found
