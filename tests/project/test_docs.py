"""The manual's examples, the notebooks, the demo and the benchmarks all run."""

import inspect
import io
import json
import os
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import zarrboost as zb
from generated import MAKERS
from support import REAL_TABLES, ROOT, real_table, slow
from zarrboost.cli.main import main


def examples(page, language):
    return "\n".join(re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def run_examples(page):
    names = {"__name__": "__main__"}
    exec(examples(page, "python"), names)
    return names


@pytest.mark.parametrize("page", ["catboost", "data", "explaining", "training", "zarr-and-dask"])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    assert run_examples(f"docs/{page}.md")["model"].is_fitted()


def test_the_readme_trains_on_a_cluster(tmp_path):
    script = examples("README.md", "python")
    assert "2001-12-31" in script
    (tmp_path / "first.py").write_text(script.replace("2001-12-31", "2000-01-03"))  # two days in place of two years
    subprocess.run([sys.executable, "first.py"], cwd=tmp_path, check=True)
    scores = pd.read_parquet(tmp_path / "scores")
    assert len(scores) == 2 * 24 * 60 * 60 and scores["probability_True"].std() > 0.2


@pytest.mark.slow
def test_running_on_a_cluster(tmp_path):
    (tmp_path / "job.py").write_text(examples("docs/clusters.md", "python"))
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, check=True)
    assert sorted(pd.read_parquet(tmp_path / "scores")["id"]) == list(range(20_000))


def run_commands(page):
    for command in re.findall(r"^zarrboost (.*)", examples(page, "sh"), re.MULTILINE):
        with pytest.raises(SystemExit, match="^0$"):
            main(shlex.split(command))


def test_the_quick_starts_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("docs/quickstart.md")
    run_commands("docs/quickstart.md")
    assert len(pd.read_csv("scores.csv")) == len(pd.read_parquet("held-out.parquet"))


def test_validating_and_tuning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/validation.md")
    assert {trial.state.name for trial in names["study"].trials} == {"COMPLETE", "PRUNED"}
    assert 0.7 < names["scale"] < 1.3
    run_commands("docs/validation.md")
    assert pd.read_csv("out-of-fold.csv")["id"].tolist() == pd.read_parquet("out-of-fold")["id"].tolist()


def test_the_nightly_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    run_examples("docs/scheduling.md")
    Path("job.toml").write_text(examples("docs/scheduling.md", "toml"))
    for _ in "two", "nights":
        subprocess.run(["bash", "-c", examples("docs/scheduling.md", "bash")], check=True)
    assert json.loads(Path("run.json").read_text())["rows"] == 3000 and zb.load_model("churn.zbm").is_fitted()


def test_serving(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    names = run_examples("docs/serving.md")

    def post(body):
        statuses, request = [], {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": len(body)}
        [answer] = names["app"](request, lambda status, headers: statuses.append(status))
        return statuses[0][:3], *json.loads(answer).values()

    assert post(b'{"age": 41, "plan": "basic"}') == ("200", pytest.approx(names["probabilities"][0, 1]))
    _, (young, old) = post(b'[[20, "basic"], [70, "pro"]]')
    assert young > 0.4 > 0.2 > old
    for body, cause in (b'{"age": null, "plan": "pro"}', "'age'"), (b'[41, "new"]', "'plan'"), (b"{", "Expecting"):
        status, message = post(body)
        assert status == "400" and cause in message
    assert names["chances"].shape == (4000, 2)


def test_links_from_outside_the_site_lead_somewhere():
    """`make docs` checks the links within it."""
    links = [link for page in ROOT.glob("*.md") for link in re.findall(r"\]\(([^):]+)\)", page.read_text())]
    assert links
    for path, _, anchor in (link.partition("#") for link in links):
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (ROOT / path).read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], f"{path}#{anchor}"


def test_every_public_name_is_in_the_reference_and_has_a_docstring():
    listed = re.findall(r"(?m)^   ~?([\w.]+)$", (ROOT / "docs/api.rst").read_text())
    public = [name for name in zb.__all__ if name != "__version__"]
    for module in zb.mlflow, zb.utils:
        own = [name for name, item in vars(module).items() if getattr(item, "__module__", None) == module.__name__]
        public += [f"{module.__name__.removeprefix('zarrboost.')}.{name}" for name in own if not name.startswith("_")]
    assert set(public) <= set(listed)
    items = {name: pkgutil.resolve_name(f"zarrboost.{name}") for name in listed}
    for name, kind in list(items.items()):
        if inspect.isclass(kind):
            members = inspect.getmembers(kind, lambda item: inspect.isfunction(item) or isinstance(item, property))
            items |= {f"{name}.{own}": member for own, member in members if not own.startswith("_")}
    assert [name for name, item in items.items() if not item.__doc__] == []


def test_each_benchmark_gives_a_figure():
    scripts = {path.name for path in (ROOT / "benchmarks").glob("*.py") if "__main__" in path.read_text()}
    named = set(re.findall(r"(?m)^python benchmarks/(\S+)", (ROOT / "docs/performance.md").read_text()))
    assert scripts - named == {"gpu.py"} and named <= scripts


def test_the_nightly_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, days = np.random.default_rng(0), pd.date_range("2026-11-01", periods=32).strftime("%Y-%m-%d")
    events = pd.DataFrame({"day": np.repeat(days, 300), "id": range(9600), "price": rng.random(9600)})
    events = events.assign(shop=rng.choice(list("abcde"), 9600), bought=events["price"] < rng.random(9600))
    events.loc[events["day"] == days[31], "price"] += 0.5
    events.to_parquet(tmp_path / "events", partition_cols=["day"])
    nightly = run_examples("docs/scheduling.md")["nightly"]
    assert nightly(tmp_path, days[30]) < 0.1
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "pools").iterdir()}
    assert nightly(tmp_path, days[31]) > 0.1
    assert [path.name for path in (tmp_path / "pools").iterdir() if written.get(path) != path.stat().st_mtime_ns] == [
        f"{days[30]}.zarr"
    ]
    assert pd.read_parquet(tmp_path / "scores" / days[31])["id"].tolist() == list(range(9300, 9600))


