"""What each command does. Each returns its summary."""

from __future__ import annotations

from dataclasses import fields

import click
import numpy as np
import pandas as pd
import pyarrow as pa

from zarrboost import params
from zarrboost.api.quantize import quantize as write_pool
from zarrboost.apply import evaluation, results
from zarrboost.apply.applier import Applier
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.apply.predictions import predictions
from zarrboost.apply.row_function import RowFunction
from zarrboost.cli import summaries
from zarrboost.cli.job import Job
from zarrboost.cli.options import POOL_FLAGS
from zarrboost.cli.reading import of_reading
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.explain import importance
from zarrboost.explain.drift import leaf_drift
from zarrboost.params import ANY_TASK
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import eval_pools
from zarrboost.readers.finding import find_files
from zarrboost.store.location import Location
from zarrboost.store.models import is_model, model_output, read_model, write_model
from zarrboost.store.outputs import Output
from zarrboost.store.tables import holds_grids, table_output, write_tables
from zarrboost.train.fit import fit as train


def _checked(output: Output, job: Job, *other_inputs: Location) -> Output:
    """The output, if it may be written. This comes before the work, not after."""
    _, sources = find_files(
        [path for flag in ("data", "eval_set", "reference") for path in job.flags.get(flag, ())], job.storage_options
    )
    output.check([*sources, *other_inputs])
    return output


def quantize(job: Job) -> Document:
    names = "border_count", "nan_mode", "like", "chunk_rows", "overwrite", "thread_count", "memory_limit"
    pool = write_pool(job.pool(), job.flags["pool"], **job.given(names))
    return {"pool": pool.path, "rows": len(pool), "features": len(pool.feature_names)}


def fit(job: Job) -> Document:
    settings = params.checked(job.given(item.name for item in fields(params.Params) if item.name not in POOL_FLAGS))
    init = [job.location("init_model")] if "init_model" in job.flags else []
    output, pool = _checked(model_output(job.location("model"), job.overwrite), job, *init), job.pool()
    evals = eval_pools(list(job.flags.get("eval_set", ())), pool)

    def announce(loss: str) -> None:
        if settings.loss_function is None:
            reason = "taken from --init-model" if init else "chosen from the label"
            click.echo(f"The loss is {loss}, {reason}. --loss-function sets another.", err=True)

    outcome = train(pool, evals, settings, ANY_TASK, init_model=read_model(*init) if init else None, on_loss=announce)
    write_model(outcome.model, output)
    outcome.settle()
    return {"model": str(output.location), **summaries.of_training(outcome.model)}


def _applier(job: Job) -> Applier:
    return Applier.of(read_model(job.location("model")), job.executor)


def _table_output(job: Job) -> Output:
    return _checked(table_output(job.location("output"), job.overwrite), job, job.location("model"))


def _write_rows(output: Output, function: RowFunction, dataset: Dataset) -> Document:
    if holds_grids(output) and (gridded := results.on_grid(function, dataset)):
        return {"output": str(output.location), "grid": dict(gridded.grid.sizes), "columns": gridded.write(output)}
    schema = results.result_schema(function, dataset)
    write_tables(output, schema, results.tables(function, dataset))
    return {"output": str(output.location), "rows": dataset.n_rows, "columns": schema.names}


def _write_frame(output: Output, frame: pd.DataFrame) -> Document:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    write_tables(output, table.schema, [table])
    return {"output": str(output.location)}


def predict(job: Job) -> Document:
    trees = job.flags.get("ntree_start", 0), job.flags.get("ntree_end", 0)
    applier, output = _applier(job).between(*trees), _table_output(job)
    return _write_rows(output, *predictions(applier, job.pool(), job.flags.get("prediction_type"), job.keep))


def evaluate(job: Job) -> Document:
    applier = _applier(job)
    if not (names := params.clean("custom_metric", job.flags.get("metrics") or applier.model.loss)):
        raise InputError("The model's file names no loss. Give --metrics.")
    curves = evaluation.evaluate(applier, job.pool(), names, period=0)
    return {name: curve[-1] for name, curve in curves.items()}


def leaf_stats(job: Job) -> Document:
    applier, output = _applier(job), _table_output(job)
    if job.flags["drift"] or "fail_above" in job.flags or "reference" in job.flags:
        drift = leaf_drift(applier, job.pool(), job.pool("reference") if "reference" in job.flags else None)
        if drift.score > job.flags.get("fail_above", 1):
            click.echo(f"The drift score {drift.score:.3f} is above the limit of {job.flags['fail_above']}.", err=True)
            job.status = 3
        return _write_frame(output, drift.features.reset_index()) | {
            "score": drift.score,
            "features": drift.features.to_dict(),
        }
    weights, forest = leaf_statistics(applier, job.pool()), applier.forest
    tree = np.repeat(forest.trees, np.diff(forest.leaf_starts))
    frame = pd.DataFrame({"tree": tree, "leaf": np.arange(len(tree)) - forest.leaf_starts[tree], "weight": weights})
    return _write_frame(output, frame) | {"trees": len(forest.trees), "leaves": len(tree)}


def explain(job: Job) -> Document:
    kind = importance.importance_type(job.flags.get("type", "FeatureImportance"))
    pool = job.pool() if "data" in job.flags else None
    if kind == "ShapValues" and "output" not in job.flags:
        raise InputError("ShapValues are written to a file. Give --output.")
    applier, output = _applier(job), _table_output(job) if "output" in job.flags else None
    if output and kind == "ShapValues":
        return _write_rows(output, *importance.shap_values(applier, pool, job.keep))
    frame = summaries.of_importances(applier.model, kind, importance.importances(applier, kind, pool))
    listed = {" x ".join(row[:-1]): row[-1] for row in frame.itertuples(index=False)}
    return (_write_frame(output, frame) if output else {}) | {"type": kind, "importances": listed}


def info(job: Job) -> Document:
    first = Location.of(job.flags["data"][0], job.storage_options)
    if is_model(first) or first.name.endswith((".zbm", ".cbm", ".json")):
        return summaries.of_model(read_model(first))
    dataset = Dataset(job.pool(), job.executor)
    reading = of_reading(dataset)  # which may change the kinds of features
    return summaries.of_table(dataset) | reading
