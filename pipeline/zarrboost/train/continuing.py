"""Continuing an earlier model: its predictions are the starting scores, and its trees come first."""

from __future__ import annotations

from dataclasses import replace

from zarrboost import doubts
from zarrboost.apply.forest import forest_of
from zarrboost.errors import shorten
from zarrboost.model.ensemble import Model
from zarrboost.model.outputs import CUSTOM_LOSS, predicts_exponent
from zarrboost.model.schema import Schema
from zarrboost.model.splits import Tensor
from zarrboost.params import Params, clean
from zarrboost.train.by_feature import directions_by_feature


class Earlier:
    def __init__(self, model: Model) -> None:
        self.model, self.forest = model, forest_of(model)

    def warn_of_conflicts(self, params: Params, loss: str, schema: Schema) -> None:
        """Of parameters that cannot hold for the whole model, since its first trees are settled."""
        model, binarizer = self.model, self.forest.binarizer
        if {model.loss, loss}.isdisjoint([None, CUSTOM_LOSS]) and predicts_exponent(model.loss) != predicts_exponent(
            loss
        ):
            doubts.warn(
                f"init_model's loss is {model.loss}, and only one of that and {loss} has scores that are logarithms, "
                "so its trees change their meaning. Keep its loss, or train a new model."
            )
        if params.boost_from_average and not model.bias.any() and not model.params.get("boost_from_average"):
            doubts.warn("boost_from_average has no effect, as the scores start from init_model's. Leave it out.")
        settled = zip(binarizer.numbers, binarizer.borders.nan_high)
        others = {schema.names[at]: None for at, high in settled if params.nan_mode == ("Min" if high else "Max")}
        if others and params.nan_mode != model.params.get("nan_mode"):
            doubts.warn(
                f"nan_mode={params.nan_mode!r} does not hold for {shorten(others)}, whose missing values stay where "
                "init_model has them. Leave it out, or train a new model."
            )
        asked = directions_by_feature(params.monotone_constraints, schema, model.dimensions)
        kept = directions_by_feature(clean("monotone_constraints", model.params.get("monotone_constraints")), schema, 1)
        if free := [schema.names[at] for at, sign in asked.items() if at in binarizer.numbers and kept.get(at) != sign]:
            doubts.warn(
                f"monotone_constraints hold for the new trees only: init_model's use {shorten(free)} without them. "
                "Train a new model if the predictions must be monotone."
            )

    def unused(self, tensor: Tensor) -> Tensor:
        """The same combination under a name that the earlier model has no table for.

        CatBoost's formats have one table per combination, but a feature may be repeated in it to no effect.
        """
        while tensor in self.model.tables:
            tensor = replace(tensor, categories=(tensor.categories[0], *tensor.categories))
        return tensor

    def followed_by(self, later: Model) -> Model:
        first = self.model
        return replace(
            later,
            trees=[replace(tree, values=tree.values * first.scale) for tree in first.trees] + later.trees,
            tables=first.tables | later.tables,
            bias=first.bias,
            nan_high=first.nan_high | later.nan_high,
            roles={role: names for role, names in first.roles.items() if role == "baseline"} | later.roles,
            threshold=first.threshold,
            seen=first.seen and later.seen and first.seen.joined(later.seen),
            metadata=first.metadata | later.metadata,
        )
