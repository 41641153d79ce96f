"""The training parameters, each declared and checked once.

The command line's flags are made from `Params` when it runs. `tests/generated.py` writes the estimators' constructor
and the manual's tables from it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from zarrboost.documents import Document
from zarrboost.errors import ParameterError, suggest
from zarrboost.model.limits import LIMITS, MAX_BORDERS, MAX_DEPTH, MAX_LEAVES
from zarrboost.param_rules import (
    COLUMNS,
    DIRECTIONS,
    FOLDER,
    FRACTION,
    KEYS,
    LOSS,
    METRIC,
    METRICS,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    SWITCH,
    VERBOSE,
    WEIGHTS,
    ByFeature,
    ClassWeights,
    Contradiction,
    Objective,
    OwnMetric,
    RowObjective,
    Rule,
    by_key,
    choice,
    clean_class_names,
    clean_class_weights,
    clean_device,
    clean_size,
    clean_thread_count,
    lists,
    require,
    whole,
)

# What a fit is for, as the estimator that does it
CLASSIFY, REGRESS, RANK, ANY_TASK = "ZarrBoostClassifier", "ZarrBoostRegressor", "ZarrBoostRanker", "any"
PLAIN = "ZarrBoost"  # any task too, but with RMSE where no loss is given
SYMMETRIC, DEPTHWISE, LOSSGUIDE = "SymmetricTree", "Depthwise", "Lossguide"
ANY_DEPTH = MAX_LEAVES  # which no tree reaches


def _member(value: Any) -> Document:
    changes = dict(require(isinstance(value, Mapping), value))
    refuse_unknown(changes)
    if shared := [name for name in changes if name not in MEMBER_SETTINGS]:
        raise ParameterError(f"The members of a blend cannot differ in {shared[0]}. Give it outside blend.")
    cleaned = {name: clean(name, own, _FOR_LOSSGUIDE.get(name)) for name, own in changes.items()}
    return {name: None if (name, own) in _AUTOMATIC else own for name, own in cleaned.items()}


def _members(value: Any) -> list[Document]:
    return list(map(_member, require(isinstance(value, list | tuple), value)))


_MEMBERS = Rule("a list of dicts of parameters", _members, "json", takes="Sequence[Mapping[str, Any]]")


class Declaration(NamedTuple):
    """A declaration holds all that the constructor, the command line and the manual say about one parameter."""

    default: Any
    rule: Rule
    help: str
    usual: str = ""  # the default in words, in Markdown, where `default` alone does not say it
    more: str = ""  # what the manual adds to the help, in Markdown
    replaceable: bool = False  # the trees' shape or a preset may replace the default, so the constructor's is None
    shapes_model: bool = True

    @property
    def default_markdown(self) -> str:
        """The default as the manual shows it, or an empty text if there is none."""
        if self.usual or self.default is None:
            return self.usual
        return f'`"{self.default}"`' if isinstance(self.default, str) else str(self.default).lower().removesuffix(".0")

    @property
    def default_text(self) -> str:
        """The same default without Markdown, for docstrings and flags."""
        return re.sub(r'\]\(.*?\)|[\[`"]', "", self.default_markdown)


def _param(default: object, rule: Rule, help: str, **details: Any) -> Any:
    return field(default=default, metadata={"declaration": Declaration(default, rule, help, **details)})


@dataclass(kw_only=True, eq=False, repr=False)
class Params:
    """These are a fit's checked parameters. None stands for a default that depends on the loss, data or machine."""

    loss_function: str | Objective | RowObjective | None = _param(
        None,
        LOSS,
        "The loss to minimize, such as RMSE or Quantile:alpha=0.9.",
        usual="by estimator and label",
        more="See [Losses and metrics](losses.md).",
    )
    preset: str | None = _param(
        None,
        choice("auto"),
        "With auto, trials on the training rows choose the parameters that are left out.",
        more="See [The preset](#the-preset).",
    )
    blend: list[Document] | None = _param(
        None,
        _MEMBERS,
        "Further models to average with the first, each given as a dict of the parameters in which it differs.",
        usual="none; chosen by the preset",
        more="See [Blends](#blends).",
    )
    iterations: int = _param(
        1000,
        whole(1),
        "The number of trees.",
        usual="1000; [on a large table](#large-tables), until the held-out loss stops falling",
        more="A model holds at most 1,000,000.",
        replaceable=True,
    )
    learning_rate: float | None = _param(
        None,
        POSITIVE,
        "The factor by which each tree's values are multiplied.",
        usual="chosen from the rows and trees",
        more="[Large tables](#large-tables) have a rule of their own. On smaller ones, RMSE, Gamma, Logloss, "
        "MultiLogloss and MultiClass get a rate that suits the rows and trees, and other losses get 0.03. The "
        "rate is lowered if one of two classes is rare and there is no eval set. With `init_model` it is at "
        "most that model's rate, and at most 0.1.",
    )
    grow_policy: str | None = _param(
        None,
        choice(SYMMETRIC, DEPTHWISE, LOSSGUIDE),
        "The trees' shape.",
        usual='`"SymmetricTree"`; `"Lossguide"` [on a large table](#large-tables)',
        more="See [Tree shapes](#tree-shapes).",
    )
    depth: int = _param(
        6, whole(1, MAX_DEPTH), "The levels of a tree.", usual="6; no limit if `max_leaves` is given", replaceable=True
    )
    max_leaves: int | None = _param(
        None,
        whole(2, MAX_LEAVES),
        "The leaves of a Lossguide tree, up to 65,536.",
        usual="31; up to 255 [on a large table](#large-tables)",
    )
    min_data_in_leaf: int = _param(
        1,
        whole(1),
        "The fewest rows on each side of a split. Not for symmetric trees.",
        more="It counts all rows, and not only the sampled ones, which slows the fit. [Tall tables](#tall-tables) "
        "are the exception.",
    )
    min_child_weight: float | None = _param(
        None,
        NOT_NEGATIVE,
        "The least sum of Hessians on each side of a split. Not for symmetric trees.",
        usual="0",
        more="It counts all rows, and not only the sampled ones, which slows the fit.",
    )
    min_split_gain: float = _param(0.0, NOT_NEGATIVE, "The least gain of a split. Not for symmetric trees.")
    split_significance: float | None = _param(
        None,
        NOT_NEGATIVE,
        "The standard deviations by which a split's gain must exceed that of pure noise, once a tree has 16 "
        "leaves. Not for symmetric trees.",
        usual="0; 14 [on a large table](#large-tables)",
        more="The bound falls as the trees explain more of the label.",
    )
    reg_alpha: float = _param(
        0.0,
        NOT_NEGATIVE,
        "The L1 penalty on leaf values, in units of the mean row weight.",
        more="A symmetric tree's splits ignore it.",
    )
    l2_leaf_reg: float | None = _param(
        None,
        NOT_NEGATIVE,
        "The L2 penalty on leaf values, in units of the mean row weight.",
        usual="3",
        more="It [does not depend on the label's unit](design.md#leaf-steps).",
    )
    border_count: int | None = _param(
        None,
        whole(1, MAX_BORDERS),
        "Borders per numeric feature.",
        usual="254",
        more="A stored pool has its own borders, and you can [give your own](inputs.md#borders).",
    )
    nan_mode: str | None = _param(
        None,
        choice("Min", "Max", "Forbidden"),
        "Where missing numbers sort.",
        usual='`"Min"`',
        more="A stored pool has its own.",
    )
    missing_splits: str = _param(
        "auto",
        choice("auto", "learned", "fixed"),
        "Whether each split chooses the side for missing numbers.",
        usual="[by shape](#tree-shapes)",
        more='With `"learned"`, each split sends them to its better side. With `"fixed"`, they stay where `nan_mode` '
        "sorts them.",
    )
    score_function: str = _param(
        "Cosine",
        choice("Cosine", "L2", "NewtonCosine", "NewtonL2"),
        "How splits are scored.",
        usual="[by shape](#tree-shapes)",
        more="The first two weigh rows by their weights, and the last two by their Hessians.",
        replaceable=True,
    )
    random_strength: float = _param(1.0, NOT_NEGATIVE, "The size of the noise on split scores.")
    random_score_type: str = _param(
        "NormalWithModelSizeDecrease",
        choice("NormalWithModelSizeDecrease", "Gumbel"),
        "The distribution of the noise on split scores.",
    )
    bootstrap_type: str | None = _param(
        None,
        choice("MVS", "Bayesian", "Bernoulli", "No"),
        "How rows are sampled for each tree.",
        usual='`"MVS"`. MultiClass and MultiRMSE get `"Bayesian"` below 10,000 rows, and with symmetric trees unless '
        "the table is [tall](#tall-tables)",
    )
    subsample: float | None = _param(
        None,
        SHARE,
        "The share of rows sampled for each tree.",
        usual="0.8 to 0.3 for MVS, [by shape](#tree-shapes), or less [if tall](#tall-tables); 0.66 for Bernoulli",
    )
    bagging_temperature: float | None = _param(None, NOT_NEGATIVE, "The Bayesian bootstrap's spread.", usual="1")
    rsm: float = _param(
        1.0,
        SHARE,
        "The share of columns offered to each node, or to each level of a symmetric tree.",
        more="It saves little time.",
        replaceable=True,
    )
    colsample_bytree: float = _param(
        1.0, SHARE, "The share of columns offered to each tree.", more="It saves little time."
    )
    leaf_estimation_iterations: int | None = _param(
        None,
        whole(1),
        "Newton steps per tree.",
        usual="by loss",
        more="By default a fit of under 200 trees and 20 features takes one, except with Huber and LogCosh.",
    )
    leaf_estimation_method: str | None = _param(
        None,
        choice("Newton", "Gradient", "Exact"),
        "How leaf values are found.",
        usual="by loss",
        more='`"Gradient"` divides by weights in place of Hessians, and `"Exact"` is for quantiles.',
    )
    boost_from_average: bool | None = _param(
        None,
        SWITCH,
        "Start from the best constant, added to any baseline.",
        usual="by loss",
        more="With a baseline, it is on by default only for Poisson and Tweedie, and is not available for MultiClass.",
    )
    model_shrink_rate: float | None = _param(
        None,
        NOT_NEGATIVE,
        "After each tree, all trees lose this share times the learning rate.",
        usual="0",
        more="Not with `init_model`.",
    )
    posterior_sampling: bool | None = _param(
        None,
        SWITCH,
        "Keep noise on the splits and shrink the model, for estimates of uncertainty.",
        usual="false",
        more="Use it for `virtual_ensembles_predict`, or to train with several seeds. The noise on split scores then "
        "never fades, and `model_shrink_rate` defaults to 1 / (2 * rows).",
    )
    class_names: list[Any] | None = _param(
        None,
        Rule("a list of two or more classes", clean_class_names, "names", takes="Sequence[Any]"),
        "The classes in their order, or the names of several labels.",
        usual="the sorted labels",
        more="The classes may include some that no row has.",
    )
    class_weights: ClassWeights | None = _param(
        None,
        Rule(
            "a list or dict of numbers of at least 0",
            clean_class_weights,
            "json",
            takes="Sequence[float] | Mapping[Any, float]",
        ),
        "A weight per class: a list in the order of the classes, or a dict by class.",
        more="A Series goes by its index.",
    )
    auto_class_weights: str | None = _param(
        None, choice("Balanced", "SqrtBalanced", "None"), "Weigh classes by their rarity."
    )
    cat_features: list[str | int] | None = _param(
        None, COLUMNS, "Columns that are categories although they hold numbers.", more="Give names or positions."
    )
    ignored_features: list[str | int] | None = _param(
        None, COLUMNS, "Features that the model must not use.", more="Give names or positions."
    )
    one_hot_max_size: int = _param(
        2,
        whole(0),
        "Categories with at most this many levels get one-hot splits.",
        more="Others are split as `category_splits` says. A category of more than 255 levels cannot be one-hot.",
    )
    category_splits: str = _param(
        "auto",
        choice("auto", "statistics", "sets"),
        "Split categories by statistics of the label, or by sets of levels.",
        usual="[by shape](#tree-shapes)",
        more="Sets distinguish a feature's 254 commonest levels. A feature with more levels gets statistics as well.",
    )
    max_ctr_complexity: int = _param(
        4,
        whole(1, 8),
        "The most features in a combination. 1 turns combinations off.",
        usual="4; 1 with sets, or 2 [on a large table](#large-tables)",
        replaceable=True,
    )
    ctr_leaf_count_limit: int | None = _param(
        None,
        whole(1),
        "The most keys in one table of category statistics.",
        usual="about 2 million for a feature, and 260,000 for a [combination](design.md#categories)",
    )
    model_size_reg: float = _param(0.5, NOT_NEGATIVE, "The penalty on a split that adds a large table to the model.")
    numeric_combinations: int = _param(
        0,
        whole(0, 256),
        "How many sums, differences, products and ratios of two numeric features may be added, up to 256.",
        more="You pass the original columns, and explanations are of those. Flags and features with a monotone "
        "constraint are left out.",
        replaceable=True,
    )
    numeric_keys: list[list[str | int]] | None = _param(
        None,
        KEYS,
        "Numeric features, or pairs of them, whose bins also serve as the levels of a category.",
        more='An example is `["postcode", ["latitude", "longitude"]]`. This helps where single values or small '
        "regions have their own effect on the label.",
    )
    has_time: bool = _param(
        False,
        SWITCH,
        "The rows are in order of time: statistics and folds use only earlier ones.",
        more="See [Rows in order of time](validation.md#rows-in-order-of-time).",
    )
    monotone_constraints: ByFeature[int] | None = _param(
        None,
        DIRECTIONS,
        "Features in which predictions may only rise (1) or fall (-1).",
        more='Give a list, a dict, a Series that goes by its index, or `"age:1,debt:-1"`. For losses of one dimension.',
    )
    interaction_constraints: list[list[str | int]] | None = _param(
        None,
        Rule("a list of lists of names or positions", lists, "json", takes="str | Sequence[Sequence[str | int]]"),
        "Lists of features that may interact. Each path from the root uses features of only one list.",
        more='Features that are in no list form one further list. An example is `[["age", "debt"], ["age", "shop"]]`.',
    )
    feature_weights: ByFeature[float] | None = _param(
        None,
        WEIGHTS,
        "Factors on the gains of a feature's splits. Below 1 it is used less, and with 0 never.",
        usual="1",
        more="Give them in the same forms as `monotone_constraints`. A combination of features gets the product of "
        "their weights. In a symmetric tree, the gain is the improvement over the level before, as in CatBoost.",
    )
    eval_metric: str | OwnMetric | None = _param(
        None, METRIC, "The metric that picks the best tree on the last eval set.", usual="the loss"
    )
    custom_metric: list[str | OwnMetric] | None = _param(None, METRICS, "More metrics to record after each tree.")
    eval_fraction: float | None = _param(
        None,
        FRACTION,
        "The share of the rows to hold out as the eval set.",
        usual="none; up to 0.05 [on a large table](#large-tables)",
        more="Rows or whole groups are picked at random, or with `has_time` the latest are taken. If either part "
        "would lack a class, each class is sampled separately.",
    )
    early_stopping_rounds: int | None = _param(
        None,
        whole(1),
        "Stop after this many trees without a better score.",
        usual="never; 40 [on a large table](#large-tables)",
    )
    use_best_model: bool | None = _param(
        None, SWITCH, "Drop the trees after the best one.", usual="on with an eval set"
    )
    random_seed: int = _param(0, whole(0), "The seed of every random choice.")
    thread_count: int | None = _param(
        None,
        Rule("a whole number of at least 1, or -1 for all cores", clean_thread_count, "number"),
        "Threads in this process. A cluster's workers use their own.",
        usual="all cores",
        shapes_model=False,
    )
    task_type: str = _param(
        "CPU",
        choice("CPU", "GPU"),
        "The kind of processor. Both give one model.",
        more="See [GPUs](gpu.md).",
        shapes_model=False,
    )
    devices: int | None = _param(
        None,
        Rule(
            "the number of one GPU (for several, start a Dask worker on each)",
            clean_device,
            takes="int | str | Sequence[int]",
        ),
        "The GPU to use in this process.",
        usual="0",
        shapes_model=False,
    )
    gpu_ram_part: float = _param(0.95, SHARE, "The share of a GPU's memory that may be in use.", shapes_model=False)
    memory_limit: int | None = _param(
        None,
        Rule("a size such as '1GB'", clean_size, takes="int | str"),
        "The most memory per process, such as 1GB.",
        usual="most of the free memory; on a cluster, the worker's limit",
        shapes_model=False,
    )
    work_dir: str | None = _param(
        None,
        FOLDER,
        "A local folder for what does not fit in memory.",
        usual="the temporary folder",
        more="A Dask collection's partitions go there too.",
        shapes_model=False,
    )
    rounds: str = _param(
        "auto",
        choice("auto", "graph", "direct"),
        "How a round travels on a cluster: by direct calls or through the task graph. Both give one model.",
        more="See [How rounds travel](zarr-and-dask.md#how-rounds-travel).",
        shapes_model=False,
    )
    checkpoint_dir: str | None = _param(
        None,
        FOLDER,
        "A folder or URL for checkpoints. Running the same job again then resumes it.",
        more="See [Checkpoints](scheduling.md#checkpoints).",
        shapes_model=False,
    )
    checkpoint_every: int | None = _param(
        None, whole(1), "Trees between checkpoints, in place of checkpoint_seconds.", shapes_model=False
    )
    checkpoint_seconds: float = _param(30.0, NOT_NEGATIVE, "Seconds between checkpoints.", shapes_model=False)
    verbose: bool | int | None = _param(
        None,
        VERBOSE,
        "0 for silence, or log a line every so many trees.",
        usual="a bar, or in a log a line every 10 seconds",
        shapes_model=False,
    )
    left_out: frozenset[str] = frozenset()  # by the user, so that the table or a preset may choose them

    @property
    def asked(self) -> Document:
        """The parameters that are not left open."""
        return {name: getattr(self, name) for name in DECLARATIONS if name not in self.left_out}

    @property
    def symmetric(self) -> bool:
        return self.grow_policy in (None, SYMMETRIC)

    @property
    def leaves_shape_open(self) -> bool:
        """Whether the table may choose the trees' shape, since neither the user nor a preset does."""
        return self.left_out >= {"grow_policy", "depth", "max_leaves", "preset"}

    @property
    def leaves_blend_open(self) -> bool:
        """Whether a preset may choose further members. A number of trees, or a path of training, is that of one fit."""
        return self.left_out >= {"iterations", "blend"} and not self.shrinks

    @property
    def most_leaves(self) -> int:
        return min(self.max_leaves or MAX_LEAVES, 1 << min(self.depth, MAX_DEPTH))

    @property
    def shrinks(self) -> bool:
        return bool(self.model_shrink_rate or self.posterior_sampling)

    @property
    def newton(self) -> bool:
        return self.score_function.startswith("Newton")

    @property
    def constrained(self) -> bool:
        """Whether a setting may go by the features' positions, so that a column of folds must keep its position."""
        by_member = [self.numeric_keys, *(member.get("numeric_keys") for member in self.blend or ())]
        keyed = [feature for keys in by_member for features in keys or () for feature in features]
        by_position = any(isinstance(feature, int) for feature in keyed)
        return bool(self.monotone_constraints or self.interaction_constraints or self.feature_weights or by_position)

    def reading(self) -> str:
        """Give a key that is equal for parameters that can share a table's profile and borders."""
        loss = self.loss_function.partition(":")[0] if isinstance(self.loss_function, str) else id(self.loss_function)
        return repr(
            (loss, self.cat_features, self.ignored_features, self.border_count, self.nan_mode, self.constrained)
        )

    def binning(self) -> str:
        """Give a key that is equal for parameters that can share blocks, if their `reading` is equal too."""
        unused = [feature for feature, weight in by_key(self.feature_weights).items() if not weight]
        categories = self.category_splits, self.one_hot_max_size, self.max_ctr_complexity > 1
        return repr((categories, self.class_names, unused))

    def deciding(self) -> Document:
        """Give the parameters that decide the model, less those that do nothing for this shape of tree."""
        idle = _LATER if self.symmetric else {"depth": ANY_DEPTH, "numeric_combinations": 0}
        idle = {"depth": ANY_DEPTH} if self.preset else idle  # whose choices are all shown
        return {name: value for name, value in self.model_settings().items() if name not in idle or value != idle[name]}

    def model_settings(self) -> Document:
        """Give the parameters that decide the model, as opposed to how the work is run."""
        return {name: getattr(self, name) for name in MODEL_SETTINGS}


