"""Configs, reports, summaries, and the commands around a fit."""

import json
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, table
from zarrboost.cli.main import cli, main
from zarrboost.cli.report import Extras, report_output, write_report
from zarrboost.store.location import Location

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = table("Logloss", categories=True).rename(columns={"f0": HOSTILE})
    frame.assign(y=frame["y"].where(frame.index % 100 > 0)).to_csv("gaps.csv", index=False)
    frame.to_parquet("rows.parquet")

    def run(line, *more, status=0):
        with pytest.raises(SystemExit, match=f"^{status}$"):
            main([*line.split(), *more, "--json"])
        printed = capsys.readouterr()
        return json.loads(printed.out) if status in (0, 3) else printed.err

    run.frame = frame
    return run


FIT = "fit rows.parquet --label y --weight w --iterations 8 --depth 3 --learning-rate 0.3"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag), self.attributes.update(dict(attributes))

    def handle_data(self, text):
        self.texts.append(text)


def test_a_fit_from_a_config_with_a_report(run, tmp_path):
    (tmp_path / "job.toml").write_text(
        'data = ["gaps.csv"]\nlabel = "y"\nweight = "w"\nmissing_label = "drop"\nfilter = ["f3>-1"]\n'
        '[fit]\nmodel = "job.zbm"\niterations = 50\ndepth = 2\nhas_time = true\ncustom_metric = ["AUC", "F1"]\n'
        "class_weights = [1, 2]\nmonotone_constraints = {f2 = 1}\n"
        'ignored_features = ["f5", "c"]\neval_set = "rows.parquet"\n'
        '[eval]\nmetrics = "AUC"\n'
    )
    summary = run("fit --config job.toml --iterations 5 --report run.html")
    passing = run.frame[run.frame["f3"] > -1]
    kept = passing[passing.index % 100 > 0]
    dropped = {
        "filters": 3000 - len(passing),
        "missing_label": len(passing) - len(kept),
        "zero_weight": (kept["w"] == 0).sum(),
    }
    assert (summary["rows"], summary["dropped_rows"], summary["warnings"]) == (len(kept), dropped, [])
    assert summary["metrics"] == summary["scores"]["validation"] and 10**8 < summary["peak_memory_bytes"] < 10**11
    assert summary["seconds"].keys() == {"survey", "load", "train", "write", "report", "total"}
    model = zb.load_model("job.zbm")
    assert (model.iterations, model.depth, model.has_time, model.class_weights) == (5, 2, True, [1, 2])
    assert (model.monotone_constraints, model._model.schema.ignored) == ({"f2": 1}, {5, 8})
    page = Page(tmp_path / "run.html")
    assert {"Learning curves", "Importances", "Actual against expected, on the eval set", "Timings", HOSTILE} <= set(
        page.texts
    )
    assert page.tags.count("svg") == 4 and "script" not in page.tags and not page.attributes & {"src", "href"}
    assert run("eval job.zbm --config job.toml")["metrics"].keys() == {"AUC"}
    assert "--overwrite" in run("eval job.zbm --config job.toml --report run.html", status=2)


@pytest.mark.filterwarnings("error")
def test_names_in_a_reports_pictures_stay_text(tmp_path):
    names = ["from $5 to $9", r"\$x_1^2$", "価格", "आय", "_hidden", "a & <b>", "</svg>" + HOSTILE]
    extras = Extras(importances=dict.fromkeys(names, 1.0), history={"learn": {"$cost$": [np.inf, 2.0, np.nan]}})
    output = report_output(Location.of(tmp_path / "run.html"), overwrite=False)
    with matplotlib.rc_context({"text.usetex": True}):
        write_report(output, "fit", {"warnings": [], "seconds": {"total": 0.0}}, extras)
    page = Page(tmp_path / "run.html")
    assert {*names, "$cost$"} <= set(page.texts) and "script" not in page.tags


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("iteration = 3", "'iteration'.*Did you mean 'iterations'"),
        ("depth = ", "TOML"),
        ("depth = 2.5", "depth must be"),
        ("[eval]\nmetric = 1", "'metrics'"),
    ],
)
def test_configs_that_are_refused(text, message, run, tmp_path):
    (tmp_path / "job.toml").write_text(text)
    assert (
        pd.Series(run("fit rows.parquet --label y --model m.zbm --config job.toml", status=2))
        .str.contains(message)
        .all()
    )
    assert all("config" in [own.name for own in command.params] for command in cli.commands.values())


