"""The `zarrboost` command: its arguments, and its exit status."""

from __future__ import annotations

import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import click

from zarrboost import input_warnings, stages
from zarrboost.cli.options import (
    Margin,
    flag,
    fold_flags,
    grid_flag,
    job_flags,
    no_baseline_flag,
    no_weights_flag,
    parameter_flags,
    pool_flags,
    threshold_flag,
)
from zarrboost.errors import InputError, plain_interrupts
from zarrboost.redacting import without_secrets
from zarrboost.version import __version__


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        """Run a command, and take credentials out of click's errors, which quote the arguments that it refuses."""
        try:
            return super().invoke(context)
        except click.UsageError as error:
            raise click.UsageError(without_secrets(error.format_message()), error.ctx) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="zarrboost")
def cli() -> None:
    """Train and apply CatBoost-style models on tables larger than memory.

    DATA is a Parquet, CSV or Zarr path, URL or glob, or a stored pool. Exit status: 0 done, 2 bad input or usage,
    3 drift above the limit or a worse model, 1 anything else.
    """


def _say(message: str) -> None:
    click.echo(f"Warning: {message if message.isprintable() else ascii(message)}", err=True)


def _run(command: str, flags: dict[str, Any], module: str = "commands") -> None:
    from zarrboost.cli.job import Job

    work = getattr(import_module(f"zarrboost.cli.{module}"), command)
    context = click.get_current_context()
    with plain_interrupts(), input_warnings.job(_say) as said, stages.recording() as seconds, Job(flags) as job:
        job.finish(str(context.command.name), work(job), said, seconds)
    sys.exit(job.status)


