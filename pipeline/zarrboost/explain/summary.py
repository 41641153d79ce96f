"""A fitted model in a few lines."""

from __future__ import annotations

import numpy as np

from zarrboost.display import Summary
from zarrboost.documents import Document
from zarrboost.errors import shorten
from zarrboost.explain.structure import prediction_values_change
from zarrboost.model.ensemble import Model
from zarrboost.params import blend_settings, chosen_by_preset, growth_settings


def summarize(model: Model, title: str) -> Summary:
    schema, depth = model.schema, max((tree.depth for tree in model.trees), default=0)
    n_keys = sum(len(table.keys) for table in model.tables.values())
    rate = model.params.get("learning_rate")
    n_leaves = max((tree.n_leaves for tree in model.trees), default=0)
    leaves = "" if model.symmetric else f", with up to {n_leaves:,} leaves"
    facts = {
        "loss": model.loss,
        "classes": model.classes and shorten(model.classes),
        "targets": shorten(model.targets) or None,
        "trees": f"{len(model.trees):,} of depth {depth}{leaves}",
        "learning rate": f"{rate:.4g}" if isinstance(rate, float) else None,
        "training rows": model.n_rows and f"{model.n_rows:,}",
        "features": f"{len(schema.numbers):,} numeric, {len(schema.categories):,} categorical",
        "numeric combinations": len(model.pairs) or None,
        "preset": _listed(chosen_by_preset(model.params)),
        "growth": _listed(growth_settings(model.params)),
        **{f"member {number}": _listed(own) for number, own in enumerate(blend_settings(model.params), 2)},
        "category tables": f"{len(model.tables):,}, with {n_keys:,} keys" if model.tables else None,
    }
    for name, scores in model.scores.items():
        facts[name] = ", ".join(f"{metric} {score:.6g}" for metric, score in scores.items())
    shares = prediction_values_change(model, model.leaf_weights)
    rows = [
        (schema.names[at], schema.uses[at], f"{shares[at]:.1f}%" if shares.any() else "unknown")
        for at in np.argsort(-shares, kind="stable")
    ]
    return Summary(title, facts, ["feature", "kind", "importance"], rows)


def _listed(settings: Document) -> str | None:
    return ", ".join(f"{name}={value}" for name, value in settings.items()) or None
