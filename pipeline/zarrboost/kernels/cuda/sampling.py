"""Gradients, the bootstrap and stochastic rounding."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.formulas import Formula
from zarrboost.kernels.cpu.sampling import Sampling
from zarrboost.kernels.cuda.gpu import Sums, over_rows
from zarrboost.kernels.cuda.pointwise import loss_arguments


def draw_terms(
    formula: Formula,
    scores: Array,
    label: Array,
    weight: Array,
    first_row: int,
    sampling: Sampling,
    magnitudes: Array,
    terms: Array,
    sampled: Array,
) -> int:
    counts = np.zeros(len(magnitudes) + 1, np.int64)
    rows = *loss_arguments(formula, scores, label), weight, first_row
    outputs = Sums(counts), terms, sampled
    over_rows("sampling", "draw_terms", weight, *rows, *sampling[1:], *outputs, shared_bytes=4 * len(magnitudes))
    magnitudes += counts[:-1]
    return int(counts[-1])
