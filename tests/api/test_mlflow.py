"""Against a local store."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import Watcher, estimator, features, table

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
FRAME = table("Logloss", 600, categories=True)
X, Y = features(FRAME), np.array(["no", "yes"])[FRAME["y"]]


def test_a_run_has_the_parameters_the_curves_and_the_model(tmp_path, monkeypatch):
    import mlflow

    from zarrboost.mlflow import MlflowCallback, load_model, log_model

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'runs.db'}")
    with mlflow.start_run() as run:
        model = estimator("Logloss", custom_metric="F1:use_weights=false")
        model.fit(X, Y, eval_set=(X, Y), callbacks=[MlflowCallback()])
        uri = log_model(model).model_uri
    client = mlflow.MlflowClient()
    assert client.get_run(run.info.run_id).data.params["depth"] == "4"
    for key, name in ("validation/Logloss", "Logloss"), ("validation/F1_use_weights_false", "F1:use_weights=false"):
        logged = sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, key))
        assert sorted(set(logged)) == list(enumerate(model.evals_result_["validation"][name]))
    assert_array_equal(load_model(uri).predict_proba(X), model.predict_proba(X))
    served = mlflow.pyfunc.load_model(uri)
    assert served.metadata.get_input_schema().input_names() == list(X)
    assert_array_equal(served.predict(X), model.predict(X))
    assert_array_equal(
        served.predict(X.assign(f4=1), {"prediction_type": "Probability"}), model.predict_proba(X.assign(f4=1))
    )
    with pytest.raises(mlflow.MlflowException, match="f0"):
        served.predict(X.drop(columns="f0"))


def test_a_blend_logs_its_own_curves(tmp_path, monkeypatch):
    import mlflow

    from zarrboost.mlflow import MlflowCallback

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'runs.db'}")
    with mlflow.start_run() as run:
        model = estimator("Logloss", blend=[{"depth": 2}]).fit(X, Y, callbacks=[MlflowCallback()])
    logged = mlflow.MlflowClient().get_metric_history(run.info.run_id, "learn/Logloss")
    assert sorted({(own.step, own.value) for own in logged}) == list(enumerate(model.evals_result_["learn"]["Logloss"]))


def test_a_saved_model_with_typed_or_nameless_inputs(tmp_path):
    import mlflow

    from zarrboost.mlflow import save_model

    for name, rows, example in ("typed", X, FRAME), ("nameless", X.to_numpy()[:, :6].astype(float), None):
        model = estimator().fit(rows, FRAME["y"])
        save_model(model, tmp_path / name, input_example=example)
        assert_array_equal(mlflow.pyfunc.load_model(str(tmp_path / name)).predict(rows), model.predict(rows))
    assert mlflow.models.Model.load(tmp_path / "typed").get_input_schema().input_types()[-1].name == "string"
    with pytest.raises(FileExistsError):
        save_model(model, tmp_path / "typed")


def test_both_environments_have_the_requirements(tmp_path):
    import mlflow
    import yaml

    from zarrboost.mlflow import save_model

    save_model(estimator().fit(X, FRAME["y"]), tmp_path / "model", pip_requirements=["./zarrboost", "numpy>=2"])
    pip, conda = (Path(mlflow.pyfunc.get_model_dependencies(str(tmp_path / "model"), own)) for own in ("pip", "conda"))
    assert yaml.safe_load(conda.read_text())["dependencies"][-1] == {"pip": pip.read_text().split()}


def test_later_fits_get_child_runs_and_any_name_is_logged(tmp_path, monkeypatch):
    import mlflow

    from zarrboost.mlflow import MlflowCallback
    from zarrboost.train.monitoring.monitor import IterationInfo

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'runs.db'}")
    callback, client = MlflowCallback(), mlflow.MlflowClient()
    names = ["a=b", "a:b", "é" * 300, "é" * 301, "../up", "ends."]
    with mlflow.start_run() as run:
        mlflow.log_param("learning_rate", "the user's")
        with pytest.raises(KeyboardInterrupt):
            estimator("Logloss", depth=1).fit(X, Y, callbacks=[callback, Watcher(2)])
        models = [estimator("Logloss", depth=depth).fit(X, Y, callbacks=[callback]) for depth in (2, 3)]
        curves = {name: [float(number)] for number, name in enumerate(names)}
        callback.after_fit(IterationInfo(1, {"learn": curves}, {"depth": 4, "feature_weights": [0.5] * 5000}))
    assert client.get_run(run.info.run_id).data.params.items() >= {("depth", "1"), ("learning_rate", "the user's")}
    children = client.search_runs([run.info.experiment_id], f"tags.`mlflow.parentRunId` = '{run.info.run_id}'")
    *of_models, of_names = sorted(children, key=lambda child: child.data.params["depth"])
    assert {child.info.status for child in children} == {"FINISHED"}
    for child, model in zip(of_models, models, strict=True):
        logged = client.get_metric_history(child.info.run_id, "learn/Logloss")
        assert [metric.value for metric in sorted(logged, key=lambda metric: metric.step)] == (
            model.evals_result_["learn"]["Logloss"]
        )
    assert sorted(of_names.data.metrics.values()) == list(range(len(names)))
