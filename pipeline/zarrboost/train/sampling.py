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
from zarrboost.kernels import host
from zarrboost.kernels.arguments import ALL_ROWS, BAYESIAN, BERNOULLI, MVS, N_MAGNITUDES, Sampling
from zarrboost.kernels.streams import stream
from zarrboost.losses.base import PointwiseLoss
from zarrboost.params import Params
from zarrboost.train.categories.limits import SMALL_TABLE
from zarrboost.train.objective import Objective

_KINDS = {"No": ALL_ROWS, "Bernoulli": BERNOULLI, "Bayesian": BAYESIAN, "MVS": MVS}
_DEFAULT_SETTINGS = {"Bernoulli": 0.66, "Bayesian": 1.0}
_ENOUGH_ROWS = 400_000  # for MVS, whose further rows would cost time and find the same splits
# MVS's least and most share. Other trees than symmetric ones overfit less with few rows, those of the larger gradients.
_SYMMETRIC_SHARES, _OTHER_SHARES = (0.4, 0.8), (0.3, 0.4)
_ROWS_PER_ROOT, _ROWS_PER_LEAF = 400, 6000  # of a tall table's sample: for the root of its rows, and at least
_ONE_PASS_SHARE, _ONE_PASS_ROWS = 0.28, 500_000  # the most that repays a copy, and the fewest that give good leaves
_SMALL_LEAF = 0.05  # of the mean leaf
_FLOOR = 0.2  # of the mean gradient: the least size that a row is sampled by, but for small tables' symmetric trees
_OUTLIERS = 0.001  # the share of rows that may be any size without costing the others precision
_TOTAL_BITS = 55  # of all rows' terms together, which leaves int64 room for a wrong prediction and a wild draw
_TOLERANCE = 8  # the factor by which a predicted scale may be off


class Magnitudes:
    """The sizes of all rows' weighted gradients, or weights, to within a few percent."""

    def __init__(self, counts: Array, n_rows: int) -> None:
        """Summarize the `counts` of `n_rows` rows with weight. Other rows, which count as zeros, are taken out."""
        self.counts, self.n_rows = counts, n_rows
        self.squares, self.sizes = host.read_magnitudes(counts, n_rows)
        n_zeros = 0 if self.squares[0] else int(self.sizes[0])
        ordinary = max(math.floor((n_rows - n_zeros) * (1 - _OUTLIERS)), 1)
        of_squares, self._total, of_ordinary = host.magnitude_sums(self.squares, self.sizes, float(ordinary))
        self.mean = self._total / self.n_rows
        self.root_mean_square = math.sqrt(of_squares / self.n_rows)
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

    positions: Array
    values: Array
    size: int

    @classmethod
    def of(cls, counts: Array) -> Counts:
        positions = (counts != 0).nonzero()[0]
        return cls(positions, counts[positions], len(counts))

    def in_full(self) -> Array:
        counts = np.zeros(self.size, np.int64)
        counts[self.positions] = self.values
        return counts


def _scaled_to(n_rows: int, counts: Array) -> Array:
    """Scale estimated counts so that they add up to just under `n_rows`, without losing a bucket that has any."""
    factor = max(n_rows - int(np.count_nonzero(counts)), 1) / max(int(counts.sum()), 1)
    return np.ceil(counts * factor).astype(np.int64)


class Bootstrap(NamedTuple):
    """How a fit samples its rows, which follows from its parameters and its rows, and never from the memory."""

    name: str
    setting: float  # the share of rows, or the temperature
    share: float  # of the rows that histograms visit
    one_pass: bool  # whether the sample is copied out in one pass, and then gives the leaves' values too

    @classmethod
    def of(cls, params: Params, objective: Objective) -> Bootstrap:
        share_for_mvs = params.subsample or _usual_share(params, objective.n_rows)
        suits_one_pass = _suits_one_pass(params, objective, share_for_mvs)
        # On a small table a sample saves no time, so that a loss's own bootstrap serves any shape.
        pays = suits_one_pass or (not params.symmetric and objective.n_rows >= SMALL_TABLE)
        name = _bootstrap_name(params, "MVS" if pays else objective.loss.bootstrap)
        given = params.bagging_temperature if name == "Bayesian" else params.subsample
        usual = share_for_mvs if name == "MVS" else _DEFAULT_SETTINGS.get(name, 1.0)
        setting = usual if given is None else given
        one_pass = suits_one_pass and name == "MVS"
        has_limits = params.min_data_in_leaf > 1 or params.min_child_weight
        visits_all_rows = name == "Bayesian" or (has_limits and not one_pass)
        return cls(name, setting, 1.0 if visits_all_rows else setting, one_pass)

    @property
    def largest_factor(self) -> float:
        """The most that the weight of a row is multiplied by in the sums that leaves are solved from."""
        return 2 / (_FLOOR * self.share) if self.one_pass else 1.0


