"""What a report says about a model, which may take passes of its own."""

from __future__ import annotations

import numpy as np

from zarrboost import input_warnings, stages
from zarrboost.apply.applier import Applier
from zarrboost.cli import summaries
from zarrboost.cli.job import Job
from zarrboost.errors import InputError
from zarrboost.explain import diagnostics
from zarrboost.explain.structure import prediction_values_change
from zarrboost.model import links, outputs
from zarrboost.model.ensemble import Model
from zarrboost.pool.pool import Pool


def describe_model(job: Job, model: Model, with_curves: bool = True) -> None:
    if not job.report:
        return
    job.extras.parameters = model.params
    job.extras.history = model.history if with_curves else {}
    if (shares := prediction_values_change(model, model.leaf_weights)).any():
        listed = summaries.of_importances(model, "PredictionValuesChange", np.array(shares))
        job.extras.importances = dict(listed.itertuples(index=False))


def describe_fit(job: Job, model: Model, pool: Pool, rows: str) -> None:
    """Add actual against expected to the report, or for many classes the confusion matrix. Bad input only warns."""
    if not (job.report and outputs.estimates_label(model.loss)):
        return
    applier = Applier.of(model, job.executor)
    tables = job.extras.tables
    try:
        with stages.timing("report"):
            if model.classes and model.dimensions > 1:
                tables[f"Actual against predicted classes, on {rows}"] = diagnostics.confusion_matrix(applier, pool)
                return
            several = model.dimensions > 1 and links.usual_type(model) != links.WITH_VARIANCE
            for output in model.outputs[:5] if several else [None]:
                which = (
                    ""
                    if output is None
                    else f" for {model.targets[int(output)] if model.targets else f'output {output}'}"
                )
                found = diagnostics.actual_vs_expected(applier, pool, None, 10, output)
                tables[f"Actual against expected{which}, on {rows}"] = found
    except InputError as error:
        input_warnings.warn(f"The report lacks actual against expected. {error}")