DECLARATIONS: dict[str, Declaration] = {
    item.name: item.metadata["declaration"] for item in fields(Params) if item.metadata
}
CONSTRUCTOR_DEFAULTS = {name: None if own.replaceable else own.default for name, own in DECLARATIONS.items()}
MODEL_SETTINGS = tuple(name for name, own in DECLARATIONS.items() if own.shapes_model)
# These decide how the table is read, what the model's scores mean, or how it is judged.
_SHARED_BY_MEMBERS = (
    "loss_function preset blend border_count nan_mode boost_from_average model_shrink_rate posterior_sampling "
    "class_names class_weights auto_class_weights cat_features ignored_features has_time monotone_constraints "
    "interaction_constraints feature_weights eval_metric custom_metric eval_fraction early_stopping_rounds "
    "use_best_model"
)
MEMBER_SETTINGS = tuple(name for name in MODEL_SETTINGS if name not in _SHARED_BY_MEMBERS.split())
_FOR_LOSSGUIDE = {"depth": whole(1, ANY_DEPTH)}
_CHOSEN_BY_PRESET = (
    "grow_policy depth max_leaves category_splits numeric_combinations rsm l2_leaf_reg learning_rate iterations"
)
_CHOSEN_BY_TABLE = (
    "grow_policy max_leaves split_significance max_ctr_complexity boost_from_average learning_rate iterations "
    "early_stopping_rounds eval_fraction"
)
# These two tables have the values that do nothing.
_NOT_FOR_SYMMETRIC = {"min_data_in_leaf": 1, "min_child_weight": 0, "min_split_gain": 0, "split_significance": 0}
_LATER = _NOT_FOR_SYMMETRIC | {
    "grow_policy": SYMMETRIC,
    "reg_alpha": 0,
    "numeric_combinations": 0,
    "colsample_bytree": 1,
    "category_splits": "statistics",
    "missing_splits": "fixed",
}


