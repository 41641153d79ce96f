"""Columns that are read as they are, but may not serve as the user expects."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from zarrboost import doubts
from zarrboost.arrays import Array
from zarrboost.errors import shorten
from zarrboost.model.schema import TIME, WRITTEN
from zarrboost.pool.batches import PoolBatch
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.labels import ZEROS_MASKED
from zarrboost.readers.types.arrow import is_text, value_type
from zarrboost.readers.types.levels import to_hashes

_FIRST_ROWS, _LEAST_ROWS, _MOST_LABELS = 8, 20, 16


@dataclass(frozen=True)
class Suspects:
    copies: frozenset[str] | None = None  # the features that equal the label in every row so far
    has_grades: bool = False  # whether some group has two different labels

    def __add__(self, other: Suspects) -> Suspects:
        known = [copies for copies in (self.copies, other.copies) if copies is not None]
        return Suspects(frozenset.intersection(*known) if known else None, self.has_grades or other.has_grades)

    def among(self, batch: PoolBatch, floats: Array, positions: Array) -> Suspects:
        """Of one batch more, whose numeric features are at `positions` in `floats`."""
        if not batch.has("label"):
            return Suspects(frozenset())
        copies = frozenset() if self.copies == frozenset() else _copies(batch, floats, positions)
        return Suspects(copies, self.has_grades or _has_grades(batch))

    def warn(self, n_rows: int, label_range: tuple[float, float]) -> None:
        if self.copies and n_rows >= _LEAST_ROWS and label_range[0] != label_range[1]:
            doubts.warn(
                f"The feature {shorten(sorted(self.copies))} equals the label in every row, so the model will only "
                "copy it. Drop it, list it in ignored_features, or pass its name as the label."
            )


def _copies(batch: PoolBatch, floats: Array, positions: Array) -> frozenset[str]:
    reading, first = batch.reading, batch.select(slice(0, min(_FIRST_ROWS, batch.n_rows)))
    copies = list(reading.categories)
    for rows in first, batch:
        hashes = to_hashes(rows.label_column, "The label").astype(np.uint32) if copies else ()
        copies = [name for name in copies if np.array_equal(rows.data.hashes(name).astype(np.uint32), hashes)]
    for label in batch.numbers("label", floats.dtype.type)[:_MOST_LABELS] if batch.label_type != "text" else ():
        alike = np.flatnonzero((floats[:_FIRST_ROWS, positions] == label[:_FIRST_ROWS, None]).all(axis=0))
        copies += [reading.numbers[at] for at in alike.tolist() if np.array_equal(floats[:, positions[at]], label)]
    return frozenset(copies)


def _has_grades(batch: PoolBatch) -> bool:
    if not batch.has("group_id") or batch.label_type == "text":
        return False
    return bool(np.diff(batch.numbers("label")[0])[np.diff(batch.role_hashes("group_id")) == 0].any())


def warn_of_readings(dataset: Dataset) -> None:
    """Of what is known about the columns in use before any row is read."""
    table, reading = dataset.table, dataset.reading
    if not (table.doubts or table.masked_zeros or reading.label_masks_zeros or dataset.schema.spellings):
        return
    labels, used = dataset.role_columns.get("label", []), {*reading.numbers, *reading.categories}
    for name in (*reading.numbers, *labels) if table.doubts else ():
        if name in table.doubts:
            doubts.warn(table.doubts[name])
    if reading.label_masks_zeros and reading.drop_missing_labels:
        doubts.warn(f"missing_label='drop' leaves out the rows whose label is zero, since {ZEROS_MASKED}")
    if masked := [name for name in table.masked_zeros if name in used]:
        doubts.warn(f"The zeros of {shorten(masked)} are read as missing, since {ZEROS_MASKED}")
    for feature, spelling in dataset.schema.spellings.items() if not table.header else ():
        if spelling not in (WRITTEN, TIME) or (name := dataset.columns[feature]) not in used:
            continue
        type_ = value_type(table.types[name])
        if spelling == TIME and (pa.types.is_integer(type_) or pa.types.is_floating(type_)):
            doubts.warn(
                f"The feature {name!r} was dates in training, but here has numbers, which are taken for seconds since "
                "1970. Give it as dates."
            )
        if spelling == WRITTEN and not (is_text(type_) or type_ == pa.null() or name in table.spelled_out):
            doubts.warn(
                f"The category {name!r} was text in training, with levels such as 007, 1.50 or True, but here has the "
                f"type {type_}, whose values cannot match those. Read it as text."
            )
