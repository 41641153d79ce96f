"""Turning labels and weights as users have them into the arrays that losses see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.losses.base import deviation_of
from zarrboost.model.borders import to_float32
from zarrboost.model.ensemble import ClassLabel, Model
from zarrboost.model.metadata import LABEL_TYPE
from zarrboost.model.outputs import family, has_open_bounds
from zarrboost.pool.rows.batches import ZEROS_MASKED, PoolBatch
from zarrboost.readers.types.levels import to_levels

EXACT_WHOLES = 2**53  # from here on float64 merges whole numbers
_LARGEST_LABEL = 3.4e38  # so that sums of squares stay exact
_MOST_MERGED, _MOST_ERROR = 0.1, 1e-4  # by float32: of the different labels, and beside their deviation
_FEW_CLASSES = 32  # which are compared with a label sooner than a search takes its unforeseeable branches
_DROP_ADVICE = 'Correct it, or pass missing_label="drop" (--missing-label drop) to leave such rows out.'


def require_labels(batch: PoolBatch, open_bounds: bool = True) -> None:
    """Refuse missing and infinite labels, except on rows of weight zero, which count for nothing.

    With `open_bounds`, the second of two labels may be infinity, since it may be the upper bound of a time.
    """
    unweighted = batch.is_weightless
    advice = f"That may be a true zero: {ZEROS_MASKED}" if batch.reading.label_masks_zeros else _DROP_ADVICE
    batch.require(batch.has_label() | unweighted, "label is missing (NaN)", advice)
    n_labels = len(batch.reading.roles["label"])
    if batch.label_type == "float" or n_labels > 1:
        label = batch.label_numbers
        sound = np.abs(label) < _LARGEST_LABEL
        if open_bounds and n_labels == 2:
            sound[1] |= label[1] == np.inf
        fault = f"label is infinite, or too large (beyond {_LARGEST_LABEL:g}),"
        batch.require(sound.all(axis=0) | unweighted, fault, "Correct or remove the row, or rescale the labels.")


def float32_serves(samples: list[Array], lowest: float, highest: float) -> bool:
    """Tell from samples (columns, rows) and the extremes whether a loss would notice labels rounded to float32.

    Where it would not, they take half the memory, and a float32 label gives the same model from a text file.
    """
    if any(0 < abs(end) < np.finfo(np.float32).smallest_normal for end in (lowest, highest)):
        return False
    for column in np.concatenate(samples, axis=1) if samples else ():
        values = np.unique(column[np.isfinite(column)])
        errors = np.abs(to_float32(values) - values)
        if not errors.any():
            continue
        merged = np.count_nonzero(np.diff(to_float32(values)) == 0)
        deviation = deviation_of(values, np.ones(len(values), np.float32))
        if merged > _MOST_MERGED * len(values) or errors.max() > _MOST_ERROR * deviation:
            return False
    return True


def class_indexes(batch: PoolBatch, classes: Sequence[ClassLabel]) -> Array:
    """Give each row's index among the classes, or -1 if its label is none of them."""
    if isinstance(classes[0], str):
        texts, codes = to_levels(batch.label_column, "The label")
        return pc.index_in(texts, pa.array(classes, pa.string())).fill_null(-1).to_numpy()[codes]
    if max(map(abs, classes)) >= EXACT_WHOLES:  # type: ignore[arg-type]
        values, codes = np.unique(batch.exact_labels(), return_inverse=True)
        by_class = {value: index for index, value in enumerate(classes)}
        return np.where(batch.has_label(), np.array([by_class.get(value, -1) for value in values.tolist()])[codes], -1)
    known, values = np.array(classes, np.float64), batch.label_numbers[0]
    order = np.argsort(known)
    indexes = order[positions_among(known[order], values)]
    indexes[known[indexes] != values] = -1
    return indexes


def positions_among(ascending: Array, values: Array) -> Array:
    """Give each value's position among some others. One that is not among them gets any valid position."""
    if len(ascending) > _FEW_CLASSES:
        return np.searchsorted(ascending[:-1], values)
    positions = np.zeros(len(values), np.uint8)
    for bound in ascending[:-1]:
        positions += values > bound
    return positions.astype(np.intp)


class Encoded(NamedTuple):
    label: Array  # (columns, rows)
    weight: Array


@dataclass(frozen=True)
class Target:
    """A target encodes labels. With `classes`, a label becomes its index, and its class's weight scales the row's."""

    classes: list[ClassLabel] | None = None
    class_weights: list[float] | None = None
    open_bounds: bool = False  # whether an infinite second label becomes -1, which stands for no bound
    dtype: type = np.float32

    @classmethod
    def for_numbers(cls, loss: str | None, wide: bool) -> Target:
        return cls(open_bounds=has_open_bounds(loss), dtype=np.float64 if wide else np.float32)

    @classmethod
    def of(cls, model: Model) -> Target:
        if model.classes is None or family(model.loss) == "CrossEntropy":  # whose labels are probabilities
            return cls.for_numbers(model.loss, model.metadata.get(LABEL_TYPE) == "float64")
        return cls(model.classes, model.class_weights)

    def encode(self, batch: PoolBatch) -> Encoded:
        """Give a batch's labels and weights as losses take them. The label of a row without weight is zero."""
        require_labels(batch, self.open_bounds)
        weight = batch.weight
        if self.classes is None:
            label: Array = batch.numbers("label", self.dtype)
            if self.open_bounds:
                label[np.isinf(label)] = -1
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
