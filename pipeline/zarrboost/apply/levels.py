"""The texts of the levels that a table has, for a format that cannot hash them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError
from zarrboost.model import keys
from zarrboost.model.novelty import Novelty
from zarrboost.model.schema import WORDS
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span
from zarrboost.readers.types.levels import hash_texts

Texts = dict[int, set[str]]  # by feature


@dataclass(frozen=True)
class _Listing(Sum[PoolBatch, Texts]):
    """A reduction that lists each feature's levels, less those that the model is known not to have."""

    features: list[int]
    novelty: Novelty
    name = "levels"

    def start(self) -> Texts:
        return {feature: set() for feature in self.features}

    def add(self, found: Texts, batch: PoolBatch) -> Texts:
        for feature in self.features:
            name = batch.reading.columns[feature]
            texts, codes = batch.data.level_codes(name, batch.reading.spellings.get(name, WORDS))
            texts = texts.take(np.unique(codes))
            if feature in self.novelty.listed:
                texts = texts.filter(~self.novelty.unseen(feature, keys.signed(hash_texts(texts))))
            found[feature].update(texts.to_pylist())
        return found

    def merge(self, first: Texts, second: Texts) -> Texts:
        return {feature: first[feature] | second[feature] for feature in first}


def all_level_texts(applier: Applier, pool: Pool) -> Texts:
    """Collect the texts of the levels of the categories that the trees use."""
    dataset, features = applier.open(pool, []), applier.forest.binarizer.categories
    dataset.read([], features)
    if not (header := dataset.table.header):
        return dataset.executor.reduce(_Listing(features, Novelty(applier.model)), Span.batches, dataset.spans())
    stored = {header.schema.names[at]: texts for at, texts in zip(header.schema.categories, header.levels)}
    for name in dataset.reading.categories:
        if stored[name] is None:
            raise InputError(
                f"The stored pool lacks the texts of {name!r}, which has many levels. Pass the table itself."
            )
    return {feature: set((stored[dataset.columns[feature]] or {}).values()) for feature in features}
