"""The first pass over a table: it checks the rows, and gathers all that must be known before they can be binned."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine import host
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact, maths, sampling
from zarrboost.kernels.cpu.digests import digest
from zarrboost.kernels.streams import stream
from zarrboost.model.ensemble import ClassLabel
from zarrboost.pool.batches import PoolBatch, Span
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.labels import require_labels
from zarrboost.readers.columns import to_levels
from zarrboost.readers.table import ranges

MAX_CLASSES = 10_000
MAX_LEVELS = 255  # of a categorical feature whose levels are listed

_SAMPLE_ROWS = 200_000
_SAMPLE_VALUES = 10_000_000  # wide tables get fewer rows, by a rule that ignores the memory limit
_LEAST_SAMPLE_ROWS = 2_000
_TILE_VALUES = 30_000  # that are copied to the sample at a time, within the cache
_LABEL_TYPES = [None, "bool", "int", "float"]  # a mixture counts as the later one


@dataclass
class Survey:
    """Rows of weight zero count in `n_rows` and `weight_magnitudes`, and nowhere else."""

    has_nan: Array  # by numeric feature
    levels: list[dict[int, str] | None]  # by categorical feature; None beyond MAX_LEVELS
    label_sums: Array  # exact and weighted, by column
    classes: (
        dict[ClassLabel, Array] | None
    )  # the exact weight of each label value; None beyond MAX_CLASSES, or if not asked
    n_rows: int = 0
    n_weighted: int = 0
    weight_sum: Array = field(default_factory=exact.zeros)
    largest_weight: float = 0.0
    weight_magnitudes: Array = field(default_factory=lambda: np.zeros(sampling.N_MAGNITUDES, np.int64))
    label_type: str | None = None
    digest: Array = field(default_factory=lambda: np.zeros(1, np.uint64))  # of all that is read, if asked for
    label_range: tuple[float, float] = (np.inf, -np.inf)
    samples: list[Array] = field(default_factory=list)  # each (numeric features, rows)
    label_samples: list[Array] = field(default_factory=list)  # each (the first label column and the weight, rows)

    def merge(self, other: Survey) -> Survey:
        return Survey(
            has_nan=self.has_nan | other.has_nan,
            levels=[_merge_levels(*pair) for pair in zip(self.levels, other.levels)],
            label_sums=self.label_sums + other.label_sums,
            classes=_merge_classes(self.classes, other.classes),
            n_rows=self.n_rows + other.n_rows,
            n_weighted=self.n_weighted + other.n_weighted,
            weight_sum=self.weight_sum + other.weight_sum,
            largest_weight=max(self.largest_weight, other.largest_weight),
            weight_magnitudes=self.weight_magnitudes + other.weight_magnitudes,
            label_type=_merge_label_types(self.label_type, other.label_type),
            label_range=(
                min(self.label_range[0], other.label_range[0]),
                max(self.label_range[1], other.label_range[1]),
            ),
            digest=self.digest + other.digest,
            samples=self.samples + other.samples,
            label_samples=self.label_samples + other.label_samples,
        )

    def sorted_classes(self) -> list[ClassLabel]:
        """The label's values as the Python type that they came as."""
        assert self.classes is not None and self.label_type is not None
        convert = {"text": str, "bool": bool, "int": int, "float": float}[self.label_type]
        return [convert(value) for value in sorted(self.classes)]


def survey(dataset: Dataset, *, numeric_classes: bool = False, with_digest: bool = False) -> Survey:
    """Text labels are always listed, and numeric ones if `numeric_classes`."""
    if not dataset.n_rows:
        filtered = " that pass the filters and have a label" if dataset.table.offsets[-1] else ""
        raise InputError(f"The table has no rows{filtered} (0 samples). At least one is needed.")
    if not dataset.schema.numbers + dataset.schema.categories:
        raise InputError(
            f"The table has 0 feature(s) (shape=({dataset.n_rows}, 0)) while a minimum of 1 is required. "
            "Add columns, or ignore fewer."
        )

    def run(n_rows: int) -> Survey:
        reading = dataset.reading
        surveying = Surveying(
            len(reading.numbers), len(reading.categories), dataset.width("label"), n_rows, numeric_classes, with_digest
        )
        return dataset.executor.reduce(surveying, Span.batches, dataset.spans())

    found = run(dataset.n_rows)
    if not found.n_weighted:
        raise InputError("All weights are zero. At least one row must have a weight above zero.")
    if found.n_weighted < dataset.n_rows / 2 and dataset.n_rows > _sample_rows(len(found.has_nan)):
        found = run(found.n_weighted)  # the sample came out too small
    if found.label_type == "text" and found.classes is None:
        raise InputError(f"The label has more than {MAX_CLASSES:,} different texts. Check that it is the right column.")
    return found


