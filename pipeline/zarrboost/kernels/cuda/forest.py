"""Running many finished trees over binned rows. Only the bins are on the GPU: results come back to the host."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Nodes
from zarrboost.kernels.cpu.exact import add_each
from zarrboost.kernels.cuda.gpu import Argument, Sums, gpu_of, over_rows

_SHARED_LEAVES = 1024


def sum_leaf_values(bins: Array, nodes: Nodes, leaf_starts: Array, values: Array, out: Array) -> None:
    gpu, forest = gpu_of(bins), _forest(bins, nodes)
    sums = gpu.copy(out)
    over_rows(
        "forest", "sum_leaf_values", bins, *forest, gpu.kept(leaf_starts), gpu.kept(values), values.shape[1], sums
    )
    gpu.read(sums, out)


def sum_leaf_weights(bins: Array, nodes: Nodes, leaf_starts: Array, weight: Array, sums: Array) -> None:
    gpu, n_trees, totals = gpu_of(bins), len(nodes.starts) - 1, np.zeros(len(sums))
    grid = min(gpu.blocks(len(weight)), -(-gpu.most_blocks() // max(n_trees, 1))), min(n_trees, gpu.most_blocks())
    forest = _forest(bins, nodes)
    arguments = len(weight), *forest, leaf_starts, weight, _SHARED_LEAVES
    gpu.launch("forest", "sum_leaf_weights", grid, *arguments, Sums(totals), shared_bytes=8 * _SHARED_LEAVES)
    add_each(sums, totals)


def leaf_indexes(bins: Array, nodes: Nodes) -> Array:
    gpu, shape = gpu_of(bins), (len(nodes.starts) - 1, bins.shape[1])
    leaves = gpu.empty(shape, np.uint16)
    over_rows("forest", "leaf_indexes", bins, *_forest(bins, nodes), leaves)
    return gpu.read(leaves, np.empty(shape, np.uint16))


def _forest(bins: Array, nodes: Nodes) -> tuple[Argument, ...]:
    """Give the arguments that `FOREST_PARAMETERS` stands for."""
    return bins, *map(gpu_of(bins).kept, nodes), len(nodes.starts) - 1
