"""The first pass over a table: it checks the rows, and gathers all that must be known before they can be binned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact, maths
from zarrboost.kernels.cpu.features import binning
from zarrboost.kernels.cpu.losses import sampling
from zarrboost.kernels.streams import stream
from zarrboost.model.borders import to_float32
from zarrboost.model.ensemble import ClassLabel
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.digests import batch_digest
from zarrboost.pool.profiling.label_checks import LabelChecks, check_copies, ignore_labels
from zarrboost.pool.profiling.texts import Texts, make_numbers, settle_spellings
from zarrboost.pool.profiling.value_types import (
    FoundTypes,
    merge_types,
    require_types,
    settle_types,
    typed_by_rows,
    types_in,
)
from zarrboost.pool.profiling.weights import LIGHTEST, TooHeavy, require_light, settle_weight_units
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.labels import float32_serves, positions_among, require_labels
from zarrboost.pool.rows.spans import Span
from zarrboost.readers.table import ranges
from zarrboost.readers.types.arrow import is_text
from zarrboost.readers.types.levels import to_levels

MAX_CLASSES = 10_000
MAX_LEVELS = 255  # of a categorical feature whose levels are listed

_SAMPLE_ROWS = 200_000
_SAMPLE_VALUES = 10_000_000  # wide tables get fewer rows, by a rule that ignores the memory limit
_LEAST_SAMPLE_ROWS = 2_000
_MOST_SAMPLED_FEATURES = _SAMPLE_VALUES // _LEAST_SAMPLE_ROWS  # in the profile. More take passes of their own.
_LEAST_FEATURES_A_PASS = 2_500  # of those passes, however short memory is. Their sample takes up to 40 MB.
_LABEL_VALUES = 20_000  # which tell whether float32 serves
_TILE_VALUES = 30_000  # that are copied to the sample at a time, within the cache
_LABEL_TYPES = [None, "bool", "int", "float"]  # a mixture counts as the later one


@dataclass
class Profile:
    """What one pass has found in some rows. Those of weight zero count only in `n_rows` and `weight_magnitudes`."""

    has_nan: Array  # by numeric feature
    lowest: Array  # likewise, and NaN for one with no values
    highest: Array
    texts: dict[str, Texts]  # of the categorical features
    label_checks: LabelChecks
    levels: list[dict[int, str] | None]  # by categorical feature; None beyond MAX_LEVELS
    label_sums: Array  # exact and weighted, by column
    float32_label_sums: Array  # likewise, of the labels once they are rounded
    classes: dict[ClassLabel, Array] | None  # each label value's exact weight; None beyond MAX_CLASSES, or if not asked
    class_rows: Counter[ClassLabel] = field(default_factory=Counter)  # the rows of each of those
    n_rows: int = 0
    n_weighted: int = 0
    weighted_rows: range = range(0)  # from the first to the last
    weight_sum: Array = field(default_factory=exact.zeros)
    largest_weight: float = 0.0
    weight_magnitudes: Array = field(default_factory=lambda: np.zeros(sampling.N_MAGNITUDES, np.int64))
    label_type: str | None = None
    digest: Array = field(default_factory=lambda: np.zeros(1, np.uint64))  # of all that is read, if asked for
    label_range: tuple[float, float] = (np.inf, -np.inf)
    samples: list[Array] = field(default_factory=list)  # each (numeric features and then the weight, rows)
    label_samples: list[Array] = field(default_factory=list)  # each (the first label column and the weight, rows)
    label_rows: list[Array] = field(default_factory=list)  # fewer, each (label columns, rows)
    wide_labels: bool = True  # as opposed to rounded to float32
    value_types: FoundTypes = field(default_factory=dict)

    @property
    def n_rarest(self) -> int:
        """The number of rows of the rarest class."""
        return min(self.class_rows.values())

    def merge(self, other: Profile) -> Profile:
        spans = [rows for rows in (self.weighted_rows, other.weighted_rows) if rows] or [range(0)]
        classes = _merge_classes(self.classes, other.classes)
        return Profile(
            has_nan=self.has_nan | other.has_nan,
            lowest=np.fmin(self.lowest, other.lowest),
            highest=np.fmax(self.highest, other.highest),
            texts=other.texts | {name: texts + other.texts.get(name, Texts()) for name, texts in self.texts.items()},
            label_checks=self.label_checks + other.label_checks,
            weighted_rows=range(min(rows.start for rows in spans), max(rows.stop for rows in spans)),
            levels=[_merge_levels(*pair) for pair in zip(self.levels, other.levels)],
            label_sums=self.label_sums + other.label_sums,
            float32_label_sums=self.float32_label_sums + other.float32_label_sums,
            classes=classes,
            class_rows=self.class_rows + other.class_rows if classes else Counter(),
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
            label_rows=self.label_rows + other.label_rows,
            value_types=merge_types(self.value_types, other.value_types),
        )

    def with_float32_labels(self) -> Profile:
        """Give the profile that the labels would have had as float32."""
        low, high = to_float32(self.label_range).tolist()
        samples = [to_float32(sample).astype(np.float64) for sample in self.label_samples]
        rounded = replace(self, label_sums=self.float32_label_sums, label_range=(low, high), label_samples=samples)
        return replace(rounded, wide_labels=False)

    def label_sample(self) -> tuple[Array, Array]:
        """Give the first label and the weight of some rows, in no order. A label of text has none."""
        label, weight = np.concatenate([np.empty((2, 0)), *self.label_samples], axis=1)
        return label, weight.astype(np.float32)

    def sorted_classes(self) -> list[ClassLabel]:
        """List the label's values in ascending order, as the Python type that they came as."""
        assert self.classes is not None and self.label_type is not None
        convert = {"text": str, "bool": bool, "int": int, "float": float}[self.label_type]
        return [convert(value) for value in sorted(self.classes)]