def _sample_rows(n_features: int) -> int:
    return min(max(_SAMPLE_VALUES // max(n_features, 1), _LEAST_SAMPLE_ROWS), _SAMPLE_ROWS)


@dataclass(frozen=True)
class Surveying(Sum[PoolBatch, Survey]):
    n_numbers: int
    n_categories: int
    n_labels: int
    n_rows: int  # that the sample is drawn from
    numeric_classes: bool
    with_digest: bool
    name = "survey"

    def start(self) -> Survey:
        return Survey(np.zeros(self.n_numbers, bool), [{}] * self.n_categories, exact.zeros(self.n_labels), {})

    def add(self, total: Survey, batch: PoolBatch) -> Survey:
        found = _survey_batch(batch, total, self.start(), self.numeric_classes, self.n_rows)
        if self.with_digest:
            found.digest = digest(stream("source"), batch.first_row, batch.n_rows, _contents(batch))
        return total.merge(found)

    def merge(self, first: Survey, second: Survey) -> Survey:
        return first.merge(second)


def _contents(batch: PoolBatch) -> Iterator[Array]:
    floats, positions = batch.data.floats(batch.reading.numbers)
    yield floats.T[positions]
    yield from map(batch.data.hashes, batch.reading.categories)
    for role in batch.reading.roles:
        as_text = role == "group_id" or (role == "label" and batch.label_type == "text")
        yield batch.role_hashes(role) if as_text else batch.numbers(role)


def _survey_batch(batch: PoolBatch, before: Survey, found: Survey, numeric_classes: bool, n_rows: int) -> Survey:
    """Fill `found`, skipping the lists that `before` has already given up on."""
    if batch.has("label"):
        require_labels(batch)
    if batch.has("baseline"):
        batch.baseline()
    weighted = np.flatnonzero(batch.weight)
    found.n_rows, found.n_weighted, found.largest_weight = batch.n_rows, len(weighted), float(batch.weight.max())
    exact.add_weights(found.weight_sum, batch.weight)
    sampling.count_magnitudes(found.weight_magnitudes, np.square(batch.weight, dtype=np.float64))
    if not len(weighted):
        return found
    # A row is sampled by a hash of its number, so that neither the chunking nor a sorted table biases the sample.
    rank = maths.draws(stream("sample"), batch.first_row, batch.n_rows)[weighted] * (n_rows / 2.0**64)
    batch = batch.select(weighted)

    if names := batch.reading.numbers:
        floats, positions = batch.data.floats(names)
        if np.isnan(floats.max()):
            found.has_nan = np.isnan(floats.max(axis=0))[positions]
        found.samples = [_sample(floats, np.flatnonzero(rank <= _sample_rows(len(names))), positions)]
    found.levels = [
        None if known is None else batch.data.levels(name, MAX_LEVELS)
        for name, known in zip(batch.reading.categories, before.levels)
    ]
    if batch.has("label"):
        found.label_type = batch.label_type
        listed = before.classes is not None and (numeric_classes or found.label_type == "text")
        found.classes = _class_weights(batch) if listed else None
        if found.label_type != "text":
            label = batch.numbers("label", np.float32)
            found.label_range, found.label_samples = (
                (float(label.min()), float(label.max())),
                [np.array([label[0], batch.weight])[:, rank <= _SAMPLE_ROWS]],
            )
            for total, column in zip(found.label_sums, label.astype(np.float64)):
                exact.add_weighted(total, column, batch.weight)
    return found


def _sample(floats: Array, rows: Array, positions: Array) -> Array:
    sample = host.zeros((len(positions), len(rows)), np.float32)
    for start, stop in ranges(len(rows), max(_TILE_VALUES // floats.shape[1], 16)):
        sample[:, start:stop] = floats[rows[start:stop]].T[positions]
    return sample


def _class_weights(batch: PoolBatch) -> dict[ClassLabel, Array] | None:
    if batch.label_type == "text":
        texts, codes = to_levels(batch.label_column, "The label")
        values = texts.to_numpy(zero_copy_only=False)
    else:
        numbers = batch.numbers("label")[0]
        values = np.unique(numbers)
        codes = np.searchsorted(values, numbers)
    if len(values) > MAX_CLASSES + 1:
        return None
    sums = exact.zeros(len(values))
    exact.add_weights_by_cell(sums, codes.astype(np.uint16), batch.weight)
    return {value: total for value, total in zip(values.tolist(), sums) if total.any()}


def _merge_levels(first: dict[int, str] | None, second: dict[int, str] | None) -> dict[int, str] | None:
    merged = None if first is None or second is None else first | second
    return merged if merged is not None and len(merged) <= MAX_LEVELS else None


def _merge_classes(
    first: dict[ClassLabel, Array] | None, second: dict[ClassLabel, Array] | None
) -> dict[ClassLabel, Array] | None:
    if first is None or second is None:
        return None
    merged = first | {value: first.get(value, 0) + total for value, total in second.items()}
    return merged if len(merged) <= MAX_CLASSES else None


def _merge_label_types(first: str | None, second: str | None) -> str | None:
    if "text" not in (first, second):
        return max(first, second, key=_LABEL_TYPES.index)
    if {first, second} - {"text", None}:
        raise InputError("The label is text in some parts of the table and a number in others. Give it one type.")
    return "text"
