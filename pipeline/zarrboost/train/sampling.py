"""The bootstrap, and the fixed point in which a tree's histograms are summed.

Both need the sizes of all rows' gradients, which the tree's own first round only measures as it goes. So they are
predicted from the previous tree's, and the round is repeated when the prediction was far off.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError
from zarrboost.kernels.cpu import sampling
from zarrboost.kernels.streams import stream
from zarrboost.losses.base import Loss
from zarrboost.params import Params
from zarrboost.train.objective import Objective

_KINDS = {"No": sampling.ALL_ROWS, "Bernoulli": sampling.BERNOULLI, "Bayesian": sampling.BAYESIAN, "MVS": sampling.MVS}
_DEFAULT_SETTINGS = {"No": 1.0, "Bernoulli": 0.66, "Bayesian": 1.0, "MVS": 0.8}
_ENOUGH_ROWS, _LEAST_SHARE = 400_000, 0.4  # for MVS, whose further rows would cost time and find the same splits
_OUTLIERS = 0.001  # the share of rows that may be any size without costing the others precision
_TOTAL_BITS = 55  # of all rows' terms together, which leaves int64 room for a wrong prediction and a wild draw
_TOLERANCE = 8  # the factor by which a predicted scale may be off


class Magnitudes:
    """The sizes of all rows' weighted gradients, or weights, to within a few percent."""

    def __init__(self, counts: Array, n_rows: int) -> None:
        """`n_rows` are those with weight. The others, which `counts` may have among its zeros, are taken out."""
        self.counts = counts = np.append(n_rows - counts[1:].sum(), counts[1:])
        self.squares, self.sizes = sampling.read_magnitudes(counts)
        self.n_rows = n_rows
        ordinary = max(math.floor((self.n_rows - counts[0]) * (1 - _OUTLIERS)), 1)
        of_squares, self._total, of_ordinary = sampling.magnitude_sums(self.squares, self.sizes, float(ordinary))
        self.mean, self.root_mean_square = self._total / self.n_rows, math.sqrt(of_squares / self.n_rows)
        self._ordinary_mean = of_ordinary / ordinary
        self.finite = not counts[-1]

    @property
    def scale(self) -> float:
        """A power of two that gives an ordinary row 13 bits, or more where rows are so few that it costs nothing."""
        if not self._total:
            return 1.0
        bits = min(max(13, 29 - self.n_rows.bit_length()), 22)
        return math.ldexp(1.0, min(bits - math.frexp(self._ordinary_mean)[1], _TOTAL_BITS - math.frexp(self._total)[1]))


class Counts(NamedTuple):
    """The counts of `Magnitudes` as they travel, without their many zeros."""

    places: Array
    values: Array

    @classmethod
    def of(cls, counts: Array) -> Counts:
        return cls(places := np.flatnonzero(counts), counts[places])

    def in_full(self) -> Array:
        counts = np.zeros(sampling.N_MAGNITUDES, np.int64)
        counts[self.places] = self.values
        return counts


def bootstrap_settings(params: Params, loss: Loss, n_rows: int) -> tuple[str, float]:
    """The bootstrap's name, and its share of rows or its temperature."""
    implied = "MVS" if params.subsample is not None else "Bayesian" if params.bagging_temperature is not None else None
    name = params.bootstrap_type or implied or loss.bootstrap
    if params.subsample is not None and name not in ("MVS", "Bernoulli"):
        raise ParameterError(f"subsample does not apply to bootstrap_type={name!r}. Use 'MVS' or 'Bernoulli'.")
    if params.bagging_temperature is not None and name != "Bayesian":
        raise ParameterError(f"bagging_temperature does not apply to bootstrap_type={name!r}. Use 'Bayesian'.")
    given = params.bagging_temperature if name == "Bayesian" else params.subsample
    default = _DEFAULT_SETTINGS[name]
    if name == "MVS":
        default = 1.0 if n_rows < 100 else min(default, max(round(_ENOUGH_ROWS / n_rows, 2), _LEAST_SHARE))
    return name, default if given is None else given


class Sampler:
    """The leader's side: it holds the last measured gradients, and makes each tree's `Sampling` from them."""

    def __init__(self, params: Params, objective: Objective, weights: Magnitudes, n_orders: int) -> None:
        self._seed, self._n_orders = params.random_seed, n_orders
        name, self._setting = bootstrap_settings(params, objective.loss, objective.n_rows)
        self._kind = _KINDS["No" if name == "MVS" and self._setting == 1 else name]
        # The survey saw the weights without class weights, which move their mean by this many powers of two.
        moved = math.frexp(objective.total_weight / (weights.mean * weights.n_rows))[1] - 1
        self._weight_scale = math.ldexp(weights.scale, -moved)
        self.gradients = weights  # until the first are measured

    def measure(self, counts: Array) -> bool:
        """Take note of the gradients as they really are, and say whether the scale in use suited them."""
        used = self.gradients
        self.gradients = used if np.array_equal(counts[1:], used.counts[1:]) else Magnitudes(counts, used.n_rows)
        if not self.gradients.finite:
            raise InputError("Training diverged: the gradients are no longer finite. Lower learning_rate.")
        return 1 / _TOLERANCE <= used.scale / self.gradients.scale <= _TOLERANCE

    def sampling(self, tree: int, last_values: Array | None) -> sampling.Sampling:
        gradients, setting, regularizer = self.gradients, self._setting, 0.0
        if self._kind == sampling.MVS:
            size = gradients.mean if last_values is None else sampling.mean_norm(last_values)
            regularizer, n_rows = size * size, float(gradients.n_rows)
            setting = sampling.mvs_threshold(gradients.squares, gradients.sizes, regularizer, n_rows, n_rows * setting)
        order = 1 + tree % (self._n_orders - 1) if self._n_orders > 1 else 0
        bits = stream(self._seed, "bootstrap", tree)
        return sampling.Sampling(order, self._kind, bits, setting, regularizer, gradients.scale, self._weight_scale)