def profile(
    dataset: Dataset, *, numeric_classes: bool = False, with_digest: bool = False, n_spans: int | None = None
) -> Profile:
    """Profile a data set. Its classes are listed if the label is text, or if `numeric_classes` is set.

    It settles what only the values can tell: the kinds of features that are text or start empty, and how categories are
    spelled. A feature that changes its kind costs another pass. `n_spans` limits it to the table's start.
    """
    if not dataset.n_rows:
        filtered = " that pass the filters and have a label" if dataset.table.offsets[-1] else ""
        raise InputError(f"The table has no rows{filtered} (0 samples). At least one is needed.")
    if not dataset.schema.numbers + dataset.schema.categories:
        raise InputError(
            f"The table has 0 feature(s) (shape=({dataset.n_rows}, 0)) while a minimum of 1 is required. "
            "Add columns, or ignore fewer."
        )

    def run(n_rows: int) -> Profile:
        reading, schema = dataset.reading, dataset.schema
        features = schema.numbers + schema.categories
        profiling = Profiling(
            n_numbers=len(reading.numbers),
            n_categories=len(reading.categories),
            n_labels=dataset.width("label"),
            n_rows=n_rows,
            numeric_classes=numeric_classes,
            with_digest=with_digest,
            open_features=frozenset(dataset.columns[at] for at in features if dataset.is_open(at)),
            typed_by_rows=typed_by_rows(dataset),
            label_names=dataset.label_names,
        )
        try:
            return dataset.executor.reduce(profiling, Span.batches, dataset.spans()[:n_spans])
        except LateText as late:
            dataset.retype(dataset.schema.marking(categories=map(dataset.columns.index, late.args)))
            return run(n_rows)
        except TooHeavy:
            settle_weight_units(dataset)
            return run(n_rows)

    require_types(dataset)
    found = run(dataset.n_rows)
    if found.largest_weight < LIGHTEST:
        settle_weight_units(dataset)
        found = run(dataset.n_rows)
    if not found.n_weighted:
        raise InputError("All weights are zero. At least one row must have a weight above zero.")
    if ignore_labels(dataset, found.label_checks):
        return profile(dataset, numeric_classes=numeric_classes, with_digest=with_digest, n_spans=n_spans)
    retyped = make_numbers(dataset, found.texts, found.levels)
    resampled = found.n_weighted < found.n_rows and dataset.n_rows > sample_rows(len(found.has_nan))
    if retyped or (resampled and (dataset.reading.numbers or dataset.n_rows > _SAMPLE_ROWS)):
        n_weighted, found.samples = found.n_weighted, []
        found = run(n_weighted)  # since rows without weight must not thin the sample
    settle_spellings(dataset, found.texts, found.levels)
    settle_types(dataset, found.value_types, found.texts, found.levels)
    check_copies(dataset, found.label_checks, found.n_weighted, found.label_range)
    if found.label_type == "text" and found.classes is None:
        raise InputError(f"The label has more than {MAX_CLASSES:,} different texts. Check that it is the right column.")
    # What a baseline leaves of a label may be any small part of it.
    serves = not dataset.width("baseline") and float32_serves(found.label_rows, *found.label_range)
    return found.with_float32_labels() if serves or dataset.reading.precision is np.float32 else found