def _suits_one_pass(params: Params, objective: Objective, share: float) -> bool:
    """Tell whether a sample of this share by MVS is worth copying, and can stand in for all rows.

    The rows of a leaf are then counted in the sample, which keeps a small limit on them and costs the tree little.
    """
    n_sampled = share * objective.n_rows
    per_leaf = n_sampled / params.most_leaves
    return (
        share <= _ONE_PASS_SHARE
        and n_sampled >= _ONE_PASS_ROWS
        and per_leaf >= _ROWS_PER_LEAF / 2
        and params.min_data_in_leaf <= max(per_leaf * _SMALL_LEAF, 1)
        and not params.min_child_weight
        and isinstance(objective.loss, PointwiseLoss)
    )


def _bootstrap_name(params: Params, usual: str) -> str:
    implied = "MVS" if params.subsample is not None else "Bayesian" if params.bagging_temperature is not None else None
    name = params.bootstrap_type or implied or usual
    if params.subsample is not None and name not in ("MVS", "Bernoulli"):
        raise ParameterError(f"subsample does not apply to bootstrap_type={name!r}. Use 'MVS' or 'Bernoulli'.")
    if params.bagging_temperature is not None and name != "Bayesian":
        raise ParameterError(f"bagging_temperature does not apply to bootstrap_type={name!r}. Use 'Bayesian'.")
    return name


def _usual_share(params: Params, n_rows: int) -> float:
    """Give MVS's default share. In a tall table the sample grows only with the square root of the rows."""
    if n_rows < 100:
        return 1.0
    least, most = _SYMMETRIC_SHARES if params.symmetric else _OTHER_SHARES
    n_for_tall = max(_ROWS_PER_ROOT * math.sqrt(n_rows), _ROWS_PER_LEAF * params.most_leaves)
    least = min(least, math.ceil(n_for_tall / n_rows * 1000) / 1000)
    return min(max(round(_ENOUGH_ROWS / n_rows, 2), least), most)


class Channels(NamedTuple):
    """The values that histograms sum for a row: its gradients, its Hessian, and what any limits on a leaf need."""

    n_channels: int
    hessian: int  # the channel of the Hessian without the bootstrap, or 0 for none
    rows: int  # likewise

    @classmethod
    def of(cls, params: Params, dimensions: int) -> Channels:
        has_hessian, has_rows = bool(params.min_child_weight), params.min_data_in_leaf > 1
        return cls(
            n_channels=dimensions + 1 + has_hessian + has_rows,
            hessian=dimensions + 1 if has_hessian else 0,
            rows=dimensions + 1 + has_hessian if has_rows else 0,
        )


