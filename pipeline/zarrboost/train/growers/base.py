"""`Grower`: what the boosting loop asks for a tree's splits."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.arguments import Sampling
from zarrboost.params import Params
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.columns import Columns
from zarrboost.train.measure import Measure, Measured
from zarrboost.train.objective import Objective
from zarrboost.train.sampling import Bootstrap, Sampler
from zarrboost.train.setup.plan import Plan
from zarrboost.train.state import FitState


class GrowthContext(NamedTuple):
    """All that is the same for each of a fit's trees, but for the columns' `offer`."""

    params: Params
    objective: Objective
    bootstrap: Bootstrap
    columns: Columns
    plan: Plan
    measure: Measure


class Grower(Protocol):
    def __init__(self, rounds: Rounds[FitState], context: GrowthContext, sampler: Sampler) -> None: ...

    def start(self, number: int, sampling: Sampling, measure: Measure | None) -> Measured | None:
        """Begin the tree with this number, or begin it again. Any `measure` rides along with its first round."""

    def finish(self) -> BinnedTree:
        """Grow the rest of the tree."""
