"""`sum_models`."""

from __future__ import annotations

from collections.abc import Sequence

from zarrboost.api.estimator import Estimator
from zarrboost.api.estimators import ZarrBoost
from zarrboost.errors import ParameterError
from zarrboost.model.summing import weighted_sum
from zarrboost.param_rules import NUMBERS, choice
from zarrboost.params import clean

_POLICIES = choice("IntersectingCountersAverage", "LeaveMostDiversifiedTable", "FailIfCtrIntersects", "KeepAllTables")


def sum_models(
    models: Sequence[Estimator], weights: Sequence[float] | None = None, ctr_merge_policy: str | None = None
) -> ZarrBoost:
    """Make one model whose raw scores are the weighted sum of several models' scores.

    Parameters
    ----------
    models
        Fitted estimators with the same features, and with the same classes if they have any.
    weights
        One for each model, or else 1 for all. Weights that add up to 1 give a mean.
    ctr_merge_policy
        Any of CatBoost's values, none of which changes the result: each model keeps its own statistics of categories.

    Returns
    -------
    A `ZarrBoost`, whose `predict` gives raw scores unless it is asked for "Class" or "Probability".

    Examples
    --------
    >>> import zarrboost as zb
    >>> X = [[0.5], [1.5], [2.5]]
    >>> models = [zb.ZarrBoostRegressor(iterations=5, depth=depth, verbose=0).fit(X, [1, 2, 4]) for depth in (1, 2)]
    >>> zb.sum_models(models, [0.5, 0.5]).tree_count_
    10
    """
    clean("ctr_merge_policy", ctr_merge_policy, _POLICIES)
    listed = [models] if isinstance(models, Estimator) else list(models)
    if not listed or not all(isinstance(model, Estimator) for model in listed):
        raise ParameterError("models must be a list of one or more fitted estimators. Open a file with load_model.")
    factors = [1.0] * len(listed) if weights is None else clean("weights", weights, NUMBERS)
    if len(factors) != len(listed):
        raise ParameterError(f"There are {len(listed)} models, but {len(factors)} weights. Give one for each.")
    return ZarrBoost()._become(weighted_sum([model._require_model() for model in listed], factors))
