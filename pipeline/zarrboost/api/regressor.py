"""The estimator for numeric labels."""

from __future__ import annotations

from sklearn.base import RegressorMixin

from zarrboost.api.base import ZarrBoost
from zarrboost.train.objective import REGRESS


class ZarrBoostRegressor(RegressorMixin, ZarrBoost):
    """Boosted oblivious trees for a numeric label. The loss is RMSE unless given. See docs/parameters.md."""

    _task = REGRESS
