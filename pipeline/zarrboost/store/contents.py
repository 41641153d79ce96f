"""What a stored pool records of the values that its bins stand for."""

from __future__ import annotations

import base64
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document


@dataclass(frozen=True, eq=False)
class Contents:
    """What a pool's rows with weight hold. Each array has an entry for each numeric feature.

    A range is float64 (2, features): the lowest and the highest value, or NaN if there is none.
    """

    n_rows: int
    own_range: Array
    covered_range: Array  # of the rows that the borders were chosen for, and endless where the user gave them
    hidden_gaps: Array  # whether there are missing values, but no border to set them apart
    borrowed: bool  # whether the borders are another pool's

    def to_json(self) -> Document:
        return {
            "rows": self.n_rows,
            "range": _encoded(self.own_range),
            "covered": _encoded(self.covered_range),
            "hidden_gaps": np.flatnonzero(self.hidden_gaps).tolist(),
            "borrowed": self.borrowed,
        }

    @classmethod
    def from_json(cls, saved: Document, n_features: int) -> Contents:
        if type(saved["rows"]) is not int:
            raise ValueError("its number of rows with weight is no whole number")
        own, covered = (
            np.frombuffer(base64.b64decode(saved[name]), "<f8").reshape(2, n_features) for name in ("range", "covered")
        )
        hidden_gaps = np.isin(np.arange(n_features), np.array(saved["hidden_gaps"], np.float64))
        return cls(saved["rows"], own, covered, hidden_gaps, bool(saved["borrowed"]))


def _encoded(values: Array) -> str:
    """Write zeros and NaN in one way each, since which of theirs a pass finds depends on how it is divided."""
    return base64.b64encode(np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes()).decode()
