"""CatBoost's other names for parameters, which let its scripts run after changing the import."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from zarrboost.errors import ParameterError
from zarrboost.params import LOSSGUIDE, Params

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
_DEFAULTS = {item.name: item.default for item in fields(Params)}
_MEANINGS = ALIASES | {"scale_pos_weight": "class_weights", "silent": "verbose", "logging_level": "verbose"}
_DEFAULT_PATIENCE = 20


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
            if values.get(name, _DEFAULTS[name]) not in (_DEFAULTS[name], value):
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
    return values
