"""What tells a kernel, on either device, which loss to work out and how to sample.

Each loss is a type of its own, so that numba compiles only those that are used.
"""

from __future__ import annotations

from typing import NamedTuple

from zarrboost.arrays import Array


class Squared(NamedTuple):
    pass


class Pinball(NamedTuple):
    alphas: Array  # by dimension
    factor: float  # on the value


class Huber(NamedTuple):
    delta: float


class Poisson(NamedTuple):
    pass


class Tweedie(NamedTuple):
    power: float


class Logistic(NamedTuple):
    factor: float  # on the value


class Softmax(NamedTuple):
    """The label is a class index."""


class Given(NamedTuple):
    """Derivatives that were worked out beforehand, as (dimensions, rows)."""

    gradient: Array
    hessian: Array


Formula = Squared | Pinball | Huber | Poisson | Tweedie | Logistic | Softmax | Given

NO_ROWS, ALL_ROWS, BERNOULLI, BAYESIAN, MVS = range(5)


class Sampling(NamedTuple):
    """How one tree turns gradients into terms. `setting` is the share, the temperature or the MVS threshold."""

    order: int  # of the rows, whose statistics and scores the search uses
    kind: int = NO_ROWS
    stream: int = 0
    setting: float = 1.0
    regularizer: float = 0.0
    gradient_scale: float = 1.0
    weight_scale: float = 1.0
