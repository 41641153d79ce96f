"""Turning a fit's parameters into the `SplitParams` of one tree, whatever its shape."""

from __future__ import annotations

import math

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Sampling, SplitParams
from zarrboost.kernels.host import maths
from zarrboost.kernels.streams import stream
from zarrboost.params import Params
from zarrboost.train.growers.base import GrowthContext
from zarrboost.train.objective import Objective
from zarrboost.train.sampling import Sampler

_SMOOTHING = 10  # rows, at Hessians of one
_CHANCE_GAIN = 0.5  # of a level, over that of a split
_MOST = 1 << 61  # for a limit, so that twice as much is still an int64


def split_params(context: GrowthContext, sampler: Sampler, sampling: Sampling, tree: int) -> SplitParams:
    """Put the parameters into the fixed point in which the tree with this number sums its histograms."""
    params, objective, columns = context.params, context.objective, context.columns
    mean_weight = objective.total_weight / objective.n_rows
    unit = sampler.unit(sampling)
    least_hessian = (params.min_child_weight or 0) / objective.weight_unit
    # As in CatBoost, a symmetric tree's noise follows the gradients alone unless its scores divide by Hessians.
    noise_size = sampler.gradients.root_mean_square if params.symmetric and not params.newton else sampler.chance_size
    return SplitParams(
        kinds=columns.kinds,
        directions=columns.directions,
        missing=columns.missing,
        factors=some_of(columns.factors, params.colsample_bytree, params.random_seed, "colsample", tree),
        weights=columns.weights,
        lists=columns.lists,
        dimensions=objective.dimensions,
        hessian_channel=sampling.hessian_channel,
        count_channel=sampling.count_channel,
        l2=sampler.as_hessian(objective.regularizer, sampling),
        l1=params.reg_alpha * mean_weight * sampling.gradient_scale,
        cosine=params.score_function.endswith("Cosine"),
        monotone=bool(columns.directions.any()),
        unit=unit,
        least_hessian=int(min(least_hessian * sampling.hessian_scale, _MOST)),
        least_rows=min(params.min_data_in_leaf, _MOST),
        least_gain=params.min_split_gain / objective.weight_unit / unit,
        significant_gain=_significant_gain(params, objective, sampler) / unit,
        smoothing=sampler.as_hessian(_SMOOTHING * mean_weight, sampling),
        chance_gain=_CHANCE_GAIN * sampler.chance_gain / unit,
        noise_scale=_noise_scale(params, objective, noise_size, tree),
        gumbel=params.random_score_type == "Gumbel",
        column_share=params.rsm,
        stream=stream(params.random_seed, "nodes", tree),
    )


def _significant_gain(params: Params, objective: Objective, sampler: Sampler) -> float:
    """Give the gain that lies so many deviations above that of chance, which is a sum of squares, one a dimension.

    The better the trees explain the labels, the likelier it is that a weak split is real, and the less is asked of it.
    """
    if not params.split_significance:
        return -math.inf
    in_chances = 1 + params.split_significance * math.sqrt(2 / objective.dimensions)
    return sampler.chance_gain * in_chances * sampler.unexplained_share


def some_of(factors: Array, share: float, *name: int | str) -> Array:
    """Keep a random share of the columns' factors, and at least one, and zero the others. `name` names the stream."""
    if share == 1:
        return factors
    uniform = maths.draws(stream(*name), 0, len(factors)) / 2.0**64
    return factors * (uniform <= max(share, uniform[factors > 0].min()))


def _noise_scale(params: Params, objective: Objective, size: float, tree: int) -> float:
    """Give the deviation of the noise on split scores, which as a rule dies down as the model grows."""
    scale = params.random_strength * size
    n_rows, rate = objective.n_rows, objective.learning_rate
    if params.random_score_type != "Gumbel":
        left = n_rows * maths.scalar_exp(-(tree * rate))
        scale = scale * left / (1 + left)
    if not params.posterior_sampling:
        return scale
    # CatBoost adds this variance to each row's gradient. Beyond their own, it would drown labels of a small scale.
    return math.sqrt(scale * scale + min(2 / (rate * n_rows), size * size))