def test_new_values_are_counted_or_refused(run, tmp_path):
    run(f"{FIT} --model m.zbm --threshold 0.7")
    changed = run.frame.copy()
    changed.loc[:6, "a"], changed.loc[10:12, HOSTILE], changed.loc[:99, "f1"] = "new", np.nan, np.nan
    changed.to_csv("new.csv", index=False)
    summary = run("predict m.zbm new.csv --output out.csv")
    assert (summary["unseen_levels"], summary["new_gaps"]) == ({"a": 7}, {HOSTILE: 3})
    shares = zb.load_model("m.zbm").predict_proba(changed)[:, 1]
    assert_array_equal(pd.read_csv("out.csv")["prediction"], shares > 0.7)
    assert "never was in training, in row 10" in run("predict m.zbm new.csv --output strict.csv --strict", status=2)
    assert "level 'new'" in run("predict m.zbm new.csv --output strict.csv --strict --filter a==new", status=2)
    assert run("predict m.zbm rows.parquet --output strict.csv --strict --threshold 0.2")["new_gaps"] == {}
    assert_array_equal(pd.read_csv("strict.csv")["prediction"][100:], shares[100:] > 0.2)
    changed.assign(f4=changed["f4"] + 2, **{HOSTILE: changed[HOSTILE] + 2}).to_parquet("moved.parquet")
    run("leaf-stats m.zbm moved.parquet --drift --output drift.csv --report drift.html")
    assert {"Features that moved", HOSTILE} <= set(Page(tmp_path / "drift.html").texts)


def test_eval_compares_with_another_model(run):
    run(f"{FIT} --model old.zbm"), run(f"{FIT.replace('iterations 8', 'iterations 2')} --model new.zbm")
    line = "eval new.zbm rows.parquet --label y --weight w --compare old.zbm"
    summary = run(line, status=3)
    gap = summary["Logloss"] - summary["compared"]["metrics"]["Logloss"]
    assert summary["compared"]["worse_by"] == gap > 0 and summary["rows"] == 3000
    (
        run(f"{line} --margin {gap * 1.01}"),
        run(f"{line} --margin 90%"),
        run(f"{line} --margin 1% --metrics AUC", status=3),
    )
    run("eval old.zbm rows.parquet --label y --weight w --compare new.zbm --metrics AUC")


def test_cv_search_and_convert(run, tmp_path):
    summary = run(
        FIT.replace("fit", "cv")
        + " --folds c --output oof.parquet --keep a --prediction-type RawFormulaVal --report cv.html"
    )
    model, pool = estimator("Logloss", depth=3), zb.Pool(run.frame, "y", weight="w")
    assert_array_equal(
        pd.read_parquet("oof.parquet")["prediction"],
        zb.cross_val_predict(model, pool, folds="c", prediction_type="RawFormulaVal"),
    )
    assert summary["metrics"]["Logloss"] == pytest.approx(
        np.mean([summary["folds"][f"fold {level!r}"]["Logloss"] for level in "xy"])
    )
    (tmp_path / "job.toml").write_text("[grid]\neta = [0.001, 0.3]\n")
    summary = run(
        FIT.replace("fit", "search") + " --config job.toml --model best.zbm --output tried.csv --report search.html"
    )
    assert (
        summary["best"] == {"eta": 0.3}
        and summary["rows"] == 3000
        and pd.read_csv("tried.csv")["eta"].tolist() == [0.3, 0.001]
    )
    assert summary["loss_function"] == "Logloss"
    assert run("convert best.zbm best.cbm")["format"] == "cbm"
    assert_array_equal(zb.load_model("best.cbm").predict_proba(run.frame), model.fit(pool).predict_proba(run.frame))
    assert "--data" in run("convert best.zbm best.onnx", status=2)
    assert run("convert best.zbm best.onnx --data rows.parquet")["trees"] == 8
    assert "best.zbm" in run("convert best.zbm best.zbm --overwrite", status=2)
