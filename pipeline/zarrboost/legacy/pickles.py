"""Opening estimators of the first release, which were pickled with their insides.

A pickle's `Model` is kept, and what was derived from it is made again.
"""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar

from zarrboost.model.ensemble import Model
from zarrboost.model.formats.notes import notes_from
from zarrboost.model.tree import Tree
from zarrboost.params import DECLARATIONS


class _PickledModel:
    """A stand-in that becomes a `Model` when it is unpickled, with the fields that it and its schema lacked."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        schema = vars(state["schema"])
        schema |= {"spellings": {}, "value_types": (None,) * len(schema["names"]), "gap_levels": {}} | schema
        vars(self).update(notes_from({}) | state)
        self.__class__ = Model  # type: ignore[assignment]


class _PickledEstimator:
    """A stand-in that becomes the `current` class when it is unpickled, without the compiled trees that it kept."""

    current: ClassVar[type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.pop("_forest", None)
        for name, declared in DECLARATIONS.items():  # its defaults were plain values, which now count as given
            if declared.replaceable and state.get(name) == declared.default:
                state[name] = None
        self.__class__ = self.current
        self.__setstate__(state)


def supply_modules(**estimators: type) -> None:
    """Make the modules importable that such pickles name. Each estimator's keyword is the name of its old module."""
    gone: dict[str, dict[str, type]] = {
        "model.binarizer": {"Binarizer": SimpleNamespace},
        "model.forest": {"Forest": SimpleNamespace},
        "model.trees": {"Model": _PickledModel, "Tree": Tree},
    }
    for name, current in estimators.items():
        stand_in = type(current.__name__, (_PickledEstimator,), {"current": current})
        gone[f"estimators.{name}"] = {current.__name__: stand_in}
    for name, classes in gone.items():
        module = sys.modules[f"zarrboost.{name}"] = ModuleType(f"zarrboost.{name}")
        vars(module).update(classes)
