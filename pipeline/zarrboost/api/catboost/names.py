"""CatBoost's other names for parameters, and their translation into ours."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from zarrboost.errors import ParameterError
from zarrboost.param_rules import choice, whole
from zarrboost.params import CONSTRUCTOR_DEFAULTS, LOSSGUIDE, clean, refuse_unknown


class Name(NamedTuple):
    """One of CatBoost's names is either a plain alias of one of our parameters, or a setting with its own type."""

    stands_for: str | None  # our parameter, whose earlier value gives way to this name's, and the other way round
    takes: str | None = None  # the constructor's annotation. An alias has its parameter's.
    help: str = ""
    only: tuple[object, ...] = ()  # the values that describe what zarrboost does, if not all do
    in_constructor: bool = True
    in_fit: bool = False


NAMES = {
    "n_estimators": Name("iterations"),
    "num_boost_round": Name("iterations"),
    "num_trees": Name("iterations"),
    "max_depth": Name("depth"),
    "num_leaves": Name("max_leaves", help="Implies Lossguide without a grow_policy."),
    "min_child_samples": Name("min_data_in_leaf"),
    "eta": Name("learning_rate"),
    "random_state": Name("random_seed"),
    "reg_lambda": Name("l2_leaf_reg"),
    "objective": Name("loss_function"),
    "colsample_bylevel": Name("rsm"),
    "max_bin": Name("border_count"),
    "custom_loss": Name("custom_metric"),
    "od_wait": Name("early_stopping_rounds"),
    "verbose_eval": Name("verbose", in_constructor=False, in_fit=True),
    "scale_pos_weight": Name(
        "class_weights", "float", "The weight of the second of two classes, in place of class_weights."
    ),
    "classes_count": Name("class_names", "int", "For class_names of 0 up to this number."),
    "od_type": Name(
        None,
        "str",
        'Only "Iter", which stops after 20 trees without a better score unless od_wait is given.',
        only=("Iter",),
    ),
    "boosting_type": Name(None, "str", 'Only "Plain".', only=("Plain",)),
    "allow_writing_files": Name(
        None, "bool", "Has no effect, since no file is ever written unasked.", only=(True, False)
    ),
    "logging_level": Name(
        "verbose",
        "str",
        '"Silent" for verbose=0, or "Verbose", "Info" or "Debug" for progress.',
        only=("Silent", "Verbose", "Info", "Debug"),
    ),
    "silent": Name("verbose", "bool", "True for verbose=0.", only=(True, False), in_fit=True),
    "metric_period": Name(None, "int", "For verbose. Metrics are recorded after every tree.", in_fit=True),
    "save_snapshot": Name(None, "bool", "Keep checkpoints, in the folder snapshot_file within train_dir.", in_fit=True),
    "snapshot_file": Name(None, "Path", '"snapshot" unless given.', in_fit=True),
    "snapshot_interval": Name(None, "float", "With save_snapshot, checkpoint_seconds.", in_fit=True),
    "train_dir": Name(None, "Path", '"zarrboost_info" unless given. Nothing but checkpoints is written there.'),
}
_MEANINGS = {name: own.stands_for for name, own in NAMES.items() if own.stands_for}
ALIASES = {name: meaning for name, meaning in _MEANINGS.items() if not NAMES[name].takes}
OF_FIT = [name for name, own in NAMES.items() if own.in_fit]
_SNAPSHOTS = "save_snapshot", "snapshot_file", "snapshot_interval", "train_dir"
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
_DEFAULT_PATIENCE = 20


def overruled(given: Mapping[str, Any]) -> dict[str, Any]:
    """Give the defaults of all other names for the given parameters, so that no earlier value contradicts these."""
    own = {
        _MEANINGS.get(name, name) for name, value in given.items() if value is not None or name in CONSTRUCTOR_DEFAULTS
    }
    return {
        name: CONSTRUCTOR_DEFAULTS.get(name)
        for name in (*own, *_MEANINGS)
        if _MEANINGS.get(name, name) in own and name not in given
    }


def translated(given: Mapping[str, Any]) -> dict[str, Any]:
    """Put parameters under our own names. None stands for one that was not given."""
    values = {name: value for name, value in given.items() if value is not None}
    if "num_leaves" in values:
        values.setdefault("grow_policy", LOSSGUIDE)
    for alias, name in ALIASES.items():
        if alias in values:
            value = values.pop(alias)
            if name in values and values[name] != CONSTRUCTOR_DEFAULTS[name] and values[name] != value:
                raise ParameterError(f"{alias} is another name for {name}, and they differ. Give only one.")
            values[name] = value
    fixed = {name: values.pop(name) for name, own in NAMES.items() if own.only and name in values}
    for name, value in fixed.items():
        if value not in (supported := NAMES[name].only):
            raise ParameterError(f"{name}={value!r} is not supported. Use {' or '.join(map(repr, supported))}.")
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
    period = clean("metric_period", values.pop("metric_period", None), whole(1))
    if period and values.get("verbose", True) is True:
        values["verbose"] = period
    refuse_unknown(values.keys() & LACKING.keys(), (), LACKING)
    return _with_checkpoints(values)


def _with_checkpoints(values: dict[str, Any]) -> dict[str, Any]:
    saves, file, seconds, folder = (values.pop(name, None) for name in _SNAPSHOTS)
    if saves:
        values.setdefault("checkpoint_dir", os.path.join(folder or "zarrboost_info", file or "snapshot"))
        values |= {} if seconds is None else {"checkpoint_seconds": seconds}
    return values


def for_one_fit(own: Mapping[str, Any], of_fit: Mapping[str, Any]) -> dict[str, Any]:
    """Translate an estimator's parameters, and overrule them with those that were given for one fit."""
    given = {name: value for name, value in of_fit.items() if value is not None}
    shared = {name: given.pop(name) for name in (*_SNAPSHOTS, "metric_period") if name in given}
    return translated({**own, **shared}) | translated(given)


def require_shap_calc_type(given: object) -> None:
    """Refuse a way to work out SHAP values that CatBoost lacks. All of its ways give the same values here."""
    clean("shap_calc_type", getattr(given, "name", given), choice("Regular", "Approximate", "Exact"))
