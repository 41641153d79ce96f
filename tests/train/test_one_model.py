"""The same rows, parameters and seed give the same bits, however the work is divided."""

import functools
import itertools
import os
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import LOSSES, ROOT, change_plan, estimator, features, fitted, raw, table
from zarrboost.engine import cache
from zarrboost.engine.local import LocalExecutor
from zarrboost.params import checked
from zarrboost.train import caching
from zarrboost.train.setup import loading, plan

EDGES = [0, 0, 700, 700, 701, 2100, 3000, 3000]  # of partitions, some of them empty
PARAMS = {"rsm": 0.8, "leaf_estimation_iterations": 2}


@functools.cache
def reference(loss):
    return raw(fitted(loss, table(loss), thread_count=1, **PARAMS), table(loss))


def parts(frame):
    return [frame.iloc[start:stop] for start, stop in itertools.pairwise(EDGES)]


def as_numpy(frame, folder):
    return zb.Pool(features(frame).to_numpy(), frame["y"].to_numpy(), weight=frame["w"].to_numpy())


def as_float64_by_column(frame, folder):
    return zb.Pool(np.asfortranarray(features(frame), ">f8"), frame["y"].tolist(), weight=frame["w"])


def as_dask_array(frame, folder):
    X = da.from_array(features(frame).to_numpy(), chunks=(tuple(np.diff(EDGES)), 4))
    return zb.Pool(X, da.from_array(frame["y"].to_numpy(), 999), weight=frame["w"].to_numpy())


def as_dask_frame(frame, folder):
    lazy = dd.concat([dd.from_pandas(part, npartitions=1) for part in parts(frame)])
    return zb.Pool(lazy.drop(columns="y"), lazy["y"], weight="w")


def as_arrow(frame, folder):
    return zb.Pool(pa.concat_tables(map(pa.Table.from_pandas, parts(frame))), "y", weight="w")


def as_parquet(frame, folder):
    for number, part in enumerate(parts(frame)):
        part.to_parquet(folder / f"part-{number * 4}.parquet", row_group_size=300)
    return zb.Pool(str(folder / "*.parquet"), "y", weight="w")


def as_csv(frame, folder):
    for number, part in enumerate(parts(frame)):
        part.to_csv(folder / f"part-{number * 4}.csv", index=False)
    return zb.Pool(folder, "y", weight="w")


def as_zarr_matrix(frame, folder):
    group = zarr.create_group(folder / "table.zarr")
    group.create_array("X", data=features(frame).to_numpy(), chunks=(450, 4))
    group.create_array("y", data=frame["y"].to_numpy(), chunks=(1000,))
    return zb.Pool(folder / "table.zarr", "y", weight=zarr.array(frame["w"].to_numpy()))


def as_zarr_columns(frame, folder):
    group = zarr.create_group(folder / "table.zarr", zarr_format=2)
    for name in frame:
        group.create_array(name, data=frame[name].to_numpy(), chunks=(512,))
    return zb.Pool(group, "y", weight="w")


def as_stored_pool(frame, folder):
    return zb.quantize(frame, folder / "pool.zarr", label="y", weight="w", chunk_rows=257)


def as_pool_of_parquet(frame, folder):
    return zb.quantize(as_parquet(frame, folder), folder / "pool.zarr", chunk_rows=1024)


def as_list_of_pools(frame, folder):
    whole = as_stored_pool(frame, folder)
    halves = frame.iloc[:1234], frame.iloc[1234:]
    return [zb.quantize(half, folder / f"{len(half)}.zarr", label="y", weight="w", like=whole) for half in halves]


FORMS = {name[3:]: form for name, form in globals().items() if name.startswith("as_")}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_any_form_of_input(loss, form, tmp_path, many_blocks):
    pool = FORMS[form](table(loss), tmp_path)
    model = estimator(loss, thread_count=2, **PARAMS).fit(pool)
    assert model._report.threads == 2
    assert_array_equal(raw(model, pool), reference(loss))


@pytest.mark.parametrize("loss", LOSSES)
def test_threads_that_share_blocks_and_add_each_others_sums(loss, monkeypatch, many_blocks):
    monkeypatch.setattr(plan, "_UPDATES_FOR_DASK", np.inf)
    model = fitted(loss, table(loss), thread_count=5, **PARAMS)
    assert model._report.threads == 5
    assert_array_equal(raw(model, table(loss)), reference(loss))


def test_a_wide_table_is_shared_out_by_columns_in_long_blocks(monkeypatch):
    def noted(prepared, made, *more, **keywords):
        spans = loading.make_loads(prepared, made, *more, **keywords)
        seen.append((len(prepared.learn.cuts()) - 1, len(spans), len(made.groups)))
        return spans

    seen, X = [], np.random.default_rng(0).random((6000, 600), np.float32)
    monkeypatch.setattr("zarrboost.readers.table.MAX_PIECE_ROWS", 200)
    monkeypatch.setattr(caching, "make_loads", noted)
    one, three = (zb.ZarrBoostRegressor(iterations=2, thread_count=n, verbose=0).fit(X, X[:, 0] + 1) for n in (1, 3))
    pieces, spans, groups = seen[1]
    assert (pieces, spans, groups % 3) == (30, 3, 0)
    assert_array_equal(one.predict(X), three.predict(X))


