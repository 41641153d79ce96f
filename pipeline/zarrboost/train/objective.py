"""What a fit minimizes: the loss, the classes, and CatBoost's defaults that follow from them and from the data."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.kernels.host import exact, maths
from zarrboost.losses.base import CLASSES, LOGARITHMS, NUMBERS, PROBABILITIES, RELEVANCE, TWO_CLASSES, Loss
from zarrboost.losses.custom import custom_loss
from zarrboost.losses.names import make_loss
from zarrboost.losses.regression import Huber
from zarrboost.model.ensemble import ClassLabel, Model
from zarrboost.model.outputs import family, has_open_bounds
from zarrboost.param_rules import ClassWeights
from zarrboost.params import ANY_TASK, CLASSIFY, PLAIN, RANK, REGRESS, Params
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import MAX_CLASSES, Profile
from zarrboost.pool.profiling.weights import weight_unit
from zarrboost.pool.rows.labels import Target
from zarrboost.train.starting import best_start

_TASKS = {NUMBERS: REGRESS, RELEVANCE: RANK, TWO_CLASSES: CLASSIFY, CLASSES: CLASSIFY, PROBABILITIES: CLASSIFY}
_USUAL_LOSSES = {REGRESS: "RMSE", PLAIN: "RMSE", RANK: "LambdaMart"}

# learning_rate = exp(b) * rows**a * (iterations / 1000)**c, with (a, b, c) by loss, start and use_best_model.
_LEARNING_RATES = {
    ("Logloss", False): ((0.427, -7.525, -0.917), (0.247, -5.158, -0.435)),
    ("Logloss", True): ((0.408, -7.299, -0.928), (0.246, -5.127, -0.451)),
    ("RMSE", True): ((0.158, -4.287, -0.813), (0.157, -4.062, -0.610)),
    ("RMSE", False): ((0.178, -4.473, -0.760), (0.189, -4.383, -0.623)),
    ("MultiClass", False): ((0.051, -2.889, -0.845), (0.020, -2.364, -0.382)),
}
_LEARNING_RATES["MultiClass", True] = _LEARNING_RATES["MultiClass", False]
_RATED_LIKE = {"MultiLogloss": "Logloss", "Gamma": "RMSE"}
_HIGHEST_RATE, _HIGHEST_LATER_RATE = 0.5, 0.1  # the second is for trees that follow a finished model
ROWS_PER_EVENT, _LEAST_RATED_ROWS = 16, 2000  # a table with a rare class is rated like one of so many rows
_LEAST_RANGE = 1e-30  # of labels that differ, below which sums of their squares are no longer exact


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    target: Target
    bias: Array
    from_average: bool
    learning_rate: float
    leaf_steps: int
    by_gradient: bool  # whether a step divides by the weights, in place of the Hessians
    n_rows: int  # with weight
    n_earlier: int  # the trees of a model that is continued, after which the random draws go on
    total_weight: float  # these three include class weights
    largest_weight: float
    weight_unit: float  # which the user's weights were divided by
    regularizer: float  # in units of weight
    shrink_rate: float

    @property
    def dimensions(self) -> int:
        return len(self.bias)

    @property
    def kept_share(self) -> float:
        """The share of all trees' values that model shrinkage keeps after each new tree."""
        return 1 - self.shrink_rate * self.learning_rate

    @property
    def classes(self) -> list[ClassLabel] | None:
        return _classes(self.loss, self.target)


def _classes(loss: Loss, target: Target) -> list[ClassLabel] | None:
    return [0, 1] if family(loss.name) == "CrossEntropy" else target.classes


def asked_loss(params: Params, task: str, earlier: Model | None = None, n_labels: int = 1) -> Loss | None:
    """Give the loss if it is known before the labels are seen, and otherwise None."""
    asked = params.loss_function or (earlier.loss if earlier else None) or _USUAL_LOSSES.get(task)
    if asked is None:
        return None
    if not isinstance(asked, str):
        return custom_loss(asked, task == CLASSIFY, n_labels)
    loss = make_loss(asked)
    if task not in (ANY_TASK, PLAIN, _TASKS[loss.labels]) and (task, loss.labels) != (RANK, NUMBERS):
        raise ParameterError(
            f"loss_function={loss.name!r} belongs to {_TASKS[loss.labels]}. Use that, or another loss."
        )
    return loss


