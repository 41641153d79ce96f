"""Descriptions of models, pools and tables, as plain values for text or JSON."""

from __future__ import annotations

import json

import numpy as np
import pandas as pd

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.explain.importance import as_frame
from zarrboost.model.ensemble import Model
from zarrboost.params import blend_settings, chosen_by_preset, growth_settings
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import profile
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.readers.stored import ROLES
from zarrboost.readers.types.levels import to_levels

_FIRST_ROWS = 3


def of_training(model: Model) -> Document:
    return {
        "loss_function": model.loss,
        "trees": len(model.trees),
        "classes": model.classes,
        **({"targets": model.targets} if model.targets else {}),
        "best_iteration": model.best_tree,
        "scores": model.scores,
        **({"preset": chosen_by_preset(model.params)} if "preset" in model.params else {}),
        **({"blend": members} if (members := blend_settings(model.params)) else {}),
        **({"growth": growth} if (growth := growth_settings(model.params)) else {}),
    }


def of_model(model: Model) -> Document:
    features = dict(zip(model.schema.names, model.schema.uses))
    sizes = [len(table.keys) for table in model.tables.values()]
    tables = {
        "count": len(sizes),
        "keys": sum(sizes),
        "largest": max(sizes, default=0),
        "bytes": sum(table.nbytes for table in model.tables.values()),
    }
    return {
        "kind": "model",
        **of_training(model),
        "features": features,
        "roles": {role: names or "an array" for role, names in model.roles.items()} or None,
        "probability_threshold": model.threshold,
        "category_tables": tables,
        "parameters": model.params,
        "metadata": model.metadata,
    }


def of_table(dataset: Dataset) -> Document:
    schema = dataset.schema
    header = dataset.table.header
    if header is None:
        columns = {name: f"{kind} ({dataset.table.types[name]})" for name, kind in zip(schema.names, schema.uses)}
        return {"kind": "table", "rows": dataset.n_rows, "columns": columns}
    return {
        "kind": "pool",
        "rows": dataset.n_rows,
        "chunk_rows": header.chunk_rows,
        "has": [role for role in ROLES if role in header.widths],
        "label_type": header.label_type,
        "border_count": header.border_count,
        "nan_mode": header.nan_mode,
        "features": header.describe_features(),
    }


def of_reading(dataset: Dataset) -> Document:
    """Describe the grid or CSV dialects, and the first values as training will see them or what stops that."""
    table = dataset.table
    if table.header:
        return {}
    alike: dict[str, list[str]] = {}
    for file, dialect in table.dialects.items():
        alike.setdefault(json.dumps(dialect), []).append(file)
    csv = {first + (f" and {len(rest)} more" if rest else ""): table.dialects[first] for first, *rest in alike.values()}
    summary: Document = {"grid": table.grid and dict(table.grid.sizes), "csv": csv or None}
    try:
        if dataset.n_rows and dataset.schema.numbers + dataset.schema.categories:
            profile(dataset, n_spans=1)
        batch = next(dataset.span(0, min(dataset.n_rows, _FIRST_ROWS)).batches(), None)
        return summary | {"first_rows": batch and _values(batch)}
    except InputError as error:
        return summary | {"problem": str(error)}


def _values(batch: PoolBatch) -> dict[str, list[str]]:
    values = {}
    for name in batch.reading.columns:
        if name in batch.reading.categories:
            texts, codes = to_levels(batch.data.category(name), batch.data.describe(name))
            values[name] = texts.take(codes).to_pylist()
        elif name in batch.reading.numbers:
            values[name] = [f"{value:.10g}" for value in batch.data.numbers(name).astype(float)]
    return values


def of_importances(model: Model, kind: str, values: Array) -> pd.DataFrame:
    """Make a table of importances, with the features by name and the largest first."""
    frame = as_frame(model, kind, values)
    names = np.array(model.schema.names, object)
    if kind != "Interaction":
        return frame.set_axis(["feature", "importance"], axis=1)
    first, second, strength = (frame[column].to_numpy() for column in frame)
    return pd.DataFrame({"feature": names[first], "other_feature": names[second], "importance": strength})
