"""Turning labels and weights as users have them into the float32 arrays that losses see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.model.ensemble import ClassLabel, Model
from zarrboost.model.outputs import family
from zarrboost.pool.batches import PoolBatch
from zarrboost.readers.types.levels import to_levels

EXACT_WHOLES = 2**53  # from here on float64 merges whole numbers
ZEROS_MASKED = (
    "xarray has taken the store's fill value of 0 for missing. Pass the store's path, or open it with "
    "mask_and_scale=False and drop the _FillValue attribute."
)
_DROP_ADVICE = 'Correct it, or pass missing_label="drop" (--missing-label drop) to leave such rows out.'


def require_labels(batch: PoolBatch) -> None:
    """Refuse missing and infinite labels, except on rows of weight zero, which count for nothing."""
    unweighted = batch.weight == 0
    advice = f"That may be a true zero: {ZEROS_MASKED}" if batch.reading.label_masks_zeros else _DROP_ADVICE
    batch.require(batch.has_label() | unweighted, "label is missing (NaN)", advice)
    if batch.label_type == "float":
        finite = np.isfinite(batch.numbers("label", np.float32)).all(axis=0)
        batch.require(finite | unweighted, "label is infinite, or too large for float32,", "Correct or remove the row.")


def class_indexes(batch: PoolBatch, classes: Sequence[ClassLabel]) -> Array:
    """Each row's position among ascending classes, or -1."""
    if isinstance(classes[0], str):
        texts, codes = to_levels(batch.label_column, "The label")
        return pc.index_in(texts, pa.array(classes, pa.string())).fill_null(-1).to_numpy()[codes]
    if max(map(abs, classes)) >= EXACT_WHOLES:  # type: ignore[arg-type]
        values, codes = np.unique(batch.exact_labels(), return_inverse=True)
        places = {value: place for place, value in enumerate(classes)}
        return np.where(batch.has_label(), np.array([places.get(value, -1) for value in values.tolist()])[codes], -1)
    known, values = np.array(classes, np.float64), batch.numbers("label")[0]
    order = np.argsort(known)
    indexes = order[np.minimum(np.searchsorted(known[order], values), len(known) - 1)]
    return np.where(known[indexes] == values, indexes, -1)


class Encoded(NamedTuple):
    label: Array  # (columns, rows)
    weight: Array


@dataclass(frozen=True)
class Target:
    """With `classes`, a label becomes its class's index, and the class's weight multiplies the row's."""

    classes: list[ClassLabel] | None = None
    class_weights: list[float] | None = None

    @classmethod
    def of(cls, model: Model) -> Target:
        if family(model.loss) == "CrossEntropy":  # whose labels are probabilities of its classes
            return cls()
        return cls(model.classes, model.class_weights)

    def encode(self, batch: PoolBatch) -> Encoded:
        """The label of a row without weight is zero."""
        require_labels(batch)
        weight = batch.weight
        if self.classes is None:
            label = batch.numbers("label", np.float32)
        else:
            indexes = class_indexes(batch, self.classes)
            if (unknown := (indexes < 0) & (weight > 0)).any():
                raise InputError(
                    f"The label {batch.label_column[int(np.argmax(unknown))]} is not among the classes of training, "
                    f"{shorten(self.classes)}. Leave such rows out, or train with some of them."
                )
            label = indexes.astype(np.float32)[None]
            if self.class_weights is not None:
                weight = weight * np.array(self.class_weights, np.float32)[indexes]
        return Encoded(np.where(weight > 0, label, np.float32(0)), weight)
