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


def noise_scale(params: Params, root_mean_square: float, n_rows: int, model_length: float) -> float:
    """`model_length` is the number of trees so far times the learning rate."""
    if params.random_score_type == "Gumbel":
        return params.random_strength * root_mean_square
    left = n_rows * scalar_exp(-model_length)
    return params.random_strength * root_mean_square * left / (1 + left)