def unusual_settings(params: Params) -> Document:
    """Give the deciding parameters that differ from their defaults, which a later release may change.

    Beside a preset, a default that was given counts too.
    """
    usual = checked({"grow_policy": params.grow_policy}).model_settings()
    settings = params.model_settings()
    left_out = params.left_out if params.preset else settings
    unusual = {name: value for name, value in settings.items() if value != usual[name] or name not in left_out}
    return unusual if params.symmetric else unusual | {"grow_policy": params.grow_policy}


def chosen_by_preset(settings: Document) -> Document:
    """Pick out those of a model's parameters that a preset sets, if it had one."""
    return _picked(_CHOSEN_BY_PRESET, settings) if "preset" in settings else {}


def growth_settings(settings: Document) -> Document:
    """Pick out those of a model's parameters that a large table sets, if it has leaf-wise trees and had no preset."""
    is_leaf_wise = settings.get("grow_policy") == LOSSGUIDE and "preset" not in settings
    return _picked(_CHOSEN_BY_TABLE, settings) if is_leaf_wise else {}


def blend_settings(settings: Document) -> list[Document]:
    """List for a summary how each of a blend's later members differs from the first, less what only has a default."""
    listed = []
    for changes in settings.get("blend", ()):
        shape = {"grow_policy": SYMMETRIC} if "grow_policy" in changes else {}
        listed.append(shape | {name: value for name, value in changes.items() if value is not None})
    return listed