def find_objective(
    params: Params,
    task: str,
    dataset: Dataset,
    found: Profile,
    use_best_model: bool,
    earlier: Model | None,
    whole: Profile,
) -> Objective:
    """Settle a fit's loss, classes and defaults. `whole` covers held-out rows too, and only lists the classes."""
    n_labels = dataset.width("label")
    loss = asked_loss(params, task, n_labels=n_labels) or loss_for_labels(whole, task, n_labels)
    loss.require_labels(n_labels)
    if (
        params.class_names is not None
        and loss.labels not in (TWO_CLASSES, CLASSES)
        and len(params.class_names) != n_labels
    ):
        raise ParameterError(
            f"class_names must name classes, or each of several labels, and {loss.name} has neither of that number."
        )
    if loss.labels in (TWO_CLASSES, CLASSES):
        target = _class_target(params, found, _class_list(params, loss, whole, earlier.classes if earlier else None))
        weights = class_totals(found, target.classes or []) * np.array(target.class_weights or 1.0, np.float32)
        total_weight = math.fsum(weights)
        largest_factor = max(target.class_weights or [1.0])
        if not total_weight:
            raise ParameterError("class_weights are all zero. Give at least one class a weight above zero.")
        mean_label = weights[1:2] / total_weight if loss.labels == TWO_CLASSES else weights / total_weight
    else:
        if params.class_weights is not None or params.auto_class_weights not in (None, "None"):
            raise ParameterError(f"class_weights and auto_class_weights need classes, which {loss.name} lacks.")
        target = Target.for_numbers(loss.name, found.wide_labels)
        _require_range(loss, *found.label_range)
        total_weight, largest_factor = float(exact.to_float(found.weight_sum)), 1.0
        mean_label = exact.to_float(found.label_sums) / total_weight
        loss.take_units(mean_label, *found.label_sample())

    dimensions = loss.dimensions(len(mean_label))
    if earlier and (earlier.dimensions, earlier.classes is None) != (dimensions, _classes(loss, target) is None):
        raise ParameterError(
            f"init_model, trained with {earlier.loss}, cannot be continued with {loss.name} on these labels."
        )
    # A baseline usually has the level already, but the logarithm of an exposure does not.
    usually = loss.boost_from_average and (loss.takes == LOGARITHMS or not dataset.width("baseline"))
    from_average = not earlier and (usually if params.boost_from_average is None else params.boost_from_average)
    require_baseline_width(dataset, dimensions)
    bias = best_start(loss, target, dataset, found, mean_label) if from_average else np.zeros(dimensions)
    if bias is None:
        raise ParameterError(f"boost_from_average is not available for {loss.name}. Leave it out.")
    short = is_short(params, dataset) and not isinstance(loss, Huber)  # whose cautious steps need all four
    one_step = not params.symmetric and loss.curvature == "logistic"  # further ones would overfit small leaves
    n_rarest = found.n_rarest if loss.labels == TWO_CLASSES else None
    rate = params.learning_rate or usual_learning_rate(
        params, loss, from_average, use_best_model, found.n_weighted, earlier, n_rarest
    )
    penalty = loss.usual_penalty if params.l2_leaf_reg is None else params.l2_leaf_reg
    return Objective(
        loss=loss,
        target=target,
        bias=bias,
        from_average=from_average,
        learning_rate=rate,
        leaf_steps=params.leaf_estimation_iterations or (1 if short or one_step else loss.leaf_steps),
        by_gradient=_by_gradient(params, loss),
        n_rows=found.n_weighted,
        n_earlier=len(earlier.trees) if earlier else 0,
        total_weight=total_weight,
        largest_weight=found.largest_weight * largest_factor,
        weight_unit=weight_unit(dataset),
        regularizer=penalty * total_weight / found.n_weighted,
        shrink_rate=_shrink_rate(params, rate, found.n_weighted, continued=earlier is not None),
    )


