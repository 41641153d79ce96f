"""The noise on split scores."""

from __future__ import annotations

import functools
import math
from statistics import NormalDist

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.maths import scalar_exp
from zarrboost.params import Params

_QUANTILES = 4096


@functools.cache
def quantiles(random_score_type: str) -> Array:
    """A draw is one of these, picked by a hash. They are rounded so that libm's last digits cannot matter."""
    inverse = (lambda u: math.log(-math.log(u))) if random_score_type == "Gumbel" else NormalDist().inv_cdf
    return np.array([round(inverse((i + 0.5) / _QUANTILES) * 2**16) / 2**16 for i in range(_QUANTILES)])


def noise_scale(params: Params, root_mean_square: float, n_rows: int, number: int, learning_rate: float) -> float:
    """For the tree with this number."""
    scale = params.random_strength * root_mean_square
    if params.random_score_type != "Gumbel":
        left = n_rows * scalar_exp(-(number * learning_rate))
        scale = scale * left / (1 + left)
    if not params.posterior_sampling:
        return scale
    # CatBoost adds this variance to each row's gradient. Beyond their own, it would drown labels of a small scale.
    return math.sqrt(scale * scale + min(2 / (learning_rate * n_rows), root_mean_square * root_mean_square))
