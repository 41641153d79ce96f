"""The commands, as a scheduled job would call them."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import zarrboost as zb
from grids import grid, stored
from support import fitted, raw, table
from zarrboost.cli.main import main
from zarrboost.train import caching

SHORT = ["--iterations", 8, "--learning-rate", 0.3, "--depth", 4]


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        signal.signal(signal.SIGTERM, handler)
        out, error = capsys.readouterr()
        assert stopped.value.code == status, error
        return json.loads(out) if "--json" in arguments else out + error

    return run


def test_from_table_to_predictions(run, tmp_path):
    frame = table("Logloss", categories=True).assign(id=np.arange(3000))
    data, pool, model = tmp_path / "rows.csv", tmp_path / "pool.zarr", tmp_path / "model.zbm"
    frame.to_csv(data, index=False)
    assert (
        run("quantize", data, pool, "--label", "y", "--weight", "w", "--ignored-features", "id", "--json")["rows"]
        == 3000
    )
    assert "Logloss" in run("fit", pool, "--model", model, *SHORT)
    expected = fitted("Logloss", frame.drop(columns="id"))

    readers = {
        "parquet": pd.read_parquet,
        "zarr": lambda path: {name: array[:] for name, array in zarr.open(path).arrays()},
    }
    for suffix in "parquet", "csv", "zarr":
        output = tmp_path / f"out.{suffix}"
        command = "predict", model, data, "--output", output, "--prediction-type", "Probability", "--keep", "id"
        run(*command)
        assert "--overwrite" in run(*command, status=2)
        run(*command, "--overwrite")
        written = readers.get(suffix, lambda path: pd.read_csv(path, float_precision="round_trip"))(output)
        assert_array_equal(written["id"], frame["id"])
        assert_array_equal(written["probability_1"], expected.predict_proba(frame)[:, 1])

    run("leaf-stats", model, data, "--weight", "w", "--output", tmp_path / "leaves.csv")
    leaves = pd.read_csv(tmp_path / "leaves.csv", float_precision="round_trip")
    assert list(leaves) == ["tree", "leaf", "weight"]
    assert_array_equal(leaves["weight"], expected.leaf_statistics(frame, sample_weight="w"))
    assert [run("info", path, "--json")["kind"] for path in (model, pool, data)] == ["model", "pool", "table"]


@pytest.mark.parametrize(
    ("labels", "loss"),
    [([3, 5], "Logloss"), (["a", "b"], "Logloss"), (["a", "b", "c"], "MultiClass"), ([1, 2, 3], "RMSE")],
)
def test_the_loss_follows_the_label(labels, loss, run, tmp_path):
    table().assign(y=np.resize(labels, 3000)).to_parquet(tmp_path / "rows.parquet")
    assert f"The loss is {loss}" in run(
        "fit", tmp_path / "rows.parquet", "--label", "y", "--model", tmp_path / "m.zbm", *SHORT
    )


def test_workers_filters_and_eval_sets(run, tmp_path):
    frame, data = table(), tmp_path / "rows.parquet"
    frame.to_parquet(data)
    flags = "--label", "y", "--weight", "w", "--filter", "f0 >= -1", "--eval-set", data, "--use-best-model", "false"
    summary = run("fit", data, "--model", tmp_path / "m.zbm", "--workers", 2, "--json", *flags, *SHORT)
    assert list(summary["scores"]) == ["learn", "validation"]
    assert_array_equal(
        raw(zb.load_model(tmp_path / "m.zbm"), frame), raw(fitted("RMSE", frame[frame["f0"] >= -1]), frame)
    )


def test_bad_input_gives_status_2_and_writes_nothing(run, tmp_path):
    data, model = tmp_path / "rows.csv", tmp_path / "m.zbm"
    table().to_csv(data, index=False)
    fitted("RMSE", table()).save_model(model)
    new = "--model", tmp_path / "new.zbm"
    for arguments, message in [
        (("fit", data, *new), "no label"),
        (("fit", data, *new, "--label", "z"), "no column 'z'"),
        (("fit", data, *new, "--label", "y", "--depth", "99"), "depth must be"),
        (("fit", data, *new, "--label", "y", "--depth", "deep"), "not a number"),
        (("fit", data, *new, "--nonsense"), "--nonsense"),
        (("fit", data, "--label", "y", "--model", model), "already exists"),
        (("predict", model, data, "--output", data, "--overwrite"), "lies on the input"),
        (("predict", model, data, "--output", tmp_path / "out.xlsx"), "End it in"),
        (("predict", data, data, "--output", tmp_path / "out.csv"), "not a model"),
        (("predict", model, data, "--output", tmp_path / "out.csv", "--keep", "id"), "no column 'id'"),
        (("info", tmp_path / "nothing"), "no file or folder"),
    ]:
        assert message in run(*arguments, status=2)
    assert sorted(tmp_path.iterdir()) == [model, data]


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "zarrboost", "fit", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "--l2-leaf-reg" in done.stdout and "numpy" not in done.stderr


def test_eval_explain_drift_and_continuing(run, tmp_path):
    frame, data, shifted, model = table("Logloss"), tmp_path / "a.parquet", tmp_path / "b.parquet", tmp_path / "m.zbm"
    frame.to_parquet(data)
    frame.assign(f0=frame["f0"] + 2).to_parquet(shifted)
    expected = fitted("Logloss", frame)
    expected.save_model(model)
    scores = run("eval", model, data, "--label", "y", "--weight", "w", "--metrics", "AUC,Logloss", "--json")
    for name, curve in expected.eval_metrics(zb.Pool(frame, "y", weight="w"), ["AUC", "Logloss"]).items():
        assert scores[name] == scores["metrics"][name] == pytest.approx(curve[-1])
    assert run("explain", model, "--json")["importances"] == dict(
        zip(expected.feature_names_, expected.feature_importances_)
    )
    run("explain", model, data, "--type", "ShapValues", "--output", tmp_path / "shap.parquet", "--keep", "w")
    written = pd.read_parquet(tmp_path / "shap.parquet").drop(columns="w")
    assert_array_equal(written, expected.get_feature_importance(frame, "ShapValues"))
    assert " x " in run("explain", model, "--type", "Interaction", "--output", tmp_path / "pairs.csv")
    drift = "--drift", "--fail-above", 0.1, "--output", tmp_path / "drift.csv", "--overwrite"
    assert run("leaf-stats", model, data, *drift, "--json")["score"] < 0.01
    run("leaf-stats", model, shifted, *drift, status=3)
    assert list(run("leaf-stats", model, shifted, "--drift", "--json")["features"]) == ["f0"]
    assert "Give --output" in run("leaf-stats", model, shifted, status=2)
    assert pd.read_csv(tmp_path / "drift.csv")["feature"].tolist() == ["f0"]
    more = run("fit", data, "--label", "y", "--init-model", model, "--model", tmp_path / "more.json", "--json", *SHORT)
    assert more["trees"] == 16 == zb.load_model(tmp_path / "more.json").tree_count_


def test_a_grid_is_written_as_a_grid(run, tmp_path):
    data, model, output = stored(tmp_path), tmp_path / "m.zbm", tmp_path / "out.zarr"
    run("fit", data, "--label", "y", "--missing-label", "drop", "--features", "wind,lat", "--model", model, *SHORT)
    expected = zb.load_model(model)
    run("predict", model, data, "--output", output)
    assert xr.open_zarr(output, consolidated=False)["prediction"].equals(expected.predict(grid()))
    run("explain", model, data, "--type", "ShapValues", "--output", output, "--overwrite")
    written = xr.open_zarr(output, consolidated=False)[["wind", "shap_lat", "expected_value"]].to_dataarray("feature")
    assert_array_equal(written.transpose(..., "feature"), expected.get_feature_importance(grid(), "ShapValues"))
    run("predict", model, data, "--output", tmp_path / "out.csv", "--keep", "time,lat,lon")
    assert pd.read_csv(tmp_path / "out.csv").shape == (7 * 12 * 15, 4)


def test_the_loss_is_told_before_the_rows_are_loaded(run, tmp_path, monkeypatch):
    table("Logloss").to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr(caching, "make_loads", lambda *arguments, **keywords: sys.exit(7))
    arguments = "fit", tmp_path / "rows.parquet", "--label", "y", "--model", tmp_path / "m.zbm"
    assert "The loss is Logloss" in run(*arguments, status=7)


def test_info_shows_how_a_file_is_read_and_flags_change_it(run, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_bytes("Sales\r\nshop;price\r\nCafé;1.234\r\n".encode("utf-16"))
    found = run("info", path, "--json")
    assert "'price'" in found["problem"] and "--decimal" in found["problem"]
    found = run("info", path, "--decimal", ",", "--json")
    assert found["first_rows"] == {"shop": ["Café"], "price": ["1234"]}
    expected = {"encoding": "utf-16", "delimiter": ";", "skip_rows": 1, "header": True, "decimal": ","}
    assert found["csv"][str(path)].items() >= expected.items()
    assert "delimiter: '\\t'" in run("info", path, "--delimiter", "tab", "--skip-rows", 0, "--header", "false")


def test_text_in_a_csv_output_is_no_formula(run, tmp_path):
    texts = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", "-1.5e3", "+", "a=b"]
    frame = table(n_rows=80).rename(columns={"f0": "=f0"}).assign(id=texts * 10)
    frame.to_parquet(data := tmp_path / "rows.parquet")
    fitted("RMSE", frame.drop(columns="id")).save_model(model := tmp_path / "m.zbm")
    run("predict", model, data, "--keep", "id,=f0", "--output", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype={"'=f0": np.float32})
    assert written["id"][:8].tolist() == ["'" + text for text in texts[:5]] + texts[5:]
    assert_array_equal(written["'=f0"], frame["=f0"])
    run("explain", model, "--output", tmp_path / "importances.csv")
    assert "'=f0" in pd.read_csv(tmp_path / "importances.csv")["feature"].tolist()


def test_repeated_lists_add_up_and_other_flags_must_agree(run, tmp_path):
    table().to_parquet(data := tmp_path / "rows.parquet")
    fit = "fit", data, "--model", tmp_path / "m.zbm", "--label", "y", "--weight", "w", "--overwrite", "--json", *SHORT
    lists = [
        "--ignored-features=f1",
        "--ignored-features=f2,f3",
        "--custom-metric=MAE",
        "--custom-metric=R2",
        "--depth=4",
    ]
    assert not run(*fit, *lists, "--monotone-constraints", "f0:1", "--monotone-constraints", "f4:-1")["warnings"]
    found = run("info", tmp_path / "m.zbm", "--json")
    assert [name for name, use in found["features"].items() if use == "ignored"] == ["f1", "f2", "f3"]
    assert found["parameters"]["monotone_constraints"] == {"f0": 1, "f4": -1} and found["roles"] == {"weight": ["w"]}
    assert list(found["scores"]["learn"]) == ["RMSE", "MAE", "R2"]
    assert "--iterations is given 2 times" in run("fit", data, *SHORT, "--iterations", 3, status=2)


def test_warnings_are_in_the_summary_and_an_undefined_metric_is_null(run, tmp_path):
    frame, data, model = table("Logloss"), tmp_path / "rows.parquet", tmp_path / "m.zbm"
    frame[frame["y"] == 0].to_parquet(data)
    fitted("Logloss", frame).save_model(model)
    evaluate = "eval", model, data, "--label", "y", "--metrics", "AUC", "--metrics", "Logloss"
    summary = run(*evaluate, "--json")
    assert summary["AUC"] is None and summary["Logloss"] > 0 and len(summary["warnings"]) == 1
    assert run(*evaluate).count("AUC is undefined") == 2  # as it is found, and in the summary


def test_commands_find_the_baseline_and_the_weights(run, tmp_path):
    frame, model, out = table(n_rows=300).assign(offset=5.0), tmp_path / "m.zbm", tmp_path / "out.parquet"
    frame.to_parquet(data := tmp_path / "rows.parquet")
    frame.drop(columns="offset").to_parquet(bare := tmp_path / "bare.parquet")
    run("fit", data, "--label", "y", "--weight", "w", "--baseline", "offset", "--model", model, *SHORT)

    def predicted(*arguments):
        run("predict", model, *arguments, "--output", out, "--overwrite")
        return pd.read_parquet(out)["prediction"]

    assert_array_equal(predicted(data), predicted(data, "--no-baseline") + 5)
    assert_array_equal(predicted(data), predicted(bare, "--prediction-type", "RawFormulaVal") + 5)
    assert "baseline 'offset'" in run("predict", model, bare, "--output", out, "--overwrite", status=2)
    evaluate, squares = ("eval", model, data, "--label", "y", "--json"), (predicted(data) - frame["y"]) ** 2
    assert run(*evaluate)["RMSE"] == pytest.approx(np.average(squares, weights=frame["w"]) ** 0.5)
    assert run(*evaluate, "--no-weights")["RMSE"] == pytest.approx(squares.mean() ** 0.5)
    assert "exclude each other" in run(*evaluate[:-1], "--no-weights", "--weight", "w", status=2)


@pytest.mark.parametrize(("name", "policy"), [("model.zbm", "Lossguide"), ("model.cbm", None)])
def test_a_large_table_gets_the_trees_that_the_models_format_holds(name, policy, run, tmp_path, monkeypatch):
    monkeypatch.setattr("zarrboost.jobs.defaults.LARGE_ROWS", 1000)
    table(categories=True).to_parquet(data := tmp_path / "table.parquet")
    summary = run("fit", data, "--label", "y", "--model", tmp_path / name, "--iterations", 3, "--json")
    assert summary.get("growth", {}).get("grow_policy") == policy
    assert all(tree.symmetric for tree in zb.load_model(tmp_path / name)._model.trees) == (policy is None)
