"""A round as a Dask graph: `map_blocks` over partitions and column groups, then a tree reduction over partitions."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import dask
import dask.array as da
import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.cache import Request
from zarrboost.engine.passes import FAN_IN

Finalize = Callable[[int, Any], Any]


class Round:
    """What a graph's tasks do. A graph that stays in one process is reused by swapping these attributes."""

    def __init__(self, request: Request, finalize: Finalize | None) -> None:
        self.request, self.finalize = request, finalize

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex

    def conclude(self, group: int, summaries: Sequence[Any]) -> Any:
        total = self.request.combine(summaries)
        return total if total is None or self.finalize is None else self.finalize(group, total)

    def summarize_block(self, block_id: tuple[int, int]) -> Array:
        return _block(self.request.summarize(*block_id))

    def combine_blocks(self, blocks: Array) -> Array:
        return _block(self.request.combine(blocks[:, 0].tolist()))

    def conclude_blocks(self, blocks: Array, block_id: tuple[int, int]) -> Array:
        return _block(self.conclude(block_id[1], blocks[:, 0].tolist()))


def _block(summary: Any) -> Array:
    block = np.empty((1, 1), object)
    block[0, 0] = summary
    return block


def map_partitions(round_: Round, name: str, n_groups: int, owners: Sequence[str] | None = None) -> da.Array:
    """A (partitions, groups) array of summaries. `owners` pins each partition's tasks to a worker."""
    token, meta = uuid.uuid4().hex, np.empty((0, 0), object)
    n_partitions, groups = len(round_.request.partitions), (1,) * n_groups
    with dask.annotate(workers=lambda key: [owners[key[1]]]) if owners else nullcontext():
        return da.map_blocks(
            round_.summarize_block, chunks=((1,) * n_partitions, groups), meta=meta, name=f"zarrboost-{name}-{token}"
        )


def tree_reduce(round_: Round, name: str, blocks: da.Array) -> da.Array:
    """A (1, groups) array of the groups' results."""
    meta, groups = np.empty((0, 0), object), blocks.chunks[1]
    while True:
        last = blocks.shape[0] <= FAN_IN
        blocks = blocks.rechunk((FAN_IN, 1), method="tasks")
        blocks = blocks.map_blocks(
            round_.conclude_blocks if last else round_.combine_blocks,
            chunks=((1,) * blocks.numblocks[0], groups),
            meta=meta,
            name=f"zarrboost-{name}-combine-{uuid.uuid4().hex}",
        )
        if last:
            return blocks