def is_short(params: Params, dataset: Dataset) -> bool:
    """Tell whether CatBoost would take only one step for each leaf."""
    return params.iterations < 200 and len(dataset.schema.numbers + dataset.schema.categories) < 20


def _require_range(loss: Loss, lowest: float, highest: float) -> None:
    low, high = loss.label_range
    if lowest < low or highest > high:
        limits = f"from {low} to {high}" if math.isfinite(high) else f"of at least {low}"
        limits = "above 0" if low > 0 else limits + ", none negative" * (low == 0 and math.isinf(high))
        raise InputError(f"{loss.name} needs labels {limits}, but they run from {lowest:g} to {highest:g}.")
    if math.isinf(highest) and not has_open_bounds(loss.name):
        raise InputError(f"A label is infinite, which {loss.name} cannot take. Correct or remove its row.")
    if loss.labels == NUMBERS and 0 < highest - lowest < _LEAST_RANGE:
        raise InputError(
            f"The labels run from {lowest:g} to {highest:g}, less than {_LEAST_RANGE:g} apart, which is too close to "
            "train on. Multiply them by a constant, or take their logarithms."
        )


def _shrink_rate(params: Params, learning_rate: float, n_rows: int, continued: bool) -> float:
    usual = 1 / (2 * n_rows) if params.posterior_sampling else 0.0
    rate = usual if params.model_shrink_rate is None else params.model_shrink_rate
    if rate and continued:
        raise ParameterError(
            "init_model's trees are settled, so the model cannot shrink. Give model_shrink_rate=0, or train a new one."
        )
    if rate * learning_rate >= 1:
        raise ParameterError(
            f"model_shrink_rate={rate:g} times learning_rate={learning_rate:g} would leave nothing of the trees. Lower "
            "one, so that their product is below 1."
        )
    return rate


def _by_gradient(params: Params, loss: Loss) -> bool:
    methods = ("Exact", "Gradient") if loss.curvature == "quantile" else ("Newton", "Gradient")
    if params.leaf_estimation_method not in (None, *methods):
        raise ParameterError(
            f"leaf_estimation_method={params.leaf_estimation_method!r} is not available for {loss.name}. Use "
            f"{methods[0]!r} or {methods[1]!r}."
        )
    return params.leaf_estimation_method == "Gradient"


def require_baseline_width(dataset: Dataset, dimensions: int) -> None:
    if dataset.width("baseline") not in (0, dimensions):
        raise InputError(f"The baseline must have {dimensions} column(s), but has {dataset.width('baseline')}.")


def loss_for_labels(found: Profile, task: str, n_labels: int) -> Loss:
    if n_labels > 1:
        return make_loss("MultiLogloss" if task == CLASSIFY else "MultiRMSE")
    if found.classes is not None and len(found.classes) == 2:
        return make_loss("Logloss")
    return make_loss("MultiClass" if task == CLASSIFY or found.label_type == "text" else "RMSE")


def class_totals(found: Profile, classes: list[ClassLabel]) -> Array:
    return exact.to_float(np.array([(found.classes or {}).get(value, exact.zeros()) for value in classes]))


def _class_list(params: Params, loss: Loss, found: Profile, settled: list[ClassLabel] | None) -> list[ClassLabel]:
    """List the label's classes. `settled` are those of a model that is continued, not all of which need occur."""
    classes = [] if found.classes is None else found.sorted_classes()
    if settled and (new := [value for value in classes if value not in settled]):
        raise InputError(f"The label has classes that init_model lacks: {shorten(new)}. Train a new model.")
    if params.class_names is not None and classes and not settled:
        settled = _named_classes(params.class_names, classes)
    classes = settled if settled and classes else classes
    if not classes or (found.label_type == "float" and len(classes) > 2 and any(value % 1 for value in classes)):
        raise InputError(
            f"Unknown label type: the label is continuous, with fractions or more than {MAX_CLASSES:,} values, but "
            f"{loss.name} needs classes. Use ZarrBoostRegressor, or turn the label into classes."
        )
    if len(classes) == 1:
        raise InputError(
            f"The label has only one class, {classes[0]!r}, among rows with weight. {loss.name} needs two."
        )
    if loss.labels == TWO_CLASSES and len(classes) > 2:
        raise InputError(
            f"{loss.name} needs two classes, but the label has {len(classes)}: {shorten(classes)}. Use MultiClass."
        )
    return classes


