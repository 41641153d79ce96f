"""The round that Cox's loss needs before each tree."""

from __future__ import annotations

from zarrboost.engine.reduction import Sum, add_up
from zarrboost.losses.base import on_host
from zarrboost.losses.hazards import RiskSets
from zarrboost.train.state import FitState


class SummingRisks(Sum[FitState, RiskSets | None]):
    """A reduction that sums the risk sets of the model's own scores. Other orders of the rows reuse that hazard."""

    name = "risk-sets"

    def start(self) -> None:
        return None

    def add(self, total: RiskSets | None, state: FitState) -> RiskSets | None:
        return add_up(total, RiskSets.of(*on_host(state.scores, state.block))) if state.learns_in(0) else total
