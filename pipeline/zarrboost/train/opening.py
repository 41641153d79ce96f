"""A job's tables, opened and surveyed once for all of its fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zarrboost import doubts
from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.losses.base import CLASSES, TWO_CLASSES
from zarrboost.model.borders import Borders
from zarrboost.params import Params
from zarrboost.pool.adopting import adopt, warn_of_unused_weights
from zarrboost.pool.batches import PoolBatch
from zarrboost.pool.borders import new_borders, stored_borders
from zarrboost.pool.commonest import commonest_levels
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.digests import dataset_digest
from zarrboost.pool.folds import Fold
from zarrboost.pool.groups import require_contiguous
from zarrboost.pool.pool import BareTable, Pool
from zarrboost.pool.spans import Span
from zarrboost.pool.survey import Survey, Surveying, survey
from zarrboost.pool.weights import settle_weight_units
from zarrboost.train.continuing import Earlier
from zarrboost.train.objective import asked_loss


class Opened:
    """Fits may share it if they agree in `Params.reading`."""

    def __init__(
        self,
        pool: Pool,
        eval_pools: Sequence[Pool],
        params: Params,
        task: str,
        earlier: Earlier | None,
        executor: Executor,
        more_passes: bool = False,
    ) -> None:
        self.task, self.earlier, self._params = task, earlier, params
        loss = asked_loss(params, task, earlier.model if earlier else None)
        if params.use_best_model and not (eval_pools or params.eval_fraction):
            raise ParameterError("use_best_model needs an eval_set to find the best tree. Pass one, or leave it out.")
        self.learn = learn = _open_learn(pool, params, earlier, executor)
        self.datasets = [learn, *(_open_eval(eval_pool, learn, executor) for eval_pool in eval_pools)]
        for dataset in self.datasets:
            dataset.expect_passes(params.work_dir, more_passes or bool(params.eval_fraction or params.checkpoint_dir))
            if dataset is not learn and not dataset.n_rows:
                raise InputError("The eval_set has no rows. Give it some, or leave it out.")
        self.classifies = not loss or loss.labels in (TWO_CLASSES, CLASSES)
        if earlier or not self.classifies:
            learn.expect_label(earlier.model.classes if earlier and self.classifies else None)
        self.found = self._survey()
        for dataset in self.datasets[1:]:  # the survey has settled the features' kinds and spellings
            dataset.match(learn.schema)
            if learn.reading.weight_units:
                settle_weight_units(dataset)
        for dataset in self.datasets:
            if dataset.width("group_id"):
                require_contiguous(dataset)

    def _survey(self) -> Survey:
        """Leave out a stored pool's numbers, whose borders are settled."""
        learn = self.learn
        surveyed = learn.only(numbers=()) if learn.table.header else learn
        found = survey(surveyed, numeric_classes=self.classifies)
        learn.reading = replace(learn.reading, weight_units=surveyed.reading.weight_units)
        return found

    @cached_property
    def borders(self) -> Borders:
        learn, params = self.learn, self._params
        if header := learn.table.header:
            features = header.schema.find(learn.reading.numbers, "features")
            borders = stored_borders(header, features, params.border_count, params.nan_mode)
        else:
            borders = self._new_borders()
        if not self.earlier:
            return borders
        binarizer = self.earlier.forest.binarizer  # a model has one place for each feature's missing values
        settled = dict(zip(binarizer.numbers, binarizer.borders.nan_high))
        return Borders(borders.values, [settled.get(*pair) for pair in zip(learn.schema.numbers, borders.nan_high)])

    def _new_borders(self) -> Borders:
        return new_borders(self.learn, self.found, self._params.border_count, self._params.nan_mode)

    @cached_property
    def levels(self) -> dict[int, list[int] | None]:
        """Each category's hashes, or None if they are many."""
        listed = zip(self.learn.schema.categories, self.found.levels)
        return {feature: None if texts is None else list(texts) for feature, texts in listed}

    @cached_property
    def digests(self) -> list[int]:
        """Of each data set's rows. They take a pass."""
        return list(map(dataset_digest, self.datasets))

    @cached_property
    def commonest(self) -> dict[int, list[int]]:
        many = [feature for feature, hashes in self.levels.items() if hashes is None]
        return commonest_levels(self.learn, many, self.found.n_weighted) if many else {}


