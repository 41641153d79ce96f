"""CatBoost's other names for parameters, and its small classes, which let its scripts run after changing the import."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from enum import Enum
from typing import Any, TypeVar, cast

from zarrboost.errors import ParameterError
from zarrboost.params import LOSSGUIDE, LeftOut, Params, choice, clean, refuse_unknown, whole

ALIASES = {
    "n_estimators": "iterations",
    "num_boost_round": "iterations",
    "num_trees": "iterations",
    "max_depth": "depth",
    "num_leaves": "max_leaves",
    "min_child_samples": "min_data_in_leaf",
    "eta": "learning_rate",
    "random_state": "random_seed",
    "reg_lambda": "l2_leaf_reg",
    "objective": "loss_function",
    "colsample_bylevel": "rsm",
    "max_bin": "border_count",
    "custom_loss": "custom_metric",
    "od_wait": "early_stopping_rounds",
    "verbose_eval": "verbose",
}
# Parameters of which only these values describe what zarrboost does. No files are ever written unasked.
FIXED: dict[str, tuple[object, ...]] = {
    "od_type": ("Iter",),
    "boosting_type": ("Plain",),
    "allow_writing_files": (True, False),
    "logging_level": ("Silent", "Verbose", "Info", "Debug"),
    "silent": (True, False),
}
SNAPSHOTS = "save_snapshot", "snapshot_file", "snapshot_interval", "train_dir"
OTHERS = *SNAPSHOTS, "scale_pos_weight", "metric_period", "classes_count"
OF_FIT = *SNAPSHOTS[:3], "verbose_eval", "silent", "metric_period"
# What would change CatBoost's model, and the nearest thing that we have
LACKING = {
    name: nearest
    for names, nearest in {
        "text_features tokenizers dictionaries feature_calcers text_processing": "numeric columns made from the texts",
        "embedding_features": "a numeric column for each dimension",
        "langevin diffusion_temperature": "posterior_sampling",
        "model_shrink_mode": "model_shrink_rate, which is constant",
        "simple_ctr per_feature_ctr ctr_description ctr_target_border_count counter_calc_method": "category_splits",
        "combinations_ctr": "max_ctr_complexity",
        "first_feature_use_penalties per_object_feature_penalties penalties_coefficient": "feature_weights",
        "feature_border_type per_float_feature_quantization input_borders": "border_count, and a Pool's borders",
        "fold_permutation_block fold_len_multiplier approx_on_full_history": "has_time",
        "sampling_frequency sampling_unit mvs_reg": "bootstrap_type and subsample",
        "od_pval best_model_min_trees": "early_stopping_rounds",
        "pairs pairs_weight": "PairLogit, which pairs a group's rows by their labels",
        "target_border": "a label of two classes",
        "leaf_estimation_backtracking": "leaf_estimation_iterations",
        "used_ram_limit": "memory_limit",
    }.items()
    for name in names.split()
}
_DEFAULTS = {item.name: item.default for item in fields(Params)}
_MEANINGS = ALIASES | {
    "scale_pos_weight": "class_weights",
    "silent": "verbose",
    "logging_level": "verbose",
    "classes_count": "class_names",
}
_DEFAULT_PATIENCE = 20
_Method = TypeVar("_Method", bound=Callable[..., Any])


def overruled(given: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of the other names for the parameters that are given, which give way to them."""
    own = {_MEANINGS.get(name, name) for name, value in given.items() if value is not None or name in _DEFAULTS}
    return {
        name: _DEFAULTS.get(name)
        for name in (*own, *_MEANINGS)
        if _MEANINGS.get(name, name) in own and name not in given
    }


def translated(given: Mapping[str, Any]) -> dict[str, Any]:
    """The same parameters under their own names. None stands for one that was not given."""
    values = {name: value for name, value in given.items() if value is not None}
    if "num_leaves" in values:
        values.setdefault("grow_policy", LOSSGUIDE)
    for alias, name in ALIASES.items():
        if alias in values:
            value = values.pop(alias)
            if _is_given(name, values.get(name)) and values[name] != value:
                raise ParameterError(f"{alias} is another name for {name}, and they differ. Give only one.")
            values[name] = value
    fixed = {name: values.pop(name) for name in FIXED if name in values}
    for name, value in fixed.items():
        if value not in FIXED[name]:
            raise ParameterError(f"{name}={value!r} is not supported. Use {' or '.join(map(repr, FIXED[name]))}.")
    if "od_type" in fixed:
        values.setdefault("early_stopping_rounds", _DEFAULT_PATIENCE)
    if "logging_level" in fixed or "silent" in fixed:
        values.setdefault("verbose", not (fixed.get("logging_level") == "Silent" or fixed.get("silent")))
    if "scale_pos_weight" in values:
        if "class_weights" in values:
            raise ParameterError("scale_pos_weight and class_weights exclude each other. Give only one.")
        values["class_weights"] = [1, values.pop("scale_pos_weight")]
    if "classes_count" in values:
        count = clean("classes_count", values.pop("classes_count"), whole(2))
        if len(clean("class_names", values.setdefault("class_names", list(range(count))))) != count:
            raise ParameterError(f"classes_count is {count}, but class_names has another number. Give only one.")
    if (period := clean("metric_period", values.pop("metric_period", None), whole(1))) and values.get(
        "verbose", True
    ) is True:
        values["verbose"] = period
    refuse_unknown(values.keys() & LACKING.keys(), (), LACKING)
    return _with_checkpoints(values)


