"""A job's tables, opened and profiled once for all of its fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zarrboost import input_warnings
from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.losses.base import CLASSES, TWO_CLASSES, Loss
from zarrboost.model.borders import Borders
from zarrboost.params import Params
from zarrboost.pool.adopting import continue_features
from zarrboost.pool.binning.borders import new_borders, stored_borders
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.digests import dataset_digest
from zarrboost.pool.folds import FOLD, Fold
from zarrboost.pool.groups import require_contiguous
from zarrboost.pool.inheriting import inherited, require_baseline
from zarrboost.pool.pool import BareTable, Pool
from zarrboost.pool.profiling.commonest import commonest_levels
from zarrboost.pool.profiling.profiles import Profile, Profiling, profile
from zarrboost.pool.profiling.weights import settle_unusual_weights
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span
from zarrboost.pool.splitting.folding import Folding, Folds, make_folds
from zarrboost.train.objective import asked_loss, loss_for_labels
from zarrboost.train.setup.continuing import Earlier


class Opened:
    """A job's opened tables and their profile. Fits may share them if they agree in `Params.reading`."""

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
        more_passes |= bool(params.eval_fraction or params.checkpoint_dir or params.preset or params.blend)
        for dataset in self.datasets:
            dataset.expect_passes(params.work_dir, more_passes)
            if dataset is not learn and not dataset.n_rows:
                raise InputError("The eval_set has no rows. Give it some, or leave it out.")
        self.classifies = not loss or loss.labels in (TWO_CLASSES, CLASSES)
        if earlier or not self.classifies:
            learn.expect_label(earlier.model.classes if earlier and self.classifies else None)
        self.found = self._profile()
        for dataset in self.datasets[1:]:  # the profile has settled the features' kinds and spellings
            dataset.match(learn.schema)
            settle_unusual_weights(dataset)
        self._order_baselines()
        for dataset in self.datasets:
            if dataset.width("group_id"):
                require_contiguous(dataset)

    def loss_for(self, params: Params) -> Loss:
        """Give the loss of a fit with these parameters, which the labels may decide."""
        n_labels, model = self.learn.width("label"), self.earlier.model if self.earlier else None
        return asked_loss(params, self.task, model, n_labels) or loss_for_labels(self.found, self.task, n_labels)

    @property
    def has_classes(self) -> bool:
        """Whether each row is of one class."""
        return self.found.classes is not None and self.loss_for(self._params).labels in (TWO_CLASSES, CLASSES)

    def _order_baselines(self) -> None:
        """Read the columns of a baseline in the order of the outputs that they are named after, or as training does."""
        if self.learn.width("baseline") < 2:
            return
        model = self.earlier.model if self.earlier else None
        outputs: Sequence[object] = (model and (model.targets or model.classes)) or self._params.class_names or ()
        outputs = outputs or (self.found.sorted_classes() if self.has_classes else self.learn.label_names)
        for dataset in self.datasets:
            dataset.order_columns("baseline", outputs)
            dataset.order_columns("baseline", model.roles.get("baseline", ()) if model else ())
            dataset.order_columns("baseline", self.learn.names_of("baseline"))

    def _profile(self) -> Profile:
        """Profile the training rows, leaving out a stored pool's numbers, whose borders are settled."""
        learn = self.learn
        profiled = learn.only(numbers=()) if learn.table.header else learn
        found = profile(profiled, numeric_classes=self.classifies)
        learn.reading = replace(learn.reading, weight_units=profiled.reading.weight_units)
        return found

    @cached_property
    def borders(self) -> Borders:
        learn, params = self.learn, self._params
        if header := learn.table.header:
            features = header.schema.find(learn.reading.numbers, "features")
            borders = stored_borders(header, features, params.border_count, params.nan_mode)
        else:
            borders = self._new_borders()
        return self.earlier.with_its_sides(borders, learn.schema.numbers) if self.earlier else borders

    def _new_borders(self) -> Borders:
        return new_borders(self.learn, self.found, self._params.border_count, self._params.nan_mode)

    @cached_property
    def levels(self) -> dict[int, list[int] | None]:
        """Each category's hashes, or None if they are many."""
        listed = zip(self.learn.schema.categories, self.found.levels)
        return {feature: None if texts is None else list(texts) for feature, texts in listed}

    @cached_property
    def digests(self) -> list[int]:
        """The digest of each data set's rows, which takes a pass over them."""
        return list(map(dataset_digest, self.datasets))

    @cached_property
    def commonest(self) -> dict[int, list[int]]:
        many = [feature for feature, hashes in self.levels.items() if hashes is None]
        return commonest_levels(self.learn, many, self.found.n_weighted) if many else {}


class Held(NamedTuple):
    """A fold, and its training rows, among which the others have no weight."""

    fold: Fold
    dataset: Dataset
    found: Profile  # of the labels and weights
    by_class: bool = False  # whether each class gave its own share of `eval_fraction`


