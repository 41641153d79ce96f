"""What each command does. Each returns its summary."""

from __future__ import annotations

from importlib import import_module

import click
import numpy as np
import pandas as pd

from zarrboost import params, stages
from zarrboost.api.quantize import quantize as write_pool
from zarrboost.apply import evaluation
from zarrboost.apply.applier import Applier
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.apply.novelties import Watch
from zarrboost.apply.predictions import predictions
from zarrboost.cli import summaries
from zarrboost.cli.describing import describe_fit, describe_model
from zarrboost.cli.job import Job
from zarrboost.cli.writing import model_file, save, table_file, write_frame, write_rows
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.explain import importance
from zarrboost.explain.drift import leaf_drift
from zarrboost.jobs.fit import fit as train
from zarrboost.losses.names import higher_is_better
from zarrboost.model.metadata import ROWS
from zarrboost.model.novelty import Novelty
from zarrboost.model.outputs import family, with_threshold
from zarrboost.params import ANY_TASK
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import eval_pools, with_roles
from zarrboost.store.location import Location
from zarrboost.store.models import format_of, is_model, read_model


def quantize(job: Job) -> Document:
    names = "border_count", "nan_mode", "like", "chunk_rows", "overwrite", "thread_count", "memory_limit"
    with stages.timing("quantize"):
        pool = write_pool(job.pool(), job.flags["pool"], **job.given(names))
    return {"pool": pool.path, "rows": len(pool), "features": len(pool.feature_names)}


def fit(job: Job) -> Document:
    settings = params.checked(job.parameters())
    output = model_file(job)
    pool = job.pool()
    if format_of(output.location) == "onnx":
        import_module("zarrboost.model.formats.onnx")  # which is to fail before the work, if at all
    evals = eval_pools(list(job.flags.get("eval_set", ())), pool)
    earlier = read_model(job.location("init_model")) if "init_model" in job.flags else None

    def announce(loss: str) -> None:
        if "threshold" in job.flags and family(loss) not in ("Logloss", "CrossEntropy"):
            raise InputError(f"--threshold needs a model of two classes, but the loss is {loss}. Leave it out.")
        if settings.loss_function is None:
            reason = "taken from --init-model" if earlier else "chosen from the label"
            click.echo(f"The loss is {loss}, {reason}. --loss-function sets another.", err=True)

    outcome = train(pool, evals, settings, ANY_TASK, init_model=earlier, on_loss=announce)
    saved = save(job, outcome.model, output)
    model = outcome.model
    outcome.settle()
    job.has_read(outcome.learn, int(model.metadata[ROWS]) if "eval_fraction" not in model.params else None)
    job.details["metrics"] = [*model.scores.values()][-1]
    describe_model(job, model)
    describe_fit(
        job, model, with_roles(evals[-1], pool) if evals else pool, "the eval set" if evals else "the training rows"
    )
    return saved | summaries.of_training(model)


def _applier(job: Job, flag: str = "model") -> Applier:
    with stages.timing("open"):
        model = read_model(job.location(flag))
        applier = Applier.of(
            with_threshold(model, job.flags["threshold"]) if "threshold" in job.flags else model, job.executor
        )
    if flag == "model":
        job.appliers.append(applier)
        describe_model(job, model, with_curves=False)
    return applier


def predict(job: Job) -> Document:
    trees = job.flags.get("ntree_start", 0), job.flags.get("ntree_end", 0)
    applier = _applier(job).between(*trees)
    output = table_file(job)
    watch = Watch(Novelty(applier.model), job.flags["strict"])
    names = applier.model.schema.names
    function, dataset = predictions(applier, job.pool(), job.flags.get("prediction_type"), job.keep)
    written = write_rows(output, function, dataset, watch)
    counts = {"unseen_levels": watch.novelty.listed, "new_gaps": watch.novelty.gapless}
    return written | {
        kind: {names[at]: watch.counts[at] for at in features if watch.counts[at]} for kind, features in counts.items()
    }


