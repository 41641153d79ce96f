"""Continuing an earlier model: its predictions are the starting scores, and its trees come first."""

from __future__ import annotations

from dataclasses import replace

from zarrboost.apply.forest import forest_of
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import Tensor


class Earlier:
    def __init__(self, model: Model) -> None:
        self.model, self.forest = model, forest_of(model)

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
        )
