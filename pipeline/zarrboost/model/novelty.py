"""Values that training never had: levels, and gaps in a numeric feature. A model may not be able to tell."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model import keys
from zarrboost.model.ensemble import Model


class Listing(NamedTuple):
    """Some levels, as the ascending keys of their signed hashes times a factor."""

    factor: Array
    keys: Array
    whole: bool = True  # as opposed to cut

    def has(self, hashes: Array) -> Array:
        if not len(self.keys):
            return np.zeros(hashes.shape, bool)
        wanted = hashes.view(np.uint64) * self.factor
        return self.keys.take(self.keys.searchsorted(wanted), mode="clip") == wanted

    @classmethod
    def of(cls, unsigned: Array) -> Listing:
        return cls(np.ones(1, np.uint64), np.unique(keys.signed(unsigned).view(np.uint64)))


def listings(model: Model, feature: int) -> list[Listing]:
    """List a feature's known levels, from the tables of that feature alone."""
    return [
        Listing(
            keys.factors(len(tensor.categories) + len(tensor.splits))[: len(tensor.categories)].sum(keepdims=True),
            table.keys,
            table.rows().sum() >= (table.n_rows or 0),
        )
        for tensor, table in model.tables.items()
        if tensor.is_single and tensor.categories[0] == feature
    ]


class Novelty:
    """The levels and gaps that training saw in the features that the trees use, by which new ones are told."""

    def __init__(self, model: Model) -> None:
        used, seen = model.used_features, model.seen
        self._names = model.schema.names
        self.gapless = sorted(used & seen.gapless) if seen else []
        self._listings: dict[int, list[Listing]] = {}
        for feature in sorted(used.intersection(model.schema.categories)):
            few = seen.levels.get(feature) if seen else None
            found = listings(model, feature) if few is None else [Listing.of(np.array(list(few)))]
            if found and all(listing.whole for listing in found):
                self._listings[feature] = found
        self.listed = list(self._listings)

    def unseen(self, feature: int, hashes: Array) -> Array:
        """Tell which signed hashes of a `listed` feature training never saw."""
        return ~np.any([listing.has(hashes) for listing in self._listings[feature]], axis=0)

    def refusal(self, feature: int, row: int, level: object = None) -> InputError:
        fault = (
            "is missing, as it never was in training"
            if feature in self.gapless
            else f"has the level {level!r:.80}, which training never saw"
        )
        return InputError(
            f"The field {self._names[feature]!r} {fault}, in row {row}. Correct it, or turn strict mode off."
        )
