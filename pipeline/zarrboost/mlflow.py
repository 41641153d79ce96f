"""MLflow: a callback that logs a fit, and our models as MLflow's, which load as estimators or as pyfunc models."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

try:
    import mlflow
except ModuleNotFoundError as error:
    message = (
        "This needs mlflow. Run `pip install mlflow-skinny`, or `pip install '.[mlflow]'` in a clone of zarrboost."
    )
    raise ModuleNotFoundError(message, name="mlflow") from error


import numpy as np
import pandas as pd
import yaml
from mlflow.entities import Metric, Param
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH

import zarrboost
from zarrboost.errors import InputError, OutputExistsError
from zarrboost.model import links

if TYPE_CHECKING:
    from zarrboost.api.estimator import Estimator
    from zarrboost.model.ensemble import History
    from zarrboost.train.monitoring.monitor import IterationInfo

__all__ = ["MlflowCallback", "load_model", "log_model", "save_model"]

_FLAVOR = "zarrboost"
_FILE = "model.zbm"
_SECONDS_BETWEEN = 5.0
_USUAL = "default"  # as a prediction_type


class MlflowCallback:
    """This callback logs the parameters, and each metric after each tree as "<data set>/<metric>", in batches.

    It logs to `run_id`, or else to the active run, which it starts if there is none. A run has room for one fit's
    parameters and curves, so each later fit gets a child run.
    """

    def __init__(self, run_id: str | None = None) -> None:
        self._run_id = run_id
        self._n_logged = 0
        self._logged_at = 0.0
        self._current = ""  # the run of the fit that is being logged
        self._is_child = False

    def after_iteration(self, info: IterationInfo) -> None:
        """Send the metrics of the latest trees, if a batch of them is due."""
        if info.params.get("blend"):  # whose own curves are known only at the end
            return
        if info.iteration <= self._n_logged:  # the last fit did not end
            self._end("KILLED")
        if not self._n_logged or time.monotonic() - self._logged_at > _SECONDS_BETWEEN:
            self._log(info)

    def after_fit(self, info: IterationInfo) -> None:
        """Send the remaining metrics, and end any run that the callback started."""
        self._log(info)
        self._end("FINISHED")

    def _begin(self, info: IterationInfo) -> None:
        """Choose the run, and log the parameters that it lacks. A fit that resumes goes on in its own run."""
        client = mlflow.MlflowClient()
        run = client.get_run(self._run_id or (mlflow.active_run() or mlflow.start_run()).info.run_id)
        params = {name: str(value)[:MAX_PARAM_VAL_LENGTH] for name, value in info.params.items()}
        resumes = info.iteration > 1 and params.items() <= run.data.params.items()
        self._is_child = not resumes and any(key.startswith("learn/") for key in run.data.metrics)
        if self._is_child:
            run = client.create_run(run.info.experiment_id, tags={MLFLOW_PARENT_RUN_ID: run.info.run_id})
        self._current = run.info.run_id
        client.log_batch(self._current, params=[Param(*own) for own in params.items() if own[0] not in run.data.params])

    def _log(self, info: IterationInfo) -> None:
        if not self._n_logged:
            self._begin(info)
        now = int(time.time() * 1000)
        metrics = [
            Metric(key, value, now, step)
            for key, curve in _by_key(info.metrics).items()
            for step, value in enumerate(curve[self._n_logged :], self._n_logged)
        ]
        mlflow.MlflowClient().log_batch(self._current, metrics)
        self._n_logged = info.iteration
        self._logged_at = time.monotonic()

    def _end(self, status: str) -> None:
        if self._is_child:
            mlflow.MlflowClient().set_terminated(self._current, status)
        self._n_logged = 0
        self._is_child = False


def _by_key(history: History) -> dict[str, list[float]]:
    """Name the curves as any of MLflow's stores allows. A name that is cut, or is then another's, gets a checksum."""
    found = {}
    for data_set, curves in history.items():
        keys = {name: f"{data_set}/" + re.sub(r"[^\w. -]|[. ]$", "_", name) for name in curves}
        counts = Counter(keys.values())
        for name, key in keys.items():
            if counts[key] > 1 or len(key.encode()) > MAX_ENTITY_KEY_LENGTH:
                ending = f"-{zlib.crc32(name.encode()):08x}"
                key = key.encode()[: MAX_ENTITY_KEY_LENGTH - len(ending)].decode(errors="ignore") + ending
            found[key] = curves[name]
    return found


def save_model(
    model: Estimator,
    path: str | os.PathLike[str],
    *,
    signature: ModelSignature | None = None,
    input_example: Any = None,
    pip_requirements: list[str] | None = None,
    mlflow_model: Model | None = None,
) -> None:
    """Write a fitted estimator to a new folder, in MLflow's format.

    The signature follows from the model. Its columns take what `Predictor` takes, unless an `input_example` or a
    `signature` fixes their types. Its one parameter is `prediction_type`. We are not on PyPI, so to have MLflow build
    an environment, give `pip_requirements` with a path or a git URL for zarrboost.
    """
    folder = Path(path)
    described = mlflow_model or Model()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise OutputExistsError(f"{folder} exists already. Choose a new folder.")
    described.signature = signature or _signature(model, input_example)
    folder.mkdir(parents=True, exist_ok=True)
    model.save_model(folder / _FILE)
    # A bare "zarrboost" would install whatever someone has published under that name.
    requirements = pip_requirements or [f"mlflow-skinny=={mlflow.__version__}", f"numpy=={np.__version__}", "pandas"]
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
    version = ".".join(map(str, sys.version_info[:3]))
    (folder / "python_env.yaml").write_text(
        f"python: {version}\nbuild_dependencies: [pip]\ndependencies: [-r requirements.txt]\n"
    )
    dependencies = [f"python={version}", "pip", {"pip": list(requirements)}]
    conda = {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": dependencies}
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda))
    described.add_flavor(_FLAVOR, zarrboost_version=zarrboost.__version__, data=_FILE)
    mlflow.pyfunc.add_to_model(
        described, loader_module=__name__, data=_FILE, conda_env="conda.yaml", python_env="python_env.yaml"
    )
    described.save(str(folder / "MLmodel"))


def log_model(
    model: Estimator, name: str = "model", *, registered_model_name: str | None = None, **keywords: Any
) -> Any:
    """Save a fitted estimator to the active run, and return MLflow's `ModelInfo`, whose `model_uri` loads it."""
    flavor = sys.modules[__name__]
    return Model.log(None, flavor, name=name, registered_model_name=registered_model_name, model=model, **keywords)