def _picked(names: str, settings: Document) -> Document:
    return {name: settings[name] for name in names.split() if name in settings}


def with_choices(params: Params, chosen: Document) -> Params:
    """Take those choices that the user left open, and the defaults that go with the chosen shape."""
    offered = _defaults(chosen | params.asked) | chosen
    taken = {name: value for name, value in offered.items() if name in params.left_out}
    return _fitting(replace(params, **taken, left_out=params.left_out - chosen.keys()))


def overridden(params: Params, changes: Document) -> Params:
    """Set parameters whether the user gave them or not. None leaves one out again."""
    defaults = {name: DECLARATIONS[name].default for name in changes}
    reopened = replace(params, **defaults, left_out=params.left_out | changes.keys())
    return with_choices(reopened, {name: value for name, value in changes.items() if value is not None})


def members_of(params: Params) -> list[Params]:
    """Give the parameters of each member of a blend. No member takes over a setting that its shape lacks."""
    members = [first := overridden(params, {"blend": None})]
    for changes in params.blend or ():
        policy = changes.get("grow_policy", first.grow_policy) or SYMMETRIC
        lacking = {SYMMETRIC: ["max_leaves", *_NOT_FOR_SYMMETRIC], DEPTHWISE: ["max_leaves"]}.get(policy, [])
        members.append(overridden(first, dict.fromkeys(["preset", *lacking]) | changes))
    return members