@dataclass(frozen=True)
class _ProfilingFolds(Sum[PoolBatch, tuple[list[Profile], Array]]):
    """A reduction that gives each fold's profile, and how many rows with weight it holds out."""

    profiling: Profiling
    folds: Sequence[Fold]
    name = "profile-folds"

    def start(self) -> tuple[list[Profile], Array]:
        return [self.profiling.start() for _ in self.folds], np.zeros(len(self.folds), np.int64)

    def add(self, total: tuple[list[Profile], Array], batch: PoolBatch) -> tuple[list[Profile], Array]:
        profiles = [self.profiling.add(found, batch.weighed(fold.learned)) for found, fold in zip(total[0], self.folds)]
        return profiles, total[1] + [np.count_nonzero(batch.weighed(fold.held_out).weight) for fold in self.folds]

    def merge(
        self, first: tuple[list[Profile], Array], second: tuple[list[Profile], Array]
    ) -> tuple[list[Profile], Array]:
        return list(map(Profile.merge, first[0], second[0])), first[1] + second[1]


def profile_folds(opened: Opened, dealt: Dataset, folds: Sequence[Fold]) -> list[Held]:
    """Profile each fold's training rows, in one pass over the labels and weights."""
    roles, whole = dealt.only(numbers=(), categories=()), opened.found
    profiling = Profiling(0, 0, dealt.width("label"), whole.n_weighted, opened.classifies, False, frozenset())
    profiles, n_held_out = roles.executor.reduce(_ProfilingFolds(profiling, folds), Span.batches, roles.spans())
    for fold, found, count in zip(folds, profiles, n_held_out):
        if not (found.n_weighted and count):
            raise InputError(
                f"There are no rows with weight to {'score' if found.n_weighted else 'train on'} for {fold.name}. Use "
                "fewer folds or another share, or more rows."
            )
    profiles = profiles if whole.wide_labels else [found.with_float32_labels() for found in profiles]
    # The range only decides what is refused.
    profiles = [replace(found, label_range=whole.label_range, label_type=whole.label_type) for found in profiles]
    return [Held(fold, dealt.only(fold_weights=fold.learned), found) for fold, found in zip(folds, profiles)]


def folds_aside(dataset: Dataset, params: Params, stratified: bool = False) -> Folds:
    """Deal the rows so that `eval_fraction` of them are set aside."""
    share = params.eval_fraction or 0.0
    how = Folding(count=1, stratified=stratified, seed=params.random_seed, aside=share, latest_aside=params.has_time)
    return make_folds(dataset, how)


def set_aside(opened: Opened, params: Params) -> Held:
    """Hold out `eval_fraction` of the rows. Stratifying takes a pass, so it is done only if a side lacks a class."""

    def held_by(stratified: bool) -> Held:
        folds = folds_aside(opened.learn, params, stratified)
        return profile_folds(opened, folds.dataset, [folds.setting_aside()])[0]._replace(by_class=stratified)

    held = held_by(stratified=False)
    if not opened.has_classes or params.has_time or opened.learn.width("group_id"):
        return held
    learned, whole = held.found.classes or {}, opened.found.classes or {}
    on_both_sides = (value in learned and (learned[value] != total).any() for value, total in whole.items())
    return held if all(on_both_sides) else held_by(stratified=True)


def warn_of_absent_classes(held: Held, classes: Sequence[object]) -> None:
    if absent := [value for value in classes if value not in (held.found.classes or {})]:
        input_warnings.warn(
            f"The training rows for {held.fold.name} lack the class {shorten(absent)}, which its model cannot "
            "predict. Use other folds, or more rows."
        )


def _open_learn(pool: Pool, params: Params, earlier: Earlier | None, executor: Executor) -> Dataset:
    if earlier:
        learn = _open(pool, executor, "training", inherited(earlier.model.roles), len(earlier.model.schema.names))
        require_baseline(learn, pool, earlier.model.roles)
    else:
        learn = _open(pool, executor, "training", {}, 0)
    learn.order_columns("label", (earlier and earlier.model.targets) or params.class_names or ())
    if earlier:
        continue_features(learn, earlier.model.schema, params, listed=pool.features is not None)
    else:
        learn.refine(params.cat_features, params.ignored_features)
    if pool.features is None:
        learn.leave_out_folds(keep_positions=params.constrained)
    return learn


def _open(pool: Pool, executor: Executor, purpose: str, usual_roles: dict[str, list[str]], n_features: int) -> Dataset:
    dataset = Dataset(pool, executor, usual_roles=usual_roles, n_features=n_features)
    if not dataset.width("label"):
        raise InputError(
            f"The {purpose} data has no label: fit requires y to be passed, but the target y is None. Give an array "
            "or a column's name, or make the pool with label=."
        )
    return dataset


def _open_eval(pool: Pool, learn: Dataset, executor: Executor) -> Dataset:
    columns = {role: names for role, names in learn.role_columns.items() if role != FOLD}
    usual_roles = columns if isinstance(pool, BareTable) else inherited(columns)
    dataset = _open(pool, executor, "eval_set", usual_roles, len(learn.schema.names))
    dataset.match(learn.schema)
    if dataset.width("label") != learn.width("label"):
        raise InputError(
            f"The label has {learn.width('label')} column(s), but the eval_set's has {dataset.width('label')}."
        )
    dataset.order_columns("label", learn.label_names)
    if learn.width("baseline") and not dataset.width("baseline"):
        names = f" {shorten(columns['baseline'])}" if "baseline" in columns else ""
        raise InputError(
            f"The training data has a baseline{names}, so the eval_set needs one too. Pass a Pool with baseline=."
        )
    return dataset
