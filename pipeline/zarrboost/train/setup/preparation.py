"""All that is settled for one fit before its rows are loaded: the objective, the metrics and the columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from zarrboost.documents import Document
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.losses.base import Loss, Metric
from zarrboost.losses.custom import CustomLoss
from zarrboost.losses.names import Scored, suitable_metrics
from zarrboost.model.ensemble import Model
from zarrboost.model.outputs import CUSTOM_LOSS, dividing_score
from zarrboost.model.seen import Seen
from zarrboost.param_rules import OwnMetric
from zarrboost.params import RANK, Params
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folds import Fold
from zarrboost.pool.profiling.profiles import MAX_LEVELS, Profile
from zarrboost.pool.profiling.value_types import require_types
from zarrboost.train.categories.limits import Limits, count_orders
from zarrboost.train.categories.numeric_keys import keyed_features
from zarrboost.train.categories.scheme import Scheme
from zarrboost.train.columns import Columns
from zarrboost.train.objective import Objective, class_totals, find_objective, require_baseline_width
from zarrboost.train.sampling import Bootstrap, Magnitudes
from zarrboost.train.setup.by_feature import directions_by_feature, lists_by_feature, weights_by_feature
from zarrboost.train.setup.continuing import Earlier
from zarrboost.train.setup.opening import Held, Opened, warn_of_absent_classes

_TREE_BYTES, _LEAF_BYTES = 1500, 40  # of a finished tree, beside its values


@dataclass(frozen=True)
class Prepared:
    params: Params
    datasets: list[Dataset]  # the training rows, and then the eval sets
    objective: Objective
    bootstrap: Bootstrap
    metrics: list[Metric]  # the first decides which tree is best
    columns: Columns
    weights: Magnitudes
    weighted_rows: range  # from the first row with weight to the last
    use_best_model: bool
    earlier: Earlier | None
    n_inherited: int  # of the job's own trees, with which the earlier model ends
    fold: Fold | None  # whose held-out rows are among the training rows, without weight
    holds_out_by_class: bool
    seen: Seen
    ranks: bool  # whether the fit is to order the rows within groups

    @property
    def learn(self) -> Dataset:
        return self.datasets[0]

    @property
    def n_orders(self) -> int:
        """The number of row orders. The first sets the model's leaves, and any others take turns to find splits."""
        params = self.params
        # min_data_in_leaf counts the model's own rows.
        if not self.columns.scheme or params.has_time or params.min_data_in_leaf > 1 or self.bootstrap.one_pass:
            return 1
        few_use_statistics = params.category_splits == "sets"
        return count_orders(self.objective.n_rows * (3 if few_use_statistics else 1))

    @property
    def sample_share(self) -> float | None:
        """The share of the table's rows, with weight or not, that is copied out for each tree, if any is."""
        return self.bootstrap.share * self.objective.n_rows / self.learn.n_rows if self.bootstrap.one_pass else None

    @property
    def n_eval_sets(self) -> int:
        return len(self.datasets) - 1 + (self.fold is not None)

    @property
    def metrics_by_data_set(self) -> list[list[Metric]]:
        """The metrics to record. Beside an eval set, costly ones are not taken on the training rows."""
        cheap = [metric for metric in self.metrics if not metric.costly or isinstance(metric, Loss)]
        return [cheap if self.n_eval_sets else self.metrics, *[self.metrics] * self.n_eval_sets]

    @property
    def table_limits(self) -> Limits | None:
        """The limits on the tables of categories, if there are any."""
        columns, asked = self.columns, self.params.ctr_leaf_count_limit
        return Limits.of(asked, columns.scheme, len(columns.singles), self.n_orders) if columns.scheme else None

    @property
    def most_table_bytes(self) -> int:
        """The most bytes that the tables of categories may take on the coordinator."""
        columns, limits = self.columns, self.table_limits
        return limits.most_bytes(columns.most_levels, columns.n_combinations, self.learn.n_rows) if limits else 0

    def tree_bytes(self, n_leaves: int) -> int:
        """Estimate what a finished tree takes while the fit goes on."""
        return _TREE_BYTES + n_leaves * (_LEAF_BYTES + 8 * self.n_orders * self.objective.dimensions)

    def settings(self) -> Document:
        """Give the parameters that decide the model, with the defaults that were worked out filled in."""
        params, objective = self.params, self.objective
        bootstrap, setting, _, _ = self.bootstrap
        settings = params.deciding() | {
            "loss_function": objective.loss.name,
            "learning_rate": objective.learning_rate,
            "leaf_estimation_iterations": objective.leaf_steps,
            "boost_from_average": objective.from_average,
            "model_shrink_rate": objective.shrink_rate or params.model_shrink_rate,
            "use_best_model": self.use_best_model,
            "bootstrap_type": bootstrap,
            "subsample": setting if bootstrap in ("MVS", "Bernoulli") else None,
            "bagging_temperature": setting if bootstrap == "Bayesian" else None,
            "class_weights": None if params.class_weights is None else objective.target.class_weights,
        }
        if not isinstance(params.eval_metric, str | None):
            settings["eval_metric"] = CUSTOM_LOSS
        settings["custom_metric"] = [name for name in params.custom_metric or () if isinstance(name, str)] or None
        return {name: value for name, value in settings.items() if value is not None}


class Inherited(NamedTuple):
    """The start of a job, as a model that its fit goes on from."""

    model: Model  # with the trees of any `init_model`, and the job's metrics after all but its last tree
    n_trees: int  # of the job's own


MakeScheme = Callable[[Profile, Objective], Scheme]


def _scheme(found: Profile, objective: Objective) -> Scheme:
    classes = objective.target.classes
    class_weights = None if classes is None else class_totals(found, classes)
    return Scheme.of(objective.loss, objective.bias, len(found.label_sums), class_weights)


