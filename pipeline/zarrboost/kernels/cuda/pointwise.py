"""Per-row values of the losses."""

from __future__ import annotations

from typing import get_args

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cuda.gpu import Argument, gpu_of, over_rows

_KINDS = get_args(Formula)


def loss_arguments(formula: Formula, scores: Array, label: Array) -> tuple[Argument, ...]:
    """Give the arguments that `LOSS_PARAMETERS` stands for. The scores stand in for arrays that the formula lacks."""
    setting = next((part for part in formula if isinstance(part, float)), 0.0)
    first, second, *_ = [*(part for part in formula if isinstance(part, np.ndarray)), scores, scores]
    return (
        _KINDS.index(type(formula)),
        setting,
        first,
        second,
        scores,
        len(scores),
        label,
        len(label),
        label.dtype.itemsize,
    )


def row_values(formula: Formula, scores: Array, label: Array) -> Array:
    out = gpu_of(scores).empty(scores.shape[1], np.float64)
    over_rows("pointwise", "row_values", out, *loss_arguments(formula, scores, label), out)
    return out
