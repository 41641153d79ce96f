"""What is done in parts for large models and tables gives the bits of the whole, with linear work."""

import errno

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, features, fitted, raw, table
from zarrboost.apply import leaf_statistics, results
from zarrboost.engine.current import current_executor
from zarrboost.engine.memory.scratch import Scratch
from zarrboost.explain import shap
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling import profiles
from zarrboost.readers import parquet
from zarrboost.readers.csv.tables import CsvPiece


def test_leaf_sums_for_some_trees_at_a_time(monkeypatch):
    frame = table(categories=True).assign(w=lambda rows: rows["w"] ** 9)
    model, pool = fitted("RMSE", table(categories=True)), zb.Pool(frame.assign(f0=frame["f0"] + 1), weight="w")
    expected = model.leaf_statistics(pool), model.leaf_drift(features(frame).assign(f0=1)).score
    monkeypatch.setattr(leaf_statistics, "_LEAVES_AT_ONCE", 40)
    assert_array_equal(model.leaf_statistics(pool), expected[0])
    assert model.leaf_drift(features(frame).assign(f0=1)).score == expected[1] > 0


def test_shap_tables_on_disk(monkeypatch, client, tmp_path):
    frame = table("MultiClass", categories=True)
    model = fitted("MultiClass", frame)
    expected = model.get_feature_importance(frame, "ShapValues")
    frame.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr(shap, "_MOST_HELD_BYTES", 0)
    monkeypatch.setattr(shap, "_RUN_BYTES", 3000)
    for source in frame, tmp_path / "rows.parquet":
        assert_array_equal(model.get_feature_importance(source, "ShapValues"), expected)


def test_the_sample_of_a_wide_table_in_passes(monkeypatch, tmp_path):
    frame = table().assign(constant=1.0, gaps=lambda rows: rows["f1"] * 0)
    monkeypatch.setattr(profiles, "_SAMPLE_VALUES", 100)
    expected = zb.quantize(frame, tmp_path / "whole.zarr", label="y", weight="w")
    monkeypatch.setattr(profiles, "_MOST_SAMPLED_FEATURES", 3)
    assert zb.quantize(frame, tmp_path / "parts.zarr", label="y", weight="w")._fingerprint == expected._fingerprint


def no_room(*arguments):
    raise OSError(errno.ENOSPC, "full")


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize(("name", "kind"), [("rows.csv.gz", CsvPiece), ("rows.parquet", parquet.ParquetPiece)])
def test_a_file_that_many_tasks_share_is_decoded_once(name, kind, room, tmp_path, monkeypatch):
    frame, path, reads, batches = table(categories=True), tmp_path / name, [], kind.batches
    getattr(frame, f"to_{name.split('.')[1]}")(path, index=False)
    model = fitted("RMSE", frame)
    monkeypatch.setattr(results, "_BLOCK_BYTES", 16_000)
    lazy = model.get_feature_importance(path, "ShapValues")
    monkeypatch.setattr(kind, "batches", lambda piece, wanted: (reads.append(1), batches(piece, wanted))[1])
    if not room:
        monkeypatch.setattr(Scratch, "write", no_room)
    assert_array_equal(lazy, model.get_feature_importance(frame, "ShapValues"))
    assert lazy.numblocks[0] == 15 and len(reads) == (1 if room else 16)


@pytest.mark.parametrize("container", ["parquet", "objects"])
def test_batches_of_long_texts_are_sized_by_bytes(container, tmp_path):
    frame = pd.DataFrame(
        {"text": pd.Series([f"w{row:07}" * 500 for row in range(6000)], dtype=object), "y": np.arange(6000) % 2}
    )
    frame.to_parquet(tmp_path / "rows.parquet")
    source = frame if container == "objects" else tmp_path / "rows.parquet"
    dataset = Dataset(zb.Pool(source, "y"), current_executor(1))
    sizes = [batch.n_rows for span in dataset.spans() for batch in span.batches()]
    assert sum(sizes) == 6000 and max(sizes) * 4000 < 5 << 20
    assert_array_equal(raw(estimator().fit(source, "y"), source), raw(estimator().fit(frame, "y"), frame))
