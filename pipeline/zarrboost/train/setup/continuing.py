"""Continuing an earlier model: its predictions are the starting scores, and its trees come first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zarrboost import input_warnings
from zarrboost.apply.forest import forest_of
from zarrboost.errors import ParameterError, shorten
from zarrboost.model.borders import Borders, are_for_missing, in_order
from zarrboost.model.ensemble import ClassLabel, Model
from zarrboost.model.outputs import meaning_of_scores
from zarrboost.model.schema import Schema
from zarrboost.model.splits import Tensor
from zarrboost.params import Params
from zarrboost.train.setup.by_feature import directions_by_feature, lists_by_feature, weights_by_feature
from zarrboost.train.setup.constraint_checks import forbidden_interaction, is_monotone


class Earlier:
    def __init__(self, model: Model) -> None:
        self.model, self.forest = model, forest_of(model)
        binarizer = self.forest.binarizer
        self._nan_high = dict(zip(binarizer.numbers, binarizer.borders.nan_high))  # of the features that it splits

    def refuse_conflicts(self, params: Params, loss: str, schema: Schema) -> None:
        """Refuse parameters that cannot hold for the whole model, since its first trees are settled."""
        model = self.model
        before, now = meaning_of_scores(model.loss), meaning_of_scores(loss)
        if before and now and before != now:
            raise ParameterError(
                f"init_model's loss is {model.loss}, whose scores are {before}, but those of {loss} are {now}. Its "
                "trees would change their meaning. Leave out loss_function to keep its loss, or train a new model."
            )
        if model.classes and params.class_names and not _same_classes(params.class_names, model.classes):
            raise ParameterError(
                f"class_names has {shorten(params.class_names)}, but init_model's classes are "
                f"{shorten(model.classes)}, in this order. Leave it out, or train a new model."
            )
        others = [
            schema.names[at] for at, high in self._nan_high.items() if params.nan_mode == ("Min" if high else "Max")
        ]
        if others and params.nan_mode != model.params.get("nan_mode"):
            raise ParameterError(
                f"nan_mode={params.nan_mode!r} cannot hold for {shorten(others)}, whose missing values init_model's "
                "trees send to the other side. Leave it out, or train a new model."
            )
        self._require_constraints(params, schema)
        if params.boost_from_average and not model.bias.any() and not model.params.get("boost_from_average"):
            input_warnings.warn(
                "boost_from_average has no effect, as the scores start from init_model's. Leave it out."
            )

    def _require_constraints(self, params: Params, schema: Schema) -> None:
        model, way_out = self.model, "Train a new model with them, or leave them out."
        asked = directions_by_feature(params.monotone_constraints, schema, model.dimensions)
        if broken := [
            schema.names[feature]
            for feature, direction in asked.items()
            if not all(is_monotone(tree, feature, direction * model.scale) for tree in model.trees)
        ]:
            raise ParameterError(f"init_model's trees break monotone_constraints for {shorten(broken)}. {way_out}")
        if params.interaction_constraints is not None:
            lists = lists_by_feature(params.interaction_constraints, schema)
            if mixed := [schema.names[feature] for feature in forbidden_interaction(model.trees, lists)]:
                raise ParameterError(
                    f"init_model's trees break interaction_constraints, as a path uses {shorten(mixed)}. {way_out}"
                )
        weights = weights_by_feature(params.feature_weights, schema)
        forbidden = sorted(feature for feature, weight in weights.items() if weight == 0)
        if banned := [schema.names[feature] for feature in forbidden if feature in model.used_features]:
            raise ParameterError(
                f"feature_weights of 0 forbid {shorten(banned)}, which init_model's trees use. Train a new model, or "
                "give a small weight to steer only the new trees."
            )

    def with_its_sides(self, borders: Borders, features: Sequence[int]) -> Borders:
        """Move missing values, with their bin, to where the earlier trees have them. A model has one side for each."""
        sides = [self._nan_high.get(feature, high) for feature, high in zip(features, borders.nan_high)]
        values = [
            own if side == high else in_order(np.where(are_for_missing(own), -own, own))
            for own, high, side in zip(borders.values, borders.nan_high, sides)
        ]
        return Borders(values, sides)

    def unused(self, tensor: Tensor) -> Tensor:
        """Give the same combination under a name that the earlier model has no table for."""
        while tensor in self.model.tables:
            tensor = tensor.renamed()
        return tensor

    def followed_by(self, later: Model) -> Model:
        first = self.model
        return replace(
            later,
            trees=[replace(tree, values=tree.values * first.scale) for tree in first.trees] + later.trees,
            tables=first.tables | later.tables,
            bias=first.bias,
            nan_high=first.nan_high | later.nan_high,
            threshold=first.threshold,
            seen=first.seen and later.seen and first.seen.joined(later.seen),
            metadata=first.metadata | later.metadata,
        )


def _same_classes(names: Sequence[ClassLabel], classes: Sequence[ClassLabel]) -> bool:
    """Tell whether the names match the classes in order. A name may be its class's text, as on the command line."""
    return len(names) == len(classes) and all(name == own or str(name) == str(own) for name, own in zip(names, classes))