def feature_samples(dataset: Dataset, found: Profile) -> Iterator[tuple[Array, list[Array]]]:
    """Yield some numeric features at a time, with the parts of their sample as (features and the weight, rows).

    Constants may be left out, unless their borders are given.
    """
    n_features = len(found.has_nan)
    samples, found.samples = found.samples, []
    if n_features <= _MOST_SAMPLED_FEATURES:
        yield np.arange(n_features), samples
        return
    given = np.array([name in dataset.borders.by_column for name in dataset.reading.numbers])
    varies = (found.lowest < found.highest) | found.has_nan | given
    varying = np.flatnonzero(varies)
    at_once = max(dataset.executor.budget().room // 64 // _LEAST_SAMPLE_ROWS, _LEAST_FEATURES_A_PASS)
    for first, last in ranges(len(varying), at_once):
        allocators.return_free_memory()  # which the last pass left in the heap, since a sample takes pages of its own
        some = dataset.only(
            ["weight", "group_weight"],
            numbers=[dataset.reading.numbers[at] for at in varying[first:last]],
            categories=(),
        )
        of_spans = some.executor.map("sample", partial(_span_sample, found.n_weighted), some.spans())
        yield varying[first:last], [sample for of_span in of_spans for sample in of_span]


def _span_sample(n_rows: int, span: Span) -> list[Array]:
    samples = []
    for batch in span.batches():
        if len(rows := np.flatnonzero((sample_ranks(batch, n_rows) <= _LEAST_SAMPLE_ROWS) & (batch.weight > 0))):
            floats, positions = batch.data.floats(batch.reading.numbers, batch.reading.precision)
            samples.append(_sample(floats, batch.weight, rows, positions))
    return samples


def sample_ranks(batch: PoolBatch, n_rows: int) -> Array:
    """Give each row a rank from its hash, so that a sample of n of the `n_rows` has the ranks up to n."""
    return maths.draws(stream("sample"), batch.first_row, batch.n_rows) * (n_rows / 2.0**64)


def sample_rows(n_features: int) -> int:
    return min(max(_SAMPLE_VALUES // max(n_features, 1), _LEAST_SAMPLE_ROWS), _SAMPLE_ROWS)


class LateText(Exception):
    """This names the columns that started empty or with whole numbers, and go on with text."""


@dataclass(frozen=True)
class Profiling(Sum[PoolBatch, Profile]):
    n_numbers: int
    n_categories: int
    n_labels: int
    n_rows: int  # that the sample is drawn from
    numeric_classes: bool
    with_digest: bool
    open_features: frozenset[str]  # which may turn out to be of the other kind
    typed_by_rows: Sequence[str] = ()  # the features whose types are to be found
    label_names: Sequence[str] = ()
    name = "profile"

    def start(self) -> Profile:
        nothing = np.full(self.n_numbers, np.nan)
        return Profile(
            has_nan=np.zeros(self.n_numbers, bool),
            lowest=nothing,
            highest=nothing,
            texts={},
            label_checks=LabelChecks(),
            levels=[{}] * self.n_categories,
            label_sums=exact.zeros(self.n_labels),
            float32_label_sums=exact.zeros(self.n_labels),
            classes={},
        )

    def add(self, total: Profile, batch: PoolBatch) -> Profile:
        numbers = [name for name in batch.reading.numbers if name in self.open_features] if self.open_features else []
        if late := [name for name in numbers if is_text(getattr(batch.data.column(name), "type", pa.null()))]:
            raise LateText(*late)
        found = _profile_batch(self, batch, total)
        if self.with_digest:
            found.digest = batch_digest(batch)
        return total.merge(found)

    def merge(self, first: Profile, second: Profile) -> Profile:
        return first.merge(second)


def _profile_batch(asked: Profiling, batch: PoolBatch, before: Profile) -> Profile:
    """Profile one batch, leaving out the lists that the profile `before` it has already given up on."""
    found = asked.start()
    require_light(batch)
    if batch.has("label"):
        require_labels(batch)
    if batch.has("baseline"):
        batch.baseline()
    weighted = np.flatnonzero(batch.weight > 0)
    found.n_rows, found.n_weighted = batch.n_rows, len(weighted)
    found.largest_weight = float(batch.weight.max())
    exact.add_weights(found.weight_sum, batch.weight)
    sampling.count_magnitudes(found.weight_magnitudes, np.square(batch.weight, dtype=np.float64))
    if not len(weighted):
        return found
    found.weighted_rows = range(batch.first_row + weighted[0], batch.first_row + weighted[-1] + 1)
    rank = sample_ranks(batch, asked.n_rows)[weighted]
    batch = batch.select(weighted)

    floats, positions = batch.data.floats(batch.reading.numbers, batch.reading.precision)
    if len(positions):
        found.has_nan, found.lowest, found.highest = (of_all[positions] for of_all in _extremes(floats))
        if len(positions) <= _MOST_SAMPLED_FEATURES:
            rows = np.flatnonzero(rank <= sample_rows(len(positions)))
            found.samples = [_sample(floats, batch.weight, rows, positions)]
    found.label_checks = before.label_checks.among(batch, floats, positions, asked.label_names)
    found.value_types = types_in(batch, asked.typed_by_rows, before.value_types)
    found.texts = {
        name: before.texts.get(name, Texts()).among(batch, name, rank, name in asked.open_features)
        for name in batch.reading.categories
    }
    found.levels = [
        None if known is None else batch.levels(name, MAX_LEVELS)
        for name, known in zip(batch.reading.categories, before.levels)
    ]
    if batch.has("label"):
        found.label_type = batch.label_type
        listed = before.classes is not None and (asked.numeric_classes or found.label_type == "text")
        found.classes, found.class_rows = _classes(batch) if listed else (None, Counter())
        if found.label_type != "text":
            label = batch.label_numbers
            found.label_range = float(label.min()), float(label.max())
            rows = np.flatnonzero(rank <= _SAMPLE_ROWS)
            found.label_samples = [np.array([label[0, rows], batch.weight[rows]])]
            found.label_rows = [label[:, rows[rank[rows] <= max(_LABEL_VALUES // len(label), _LEAST_SAMPLE_ROWS)]]]
            for sums, columns in (found.label_sums, label), (found.float32_label_sums, to_float32(label)):
                for total, column in zip(sums, columns):
                    exact.add_weighted(total, column.astype(np.float64, copy=False), batch.weight)
    return found


def _extremes(floats: Array) -> tuple[Array, Array, Array]:
    """Find whether each column has missing values, and the lowest and highest of its others."""
    by_column = floats.flags.f_contiguous
    bits = (floats.T if by_column else floats).ravel().view(f"i{floats.itemsize}")
    bits.flags.writeable = False  # one compiled version then serves writable and read-only input
    infinity = np.array(np.inf, floats.dtype).view(bits.dtype).item()
    has_nan, found = binning.extremes(bits, infinity, floats.shape[1], by_column)
    lowest, highest = found.view(floats.dtype)
    return has_nan, lowest, highest


def _sample(floats: Array, weight: Array, rows: Array, positions: Array) -> Array:
    sample = allocators.zeros((len(positions) + 1, len(rows)), floats.dtype)
    sample[-1] = weight[rows]
    for start, stop in ranges(len(rows), max(_TILE_VALUES // floats.shape[1], 16)):
        sample[:-1, start:stop] = floats[rows[start:stop]].T[positions]
    return sample


def _classes(batch: PoolBatch) -> tuple[dict[ClassLabel, Array] | None, Counter[ClassLabel]]:
    """Give each class's exact weight, or None if the classes are too many, and each one's rows."""
    if batch.label_type == "text":
        texts, codes = to_levels(batch.label_column, "The label")
        values = texts.to_numpy(zero_copy_only=False)
    else:
        numbers = batch.exact_labels()
        values = np.sort(numbers)  # since `unique` would hash whole numbers, which takes ten times as long
        values = values[np.append(True, values[1:] != values[:-1])]
        codes = positions_among(values, numbers)
    if len(values) > MAX_CLASSES + 1:
        return None, Counter()
    sums = exact.zeros(len(values))
    exact.add_weights_by_cell(sums, codes.astype(np.uint16), batch.weight)
    weights = {value: total for value, total in zip(values.tolist(), sums) if total.any()}
    return weights, Counter(dict(zip(values.tolist(), np.bincount(codes).tolist())))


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
