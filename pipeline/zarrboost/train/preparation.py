"""Everything that is settled before rows are loaded: the data sets, the objective and the columns."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from zarrboost import doubts
from zarrboost.documents import Document
from zarrboost.engine.executor import Executor
from zarrboost.errors import InputError, ParameterError
from zarrboost.losses.base import CLASSES, ORDER, TWO_CLASSES, Metric
from zarrboost.losses.custom import CustomLoss
from zarrboost.losses.names import Scored, suitable_metrics
from zarrboost.model.borders import Borders
from zarrboost.model.outputs import dividing_score
from zarrboost.params import RANK, Params
from zarrboost.pool.adopting import WEIGHTS, adopt, warn_of_absent_roles, warn_of_unused_weights
from zarrboost.pool.borders import new_borders, stored_borders
from zarrboost.pool.commonest import commonest_levels
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.groups import require_contiguous
from zarrboost.pool.pool import BareTable, Pool
from zarrboost.pool.survey import Survey, survey
from zarrboost.pool.suspects import warn_of_readings
from zarrboost.train.categories.limits import count_orders
from zarrboost.train.categories.scheme import Scheme, class_scheme, number_scheme
from zarrboost.train.columns import Columns, directions_by_feature, lists_by_feature
from zarrboost.train.continuing import Earlier
from zarrboost.train.objective import Objective, asked_loss, class_totals, find_objective, require_baseline_width
from zarrboost.train.sampling import Magnitudes, bootstrap_settings


@dataclass(frozen=True)
class Prepared:
    params: Params
    datasets: list[Dataset]  # the training rows, and then the eval sets
    objective: Objective
    metrics: list[Metric]  # the first decides which tree is best
    columns: Columns
    weights: Magnitudes
    weighted_rows: range  # from the first row with weight to the last
    use_best_model: bool
    earlier: Earlier | None

    @property
    def learn(self) -> Dataset:
        return self.datasets[0]

    @property
    def n_orders(self) -> int:
        """Of several orders of the rows, the first sets the model's leaves, and the others take turns in the search."""
        params = self.params
        if (
            not self.columns.scheme or params.has_time or params.min_data_in_leaf > 1
        ):  # which counts the model's own rows
            return 1
        return count_orders(
            self.objective.n_rows * (3 if params.category_splits == "sets" else 1)
        )  # as few use statistics

    def settings(self) -> Document:
        """The parameters that decide the model, with the defaults that were worked out in their place."""
        params, objective = self.params, self.objective
        bootstrap, setting = bootstrap_settings(params, objective.loss, objective.n_rows)
        settings = params.deciding() | {
            "loss_function": objective.loss.name,
            "learning_rate": objective.learning_rate,
            "leaf_estimation_iterations": objective.leaf_steps,
            "boost_from_average": objective.from_average,
            "use_best_model": self.use_best_model,
            "bootstrap_type": bootstrap,
            "subsample": setting if bootstrap in ("MVS", "Bernoulli") else None,
            "bagging_temperature": setting if bootstrap == "Bayesian" else None,
            "class_weights": None if params.class_weights is None else objective.target.class_weights,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def meaning(self) -> str:
        """A digest of what the loaded bytes stand for."""
        objective = self.params.loss_function  # a user's own loss is known by its class and attributes
        parts = (
            objective
            if isinstance(objective, str | None)
            else (type(objective).__qualname__, getattr(objective, "__dict__", None)),
            replace(self.learn.schema, spellings={}).to_json(),
            self.objective.target.classes,
            [hashes.tolist() for hashes in self.columns.levels.values()],
        )
        return hashlib.sha256(repr(parts).encode() + self.columns.borders.padded.tobytes()).hexdigest()


def prepare(
    pool: Pool,
    eval_pools: Sequence[Pool],
    params: Params,
    task: str,
    earlier: Earlier | None,
    executor: Executor,
    revise: Callable[[Prepared], Params] | None = None,
) -> Prepared:
    """`revise` may give other parameters once the rows are known, as long as they read the table alike."""
    if earlier and params.loss_function is None:
        params = replace(params, loss_function=earlier.model.loss)
    loss = asked_loss(params, task)
    use_best_model = bool(eval_pools) if params.use_best_model is None else params.use_best_model
    if use_best_model and not eval_pools:
        raise ParameterError("use_best_model needs an eval_set to find the best tree. Pass one, or leave it out.")

    learn = _open(pool, executor, "training")
    if earlier:
        way_out = "List all that are wanted in features=."
        adopt(learn, earlier.model.schema, "init_model", way_out, adds_new=pool.features is not None)
    learn.refine(params.cat_features, params.ignored_features)
    if earlier and learn.schema.uses[: len(earlier.model.schema.names)] != earlier.model.schema.uses:
        raise ParameterError(
            "cat_features and ignored_features cannot differ from those of init_model. Leave them out."
        )
    datasets = [learn, *(_open_eval(eval_pool, learn, executor) for eval_pool in eval_pools)]
    for dataset in datasets:
        dataset.expect_passes(params.work_dir)
        if dataset is not learn and not dataset.n_rows:
            raise InputError("The eval_set has no rows. Give it some, or leave it out.")
    classifies = not loss or loss.labels in (TWO_CLASSES, CLASSES)
    if earlier or not classifies:
        learn.expect_label(earlier.model.classes if earlier and classifies else None)
    found = survey(learn.only(numbers=()) if learn.table.header else learn, numeric_classes=classifies)
    for dataset in datasets[1:]:  # the survey has settled the features' kinds and spellings
        dataset.match(learn.schema)
    borders = cache(partial(_borders, learn, found, params, earlier))
    settle = partial(_settle, datasets, found, borders, task, earlier, use_best_model)
    return settle(revise(settle(params)) if revise else params)


def _settle(
    datasets: list[Dataset],
    found: Survey,
    borders: Callable[[], Borders],
    task: str,
    earlier: Earlier | None,
    use_best_model: bool,
    params: Params,
) -> Prepared:
    learn = datasets[0]
    objective = find_objective(params, task, learn, found, use_best_model, earlier.model if earlier else None)
    bootstrap_settings(params, objective.loss, objective.n_rows)
    metrics = _metrics(params, objective, learn, earlier, all(dataset.width("group_id") for dataset in datasets))
    ranks = learn.width("group_id") and (task == RANK or objective.loss.needs_groups)
    if ranks and objective.loss.takes != ORDER and not found.suspects.has_grades:  # NDCG says so itself
        doubts.warn("There is nothing to order, as no group has two different labels. Check group_id and the label.")
    if earlier:
        earlier.warn_of_conflicts(params, objective.loss.name, learn.schema)
        warn_of_absent_roles(learn, earlier.model.roles, ["baseline", *WEIGHTS])
    columns = _columns(learn, found, borders(), objective, params, earlier)
    for dataset in datasets[1:]:
        dataset.expect_label(objective.target.classes)
    for dataset in datasets:
        dataset.require_borders(columns.numbers, columns.borders)
        require_baseline_width(dataset, objective.dimensions)
        warn_of_readings(dataset)
        if dataset.width("group_id"):
            require_contiguous(dataset)
        if earlier:
            dataset.require_borders(earlier.forest.binarizer.numbers, earlier.forest.binarizer.borders)
        else:
            dataset.read(columns.numbers, [*columns.levels, *columns.categories])
    weights = Magnitudes(found.weight_magnitudes, found.n_weighted)
    return Prepared(
        params, datasets, objective, metrics, columns, weights, found.weighted_rows, use_best_model, earlier
    )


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


def _metrics(
    params: Params, objective: Objective, learn: Dataset, earlier: Earlier | None, has_groups: bool
) -> list[Metric]:
    loss = objective.loss
    of_loss = [loss.name] if not isinstance(loss, CustomLoss) else [] if params.eval_metric else [loss.stand_in.name]
    names = ([params.eval_metric] if params.eval_metric else []) + of_loss + (params.custom_metric or [])
    dividing = dividing_score(earlier.model) if earlier else 0.0
    scored = Scored(loss.name, loss.labels, objective.dimensions, learn.width("label"), dividing)
    return suitable_metrics(names, scored, has_groups)


def _scheme(found: Survey, objective: Objective) -> Scheme:
    if objective.target.classes is not None:
        return class_scheme(class_totals(found, objective.target.classes))
    return number_scheme(np.concatenate([sample[0] for sample in found.label_samples]))


def _borders(learn: Dataset, found: Survey, params: Params, earlier: Earlier | None) -> Borders:
    schema = learn.schema
    if header := learn.table.header:
        features = header.schema.find(learn.reading.numbers, "features")
        borders = stored_borders(header, features, params.border_count, params.nan_mode)
    else:
        borders = new_borders(learn, found, params.border_count, params.nan_mode)
    if earlier:  # a model has one place for each feature's missing values
        settled = dict(zip(earlier.forest.binarizer.numbers, earlier.forest.binarizer.borders.nan_high))
        borders = Borders(borders.values, [settled.get(*pair) for pair in zip(schema.numbers, borders.nan_high)])
    return borders


def _columns(
    learn: Dataset, found: Survey, borders: Borders, objective: Objective, params: Params, earlier: Earlier | None
) -> Columns:
    schema = learn.schema
    levels = {
        feature: None if texts is None else list(texts) for feature, texts in zip(schema.categories, found.levels)
    }
    many = [feature for feature, hashes in levels.items() if hashes is None]
    columns = Columns(
        schema.numbers,
        borders,
        levels,
        _scheme(found, objective) if levels else None,
        params,
        found.n_weighted,
        earlier.unused if earlier else None,
        commonest_levels(learn, many, found.n_weighted) if many and params.category_splits == "sets" else None,
        directions_by_feature(params.monotone_constraints, schema, objective.dimensions),
        objective.dimensions,
    )
    if params.interaction_constraints is not None:
        columns.constrain(lists_by_feature(params.interaction_constraints, schema))
    if not len(columns):
        raise InputError(
            f"Every feature is constant or ignored on the {found.n_weighted} sample(s) with weight, so no split is "
            "possible. Check the table."
        )
    return columns
