"""The byte columns of a fit that a grower may split, and what a split of each means for the model."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels import host
from zarrboost.kernels.arguments import COLUMN, LEVELS, ONE_HOT, ONE_LEVEL, ORDERED, PLAIN, SET, SIDED, VARIANT
from zarrboost.model.borders import Borders, missing_ends, ordinary
from zarrboost.model.pairs import Pair, Rounded
from zarrboost.model.splits import FloatSplit, OneHotSplit, PairSplit, SetSplit, SidedSplit, Split, Tensor
from zarrboost.params import Params
from zarrboost.pool.binning.borders import DEFAULT_BORDER_COUNT
from zarrboost.train.binned_tree import BinnedTree, Cut
from zarrboost.train.categories.limits import SMALL_TABLE
from zarrboost.train.categories.numeric_keys import cells_of
from zarrboost.train.categories.scheme import Scheme, Statistic
from zarrboost.train.categories.tracker import Parts

_MAX_COMBINATIONS = 32
_MAX_COMBINATION_COLUMNS = 128
_WAYS_TO_PAIR = 4
_ROWS_PER_PAIR_BIN = 400  # with fewer, scoring the bins takes longer than filling them
Offer = tuple[Array, Array, Array]


class Columns:
    """A fit's columns are its numbers, its categories with a bin for each level, its tensors' statistics and pairs.

    The first positions in `tensors` hold the `singles` for good, which are the `categories` and the numeric keys. The
    rest hold the active combinations. A constant feature has no column.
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
        commonest: dict[int, list[int]] | None = None,
        directions: dict[int, int] | None = None,
        dimensions: int = 1,
        keyed: Sequence[Sequence[int]] = (),
    ) -> None:
        """Lay out the columns. `levels` has each categorical feature's hashes, or None if they are many.

        For sets, `commonest` has some hashes of each feature that has many. `directions` are by feature, and `rename`
        gives a tensor its name in the model. `keyed` has the features of each numeric key.
        """
        varying = [column for column, values in enumerate(borders.values) if len(values)]
        self.numbers = [numbers[column] for column in varying]
        self.borders = borders.take(varying)
        varied = {feature: hashes for feature, hashes in levels.items() if hashes is None or len(hashes) > 1}
        few = {feature for feature, hashes in varied.items() if hashes and len(hashes) <= params.one_hot_max_size}
        sets = params.category_splits == "sets"
        listed = {
            feature: hashes or (commonest or {}).get(feature)
            for feature, hashes in varied.items()
            if sets or feature in few
        }
        self.levels = {feature: np.array(sorted(hashes), np.uint32) for feature, hashes in listed.items() if hashes}
        many = {
            feature: hashes
            for feature, hashes in varied.items()
            if feature not in few and (not sets or hashes is None or params.max_ctr_complexity > 1)
        }
        self.categories = list(many)
        keys = [list(map(self.numbers.index, own)) for own in keyed if set(own) <= set(self.numbers)]
        grids = [cells_of(columns, self.borders, n_rows) for columns in keys]
        self.singles = [Parts(categories=(row,)) for row in range(len(many))] + grids
        self.most_levels = [1 << 32 if hashes is None else len(hashes) for hashes in many.values()]
        self.most_levels += [grid.n_cells for grid in grids]
        self.scheme = scheme if self.singles else None
        self.statistics = self.scheme.statistics if self.scheme else ()
        self._rename = rename
        self._of_keys: dict[Parts, Tensor] = {}  # which have too many parts to be made for each split

        combinable = params.max_ctr_complexity > 1 and many and len(self.numbers) + len(few) + len(many) > 1
        most = min(
            _MAX_COMBINATIONS,
            (6 if n_rows < SMALL_TABLE else 3) * len(many),
            _MAX_COMBINATION_COLUMNS // max(len(self.statistics), 1),
        )
        self.n_combinations = most if combinable else 0
        self.tensors: list[Parts | None] = [None] * (len(self.singles) + self.n_combinations)  # by position

        plain = [(len(values) + 1, ORDERED) for values in self.borders.values]
        # The last bin is for other levels.
        plain += [(len(hashes) + 1, ONE_HOT if feature in few else SET) for feature, hashes in self.levels.items()]
        of_single = [(statistic.n_bins, ORDERED) for statistic in self.statistics]
        runs = [plain] + [of_single] * len(self.singles) + [of_single[:-1]] * self.n_combinations
        self.n_binned = len(plain)  # the columns that blocks hold, as opposed to a fit's states
        self._ends = list(itertools.accumulate(map(len, runs)))
        signs = [(directions or {}).get(feature, 0) for feature in self.numbers]
        # A pair would not be monotone in its features, and one with a flag says no more than a path does.
        self.pairable = [at for at, own in enumerate(self.borders.values) if not signs[at] and len(ordinary(own)) > 1]
        self.n_pairs = min(params.numeric_combinations, _WAYS_TO_PAIR * math.comb(len(self.pairable), 2))
        self.first_pair = self._ends[-1]
        self._pairs: list[tuple[Pair, Array]] = []
        affordable = max(n_rows // (_ROWS_PER_PAIR_BIN * dimensions), 63 if dimensions == 1 else 31)
        self.pair_borders = min(affordable, params.border_count or DEFAULT_BORDER_COUNT)
        runs.append([(self.pair_borders + 1, ORDERED)] * self.n_pairs)
        self.n_bins, self.kinds = np.array([column for run in runs for column in run], np.int64).reshape(-1, 2).T.copy()
        self.directions = np.array(signs + [0] * (len(self) - len(signs)), np.int64)  # of monotone constraints
        self.factors = (np.arange(len(self)) < len(plain)).astype(
            np.float64
        )  # on the score; 0 for a column without a tensor
        self.missing = np.full(len(self), -1)  # the bin of a column's missing values, where splits choose their side
        for column, (values, high) in enumerate(zip(self.borders.values, self.borders.nan_high)):
            if params.missing_splits == "learned" and len(values) > 1 and missing_ends(values)[int(high)]:
                self.missing[column] = len(values) * high
        self.has_set_splits = bool(SET in self.kinds or (self.missing >= 0).any())  # or ranges of bins only
        self.lists = np.zeros((len(self), 0), np.uint64)  # of interaction constraints that have the column, as bits
        self.features = [*self.numbers, *self.levels]  # by column
        self.known: dict[tuple[int, int, int], Split] = {}  # splits that were made since the tensors last changed
        self._lists_of_features = self.lists[:0]
        self.weights = np.ones(len(self))  # on the gain
        self._weights_of_features: dict[int, float] = {}

    @property
    def offer(self) -> Offer:
        """The columns' factors, lists and weights, which are all that growers read that changes between trees."""
        return self.factors, self.lists, self.weights

    @offer.setter
    def offer(self, offer: Offer) -> None:
        self.factors, self.lists, self.weights = offer

    @property
    def weighted(self) -> bool:
        return bool(self._weights_of_features)

    def weigh(self, weights_of_features: dict[int, float]) -> None:
        """Set the columns' weights on the gain, from those features' weights that are not 1."""
        self._weights_of_features = weights_of_features
        self.weights[: self.n_binned] = [weights_of_features.get(feature, 1.0) for feature in self.features]

    def constrain(self, lists_of_features: Array) -> None:
        self._lists_of_features = lists_of_features
        self.lists = np.zeros((len(self), lists_of_features.shape[1]), np.uint64)
        self.lists[: self.n_binned] = lists_of_features[self.features]

    def features_of(self, parts: Parts) -> list[int]:
        return [self.features[cut.column] for cut in parts.cuts] + [self.categories[row] for row in parts.categories]

    def lists_of(self, features: list[int]) -> Array:
        return np.bitwise_and.reduce(self._lists_of_features[features])

    def combine(self, columns: Sequence[int], features: list[int]) -> None:
        """Give columns made from `features` the interaction lists that have them all, and their weights' product."""
        if self.lists.size:
            self.lists[columns] = self.lists_of(features)
        if self.weighted:
            self.weights[columns] = math.prod(self._weights_of_features.get(own, 1.0) for own in sorted(set(features)))

    def __len__(self) -> int:
        return len(self.n_bins)

    @cached_property
    def _all_levels(self) -> tuple[Array, Array]:
        """The levels of all columns in one array, and the position at which each column's levels start."""
        sizes = [0] * len(self.numbers) + list(map(len, self.levels.values()))
        return np.concatenate(list(self.levels.values())), np.cumsum([0, *sizes])

    def rounded(self, column: int) -> Rounded:
        return Rounded.of(self.numbers[column], self.borders.values[column])

    def add_pair(self, sources: tuple[int, int], pair: Pair, borders: Array) -> int:
        """Give a numeric combination the next free column, and return that column."""
        column = self.first_pair + len(self._pairs)
        self.factors[column] = 1.0
        self.combine([column], [self.features[source] for source in sources])
        self._pairs.append((pair, borders))
        return column

    def of_tensor_at(self, position: int) -> range:
        return range(self._ends[position], self._ends[position + 1])

    def statistic_at(self, column: int) -> tuple[Parts, Statistic] | None:
        if (position := bisect_right(self._ends, column) - 1) < 0:
            return None
        if (tensor := self.tensors[position]) is None:
            raise LookupError(f"Column {column} has no statistic.")
        return tensor, self.statistics[column - self._ends[position]]

    def splits(self, tree: BinnedTree) -> tuple[Split, ...]:
        """Turn a tree's splits into a model's. Trees share those that are equal, but for sets of levels."""
        sets, splits = self._set_splits(tree), []
        for _, column, threshold, variant, _ in tree.table.tolist():
            if variant == LEVELS:
                splits.append(next(sets))
                continue
            key = column, threshold, variant
            if key not in self.known:
                self.known[key] = self._split(*key)
            splits.append(self.known[key])
        return tuple(splits)

    def _set_splits(self, tree: BinnedTree) -> Iterator[Split]:
        table = tree.table[tree.table[:, VARIANT] == LEVELS]
        levels, ends = host.list_levels(table, tree.members, *self._all_levels)
        packed, bounds = levels.tobytes(), [0, *(ends * levels.itemsize).tolist()]
        for column, (start, stop) in zip(table[:, COLUMN].tolist(), itertools.pairwise(bounds)):
            yield SetSplit(self.features[column], packed[start:stop])

    def _split(self, column: int, threshold: int, variant: int) -> Split:
        if column >= self.first_pair:
            pair, borders = self._pairs[column - self.first_pair]
            return PairSplit(pair, float(borders[threshold]))
        if held := self.statistic_at(column):
            return held[1].split(self.tensor(held[0]), threshold, variant)
        feature = self.features[column]
        if variant == ONE_LEVEL:
            return OneHotSplit(feature, int(self.levels[feature][threshold]))
        borders = self.borders.values[column]
        if variant == SIDED:
            limit = borders[-1] if self.borders.nan_high[column] else -borders[0]
            return SidedSplit(feature, float(borders[threshold]), float(limit))
        return FloatSplit(feature, float(borders[threshold]))

    def _condition(self, cut: Cut) -> Split:
        if cut.column < len(self.numbers):
            return self._split(cut.column, cut.low - 1, PLAIN)
        return self._split(cut.column, cut.low, ONE_LEVEL)

    def tensor(self, parts: Parts) -> Tensor:
        if not parts.is_numeric_key:
            return self._new_tensor(parts)
        if parts not in self._of_keys:
            self._of_keys[parts] = self._new_tensor(parts)
        return self._of_keys[parts]

    def _new_tensor(self, parts: Parts) -> Tensor:
        splits = [self._condition(cut) for cut in parts.cuts]
        tensor = Tensor(
            tuple(self.categories[row] for row in parts.categories),
            tuple(split for split in splits if isinstance(split, FloatSplit)),
            tuple(split for split in splits if isinstance(split, OneHotSplit)),
        )
        return self._rename(tensor) if self._rename else tensor
