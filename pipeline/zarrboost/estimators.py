"""Opens estimators of the first release, which were pickled with their insides.

Such a pickle names its estimator's class first, in a module below this one. So importing this one comes in time to
supply all the other modules that are gone. A pickle's `Model` is kept, and what was derived from it is made again.
"""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace

from zarrboost.api import estimators
from zarrboost.model.ensemble import Model
from zarrboost.model.tree import Tree

__path__: list[str] = []  # which makes this a package

_GONE: dict[str, dict[str, type]] = {
    "estimators.classifier": {"ZarrBoostClassifier": estimators.ZarrBoostClassifier},
    "estimators.ranker": {"ZarrBoostRanker": estimators.ZarrBoostRanker},
    "estimators.regressor": {"ZarrBoostRegressor": estimators.ZarrBoostRegressor},
    "model.binarizer": {"Binarizer": SimpleNamespace},
    "model.forest": {"Forest": SimpleNamespace},
    "model.trees": {"Model": Model, "Tree": Tree},
}

for _name, _classes in _GONE.items():
    _module = sys.modules[f"zarrboost.{_name}"] = ModuleType(f"zarrboost.{_name}")
    vars(_module).update(_classes)
