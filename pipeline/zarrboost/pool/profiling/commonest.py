"""The commonest levels of categories that have too many to list, from a sample of the rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from zarrboost.arrays import Array
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import sample_ranks, sample_rows
from zarrboost.pool.rows.spans import Span

_MOST_LEVELS = 254
_LEAST_COUNT = 10  # in the sample. A set of rarer levels, such as ids, would only learn their labels by heart.


def commonest_levels(dataset: Dataset, features: Sequence[int], n_weighted: int) -> dict[int, list[int]]:
    """Give by feature the hashes of its commonest levels."""
    some = dataset.only(["weight", "group_weight"], numbers=(), categories=[dataset.columns[at] for at in features])
    of_spans = list(some.executor.map("sample", partial(_sample, features, n_weighted), some.spans()))
    found = {}
    for row, feature in enumerate(features):
        sampled = np.concatenate([part[row] for parts in of_spans for part in parts])
        hashes, counts = np.unique(sampled, return_counts=True)
        best = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        found[feature] = hashes[best[counts[best] >= _LEAST_COUNT]].tolist()
    return found


def _sample(features: Sequence[int], n_rows: int, span: Span) -> list[Array]:
    return [
        batch.hashes(features)[:, (sample_ranks(batch, n_rows) <= sample_rows(len(features))) & (batch.weight > 0)]
        for batch in span.batches()
    ]