def _is_given(name: str, value: object) -> bool:
    """Tell a value from a default. Only those defaults that are marked can be told from the same value given."""
    if value is None or isinstance(value, LeftOut):
        return False
    return isinstance(_DEFAULTS[name], LeftOut) or value != _DEFAULTS[name]


def _with_checkpoints(values: dict[str, Any]) -> dict[str, Any]:
    saves, file, seconds, folder = (values.pop(name, None) for name in SNAPSHOTS)
    if saves:
        values.setdefault("checkpoint_dir", os.path.join(folder or "zarrboost_info", file or "snapshot"))
        values |= {} if seconds is None else {"checkpoint_seconds": seconds}
    return values


def for_one_fit(own: Mapping[str, Any], of_fit: Mapping[str, Any]) -> dict[str, Any]:
    """An estimator's parameters, and those that overrule them, translated."""
    given = {name: value for name, value in of_fit.items() if value is not None}
    shared = {name: given.pop(name) for name in (*SNAPSHOTS, "metric_period") if name in given}
    return translated({**own, **shared}) | translated(given)


def of_cv(own: dict[str, Any], given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """`cv`'s own arguments, with those among the keywords that stand for one, and the rest."""
    names, rest = {"nfold": "fold_count", "seed": "partition_random_seed", "as_pandas": "as_pandas"}, dict(given)
    others = {name: (alias, rest.pop(alias)) for alias, name in names.items() if alias in rest}
    others |= {"type": ("inverted", "Inverted")} if rest.pop("inverted", False) else {}
    for name, (alias, value) in others.items():
        if name != "as_pandas" and own[name] and own[name] != value:
            raise ParameterError(f"{alias} is another way to give {name}, and they differ. Give only one.")
    return own | {name: value for name, (_, value) in others.items()}, rest


def require_shap_calc_type(given: object) -> None:
    """One of CatBoost's, which all give the same values here."""
    clean("shap_calc_type", getattr(given, "name", given), choice("Regular", "Approximate", "Exact"))


def applying(method: _Method) -> _Method:
    """For a method that only reads the model. It then takes a `thread_count` for this call, `data` for a first argument
    named X, and a `verbose` that has nothing to silence."""
    first = list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def translating(self: Any, *arguments: object, **keywords: object) -> object:
        keywords.pop("verbose", None)
        if (threads := keywords.pop("thread_count", -1)) not in (-1, None):
            self, own = object.__new__(type(self)), vars(self)  # a copy would write the model out
            vars(self).update(own, thread_count=threads)
        if "data" in keywords and not arguments:
            keywords[first] = keywords.pop("data")
        return method(self, *arguments, **keywords)

    return cast(_Method, translating)


def logging_to_streams(method: _Method) -> _Method:
    """Its progress may then go to a `log_cout`. Errors are raised, so `log_cerr` gets nothing."""

    @functools.wraps(method)
    def redirecting(*arguments: object, log_cout: Any = None, log_cerr: Any = None, **keywords: object) -> object:
        with contextlib.redirect_stderr(log_cout) if log_cout else contextlib.nullcontext():
            return method(*arguments, **keywords)

    return cast(_Method, redirecting)


def taking_dtrain(function: _Method) -> _Method:
    """For its first argument."""

    @functools.wraps(function)
    def renaming(*arguments: object, dtrain: object = None, **keywords: object) -> object:
        return function(*arguments, **keywords, **{} if dtrain is None else {"pool": dtrain})

    return cast(_Method, renaming)


def refusing_what_we_lack(method: _Method) -> _Method:
    """With the nearest thing that we have, where Python would only call the keyword unexpected."""

    @functools.wraps(method)
    def checking(*arguments: object, **keywords: object) -> object:
        refuse_unknown(keywords.keys() & LACKING.keys(), (), LACKING)
        return method(*arguments, **keywords)

    return cast(_Method, checking)


class MultiTargetCustomObjective:
    """A base for your own loss of several labels. Any object with `calc_ders_multi` will do."""


class MultiTargetCustomMetric:
    """A base for your own metric of several labels. Any object with the same three methods will do."""


class EFstrType(Enum):
    """The types of `get_feature_importance`, which also takes their names."""

    PredictionValuesChange = 0
    LossFunctionChange = 1
    FeatureImportance = 2
    Interaction = 3
    ShapValues = 4
    PredictionDiff = 5


class EFeaturesSelectionAlgorithm(Enum):
    """For `select_features`, which also takes their names."""

    RecursiveByPredictionValuesChange = "RecursiveByPredictionValuesChange"
    RecursiveByLossFunctionChange = "RecursiveByLossFunctionChange"
    RecursiveByShapValues = "RecursiveByShapValues"


class EShapCalcType(Enum):
    """Likewise."""

    Regular = "Regular"
    Approximate = "Approximate"
    Exact = "Exact"
