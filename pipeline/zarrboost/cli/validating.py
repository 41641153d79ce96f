"""The commands `cv` and `search`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from zarrboost import input_warnings, params
from zarrboost.api import searching
from zarrboost.apply.out_of_fold import out_of_fold
from zarrboost.cli import summaries
from zarrboost.cli.describing import describe_fit, describe_model
from zarrboost.cli.job import Job
from zarrboost.cli.writing import model_file, save, table_file, write_frame, write_rows
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.losses.names import higher_is_better
from zarrboost.model import links
from zarrboost.model_selection.crossing import checked_folding, cross_validate
from zarrboost.model_selection.curves import mean_curves, table_of


def cv(job: Job) -> Document:
    flags = job.flags
    settings = replace(params.checked(job.parameters()), eval_fraction=None)
    output = table_file(job) if "output" in flags else None
    kind = params.clean("prediction_type", flags.get("prediction_type"), params.choice(*links.TYPES))
    if output and settings.early_stopping_rounds:
        input_warnings.warn(
            "--early-stopping-rounds is not used with --output, whose rows must have no say in their models."
        )
    dealing = flags.get("shuffle", True), flags.get("stratified"), flags.get("partition_random_seed", 0)
    dealt = checked_folding(flags.get("folds"), flags.get("fold_count"), flags.get("type"), *dealing)
    with cross_validate(job.pool(), dealt, settings, params.ANY_TASK, predicts=bool(output), keep=job.keep) as crossed:
        job.has_read(crossed.folds.dataset)
        written = (
            write_rows(output, *out_of_fold(crossed.models, crossed.folds, job.executor, kind, job.keep))
            if output
            else {}
        )
    means = mean_curves(crossed.histories)
    table = table_of(crossed.histories)
    job.extras.history = means
    job.extras.parameters = job.parameters()
    metric, curve = next(iter(means["validation"].items()))
    best = int(np.argmin(np.nan_to_num(np.array(curve) * (-1 if higher_is_better(metric) else 1), nan=np.inf)))
    at = best if crossed.params.early_stopping_rounds and not output else len(curve) - 1
    return written | {
        "trees": at + 1,
        "best_iteration": best,
        "metrics": {name: own[at] for name, own in means["validation"].items()},
        "deviations": {name: table[f"test-{name}-std"][at] for name in means["validation"]},
        "folds": {
            fold.name: {name: own[: at + 1][-1] for name, own in history["validation"].items()}
            for fold, history in zip(crossed.folds.folds, crossed.histories)
        },
    }


def search(job: Job) -> Document:
    flags = job.flags
    given = params.CONSTRUCTOR_DEFAULTS | job.parameters()
    if "folds" in flags and "fold_count" in flags:
        raise InputError("A search takes --folds or --fold-count. Give only one.")
    model = model_file(job) if "model" in flags else None
    output = table_file(job) if "output" in flags else None
    seed = flags.get("partition_random_seed", 0)
    grid = flags["grid"]
    candidates = searching.drawn(given, grid, flags["n_iter"], seed) if "n_iter" in flags else searching.on_grid(grid)
    how = searching.How(
        cv=flags.get("folds", flags.get("fold_count")),
        seed=seed,
        refit=bool(model),
        shuffle=flags.get("shuffle", True),
        stratified=flags.get("stratified"),
        halving=flags["halving"],
        type=flags.get("type"),
    )
    with searching.searched(given, params.ANY_TASK, candidates, job.pool(), None, how) as (found, refit):
        table = job.extras.tables["Candidates"] = found.candidates.reset_index(drop=True)
        summary = {"best": found.settings, "metrics": {table.columns[-1]: float(table.iloc[0, -1])}}
        if model and refit:
            summary |= save(job, refit.model, model) | summaries.of_training(refit.model)
            describe_model(job, refit.model)
            describe_fit(job, refit.model, job.pool(), "the training rows")
        if output:
            texts = {name: table[name].astype(str) for name in table if table[name].dtype == object}
            summary |= write_frame(output, table.assign(**texts))
    job.details["candidates"] = table.astype(object).where(table.notna(), None).to_dict("records")
    return summary