@pytest.mark.parametrize("path", MAKERS, ids=lambda path: path.name)
def test_what_is_made_from_the_table_of_parameters_is_current(path):
    assert path.read_text("utf-8") == MAKERS[path](), f"{path.name} is stale. Run `python tests/generated.py`."


@pytest.mark.parametrize(
    "path",
    [path if path.stem == "first-model" else slow(path) for path in sorted((ROOT / "notebooks").glob("*.ipynb"))],
    ids=lambda path: path.stem,
)
def test_notebooks(path, monkeypatch):
    if path.stem == "pricing":
        real_table("fremtpl")
        monkeypatch.setenv("POLICIES", str(REAL_TABLES / "fremtpl.train.parquet"))
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    outputs = [
        shown for cell in NotebookClient(notebook, timeout=400).execute().cells for shown in cell.get("outputs", ())
    ]
    assert any("image/png" in output.get("data", ()) for output in outputs)


def test_the_demo():
    error, constant_error = runpy.run_path(ROOT / "pipeline/demo.py")["main"](iterations=30)
    assert error < constant_error / 2


def benchmark(arguments):
    script, *flags = arguments.split()
    return subprocess.check_output([sys.executable, ROOT / "benchmarks" / script, *flags], text=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "n_rows"),
    [
        ("train.py --scale 0.005", 4),
        ("tall.py --files 2 --file-rows 5000 --leaves 0 --ways memory limited xgboost --apply", 3),
        ("cluster.py peers --scale 0.2", 3),
    ],
)
def test_every_library_in_a_tiny_benchmark_learns(arguments, n_rows):
    header, *rows = benchmark(f"{arguments} --trees 10 --repeats 1").splitlines()[-1 - n_rows :]
    assert header.split()[-3:] == ["held-out", "all", "runs"]
    losses, seconds = np.array([row.split()[-2:] for row in rows], float).T
    assert ((losses > 0.5) & (losses < 0.67) & (seconds > 0)).all()  # a constant's logloss is 0.69


@pytest.mark.slow
def test_the_benchmark_of_defaults_compares_with_catboost():
    real_table("california")
    printed = benchmark(f"defaults.py california --rows 500 --contestants plain catboost --data {REAL_TABLES}")
    assert 0.9 < float(re.findall(r"plain / catboost: ([\d.]+)", printed)[0]) < 1.1


@pytest.mark.slow
def test_the_benchmark_with_no_settings_has_each_contestant():
    printed = benchmark("no_settings.py generated --rows 2000")
    losses = [float(loss) for loss in re.findall(r"(?m)^(?:LightGBM|no settings|depth=6) +([\d.]+)", printed)]
    assert len(losses) == 3 and losses[1] == losses[2] < 0.69  # since so small a table gets symmetric trees


def test_the_memory_benchmark_finds_a_peak():
    [peak] = re.findall(r"peak +(\d+) MB", benchmark("memory.py --rows 3000 --trees 2"))
    assert 150 < int(peak) < 600


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "pattern", "count"),
    [
        ("apply.py --rows 3000 --shap-rows 100 --trees 5 --repeats 1", r"(?m)^(?:zarrboost|catboost) +([\d.e-]+) ", 2),
        (
            "apply_leaves.py --rows 3000 --trees 5 --repeats 1",
            r"(?m)^(?:zarrboost|lightgbm) +([\d.e-]+) ",
            2,
        ),
        ("serving.py --trees 5 --repeats 1", r"(?m)^(?:zarrboost|catboost) +([\d.e-]+) ", 8),
        ("validation.py folds --rows 3000 --trees 5 --repeats 1", r"(?m)^(?:one|five) [a-z ]+([\d.]+) ", 3),
        ("validation.py search --rows 3000 --trees 5 --repeats 1", r"(?m)^\S+(?: halving)? +([\d.]+) ", 4),
        ("ranking.py --rows 12000", r"(?m)^(?:LightGBM|no settings|31 leaves at 0.1) +([\d.]+) ", 3),
        ("limits.py --chunks 1", r"([\d.]+) ns a row", 9),
    ],
)
def test_the_other_benchmarks_time_each_item(arguments, pattern, count):
    times = [float(time) for time in re.findall(pattern, benchmark(arguments))]
    assert len(times) == count and min(times) > 0


@pytest.mark.slow
def test_the_time_to_a_loss_is_reported_and_drawn(tmp_path):
    printed = benchmark(
        f"time_to_loss.py generated --rows 20000 --seconds 0.5 --repeats 1 --plot {tmp_path / 'curves.png'}"
    )
    target = float(re.findall(r"the target is ([\d.]+)", printed)[0])
    assert 0.45 < target < 0.68  # a constant's logloss is 0.69
    raced = [float(line.split()[-2]) for line in printed.partition("generated: to the target")[2].splitlines()[2:]]
    assert raced and max(raced) < target + 1e-4
    assert "from the best peer's" in printed and (tmp_path / "curves.png").stat().st_size > 5000
