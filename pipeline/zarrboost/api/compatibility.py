"""What lets a CatBoost script run after changing its import: other names for parameters, and familiar methods."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from zarrboost.api.plotting import Plotting
from zarrboost.errors import InputError, ParameterError
from zarrboost.params import Params
from zarrboost.store.location import Location
from zarrboost.store.models import read_model

_ALIASES = {
    "n_estimators": "iterations",
    "num_boost_round": "iterations",
    "num_trees": "iterations",
    "max_depth": "depth",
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
_FIXED: dict[str, tuple[Any, ...]] = {
    "od_type": ("Iter",),
    "boosting_type": ("Plain",),
    "grow_policy": ("SymmetricTree",),
    "allow_writing_files": (True, False),
    "logging_level": ("Silent", "Verbose", "Info", "Debug"),
    "silent": (True, False),
}
_DEFAULTS = {item.name: item.default for item in fields(Params)}
_DEFAULT_PATIENCE = 20


def translated(given: Mapping[str, Any]) -> dict[str, Any]:
    """The same parameters under their own names. None stands for one that was not given."""
    values = {name: value for name, value in given.items() if value is not None}
    for alias, name in _ALIASES.items():
        if alias in values:
            value = values.pop(alias)
            if values.get(name, _DEFAULTS[name]) not in (_DEFAULTS[name], value):
                raise ParameterError(f"{alias} is another name for {name}, and they differ. Give only one.")
            values[name] = value
    fixed = {name: values.pop(name) for name in _FIXED if name in values}
    for name, value in fixed.items():
        if value not in _FIXED[name]:
            raise ParameterError(f"{name}={value!r} is not supported. Use {' or '.join(map(repr, _FIXED[name]))}.")
    if "od_type" in fixed:
        values.setdefault("early_stopping_rounds", _DEFAULT_PATIENCE)
    if "logging_level" in fixed or "silent" in fixed:
        values.setdefault("verbose", not (fixed.get("logging_level") == "Silent" or fixed.get("silent")))
    if "scale_pos_weight" in values:
        if "class_weights" in values:
            raise ParameterError("scale_pos_weight and class_weights exclude each other. Give only one.")
        values["class_weights"] = [1, values.pop("scale_pos_weight")]
    return values


@dataclass(kw_only=True, eq=False, repr=False)
class Compatible(Plotting):
    n_estimators: int | None = None
    num_boost_round: int | None = None
    num_trees: int | None = None
    max_depth: int | None = None
    eta: float | None = None
    random_state: int | None = None
    reg_lambda: float | None = None
    objective: Any = None
    colsample_bylevel: float | None = None
    max_bin: int | None = None
    custom_loss: Any = None
    scale_pos_weight: float | None = None
    od_type: str | None = None
    od_wait: int | None = None
    boosting_type: str | None = None
    grow_policy: str | None = None
    allow_writing_files: bool | None = None
    logging_level: str | None = None
    silent: bool | None = None

    def load_model(
        self, fname: str | os.PathLike[str], format: str | None = None, *, storage_options: dict[str, Any] | None = None
    ) -> Self:
        """Become the model in a file. The file's contents decide its `format`."""
        model = read_model(Location.of(fname, storage_options))
        if not self._suits(model):
            raise InputError(
                f"{fname} has the loss {model.loss}, which is not for a {type(self).__name__}. Use zb.load_model."
            )
        return self._adopt_saved(model)

    def is_fitted(self) -> bool:
        return self.__sklearn_is_fitted__()

    def get_all_params(self) -> dict[str, Any]:
        """The parameters of the fitted model, with the defaults that were worked out."""
        return dict(self._fitted().params)

    def get_param(self, key: str) -> Any:
        return vars(self).get(key)

    def get_best_iteration(self) -> int | None:
        return self.best_iteration_

    def get_best_score(self) -> dict[str, dict[str, float]]:
        return self.best_score_

    def get_evals_result(self) -> dict[str, dict[str, list[float]]]:
        return self.evals_result_