def _named_classes(names: list[ClassLabel], found: list[ClassLabel]) -> list[ClassLabel]:
    """Give the classes in the order of `class_names`, and in the label's own type."""
    by_text = {str(value): value for value in found}
    try:
        classes = [by_text[str(name)] if str(name) in by_text else type(found[0])(name) for name in names]
    except ValueError:
        classes = []
    if not set(found) <= set(classes) or len(set(classes)) < len(classes):
        raise ParameterError(f"class_names has {shorten(names)}, but must have each of {shorten(found)}, and once.")
    return classes


def _class_target(params: Params, found: Profile, classes: list[ClassLabel]) -> Target:
    if params.auto_class_weights in (None, "None"):
        return Target(classes, _given_class_weights(params.class_weights, classes))
    if params.class_weights is not None:
        raise ParameterError("class_weights and auto_class_weights exclude each other. Give only one.")
    totals = class_totals(found, classes)
    ratios = totals.max() / np.where(totals > 0, totals, totals.max())
    return Target(classes, (ratios if params.auto_class_weights == "Balanced" else np.sqrt(ratios)).tolist())


def _given_class_weights(given: ClassWeights | None, classes: list[ClassLabel]) -> list[float] | None:
    if isinstance(given, dict):
        # JSON, and so the command line, has only text for keys.
        keys = [value if value in given else str(value) for value in classes]
        if set(keys) != set(given):
            raise ParameterError(f"class_weights has {shorten(given)}, but must have the classes {shorten(classes)}.")
        return [given[key] for key in keys]
    if given is not None and len(given) != len(classes):
        raise ParameterError(
            f"class_weights has {len(given)} entries, but must have one for each of {shorten(classes)}."
        )
    return given


def highest_later_rate(earlier: Model) -> float:
    """Give the highest learning rate that is chosen for trees that follow a finished model."""
    before = earlier.params.get("learning_rate")
    return min(before, _HIGHEST_LATER_RATE) if isinstance(before, float) and before > 0 else _HIGHEST_LATER_RATE


def usual_learning_rate(
    params: Params,
    loss: Loss,
    from_average: bool,
    use_best_model: bool,
    n_rows: int,
    earlier: Model | None,
    n_rarest: int | None = None,
) -> float:
    """Follow CatBoost's rule, but go more slowly where the rarer of two classes has only `n_rarest` rows.

    A model that is continued counts with its trees, and the rate does not rise above its.
    """
    n_trees, highest = params.iterations, _HIGHEST_RATE
    if earlier:
        n_trees, highest = n_trees + len(earlier.trees), highest_later_rate(earlier)
    if (rule := _LEARNING_RATES.get((_RATED_LIKE.get(loss.name, loss.name), from_average))) is None:
        return min(0.03, highest)
    a, b, c = rule[use_best_model]

    def rate_for(rows: int) -> float:
        return maths.scalar_exp(b + a * maths.scalar_log(float(rows)) + c * maths.scalar_log(n_trees / 1000))

    rate = rate_for(n_rows)
    if n_rarest and not use_best_model:  # which would itself end the fit before it overfits
        # The rare rows hold the information. The steps must also add up to the way from even odds to the base rate.
        to_base_rate = maths.scalar_log(n_rows / n_rarest) / n_trees
        rate = min(rate, rate_for(max(ROWS_PER_EVENT * n_rarest, _LEAST_RATED_ROWS)) + to_base_rate)
    return min(round(rate, 6), highest)