class Sampler:
    """A sampler holds the sizes of the last measured gradients, and makes each tree's `Sampling` from them."""

    def __init__(
        self, params: Params, objective: Objective, bootstrap: Bootstrap, weights: Magnitudes, n_orders: int
    ) -> None:
        self._seed, self._n_orders = params.random_seed, n_orders
        self._newton, self._symmetric = params.newton, params.symmetric
        self.n_channels, self._hessian_channel, self._count_channel = Channels.of(params, objective.dimensions)
        name, self._setting, self.share, self._one_pass = bootstrap
        self._kind = _KINDS["No" if name == "MVS" and self._setting == 1 else name]
        # The profile saw the weights without class weights, which move their mean by this many powers of two.
        moved = math.frexp(objective.total_weight / (weights.mean * weights.n_rows))[1] - 1
        self._weight_scale = math.ldexp(weights.scale, -moved)
        self._mean_weight = objective.total_weight / objective.n_rows
        self._loss = objective.loss
        self.gradients = self._hessians = self._weights = weights  # until the first are measured
        self.counts = weights.counts
        self.first_size = 0.0  # the root mean square of the gradients before any tree

    def measure_drawn(self, counts: Array) -> bool:
        """Do as `measure` does with the counts of a draw, which are estimates where the sample is copied out."""
        if self._one_pass:
            parts = np.split(counts, [N_MAGNITUDES])
            counts = np.concatenate([_scaled_to(self._weights.n_rows, part) for part in parts])
        return self.measure(counts)

    def measure(self, counts: Array) -> bool:
        """Take note of the derivatives as they really are, and say whether the scales in use suited them."""
        if np.array_equal(counts[1:], self.counts[1:]):
            return True
        used, n_rows = (self.gradients, self._hessians), self._weights.n_rows
        self.counts = counts
        self.gradients = Magnitudes(counts[:N_MAGNITUDES], n_rows)
        of_hessians = counts[N_MAGNITUDES:]
        self._hessians = Magnitudes(of_hessians, n_rows) if len(of_hessians) else self._weights
        if not (self.gradients.finite and self._hessians.finite):
            raise InputError("Training diverged: the gradients are no longer finite. Lower learning_rate.")
        return all(
            1 / _TOLERANCE <= before.scale / now.scale <= _TOLERANCE
            for before, now in zip(used, (self.gradients, self._hessians))
        )

    @property
    def chance_size(self) -> float:
        """Roughly the square root of the gain that a split has by chance."""
        mean_hessian = self._hessians.mean if self._newton else 0
        return self.gradients.root_mean_square / math.sqrt(mean_hessian or self._mean_weight)

    @property
    def chance_gain(self) -> float:
        """Roughly that gain itself. A tall table's sample stands for many more rows than it has, which raises it."""
        gain, gradients = self.chance_size * self.chance_size, self.gradients
        if not (self._one_pass and gain):
            return gain
        evenness = gradients.mean / gradients.root_mean_square  # since MVS takes rows by their gradients' sizes
        return gain * max(evenness * evenness / self.share, 1.0)

    @property
    def unexplained_share(self) -> float:
        """The share of the first squared gradients that is left, and so the most of them that can be noise."""
        size = self.gradients.root_mean_square
        return size * size / (self.first_size * self.first_size) if size < self.first_size else 1.0

    def as_hessian(self, weight: float, drawn: Sampling) -> float:
        """Turn a penalty in units of weight into those of the histograms' Hessian sums."""
        if self._newton:
            weight = float(self._loss.penalties(weight, np.array(self._hessians.mean), np.array(self._mean_weight)))
        return weight * self._hessian_scale(drawn)

    def unit(self, drawn: Sampling) -> float:
        """Give the factor that turns a squared gradient sum over a Hessian sum back into real units."""
        return self._hessian_scale(drawn) / drawn.gradient_scale / drawn.gradient_scale

    def _hessian_scale(self, drawn: Sampling) -> float:
        return drawn.hessian_scale if self._newton else drawn.weight_scale

    def sampling(self, tree: int, last_values: Array | None) -> Sampling:
        gradients, setting, regularizer = self.gradients, self._setting, 0.0
        if self._kind == MVS:
            size = gradients.mean * _FLOOR
            if self._symmetric and not self._one_pass:  # as in CatBoost
                size = gradients.mean if last_values is None else host.mean_norm(last_values)
            regularizer, n_rows = size * size, float(gradients.n_rows)
            setting = host.mvs_threshold(gradients.squares, gradients.sizes, regularizer, n_rows, n_rows * setting)
        return Sampling(
            order=1 + tree % (self._n_orders - 1) if self._n_orders > 1 else 0,
            kind=self._kind,
            stream=stream(self._seed, "bootstrap", tree),
            setting=setting,
            regularizer=regularizer,
            gradient_scale=gradients.scale,
            weight_scale=self._weight_scale,
            hessian_scale=self._hessians.scale,
            newton=self._newton,
            hessian_channel=self._hessian_channel,
            count_channel=self._count_channel,
            grouped=not self._symmetric,
        )

    def of_sample(self, tree: int) -> Sampling:
        """Give the sampling that takes all rows of a sample, in a fixed point that allows for their greater weight."""
        drawn, factor = self.sampling(tree, None), math.ldexp(1.0, math.frexp(self.share)[1])
        return drawn._replace(
            kind=ALL_ROWS,
            gradient_scale=drawn.gradient_scale * factor,
            weight_scale=drawn.weight_scale * factor,
            hessian_scale=drawn.hessian_scale * factor,
        )