def differences(first: Document, other: Document) -> Document:
    """Describe a member by the parameters in which it differs from the first."""
    return {name: other.get(name) for name in MEMBER_SETTINGS if other.get(name) != first.get(name)}


def refuse_unknown(
    names: Iterable[str], known: Collection[str] = DECLARATIONS, nearest: Mapping[str, str] | None = None
) -> None:
    for name in names:
        if name not in known:
            way_out = f"The nearest is {nearest[name]}." if nearest and name in nearest else suggest(name, known)
            raise ParameterError(f"The parameter {name!r} is unknown or not supported. {way_out}")


def clean(name: str, value: object, rule: Rule | None = None) -> Any:
    """Check one parameter's value, and return it as a plain one. None stays None."""
    rule = rule or DECLARATIONS[name].rule
    try:
        return None if value is None else rule.clean(value)
    except ParameterError:  # of a member of a blend
        raise
    except Contradiction as error:
        raise ParameterError(f"{name} has {error}. Give one.") from None
    except (ValueError, TypeError):
        raise ParameterError(f"{name} must be {rule.expected}, not {value!r}.") from None


def checked(values: Mapping[str, object]) -> Params:
    """Make the parameters from a user's values, in which None means the default."""
    refuse_unknown(values)
    rules = _FOR_LOSSGUIDE if values.get("grow_policy") == LOSSGUIDE else {}
    given = {name: clean(name, value, rules.get(name)) for name, value in values.items() if value is not None}
    given = {name: value for name, value in given.items() if (name, value) not in _AUTOMATIC}
    if "preset" in given and _needs_leaf_wise(given):
        given = {"grow_policy": LOSSGUIDE} | given
    return _fitting(Params(**_defaults(given) | given, left_out=frozenset(DECLARATIONS.keys() - given.keys())))


