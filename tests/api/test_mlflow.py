"""Against a local store."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import estimator, features, table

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
