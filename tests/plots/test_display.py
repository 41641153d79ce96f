"""Summaries and progress, in a terminal, a log and a notebook."""

import io
import re
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import nbformat
import pytest
from nbclient import NotebookClient

import zarrboost as zb
from support import estimator, fitted, table
from zarrboost.train.monitoring import progress

NAME, LABEL = "<script>alert('$a$')</script>", '<img src="x">&amp;'


def test_names_and_values_stay_text(tmp_path):
    frame = table("Logloss").rename(columns={"f0": NAME, "f1": "red\x1b[31m\nline"})
    frame["y"] = frame["y"].map({0: LABEL, 1: "plain"})
    pool = zb.quantize(frame, tmp_path / "<b>.zarr", label="y", weight="w")
    model = estimator("Logloss").fit(pool)
    drift = model.leaf_drift(frame.assign(**{NAME: frame[NAME] + 1}))
    for thing, text, facts in [
        (pool, str(pool.summary()), ["3,000", LABEL, "<b>.zarr", "254 borders", r"red\x1b[31m\nline"]),
        (model, str(model.summary()), ["8 of depth 4", LABEL, f"{model.feature_importances_[0]:.1f}%"]),
        (drift, str(drift), [f"{drift.score:.3f}", f"{drift.features[NAME]:.1%}"]),
    ]:
        page = ElementTree.fromstring(thing._repr_html_())
        assert {node.tag for node in page.iter()} == {"div", "strong", "table", "thead", "tbody", "tr", "th", "td"}
        for shown in text, "".join(page.itertext()):
            assert [fact for fact in [NAME, *facts] if fact not in shown] == []


def test_a_wide_model_has_a_short_summary():
    frame = table()
    model = fitted("RMSE", frame.assign(**{f"more{at}": frame["f3"] for at in range(50)}))
    assert str(model.summary()).endswith("and 36 more")


def test_an_unfitted_model_shows_its_parameters():
    assert "iterations=8" in estimator()._repr_mimebundle_()["text/html"]


def test_a_log_gets_a_line_now_and_then_with_the_pace_since_the_first_tree(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now = 0
    shown = progress.Progress(100, None)
    for n_trees in range(51, 60):  # resumed, after a minute's start
        now = 60 + 2 * (n_trees - 51)
        shown.update(n_trees, "RMSE", {"learn": 0.5})
    shown.close()
    assert capsys.readouterr().err.splitlines() == [
        "Tree 51/100: RMSE learn 0.5 [01:00 spent]",
        "Tree 57/100: RMSE learn 0.5 [01:12 spent, 01:26 left]",
        "Tree 59/100: RMSE learn 0.5 [01:16 spent, 01:22 left]",
    ]


def test_a_terminal_gets_one_bar_that_fits_80_columns(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    frame = table("Logloss")
    model = estimator("Logloss", verbose=None).fit(frame, "y", eval_set=frame)
    _, first, *_, last = sys.stderr.getvalue().split("\r")
    assert sys.stderr.getvalue().count("\n") == 1 and " left, Logloss learn" in first
    assert last.startswith("8/8") and f"validation {model.best_score_['validation']['Logloss']:.6g}" in last
    assert len(re.sub(r"\|.*\|", "||", last.replace("8/8", "1000/1000")).rstrip()) < 72


@pytest.fixture(scope="module")
def outputs():
    cells = [
        "import numpy, zarrboost as zb\nX = numpy.arange(200.0)[:, None]\nmodel = zb.ZarrBoostRegressor(iterations=20)",
        "model.fit(X, 2 * X[:, 0], plot=True)",
        "model.plot_tree(0)",
        "model.plot_tree(0)\nmodel.plot_feature_importance();",
    ]
    notebook, kinds = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), []

    class Recording(NotebookClient):
        def process_message(self, message, *arguments):
            kinds.append(message["msg_type"])
            return super().process_message(message, *arguments)

    return [cell.outputs for cell in Recording(notebook, timeout=400).execute().cells[1:]], kinds


def test_a_notebook_gets_a_bar_a_live_picture_and_a_summary(outputs):
    (of_fit, *_), kinds = outputs
    streams = [output for output in of_fit if output.output_type == "stream"]
    assert {output.name for output in streams} == {"stdout"} and "20/20" in "".join(output.text for output in streams)
    [picture, summary] = [output.data for output in of_fit if "data" in output]
    assert "image/png" in picture and "update_display_data" in kinds
    assert "20 of depth 6" in summary["text/html"]


def test_a_notebook_shows_each_picture_once(outputs):
    assert [["image/png" in output.data for output in cell] for cell in outputs[0][1:]] == [[True], [True, True]]
