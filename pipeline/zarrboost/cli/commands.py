"""What each command does. Each returns its summary."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import click
import numpy as np
import pyarrow as pa

from zarrboost import params
from zarrboost.apply import results
from zarrboost.apply.applier import open_for
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.apply.predictions import Predictions
from zarrboost.cli import summaries
from zarrboost.cli.job import Job
from zarrboost.cli.options import POOL_FLAGS
from zarrboost.model.forest import Forest
from zarrboost.quantization.quantize import quantize as write_pool
from zarrboost.sources.dataset import Dataset
from zarrboost.sources.files import find_files
from zarrboost.sources.pool import eval_pools
from zarrboost.store.location import Location
from zarrboost.store.models import is_model, model_output, read_model, write_model
from zarrboost.store.outputs import Output
from zarrboost.store.tables import table_output, write_tables
from zarrboost.train.fit import fit as train
from zarrboost.train.objective import ANY_TASK

Summary = dict[str, Any]


def _checked(output: Output, job: Job, *other_inputs: Location) -> Output:
    """The output, if it may be written. This comes before the work, not after."""
    _, sources = find_files([*job.flags["data"], *job.flags.get("eval_set", ())], job.storage_options)
    output.check([*sources, *other_inputs])
    return output


def quantize(job: Job) -> Summary:
    names = "border_count", "nan_mode", "like", "chunk_rows", "overwrite", "thread_count", "memory_limit"
    pool = write_pool(job.pool(), job.flags["pool"], **job.given(names))
    return {"pool": pool.path, "rows": len(pool), "features": len(pool.feature_names)}


def fit(job: Job) -> Summary:
    settings = params.checked(job.given(item.name for item in fields(params.Params) if item.name not in POOL_FLAGS))
    output = _checked(model_output(job.location("model"), job.overwrite), job)
    pool = job.pool()
    model, _ = train(pool, eval_pools(list(job.flags.get("eval_set", ())), pool), settings, ANY_TASK)
    if settings.loss_function is None:
        click.echo(f"The loss is {model.loss}, chosen from the label. --loss-function sets another.", err=True)
    write_model(model, output)
    return {"model": str(output.location), **summaries.of_training(model)}


def predict(job: Job) -> Summary:
    model = read_model(job.location("model"))
    output = _checked(table_output(job.location("output"), job.overwrite), job, job.location("model"))
    forest = Forest(model)
    function = Predictions(model, forest, job.flags.get("prediction_type"))
    keep = [name for names in job.flags.get("keep", ()) for name in names.split(",")]
    dataset = open_for(model, forest, job.pool(), job.runtime, ["baseline"], keep)
    schema = results.result_schema(function, dataset)
    write_tables(output, schema, results.tables(function, dataset))
    return {"output": str(output.location), "rows": dataset.n_rows, "columns": schema.names}


def leaf_stats(job: Job) -> Summary:
    model = read_model(job.location("model"))
    output = _checked(table_output(job.location("output"), job.overwrite), job, job.location("model"))
    forest = Forest(model)
    weights = leaf_statistics(model, forest, job.pool(), job.runtime)
    tree = np.repeat(np.arange(len(model.trees)), np.diff(forest.leaf_starts))
    table = pa.table({"tree": tree, "leaf": np.arange(len(tree)) - forest.leaf_starts[tree], "weight": weights})
    write_tables(output, table.schema, [table])
    return {"output": str(output.location), "trees": len(model.trees), "leaves": len(tree)}


def info(job: Job) -> Summary:
    first = Location.of(job.flags["data"][0], job.storage_options)
    if is_model(first) or first.name.endswith(".zbm"):
        return summaries.of_model(read_model(first))
    return summaries.of_table(Dataset(job.pool(), job.runtime))