class Held(NamedTuple):
    """A fold, and its training rows, among which the others have no weight."""

    fold: Fold
    dataset: Dataset
    found: Survey  # of the labels and weights


@dataclass(frozen=True)
class _SurveyingFolds(Sum[PoolBatch, tuple[list[Survey], Array]]):
    """Gives each fold's survey, and how many rows with weight it holds out."""

    surveying: Surveying
    folds: Sequence[Fold]
    name = "survey-folds"

    def start(self) -> tuple[list[Survey], Array]:
        return [self.surveying.start() for _ in self.folds], np.zeros(len(self.folds), np.int64)

    def add(self, total: tuple[list[Survey], Array], batch: PoolBatch) -> tuple[list[Survey], Array]:
        surveys = [self.surveying.add(found, batch.weighed(fold.learned)) for found, fold in zip(total[0], self.folds)]
        return surveys, total[1] + [np.count_nonzero(batch.weighed(fold.held_out).weight) for fold in self.folds]

    def merge(
        self, first: tuple[list[Survey], Array], second: tuple[list[Survey], Array]
    ) -> tuple[list[Survey], Array]:
        return list(map(Survey.merge, first[0], second[0])), first[1] + second[1]


def survey_folds(opened: Opened, dealt: Dataset, folds: Sequence[Fold]) -> list[Held]:
    """One pass over the labels and weights."""
    roles, whole = dealt.only(numbers=(), categories=()), opened.found
    surveying = Surveying(0, 0, dealt.width("label"), whole.n_weighted, opened.classifies, False, frozenset())
    surveys, n_held_out = roles.executor.reduce(_SurveyingFolds(surveying, folds), Span.batches, roles.spans())
    for fold, found, count in zip(folds, surveys, n_held_out):
        if not (found.n_weighted and count):
            raise InputError(
                f"There are no rows with weight to {'score' if found.n_weighted else 'train on'} for {fold.name}. Use "
                "fewer folds or another share, or more rows."
            )
    surveys = surveys if whole.wide_labels else [found.with_float32_labels() for found in surveys]
    # The range only decides what is refused.
    surveys = [replace(found, label_range=whole.label_range, label_type=whole.label_type) for found in surveys]
    return [Held(fold, dealt.only(cell_weights=fold.learned), found) for fold, found in zip(folds, surveys)]


def warn_of_absent_classes(held: Held, classes: Sequence[object]) -> None:
    if absent := [value for value in classes if value not in (held.found.classes or {})]:
        doubts.warn(
            f"The training rows for {held.fold.name} lack the class {shorten(absent)}, which its model cannot "
            "predict. Use stratified folds, or more rows."
        )


def _open_learn(pool: Pool, params: Params, earlier: Earlier | None, executor: Executor) -> Dataset:
    learn = _open(pool, executor, "training")
    if earlier:
        way_out = "List all that are wanted in features=."
        adopt(learn, earlier.model.schema, "init_model", way_out, adds_new=pool.features is not None)
    learn.refine(params.cat_features, params.ignored_features)
    if earlier and learn.schema.uses[: len(earlier.model.schema.names)] != earlier.model.schema.uses:
        raise ParameterError(
            "cat_features and ignored_features cannot differ from those of init_model. Leave them out."
        )
    if pool.features is None:
        learn.leave_out_folds(keep_places=params.constrained)
    return learn


def _open(pool: Pool, executor: Executor, purpose: str, usual_roles: dict[str, list[str]] | None = None) -> Dataset:
    dataset = Dataset(pool, executor, usual_roles=usual_roles)
    if not dataset.width("label"):
        raise InputError(
            f"The {purpose} data has no label: fit requires y to be passed, but the target y is None. Give an array "
            "or a column's name, or make the pool with label=."
        )
    return dataset


def _open_eval(pool: Pool, learn: Dataset, executor: Executor) -> Dataset:
    dataset = _open(pool, executor, "eval_set", learn.role_columns if isinstance(pool, BareTable) else None)
    dataset.match(learn.schema)
    if dataset.width("label") != learn.width("label"):
        raise InputError(
            f"The label has {learn.width('label')} column(s), but the eval_set's has {dataset.width('label')}."
        )
    warn_of_unused_weights(dataset, learn.role_columns)
    if learn.width("baseline") and not dataset.width("baseline"):
        raise InputError("The training data has a baseline, so the eval_set needs one too. Pass a Pool with baseline=.")
    return dataset