def _fitting(params: Params) -> Params:
    """Check the parameters against the trees' shape."""
    if not params.leaves_shape_open:  # or else the table may yet choose one that suits
        refuse_misfits(params)
    return params if params.grow_policy == LOSSGUIDE else replace(params, max_leaves=None)


def require_few_trees(params: Params, n_earlier: int = 0, is_scored: bool = True) -> None:
    """Refuse more trees than a model's file holds, unless early stopping on rows that are scored is to end the fit."""
    n_blended = sum(member.get("iterations") or params.iterations for member in params.blend or ())
    is_bounded = params.early_stopping_rounds and is_scored
    if n_earlier + params.iterations + n_blended > LIMITS["trees"] and not is_bounded:
        others = f" and init_model has {n_earlier:,} trees" if n_earlier else ""
        others += f" and the other members have {n_blended:,}" if n_blended else ""
        raise ParameterError(
            f"iterations is {params.iterations:,}{others}, but a model's file holds at most {LIMITS['trees']:,} "
            "trees. Lower iterations, and raise learning_rate to make up for it."
        )


_AUTOMATIC = ("category_splits", "auto"), ("missing_splits", "auto")


def _needs_leaf_wise(given: Document) -> bool:
    """Tell whether a setting was given that symmetric trees lack."""
    return "max_leaves" in given or any(given.get(name, idle) != idle for name, idle in _NOT_FOR_SYMMETRIC.items())


