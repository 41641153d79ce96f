"""The distributions of the noise on split scores."""

from __future__ import annotations

import functools
import math
from statistics import NormalDist

import numpy as np

from zarrboost.arrays import Array

N_QUANTILES = 4096


@functools.cache
def noise_quantiles(gumbel: bool) -> Array:
    """Give the values of which a hash picks one as a draw. They are rounded, so libm's last digits cannot matter."""
    inverse = (lambda u: math.log(-math.log(u))) if gumbel else NormalDist().inv_cdf
    return np.array([round(inverse((i + 0.5) / N_QUANTILES) * 2**16) / 2**16 for i in range(N_QUANTILES)])
