"""A user's own metric, with CatBoost's methods: added up block by block, or else taken on all rows at once."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.losses.base import Labelled, Metric, Summary
from zarrboost.param_rules import OwnMetric

_DIGITS = 10  # of a metric that are kept. The user's sums depend on the blocks in the last few.
_TRIAL_ROWS, _TRIAL_CUTS = 240, (40, 100)
_MOST_VALUES = 1_000_000  # of the scores, labels and weights that are gathered for a metric that is no sum


class CustomMetric(Metric[Summary]):
    """A user's metric, which is given raw scores and must answer with a finite error and weight."""

    own = True

    def __init__(self, source: OwnMetric) -> None:
        self.source, self.name = source, type(source).__name__
        self.higher_is_better = bool(source.is_max_optimal())

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return True

    def _evaluate(self, scores: Array, label: Array, weight: Array) -> Array:
        label = (label[0] if len(label) == 1 else label).astype(np.float64)
        found = np.array(self.source.evaluate(scores.copy(), label, weight.astype(np.float64)), np.float64)
        if found.shape != (2,) or not np.isfinite(found).all():
            raise InputError(f"{self.name}.evaluate must return a finite error and weight, but returned {found}.")
        return found

    def _final(self, sums: Array) -> float:
        return float(f"{self.source.get_final_error(*sums.tolist()):.{_DIGITS}g}")


class SummedMetric(CustomMetric[Array]):
    """A user's metric whose `evaluate` gives an error and a weight for each block of rows. Both are added up."""

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        summary = exact.zeros(2)
        if len(kept := np.flatnonzero(rows.weight)):
            exact.add_each(summary, self._evaluate(scores[:, kept], rows.label[:, kept], rows.weight[kept]))
        return summary

    def value(self, summary: Array) -> float:
        return self._final(exact.to_float(summary))

    def gives_sums(self, dimensions: int, n_labels: int) -> bool:
        """Try on made-up rows whether parts add up to the whole. It must take some of them, and add up on all those."""
        rng = np.random.default_rng(0)
        scores, weight = rng.normal(size=(dimensions, _TRIAL_ROWS)), rng.uniform(0.5, 2, _TRIAL_ROWS)
        classes = rng.integers(max(dimensions, 2) if n_labels == 1 else 2, size=(n_labels, _TRIAL_ROWS))
        tried = itertools.product([scores, np.abs(scores), 10 * scores], [classes, classes + 1, 10 * classes + 5])
        return {self._adds_up(own, label, weight) for own, label in tried} - {None} == {True}

    def _adds_up(self, scores: Array, label: Array, weight: Array) -> bool | None:
        """Tell whether the metric of some parts adds up to that of these rows, or give None if it cannot take them."""
        parts = zip(*(np.split(array, _TRIAL_CUTS, axis=-1) for array in (scores, label, weight)))
        try:
            with np.errstate(all="ignore"):
                whole = self._final(self._evaluate(scores, label, weight))
                added = self._final(np.sum([self._evaluate(*part) for part in parts], axis=0))
        except Exception:
            return None
        return math.isclose(whole, added, rel_tol=1e-5, abs_tol=1e-12) if math.isfinite(whole) else None


@dataclass(frozen=True)
class _Gathered:
    """Blocks by their first rows, with the scores, then the labels and last the weights. None stands for too many."""

    blocks: dict[int, Array] | None
    dimensions: int

    def __add__(self, other: _Gathered) -> _Gathered:
        blocks = None if self.blocks is None or other.blocks is None else self.blocks | other.blocks
        fits = blocks is not None and sum(block.size for block in blocks.values()) <= _MOST_VALUES
        return _Gathered(blocks if fits else None, self.dimensions)


class WholeMetric(CustomMetric[_Gathered]):
    """A user's metric whose `evaluate` is called once, on all rows with weight in their order."""

    costly = True

    def summarize(self, scores: Array, rows: Labelled) -> _Gathered:
        block = np.vstack([scores, rows.label, rows.weight])[:, rows.weight > 0]
        return _Gathered({}, len(scores)) + _Gathered({rows.first_row: block}, len(scores))

    def value(self, summary: _Gathered) -> float:
        if summary.blocks is None:
            raise InputError(
                f"{self.name}.evaluate does not give sums over rows, so it needs all rows at once, and these have more "
                f"than {_MOST_VALUES:,} scores, labels and weights. Have it return the total error and the total "
                "weight, and finish in get_final_error. Or score fewer rows."
            )
        rows = np.concatenate([summary.blocks[first] for first in sorted(summary.blocks)], axis=1)
        return self._final(self._evaluate(rows[: summary.dimensions], rows[summary.dimensions : -1], rows[-1]))