def prepare(
    opened: Opened,
    params: Params,
    held: Held | None = None,
    inherited: Inherited | None = None,
    make_scheme: MakeScheme = _scheme,
) -> Prepared:
    """Settle a fit's objective, metrics and columns.

    With a fold, the features are known from all rows, and the labels from its training rows alone.
    """
    task, earlier = opened.task, opened.earlier
    found = held.found if held else opened.found
    datasets = [(held.dataset if held else opened.learn).only(), *(dataset.only() for dataset in opened.datasets[1:])]
    learn = datasets[0]
    model = earlier.model if earlier else None
    use_best_model = bool(datasets[1:] or held) if params.use_best_model is None else params.use_best_model
    if model and params.loss_function is None:
        params = replace(params, loss_function=model.loss)
    objective = find_objective(params, task, learn, found, use_best_model, model, opened.found)
    if held and objective.target.classes:
        warn_of_absent_classes(held, opened.found.sorted_classes())
    bootstrap = Bootstrap.of(params, objective)
    if bootstrap.one_pass and not found.wide_labels:  # so that its rounded leaves add to the bias exactly
        objective = replace(objective, bias=objective.bias.astype(np.float32).astype(np.float64))
    metrics = _metrics(params, objective, learn, earlier, all(dataset.width("group_id") for dataset in datasets))
    ranks = bool(learn.width("group_id")) and (task == RANK or objective.loss.needs_groups)
    if ranks and not found.label_checks.has_grades:
        among = f" among the training rows for {held.fold.name}" if held else ""
        raise InputError(
            f"There is nothing to order{among}, as no group has two different labels. Check that group_id gives the "
            "rows that compete with each other one value, and that the label differs between them."
        )
    if earlier:
        earlier.refuse_conflicts(params, objective.loss.name, learn.schema)
    if inherited:
        earlier = Earlier(inherited.model)
        objective = replace(objective, bias=np.zeros_like(objective.bias), n_earlier=len(inherited.model.trees))
    scheme = make_scheme(found, objective) if opened.levels or params.numeric_keys else None
    columns = _columns(opened, found, objective, params, scheme, earlier)
    for dataset in datasets[1:]:
        dataset.expect_label(objective.target.classes)
    for dataset in datasets:
        dataset.require_borders(columns.numbers, columns.borders)
        require_types(dataset)
        require_baseline_width(dataset, objective.dimensions)
        if earlier:
            dataset.require_borders(earlier.forest.binarizer.numbers, earlier.forest.binarizer.borders)
        else:
            dataset.read(columns.numbers, [*columns.levels, *columns.categories])
    return Prepared(
        params=params,
        datasets=datasets,
        objective=objective,
        bootstrap=bootstrap,
        metrics=metrics,
        columns=columns,
        weights=Magnitudes(found.weight_magnitudes, found.n_weighted),
        weighted_rows=found.weighted_rows,
        use_best_model=use_best_model,
        earlier=earlier,
        n_inherited=inherited.n_trees if inherited else 0,
        fold=held.fold if held else None,
        holds_out_by_class=bool(held and held.by_class),
        seen=Seen.of(learn.schema, opened.borders, opened.levels),
        ranks=ranks,
    )


def _metrics(
    params: Params, objective: Objective, learn: Dataset, earlier: Earlier | None, has_groups: bool
) -> list[Metric]:
    loss = objective.loss
    of_loss = [loss.name] if not isinstance(loss, CustomLoss) else [] if params.eval_metric else [loss.stand_in.name]
    names: list[str | OwnMetric] = [params.eval_metric] if params.eval_metric else []
    names += [*of_loss, *(params.custom_metric or ())]
    dividing = dividing_score(earlier.model) if earlier else 0.0
    scored = Scored(
        loss.name, loss.labels, objective.dimensions, learn.width("label"), dividing, objective.target.class_weights
    )
    return suitable_metrics(names, scored, has_groups)


def _columns(
    opened: Opened, found: Profile, objective: Objective, params: Params, scheme: Scheme | None, earlier: Earlier | None
) -> Columns:
    schema = opened.learn.schema
    many = [schema.names[feature] for feature, hashes in opened.levels.items() if hashes is None]
    if many and params.one_hot_max_size > MAX_LEVELS:
        raise ParameterError(
            f"One-hot splits tell at most {MAX_LEVELS} levels apart, and {shorten(many)} has more. Lower "
            f"one_hot_max_size to {MAX_LEVELS}, so that it gets statistics."
        )
    weights = weights_by_feature(params.feature_weights, schema)
    numbers = [at for at, feature in enumerate(schema.numbers) if weights.get(feature) != 0]
    directions = directions_by_feature(params.monotone_constraints, schema, objective.dimensions)
    columns = Columns(
        [schema.numbers[at] for at in numbers],
        opened.borders.take(numbers),
        {feature: hashes for feature, hashes in opened.levels.items() if weights.get(feature) != 0},
        scheme,
        params,
        found.n_weighted,
        earlier.unused if earlier else None,
        opened.commonest if params.category_splits == "sets" else None,
        directions,
        objective.dimensions,
        keyed_features(params, schema, directions),
    )
    columns.weigh({feature: weight for feature, weight in weights.items() if weight})
    if params.interaction_constraints is not None:
        columns.constrain(lists_by_feature(params.interaction_constraints, schema))
    if not len(columns):
        raise InputError(
            f"Every feature is constant or ignored on the {found.n_weighted} sample(s) with weight, so no split is "
            f"possible. Check the table{', and the zeros in feature_weights' if 0 in weights.values() else ''}."
        )
    return columns