def _defaults(given: Document) -> Document:
    """Give the defaults that depend on the trees' shape."""
    defaults = {name: DECLARATIONS[name].default for name in ("depth", "score_function", "max_ctr_complexity")}
    defaults |= {"max_leaves": None, "category_splits": "statistics", "missing_splits": "fixed"}
    if (policy := given.get("grow_policy", SYMMETRIC)) != SYMMETRIC:
        defaults |= {"score_function": "NewtonL2", "category_splits": "sets", "missing_splits": "learned"}
    if policy == LOSSGUIDE:
        defaults |= {"depth": ANY_DEPTH} if "max_leaves" in given else {"max_leaves": 31}
    if (defaults | given)["category_splits"] == "sets":
        defaults["max_ctr_complexity"] = 1
    return defaults


def refuse_misfits(params: Params) -> None:
    """Refuse settings that the trees' shape has no use for."""
    policy = params.grow_policy or SYMMETRIC
    listed_by_catboost = 1 << params.depth  # for any policy
    if policy != LOSSGUIDE and params.max_leaves not in (None, listed_by_catboost):
        raise ParameterError(
            f"max_leaves does not apply to grow_policy={policy!r}, whose depth sets the size. Use 'Lossguide'."
        )
    if policy != LOSSGUIDE:
        clean("depth", params.depth)
    if params.blend and params.shrinks:
        raise ParameterError(
            "A blend has no single path of training, which model_shrink_rate and posterior_sampling are for. Leave "
            "out blend, or those."
        )
    for name, idle in _NOT_FOR_SYMMETRIC.items() if params.symmetric else ():
        if getattr(params, name) not in (None, idle):
            raise ParameterError(
                f"{name} does not apply to grow_policy={policy!r}, in which a level's leaves share one split. "
                "Use 'Depthwise' or 'Lossguide'."
            )


if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        """Open a pickled `get_params()` of 0.1.0, in which some defaults had types of their own, as plain values."""
        if plain := {"LeftOutInt": int, "LeftOutFloat": float, "LeftOutText": str}.get(name):
            return plain
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