@cli.command()
@click.argument("data", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("pool")
@pool_flags()
@parameter_flags("border_count", "nan_mode")
@flag("--like", metavar="POOL", help="Reuse this pool's features and borders.")
@flag("--chunk-rows", type=int, metavar="N", help="Rows per Zarr chunk.")
@job_flags
def quantize(**flags: object) -> None:
    """Write a compact pool to train on again and again."""
    _run("quantize", flags)


@cli.command()
@click.argument("data", nargs=-1, required=True)
@flag("--model", required=True, metavar="M.zbm", help="Where to save the model.")
@click.option("--eval-set", multiple=True, metavar="DATA", help="Held-out rows to score after each tree.")
@flag("--init-model", metavar="M.zbm", help="A model to add the trees to.")
@no_baseline_flag
@no_weights_flag
@threshold_flag
@pool_flags()
@parameter_flags()
@job_flags
def fit(**flags: object) -> None:
    """Train a model.

    Without --loss-function, two label values mean Logloss, text labels MultiClass and other numbers RMSE.
    """
    _run("fit", flags)


@cli.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@flag("--output", required=True, metavar="OUT", help="A name that ends in .parquet, .csv or .zarr.")
@flag("--prediction-type", metavar="TYPE", help="Such as RawFormulaVal, Class, Probability or SortedQuantiles.")
@threshold_flag
@click.option("--strict", is_flag=True, help="Refuse unseen levels, and gaps in a feature that had none.")
@click.option("--keep", multiple=True, metavar="A,B", help="Columns to copy to the output, such as an id.")
@flag("--ntree-start", type=int, metavar="N", help="The first tree to use.")
@flag("--ntree-end", type=int, metavar="N", help="The tree to stop before.")
@no_baseline_flag
@pool_flags("label", "baseline", "features", "feature_names", "missing_label", "filters")
@parameter_flags("task_type", "devices")
@job_flags
def predict(**flags: object) -> None:
    """Write a prediction for each row."""
    _run("predict", flags)


@cli.command("eval")
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@flag("--metrics", join=",".join, metavar="A,B", help="Such as AUC,Logloss. The model's loss unless given.")
@flag("--compare", metavar="OLD.zbm", help="Score this model too, and exit with 3 if it is better by the first metric.")
@flag(
    "--margin",
    type=Margin.parse,
    metavar="N|N%",
    help="By how much the model may be worse than that one. 0 unless given.",
)
@no_baseline_flag
@no_weights_flag
@threshold_flag
@pool_flags(
    "label", "weight", "group_id", "group_weight", "baseline", "features", "feature_names", "missing_label", "filters"
)
@job_flags
def evaluate(**flags: object) -> None:
    """Score a model on a labelled table."""
    _run("evaluate", flags)


@cli.command("leaf-stats")
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@flag("--output", metavar="OUT", help="A name that ends in .csv, .parquet or .zarr. Drift does without one.")
@click.option("--drift", is_flag=True, help="Write how far each feature has moved from the training data instead.")
@click.option("--reference", multiple=True, metavar="DATA", help="Measure drift from this table instead.")
@flag("--fail-above", type=click.FloatRange(0, 1), metavar="SCORE", help="Exit with 3 if drift is above it.")
@no_weights_flag
@pool_flags("label", "weight", "group_id", "group_weight", "features", "feature_names", "missing_label", "filters")
@parameter_flags("task_type", "devices")
@job_flags
def leaf_stats(**flags: object) -> None:
    """Write the weight of the rows in each leaf of each tree."""
    _run("leaf_stats", flags)


@cli.command()
@click.argument("model")
@click.argument("data", nargs=-1)
@flag(
    "--type",
    help="PredictionValuesChange unless given. Or LossFunctionChange, Interaction, ShapValues or PredictionDiff.",
)
@flag("--output", metavar="OUT", help="A name that ends in .parquet, .csv or .zarr. ShapValues need one.")
@click.option("--keep", multiple=True, metavar="A,B", help="Columns to copy beside ShapValues, such as an id.")
@no_baseline_flag
@no_weights_flag
@pool_flags(
    "label", "weight", "group_id", "group_weight", "baseline", "features", "feature_names", "missing_label", "filters"
)
@job_flags
def explain(**flags: object) -> None:
    """Write feature importances, or each row's SHAP values."""
    _run("explain", flags)


@cli.command()
@click.argument("data", nargs=-1, required=True, metavar="POOL_OR_MODEL_OR_SOURCE")
@pool_flags()
@job_flags
def info(**flags: object) -> None:
    """Describe a pool or a model, or show how a table will be read."""
    _run("info", flags)


@cli.command()
@click.argument("data", nargs=-1, required=True)
@fold_flags
@flag("--output", metavar="OUT", help="Write out-of-fold predictions to this .parquet, .csv or .zarr.")
@flag("--prediction-type", metavar="TYPE", help="As for predict.")
@click.option("--keep", multiple=True, metavar="A,B", help="Columns to copy to the output, such as an id.")
@pool_flags()
@parameter_flags()
@job_flags
def cv(**flags: object) -> None:
    """Cross-validate a set of parameters."""
    _run("cv", flags, "validating")


@cli.command()
@click.argument("data", nargs=-1, required=True)
@grid_flag
@flag("--n-iter", type=int, metavar="N", help="Try only so many, drawn at random.")
@click.option("--halving", is_flag=True, help="Give more trees only to the best third, again and again.")
@fold_flags
@flag("--model", metavar="M.zbm", help="Fit on all rows with the best, and save that here.")
@flag("--output", metavar="OUT", help="Write the candidates' scores to this .csv or .parquet.")
@pool_flags()
@parameter_flags()
@job_flags
def search(**flags: object) -> None:
    """Find the best parameters by cross-validation."""
    _run("search", flags, "validating")


@cli.command()
@click.argument("model")
@click.argument("output")
@click.option("--data", multiple=True, metavar="DATA", help="For ONNX, the training rows, with the levels' texts.")
@threshold_flag
@pool_flags("label", "features", "feature_names", "filters")
@job_flags
def convert(**flags: object) -> None:
    """Save a model in the format that OUTPUT ends in: .zbm, .cbm, .json or .onnx."""
    _run("convert", flags)


def _fail(message: object, status: int) -> NoReturn:
    click.echo(without_secrets(f"Error: {message}"), err=True)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stopped job removes its partial output
    try:
        cli(arguments, prog_name="zarrboost")
    except InputError as error:
        _fail(error, 2)
    except OSError as error:
        _fail(error, 1)
