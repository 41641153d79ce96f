"""Write the estimators' constructor and the manual's tables of parameters. Run this after changing a declaration.

The declarations are `Params` in params.py, and `NAMES` in api/catboost/names.py.
"""

import json
import textwrap
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from zarrboost.api.catboost.names import ALIASES, NAMES
from zarrboost.params import CONSTRUCTOR_DEFAULTS, DECLARATIONS, MODEL_SETTINGS, Params

ROOT = Path(__file__).parents[1]
CONSTRUCTOR = ROOT / "pipeline/zarrboost/api/constructor.py"
MANUAL = ROOT / "docs/parameters.md"
BEGIN = "<!-- Made from params.py by tests/generated.py. -->\n\n"
END = "<!-- End of what is made. -->\n"
RUNNING = "Settings that never change the model"
# The manual's headings, by the parameter that each begins with
SECTIONS = {
    "loss_function": "Main parameters",
    "grow_policy": "Size and regularization of trees",
    "border_count": "Numeric features",
    "score_function": "Split scores and sampling",
    "leaf_estimation_iterations": "Leaf values",
    "class_names": "Classes",
    "cat_features": "Categories and derived features",
    "monotone_constraints": "Constraints",
    "eval_metric": "Evaluation and seed",
    "thread_count": RUNNING,
}

TEMPLATE = '''"""The estimators' constructor, spelled out for editors. Do not edit: tests/generated.py writes it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import BaseEstimator

from zarrboost.api.catboost.keywords import suggesting
from zarrboost.param_rules import Columns, Objective, OwnMetric, Path, RowObjective


class Constructor(BaseEstimator):
    @suggesting
    def __init__(
        self,
        *,
{signature}
    ) -> None:
        """Values are checked by `fit`, as scikit-learn expects. docs/parameters.md says more about each.

        Parameters
        ----------
{descriptions}
        """
{assignments}


# The class has the defaults too. They serve a subclass that sets only some, and a pickle that lacks a parameter.
for _parameter in inspect.signature(Constructor).parameters.values():
    setattr(Constructor, _parameter.name, _parameter.default)
'''


class Keyword(NamedTuple):
    name: str
    takes: str
    default: object
    description: str

    def in_signature(self):
        annotation = self.takes.removesuffix(" | None") + (" | None" if self.default is None else "")
        default = json.dumps(self.default) if isinstance(self.default, str) else self.default
        return f"        {self.name}: {annotation} = {default},"

    def in_docstring(self):
        indent = " " * 12
        text = textwrap.fill(self.description, 120, initial_indent=indent, subsequent_indent=indent)
        return f"        {self.name}\n{text}"


def sentences(*parts):
    return " ".join(filter(None, parts))


def listed_choices(rule, mark=""):
    """Name the values that a parameter takes, in a sentence. It is empty if there is nothing to choose from."""
    if len(rule.choices) < 2:
        return ""
    *others, last = (f'{mark}"{choice}"{mark}' for choice in rule.choices)
    return f"One of {', '.join(others)} or {last}."


def keywords():
    """List the constructor's keywords: our parameters, and then CatBoost's other names."""
    found = {}
    for item in (item for item in fields(Params) if item.name in DECLARATIONS):
        declared = DECLARATIONS[item.name]
        default = declared.default_text and f"Default: {declared.default_text}."
        description = sentences(declared.help, listed_choices(declared.rule), default)
        takes = declared.rule.takes or item.type
        found[item.name] = Keyword(item.name, takes, CONSTRUCTOR_DEFAULTS[item.name], description)
    for name, other in NAMES.items():
        if other.in_constructor:
            description = sentences(other.help, name in ALIASES and f"CatBoost's other name for {other.stands_for}.")
            found[name] = Keyword(name, other.takes or found[other.stands_for].takes, None, description)
    return list(found.values())


def constructor():
    listed = keywords()
    return TEMPLATE.format(
        signature="\n".join(keyword.in_signature() for keyword in listed),
        descriptions="\n".join(keyword.in_docstring() for keyword in listed),
        assignments="\n".join(f"        self.{keyword.name} = {keyword.name}" for keyword in listed),
    )


def table(names):
    rows = ["| Parameter | Default | Meaning |", "|---|---|---|"]
    for name in names:
        declared = DECLARATIONS[name]
        meaning = sentences(declared.help, listed_choices(declared.rule, "`"), declared.more)
        rows.append(f"| `{name}` | {declared.default_markdown or 'none'} | {meaning} |")
    return "\n".join(rows)


def manual():
    before, rest = MANUAL.read_text("utf-8").split(BEGIN)
    _, after = rest.split(END)
    sections = {}
    for name in DECLARATIONS:
        if name in SECTIONS:
            names = sections[SECTIONS[name]] = []
        names.append(name)
    assert sections[RUNNING] == [name for name in DECLARATIONS if name not in MODEL_SETTINGS]
    tables = "".join(f"## {heading}\n\n{table(names)}\n\n" for heading, names in sections.items())
    return before + BEGIN + tables + END + after


MAKERS = {CONSTRUCTOR: constructor, MANUAL: manual}

if __name__ == "__main__":
    for path, make in MAKERS.items():
        path.write_text(make(), "utf-8")
