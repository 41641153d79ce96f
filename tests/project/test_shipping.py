"""The wheel and the source package hold what they should, and each way to install gives a program that works."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pandas as pd
import pytest

from support import ROOT, table

LITTER = ["pipeline/zarrboost/kernels/cpu/__pycache__/planted.nbi", "catboost_info/learn.tsv", "sales.parquet"]


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "NUMBA_CACHE_DIR")}
    subprocess.run(command, check=True, env=environment | options.pop("env", {}), **options)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the working tree, with what use leaves behind."""
    unwanted = shutil.ignore_patterns(".git", ".venv*", ".*_cache", ".hypothesis", "__pycache__", "dist")
    copy = shutil.copytree(ROOT, tmp_path_factory.mktemp("checkout") / "zarrboost", ignore=unwanted)
    for path in (copy / name for name in LITTER):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    return copy


@pytest.fixture(scope="module")
def built(checkout, tmp_path_factory):
    """The source package, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, checkout)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}


def test_the_wheel_has_the_package_and_nothing_else(built, checkout):
    with zipfile.ZipFile(built["wheel"]) as wheel:
        names = wheel.namelist()
    root = checkout / "pipeline"
    sources = {
        path.relative_to(root).as_posix()
        for path in root.glob("zarrboost/**/*")
        if path.suffix in (".py", ".cu", ".cuh")
    }
    assert {name for name in names if ".dist-info/" not in name} == {
        *sources,
        "zarrboost/kernels/cuda/code/common.cuh",
        "zarrboost/py.typed",
    }
    assert any(name.endswith("licenses/LICENSE") for name in names)


def test_the_source_package_has_tests_and_manual_but_no_litter(built):
    with tarfile.open(built["sdist"]) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"LICENSE", "README.md", "docs/quickstart.md", "tests/formats/version-1/model.zbm"} <= names
    assert not names & {*LITTER, ".ci/run"}


def test_importing_and_asking_for_help_load_nothing_heavy():
    script = "import sys, zarrboost.cli.main as cli\ntry: cli.main(['fit', '--help'])\nfinally: print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "zarrboost.params" in loaded and not loaded & {"numpy", "pandas", "dask", "numba", "matplotlib"}


def does_the_main_job(prefix, folder, before=(), cache=None):
    frame = table("Logloss", categories=True)
    frame.to_parquet(folder / "rows.parquet")
    for command in (
        "quantize rows.parquet rows.zarr --label y --weight w",
        "fit rows.zarr --model model.zbm --iterations 50",
        "predict model.zbm rows.parquet --output predicted.csv",
    ):
        run(
            *before,
            prefix / "bin/zarrboost",
            *command.split(),
            cwd=folder,
            env={"XDG_CACHE_HOME": str(cache or folder)},
        )
    assert (pd.read_csv(folder / "predicted.csv")["prediction"] == frame["y"]).mean() > 0.8


def installed(requirement, prefix):
    run(sys.executable, "-m", "venv", prefix)
    run(prefix / "bin/pip", "install", "--quiet", "--no-compile", requirement)
    return prefix


@pytest.mark.slow
def test_the_wheel_works_from_a_read_only_install(built, tmp_path):
    prefix = installed(built["wheel"], tmp_path / "venv")
    [package] = prefix.glob("lib/*/site-packages/zarrboost")
    before = set(package.rglob("*"))
    run("chmod", "-R", "a-w", package)
    # No folder for compiled kernels can be written. Root would write all the same, unless it gives up that power.
    does_the_main_job(
        prefix, tmp_path, ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0), cache=package
    )
    assert set(package.rglob("*")) == before
    run("chmod", "-R", "u+w", package)


@pytest.mark.slow
def test_the_source_package_works(built, tmp_path):
    does_the_main_job(installed(built["sdist"], tmp_path / "venv"), tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a clone")
def test_the_last_commit_works_from_a_git_url(tmp_path):
    does_the_main_job(installed(f"git+{ROOT.as_uri()}", tmp_path / "venv"), tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba is not installed")
def test_the_conda_environment_works_and_runs_the_notebooks(checkout, tmp_path):
    prefix = tmp_path / "environment"
    run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--file", "environment.yml", cwd=checkout)
    does_the_main_job(prefix, tmp_path)
    offline = [path for path in (checkout / "notebooks").glob("*.ipynb") if path.stem != "pricing"]
    run("micromamba", "run", "--prefix", prefix, "jupyter", "execute", *offline)


def test_the_changelog_begins_with_this_release():
    from zarrboost import __version__

    assert re.findall("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == __version__
