"""A command's outputs. Each is checked before the work, and written after it."""

from __future__ import annotations

import pandas as pd
import pyarrow as pa

from zarrboost import stages
from zarrboost.apply import results
from zarrboost.apply.applier import Applier
from zarrboost.apply.levels import all_level_texts
from zarrboost.apply.novelties import Watch
from zarrboost.apply.row_function import RowFunction
from zarrboost.cli.job import Job
from zarrboost.documents import Document
from zarrboost.model.ensemble import Model
from zarrboost.model.outputs import with_threshold
from zarrboost.pool.dataset import Dataset
from zarrboost.store.models import model_output, write_model
from zarrboost.store.outputs import Output
from zarrboost.store.tables import holds_grids, table_output, write_tables


def model_file(job: Job, flag: str = "model") -> Output:
    return job.checked(model_output(job.location(flag), job.overwrite), flag)


def table_file(job: Job) -> Output:
    return job.checked(table_output(job.location("output"), job.overwrite), "output")


def save(job: Job, model: Model, output: Output) -> Document:
    model = with_threshold(model, job.flags["threshold"]) if "threshold" in job.flags else model
    texts = (lambda: all_level_texts(Applier.of(model, job.executor), job.pool())) if "data" in job.flags else None
    with stages.timing("write"):
        write_model(model, output, texts=texts)
    return {"model": str(output.location)}


def write_rows(output: Output, function: RowFunction, dataset: Dataset, watch: Watch | None = None) -> Document:
    with stages.timing(function.name):
        if holds_grids(output) and (gridded := results.on_grid(function, dataset)):
            if watch:
                watch.count(dataset)
            return {"output": str(output.location), "grid": dict(gridded.grid.sizes), "columns": gridded.write(output)}
        schema = results.result_schema(function, dataset)
        write_tables(output, schema, (watch.tables if watch else results.tables)(function, dataset))
    return {"output": str(output.location), "rows": dataset.n_rows, "columns": schema.names}


def write_frame(output: Output, frame: pd.DataFrame) -> Document:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    write_tables(output, table.schema, [table])
    return {"output": str(output.location)}
