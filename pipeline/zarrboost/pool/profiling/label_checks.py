"""What the profile notes of the label: the features that copy it, and whether it orders any group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zarrboost import input_warnings
from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.model.borders import to_float32
from zarrboost.model.schema import VALUES
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.readers.types.levels import to_hashes

_FIRST_ROWS, _LEAST_ROWS, _MOST_LABELS = 8, 20, 16


@dataclass(frozen=True)
class LabelChecks:
    copies: frozenset[str] | None = None  # the features that equal the label in every row so far
    has_grades: bool = False  # whether some group has two different labels
    namesakes: frozenset[str] | None = None  # the features that have a label's name, and so far its values

    def __add__(self, other: LabelChecks) -> LabelChecks:
        return LabelChecks(
            copies=_in_both(self.copies, other.copies),
            has_grades=self.has_grades or other.has_grades,
            namesakes=_in_both(self.namesakes, other.namesakes),
        )

    def among(self, batch: PoolBatch, floats: Array, positions: Array, label_names: Sequence[str]) -> LabelChecks:
        """Run the checks on one more batch, whose numeric features are at `positions` in `floats`."""
        if not batch.has("label"):
            return LabelChecks(frozenset())
        copies = frozenset() if self.copies == frozenset() else _copies(batch, floats, positions)
        namesakes = frozenset() if self.namesakes == frozenset() else _namesakes(batch, label_names)
        return LabelChecks(copies, self.has_grades or _has_grades(batch), namesakes)


def _in_both(first: frozenset[str] | None, second: frozenset[str] | None) -> frozenset[str] | None:
    return second if first is None else first if second is None else first & second


def _namesakes(batch: PoolBatch, label_names: Sequence[str]) -> frozenset[str]:
    """Find the features with a label's name and values. They are compared as float32, as a label may be rounded."""
    if (labels := batch.by_role.get("label")) is None:
        return frozenset()

    def is_the_label(name: str) -> bool:
        if name in batch.reading.categories:
            own, label = (to_hashes(rows.category(name), rows.describe(name), VALUES) for rows in (batch.data, labels))
        elif name in batch.reading.numbers and batch.label_type != "text":
            own, label = (to_float32(rows.numbers(name)) for rows in (batch.data, labels))
        else:
            return False
        return np.array_equal(own, label)

    return frozenset(filter(is_the_label, label_names))


def _copies(batch: PoolBatch, floats: Array, positions: Array) -> frozenset[str]:
    reading = batch.reading
    first = batch.select(slice(0, min(_FIRST_ROWS, batch.n_rows)))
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


def ignore_labels(dataset: Dataset, label_checks: LabelChecks) -> bool:
    """Ignore the features that have a label's name and values, and say whether there were any.

    They keep their positions, by which settings and nameless rows go.
    """
    namesakes = label_checks.namesakes or ()
    features = [at for at, name in enumerate(dataset.columns) if name in namesakes] if namesakes else []
    if not features:
        return False
    if features[0] < dataset.n_settled or dataset.table.header:
        raise InputError(
            f"The feature {dataset.columns[features[0]]!r} is the label, but an earlier model or a stored pool has it "
            "as a feature. Start afresh, and pass the label by its column's name."
        )
    dataset.retype(dataset.schema.marking(ignored=features))
    return True


def check_copies(dataset: Dataset, label_checks: LabelChecks, n_rows: int, label_range: tuple[float, float]) -> None:
    """Refuse an array of labels that seems to be taken from a column of the table, and warn of other copies."""
    if not label_checks.copies or n_rows < _LEAST_ROWS or label_range[0] == label_range[1]:
        return
    message = (
        f"The feature {shorten(sorted(label_checks.copies))} equals the label in every row, so the model would "
        "only copy it. Drop it, list it in ignored_features, or pass its name as the label."
    )
    has_others = len(dataset.schema.numbers + dataset.schema.categories) > len(label_checks.copies)
    if dataset.schema.named and has_others and not dataset.label_names:
        raise InputError(message)
    input_warnings.warn(message)