def evaluate(job: Job) -> Document:
    applier = _applier(job)
    pool = job.pool()
    margin = job.flags.get("margin")
    if not (names := params.clean("custom_metric", job.flags.get("metrics") or applier.model.loss)):
        raise InputError("The model's file names no loss. Give --metrics.")
    if margin and "compare" not in job.flags:
        raise InputError("--margin needs --compare, with the model to beat.")

    def scores_of(model: Applier) -> dict[str, float]:
        with stages.timing("evaluate"):
            return {name: curve[-1] for name, curve in evaluation.evaluate(model, pool, names, period=0).items()}

    other = _applier(job, "compare") if "compare" in job.flags else None
    scores = job.details["metrics"] = scores_of(applier)
    describe_fit(job, applier.model, pool, "these rows")
    if other is None:
        return scores
    theirs = scores_of(other)
    name = next(iter(scores))
    worse_by = (scores[name] - theirs[name]) * (-1 if higher_is_better(name) else 1)
    allowed = margin.of(theirs[name]) if margin else 0.0
    if not worse_by <= allowed:
        click.echo(
            f"{name} is {scores[name]:.6g} against {theirs[name]:.6g}, which is worse by more than {allowed:.6g}.",
            err=True,
        )
        job.status = 3
    return scores | {
        "compared": {"model": str(job.location("compare")), "metrics": theirs, "worse_by": worse_by, "margin": allowed}
    }


def leaf_stats(job: Job) -> Document:
    of_drift = job.flags["drift"] or "fail_above" in job.flags or "reference" in job.flags
    if not of_drift and "output" not in job.flags:
        raise InputError("The leaves' weights are written to a file. Give --output, or --drift for a summary.")
    applier = _applier(job)
    output = table_file(job) if "output" in job.flags else None
    if of_drift or not output:
        with stages.timing("drift"):
            drift = leaf_drift(applier, job.pool(), job.pool("reference") if "reference" in job.flags else None)
        if drift.score > job.flags.get("fail_above", 1):
            click.echo(f"The drift score {drift.score:.3f} is above the limit of {job.flags['fail_above']}.", err=True)
            job.status = 3
        job.extras.moved = moved = drift.features.to_dict()
        written = write_frame(output, drift.features.reset_index()) if output else {}
        return written | {"score": drift.score, "features": moved}
    with stages.timing("leaves"):
        weights = leaf_statistics(applier, job.pool())
        forest = applier.forest
    tree = np.repeat(forest.trees, np.diff(forest.leaf_starts))
    frame = pd.DataFrame({"tree": tree, "leaf": np.arange(len(tree)) - forest.leaf_starts[tree], "weight": weights})
    return write_frame(output, frame) | {"trees": len(forest.trees), "leaves": len(tree)}


def explain(job: Job) -> Document:
    kind = importance.importance_type(job.flags.get("type", "FeatureImportance"))
    pool = job.pool() if "data" in job.flags else None
    if kind == "ShapValues" and "output" not in job.flags:
        raise InputError("ShapValues are written to a file. Give --output.")
    applier = _applier(job)
    output = table_file(job) if "output" in job.flags else None
    if output and kind == "ShapValues":
        return write_rows(output, *importance.shap_values(applier, pool, job.keep))
    with stages.timing("explain"):
        frame = summaries.of_importances(applier.model, kind, importance.importances(applier, kind, pool))
    listed = job.extras.importances = {" x ".join(row[:-1]): row[-1] for row in frame.itertuples(index=False)}
    return (write_frame(output, frame) if output else {}) | {"type": kind, "importances": listed}


def convert(job: Job) -> Document:
    output = model_file(job, "output")
    model = read_model(job.location("model"))
    describe_model(job, model)
    return save(job, model, output) | {"format": format_of(output.location), "trees": len(model.trees)}


def info(job: Job) -> Document:
    first = Location.of(job.flags["data"][0], job.storage_options)
    if is_model(first) or first.name.endswith((".zbm", ".cbm", ".json")):
        describe_model(job, model := read_model(first))
        return summaries.of_model(model)
    dataset = Dataset(job.pool(), job.executor)
    reading = summaries.of_reading(dataset)  # which may change the kinds of features
    job.has_read(dataset)
    return summaries.of_table(dataset) | reading
