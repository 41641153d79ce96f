"""Every call keeps to the memory limit on awkward shapes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr

import zarrboost as zb
from support import ROOT
from zarrboost.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux resets a peak")]

LIMIT, WHILE_COMPILING = 600_000_000, 700_000_000
TRAINING = "fit", "cv", "quantize", "stored"
SHAPES = {
    "wide": {},
    "sparse": {},
    "repeated texts": {},
    "distinct texts": {},
    "texts in zarr": {},
    "classes": {"loss_function": "MultiClass", "iterations": 200, "depth": 7, "border_count": 16},
    "large model": {"iterations": 800, "depth": 10, "learning_rate": 0.02},
    "groups": {"loss_function": "LambdaMart"},
}


def floats(n_rows, n_columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((n_rows, n_columns), np.float32)).add_prefix("f")
    return frame.assign(y=(frame.iloc[:, :3].sum(axis=1) * 33).astype(int))


def write(shape, folder):
    """The table, and a model from some of its rows."""
    frame = floats(*{"wide": (3000, 7000), "classes": (8_000, 12), "groups": (4_000_000, 5)}.get(shape, (260_000, 12)))
    if "texts" in shape:
        levels = pa.array([f"w{number:07}" * 250 for number in range(len(frame) if shape == "distinct texts" else 100)])
        frame["text"] = pd.array(levels.take(np.arange(len(frame)) % len(levels)), "string[pyarrow]")
    if shape == "classes":
        frame["y"] = frame.iloc[:, :3].sum(axis=1).rank(method="first").astype(int) * 100 // (len(frame) + 1)
    if shape == "groups":
        frame["group"] = np.arange(len(frame)) // 60_000
    if shape == "texts in zarr":
        group = zarr.create_group(folder / "rows")
        for name in frame:
            group.create_array(
                name, data=frame[name].to_numpy().astype("T" if name == "text" else "f4"), chunks=(5000,)
            )
    else:
        pq.write_table(
            pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata(),
            folder / "rows",
            row_group_size=len(frame),
        )
    rows = zb.Pool(frame[:3000], "y", group_id="group" if shape == "groups" else None)
    estimator(shape).fit(pool_of(shape, folder) if shape == "sparse" else rows).save_model(folder / "model.zbm")


def estimator(shape, **more):
    kind = {"classes": zb.ZarrBoostClassifier, "groups": zb.ZarrBoostRanker}.get(shape, zb.ZarrBoostRegressor)
    return kind(**{"iterations": 20, "verbose": 0} | SHAPES[shape] | more)


def pool_of(shape, folder):
    if shape != "sparse":
        return zb.Pool(folder / "rows", "y", group_id="group" if shape == "groups" else None)
    rng = np.random.default_rng(0)
    places = np.arange(10_000) // 5, rng.integers(100_000, size=10_000)
    return zb.Pool(scipy.sparse.csr_matrix((rng.random(10_000), places), (2000, 100_000)), rng.random(2000))


def calls(shape, folder, limit):
    pool, short = pool_of(shape, folder), {"iterations": 1, "depth": 3, "memory_limit": limit}
    model = zb.load_model(folder / "model.zbm").set_params(memory_limit=limit)

    def command(name, *words):
        with pytest.raises(SystemExit, match="0"):
            output = "--output", folder / "out.parquet", "--overwrite", "--memory-limit", limit
            main(list(map(str, [name, folder / "model.zbm", folder / "rows", *output, *words])))

    of_all = {
        "fit": lambda: estimator(shape, **short).fit(pool, eval_set=pool),
        "cv": lambda: zb.cv(pool, SHAPES[shape] | short, fold_count=2, verbose=0),
        "quantize": lambda: zb.quantize(pool, folder / "pool.zarr", memory_limit=limit, overwrite=True),
        "stored": lambda: estimator(shape, **short | {"border_count": None}).fit(folder / "pool.zarr"),
        "predict": lambda: np.asarray(model.predict(pool)),
        "metrics": lambda: model.eval_metrics(pool, model.get_all_params()["loss_function"], eval_period=10),
        "leaves": lambda: model.leaf_statistics(pool),
        "drift": lambda: model.leaf_drift(pool, pool),
        "loss change": lambda: model.get_feature_importance(pool, "LossFunctionChange"),
    }
    of_files = {
        "indexes": lambda: model.calc_leaf_indexes(pool).sum().compute(),
        "shap": lambda: model.get_feature_importance(pool, "ShapValues").sum().compute(),
        "predict --keep": lambda: command("predict", "--keep", "text" if "texts" in shape else "y"),
        "explain": lambda: command("explain", "--type", "ShapValues"),
        "leaf-stats": lambda: command("leaf-stats"),
    }
    return of_all if shape == "sparse" else of_all | of_files


def peaks(shape, folder, stage, limit):
    """In megabytes, of one call after another in one process."""
    found = {}
    for name, call in calls(shape, Path(folder), int(limit)).items():
        if (name in TRAINING) != (stage == "training"):
            continue
        Path("/proc/self/clear_refs").write_text("5")
        call()
        found[name] = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 // 10**6
        print(name, found[name], file=sys.stderr, flush=True)
    return found


def output_of(code, *arguments, kernels):
    """From a new process, which compiles whatever the folder `kernels` lacks."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(kernels)}
    return subprocess.check_output([sys.executable, "-c", code, *arguments], env=environment, cwd=kernels.parent)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_call(shape, tmp_path):
    write(shape, tmp_path)
    paths = [str(ROOT / "tests"), str(ROOT / "tests/engine")]
    code = (
        f"import sys, json; sys.path[:0] = {paths}; import test_limits as t; print(json.dumps(t.peaks(*sys.argv[1:])))"
    )
    for limit in WHILE_COMPILING, LIMIT:
        found = {}
        for stage in "training", "applying":
            said = output_of(code, shape, tmp_path, stage, str(limit), kernels=tmp_path / stage)
            found |= json.loads(said.splitlines()[-1])
        print(shape, limit, found)
        assert {name: peak for name, peak in found.items() if peak * 10**6 > limit} == {}


