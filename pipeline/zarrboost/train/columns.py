"""The byte columns of a chunk that the search may split, and what a split of each means for the model."""

from __future__ import annotations

import numpy as np

from zarrboost.model.borders import Borders
from zarrboost.model.trees import FloatSplit, Split
from zarrboost.train.chunks import Cut


class Columns:
    """Numeric features that have borders, in order."""

    def __init__(self, numbers: list[int], borders: Borders) -> None:
        varying = [column for column, values in enumerate(borders.values) if len(values)]
        self.numbers, self.borders = [numbers[column] for column in varying], borders.take(varying)
        self.n_bins = np.array([len(values) + 1 for values in self.borders.values], np.int64)
        self.one_hot = np.zeros(len(self.n_bins), np.bool_)

    def __len__(self) -> int:
        return len(self.n_bins)

    def split(self, cut: Cut) -> Split:
        return FloatSplit(self.numbers[cut.column], float(self.borders.values[cut.column][cut.low - 1]))
