"""The weights and the baseline that later rows take over from training, by the names of their columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from zarrboost.errors import InputError, shorten
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool

WEIGHTS = "weight", "group_weight"
INHERITED = *WEIGHTS, "baseline"


def inherited(in_training: Mapping[str, list[str]], roles: Iterable[str] = INHERITED) -> dict[str, list[str]]:
    """Give the columns of those of the roles that are taken over. A role that was an array has none."""
    return {role: in_training[role] for role in roles if role in INHERITED and in_training.get(role)}


def require_baseline(dataset: Dataset, pool: Pool, in_training: Mapping[str, list[str]]) -> None:
    """Refuse rows that lack the baseline that training had, unless their pool says that they are to have none."""
    if "baseline" not in in_training or dataset.width("baseline") or pool.baseline is False:
        return
    if not (names := in_training["baseline"]):
        fault = "an array as its baseline, and these rows have none. Pass theirs as Pool(..., baseline=...)"
    elif dataset.table.header:
        fault = f"the baseline {shorten(names)}, which this stored pool lacks. Quantize it again with baseline="
    else:
        fault = f"the baseline {shorten(names)}, which this table lacks. Add it, or pass Pool(..., baseline=...)"
    raise InputError(
        f"Training had {fault} (--baseline). To do without it, or to add it yourself, pass Pool(..., baseline=False) "
        "(--no-baseline), or ask predict for prediction_type='RawFormulaVal'."
    )