@pytest.mark.parametrize("keeps_parents", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
def test_columns_in_groups_and_the_cache_on_disk(loss, keeps_parents, monkeypatch, many_blocks, tmp_path):
    change_plan(monkeypatch, most_bins=600, groups_per_round=3, keeps_parents=keeps_parents, cache_ceiling=0)
    model = fitted(loss, table(loss), work_dir=tmp_path, **PARAMS)
    assert model._report.bytes_on_disk > 0 and not list(tmp_path.iterdir())
    assert_array_equal(raw(model, table(loss)), reference(loss))


@pytest.mark.parametrize("way", ["one group", "groups on disk", "workers"])
@pytest.mark.parametrize("loss", ["RMSE", "Logloss"])
def test_symmetric_trees_from_row_major_bins(loss, way, monkeypatch, many_blocks, request):
    frame = table(loss)
    expected = reference(loss), raw(fitted(loss, frame, numeric_combinations=8), frame)
    starved = {"most_bins": 600, "keeps_parents": False, "cache_ceiling": 0} if way == "groups on disk" else {}
    change_plan(monkeypatch, has_row_major=True, **starved)
    if way == "workers":
        request.getfixturevalue("client")
    assert_array_equal(raw(fitted(loss, frame, **PARAMS), frame), expected[0])
    assert_array_equal(raw(fitted(loss, frame, numeric_combinations=8), frame), expected[1])


def test_row_major_bins_are_kept_only_where_memory_is_to_spare():
    def has_row_major(limit):
        executor = LocalExecutor(threads=2, memory_limit=limit, gpu=None)
        return plan.make_plan(executor, plan.Workload(checked({}), 5_000_000, np.full(50, 255))).has_row_major

    assert has_row_major(8 * 10**9) and not has_row_major(10**9)


@pytest.mark.parametrize(
    ("loss", "form"),
    [
        ("RMSE", "dask_frame"),
        ("RMSE", "parquet"),
        ("Logloss", "numpy"),
        ("Logloss", "pool_of_parquet"),
        ("MultiClass", "dask_array"),
    ],
)
def test_three_workers(loss, form, tmp_path, request):
    expected = reference(loss)
    client = request.getfixturevalue("client")
    pool = FORMS[form](table(loss), tmp_path)
    model = estimator(loss, **PARAMS).fit(
        pool, eval_set=zb.Pool(features(table(loss, 2, seed=4)), table(loss, 2, seed=4)["y"]), use_best_model=False
    )
    report = model._report
    assert dict(report.tasks) == dict.fromkeys(client.nthreads(), report.rounds)
    assert (report.threads, report.rebuilt, report.moved) == (3, 0, 0)
    assert not any(client.run(lambda: len(cache._fits)).values())
    assert_array_equal(raw(model, pool), expected)


def test_one_worker_with_more_threads_than_rows():
    frame = table(n_rows=11).assign(w=1.0)
    expected = raw(fitted("RMSE", frame, iterations=3), frame)
    with Client(n_workers=1, threads_per_worker=12, dashboard_address=None):
        model = fitted("RMSE", frame, iterations=3)
    assert (model._report.threads, model._report.rebuilt) == (12, 0)
    assert_array_equal(raw(model, frame), expected)


@pytest.mark.slow
def test_another_processor_with_bounds_checked(tmp_path):
    """Kernels built for a processor without wide vectors or fused multiply-add, which also report any bad index."""
    code = (
        "import sys, numpy, test_one_model as t;"
        "[t.fitted('RMSE', t.table(), verbose=99) for _ in range(2)];"
        "numpy.savez(sys.argv[1], **{loss: t.reference(loss) for loss in t.LOSSES})"
    )
    changed = {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    changed["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-c", code, tmp_path / "raw"]
    ended = subprocess.run(command, env=os.environ | changed, cwd=ROOT / "tests/train", capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("Compiling kernels") == 1  # not by a fit that needs no more, nor by a silent one
    for loss, values in np.load(tmp_path / "raw.npz").items():
        assert_array_equal(values, reference(loss))


@pytest.mark.parametrize("loss", LOSSES)
def test_rows_without_weight_count_for_nothing(loss):
    frame = table(loss)
    changed = frame.astype({"y": float})
    changed.loc[frame["w"] == 0, ["f0", "f2", "f4", "y"]] = [np.nan, 1e9, 0.25, 77.5]
    changed.loc[frame.index[frame["w"] == 0][:9], "y"] = np.nan
    assert_array_equal(raw(fitted(loss, changed, **PARAMS), frame), reference(loss))


def test_the_sample_for_borders_ignores_chunks_and_sorting(tmp_path):
    values = np.sort(np.random.default_rng(0).random(500_000, np.float32))[:, None]
    sources = values, da.from_array(values, 33_333), pd.DataFrame(values)
    borders = [zb.quantize(source, tmp_path / f"{at}.zarr").get_borders()["0"] for at, source in enumerate(sources)]
    assert_array_equal(borders[0], borders[1])
    assert_array_equal(borders[0], borders[2])
    assert np.abs(borders[0] - np.linspace(0, 1, 256)[1:-1]).max() < 0.01


@pytest.mark.parametrize(
    "change",
    [{"random_seed": 1}, {"random_score_type": "Gumbel"}, {"random_strength": 0}, {"subsample": 0.5}, {"rsm": 0.3}]
    + [{"bootstrap_type": name} for name in ("No", "Bernoulli", "Bayesian")],
    ids=str,
)
def test_what_should_change_the_model_does(change):
    assert not np.array_equal(*(raw(fitted("RMSE", table(), iterations=40, **own), table()) for own in ({}, change)))
