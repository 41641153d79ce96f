"""What is known of each node of a growing tree, which columns it is offered, and how their splits are ranked."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import SET_BYTES, SplitParams
from zarrboost.kernels.cpu.jit import bare_inline
from zarrboost.kernels.cpu.maths import draw
from zarrboost.kernels.noise import N_QUANTILES

_ROUNDING = 2.0**-40  # of a score, below which a gain is none
_OFFER, _NOISE = range(2)  # what a draw is for
u64: Any = np.uint64

NodeState = Any  # one record of the type below
_NODE_STATE = np.dtype(
    [
        # Its best split so far. It has none while the rank is minus infinity.
        ("rank", np.float64),
        ("gain", np.float64),
        ("right_share", np.float64),  # of the Hessian sum
        ("middle", np.float64),  # between the values of its sides, under monotone constraints
        ("column", np.int32),
        ("threshold", np.int32),
        ("variant", np.int32),
        # The node itself
        ("depth", np.int32),
        ("n_rows", np.float64),  # that are sampled, which may be an estimate
        ("lowest", np.float64),  # the bounds that monotone constraints put on its value
        ("highest", np.float64),
        ("slot", np.int32),  # in which its histogram is kept, or -1
        ("packed", np.bool_),  # whether that histogram is
    ],
    align=True,
)


class Candidates(NamedTuple):
    """The first three are by node id."""

    nodes: Array
    members: Array  # of its best split
    lists: Array  # the interaction constraints that have all columns on the way there, as bits
    quantiles: Array  # of the noise


def candidates_for(n_nodes: int, n_list_words: int) -> Candidates:
    return Candidates(
        nodes=np.zeros(n_nodes, _NODE_STATE),
        members=np.zeros((n_nodes, SET_BYTES), np.uint8),
        lists=np.zeros((n_nodes, n_list_words), np.uint64),
        quantiles=np.zeros(N_QUANTILES),
    )


@bare_inline
def highest_offered_draw(node: int, params: SplitParams, candidates: Candidates) -> Any:
    """Give the highest draw with which a column is offered to the node, so that at least one is."""
    least = ~u64(0)
    for column in range(len(params.kinds) if params.column_share < 1 else 0):
        if _is_allowed(column, node, params, candidates):
            least = min(least, _draw(params, node, column, _OFFER))
    return max(least, u64(params.column_share * 2.0**63) << u64(1))


@bare_inline
def is_offered(column: int, node: int, highest_draw: Any, params: SplitParams, candidates: Candidates) -> bool:
    is_drawn = params.column_share >= 1 or _draw(params, node, column, _OFFER) <= highest_draw
    return is_drawn and _is_allowed(column, node, params, candidates)


@bare_inline
def _is_allowed(column: int, node: int, params: SplitParams, candidates: Candidates) -> bool:
    listed = not params.lists.shape[1]
    for word in range(params.lists.shape[1]):
        listed |= (params.lists[column, word] & candidates.lists[node, word]) != 0
    return listed and params.factors[column] > 0


@bare_inline
def _draw(params: SplitParams, node: int, column: int, purpose: int) -> Any:
    return draw(params.stream, 2 * (node * len(params.kinds) + column) + purpose)


@bare_inline
def is_a_gain(gain: float, unsplit: float, params: SplitParams) -> bool:
    """Tell whether a split gains enough over its node, whose own score is `unsplit`."""
    return gain > max(params.least_gain, unsplit * _ROUNDING)


@bare_inline
def rank_split(gain: float, node: int, column: int, params: SplitParams, quantiles: Array) -> tuple[float, float]:
    """Give the weighted gain, by which leaves are chosen, and the noisy rank, by which a node's columns are."""
    quantile = quantiles[_draw(params, node, column, _NOISE) & u64(len(quantiles) - 1)]
    noise = quantile * (params.noise_scale / math.sqrt(params.unit))
    rank, weight = (math.copysign(math.sqrt(abs(gain)), gain) + noise) * params.factors[column], params.weights[column]
    if weight == 1:
        return gain, rank
    return gain * weight if gain > 0 else gain, rank * math.sqrt(weight) if rank > 0 else rank