IDS = "zb.Pool('ids.parquet', 'y', cat_features=['c', 'd'])"
STOPPING = "iterations=3, verbose=0, early_stopping_rounds=2, memory_limit='1GB'"
SEVERAL_FITS = {
    "early stopping": f"zb.cv({IDS}, fold_count=10, {STOPPING})",
    "a callback": f"zb.cv({IDS}, fold_count=10, callbacks=[Going()], iterations=3, verbose=0, memory_limit='1GB')",
    "checkpoints": f"zb.cv({IDS}, fold_count=10, checkpoint_dir='saved', return_models=True, {STOPPING})",
    "a search": f"zb.ZarrBoostRegressor({STOPPING}).grid_search({{'depth': [2, 3]}}, {IDS}, cv=6, "
    "search_by_train_test_split=False)",
    "predictions": f"zb.cross_val_predict(zb.ZarrBoostRegressor({STOPPING}), {IDS}, fold_count=6).sum().compute()",
    "deep trees": f"zb.cv(zb.Pool('wide.parquet', 'y'), fold_count=12, depth=10, {STOPPING})",
    "many leaves": f"zb.cv(zb.Pool('wide.parquet', 'y'), fold_count=12, grow_policy='Lossguide', max_leaves=500, "
    f"{STOPPING})",
}


@pytest.mark.parametrize("job", SEVERAL_FITS)
def test_jobs_of_several_fits(job, tmp_path):
    rng, ids = np.random.default_rng(0), floats(1_000_000, 1)
    ids = ids.assign(c=rng.integers(400_000, size=len(ids)), d=rng.integers(300_000, size=len(ids)))
    ids.assign(y=ids["c"] % 2 + ids["f0"]).to_parquet(tmp_path / "ids.parquet", row_group_size=50_000)
    floats(40_000, 200).to_parquet(tmp_path / "wide.parquet")
    code = f"""
import zarrboost as zb
class Going:
    def after_iteration(self, info): ...
{SEVERAL_FITS[job]}
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split()[-1])
    print(job, peak // 10**6)
    assert peak <= 10**9


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "settings"),
    [
        (1_000_000, 50, {"max_leaves": 4096}),
        (60_000, 1000, {"max_leaves": 4096}),
        (200_000, 50, {"max_leaves": 255, "loss_function": "MultiClass"}),
        (200_000, 50, {"grow_policy": "Depthwise", "depth": 8, "loss_function": "MultiClass"}),
    ],
    ids=str,
)
def test_large_trees(n_rows, n_columns, settings, tmp_path):
    frame = floats(n_rows, n_columns)
    if "loss_function" not in settings:  # or leaves would be pure before there are so many
        frame["y"] += np.random.default_rng(1).normal(scale=20, size=n_rows)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=20_000)
    settings = {"grow_policy": "Lossguide", "iterations": 2, "memory_limit": LIMIT, "verbose": 0} | settings
    code = f"""
import zarrboost as zb
from zarrboost.engine.memory.allocators import peak_memory
model = zb.ZarrBoost(**{settings}).fit("rows.parquet", "y")
print(model._model.trees[0].n_leaves, peak_memory())
model.predict("rows.parquet", "RawFormulaVal").sum().compute()
print(peak_memory())
"""
    for run, for_both_calls in ("compiling", WHILE_COMPILING), ("loading", LIMIT):
        n_leaves, of_fit, of_both = map(int, output_of(code, kernels=tmp_path / "kernels").split())
        print(run, n_leaves, of_fit // 10**6, of_both // 10**6)
        assert n_leaves > settings.get("max_leaves", 256) / 2 and of_fit <= LIMIT and of_both <= for_both_calls