def load_model(model_uri: str | os.PathLike[str]) -> Estimator:
    """Open a model as an estimator. `mlflow.pyfunc.load_model` gives a `Predictor` behind MLflow's interface."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=temporary))
        if not (folder / _FILE).is_file():
            raise InputError(f"{model_uri} is no zarrboost model. Load it with its own flavor.")
        return zarrboost.load_model(folder / _FILE)


def _signature(estimator: Estimator, example: Any) -> ModelSignature:
    """Make a model's signature. Only an example fixes the columns' types.

    That is because MLflow refuses integers for a double, and gaps for an integer.
    """
    model = estimator._require_model()
    link = links.Link(model, None)
    schema = model.schema
    features = [schema.names[at] for at in sorted(schema.numbers + schema.categories)]
    names = features + [name for name in model.roles.get("baseline", ()) if name not in features]
    if example is not None and not (schema.named and isinstance(example, pd.DataFrame)):
        inputs = mlflow.models.infer_signature(example).inputs
    elif schema.named:
        columns = {} if example is None else {str(name): column for name, column in example.items()}
        inputs = Schema([_column(name, columns.get(name), required=name in features) for name in names])
    else:
        inputs = None
    shape = (-1,) if link.labels is None else (-1, len(link.labels))
    result = Schema([TensorSpec(np.dtype(str) if link.dtype == object else link.dtype, shape)])
    # Only a caller who asks for raw scores may leave out a baseline, so they are not the default by their name.
    usual = _USUAL if link.type == links.RAW and "baseline" in model.roles else link.type
    return ModelSignature(inputs, result, ParamSchema([ParamSpec("prediction_type", "string", usual)]))


def _column(name: str, example: pd.Series | None, required: bool) -> ColSpec:
    """Fix the example's type where MLflow has one that leaves the values as they are."""
    if example is not None:
        is_plain = isinstance(example.dtype, np.dtype) and example.dtype.kind in "biufM"
        if is_plain or pd.api.types.infer_dtype(example) == "string":
            [inferred] = mlflow.models.infer_signature(example.to_frame(name)).inputs
            return ColSpec(inferred.type, name, required=required and inferred.required)
    return ColSpec(AnyType(), name, required=required)


class _Served:
    def __init__(self, path: str) -> None:
        self._predictor = zarrboost.Predictor.load(path)

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        asked = (params or {}).get("prediction_type")
        return self._predictor.predict(data, None if asked == _USUAL else asked)


def _load_pyfunc(path: str) -> _Served:
    """Open a saved model for `mlflow.pyfunc.load_model`, which looks this function up by its name."""
    return _Served(path)
