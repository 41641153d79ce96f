"""Models and pools past the stated limits, and small files that ask for much, are refused before much is allocated."""

import json
import os
import struct
import tracemalloc
import zipfile

import flatbuffers
import numpy as np
import pytest
from numcodecs import Zstd

import zarrboost as zb
from support import ROOT, fitted, table
from zarrboost.model.limits import LIMITS
from zarrboost.store import layout

HEADER = "zarrboost-model.json"


def refused(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(zb.InputError, match=message):
            call()
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def model():
    return fitted("MultiClass", table("MultiClass", 500, categories=True))


def rewritten(model, path, change, compression=zipfile.ZIP_STORED):
    model.save_model(path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(entries[HEADER])
    change(header)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in (entries | {HEADER: json.dumps(header)}).items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("what", LIMITS)
def test_a_model_past_a_limit_is_neither_loaded_nor_saved(what, model, tmp_path, monkeypatch):
    suffix = ".json" if "JSON" in what else ".zbm"
    model = fitted("RMSE", table(), numeric_combinations=8) if "numeric" in what else model
    model.save_model(tmp_path / f"old{suffix}")
    monkeypatch.setitem(LIMITS, what, 1)
    refused(lambda: zb.load_model(tmp_path / f"old{suffix}"), f"{what}, but the limit is 1")
    refused(lambda: model.save_model(tmp_path / f"new{suffix}"), f"{what}, but the limit is 1")
    assert [path.stem for path in tmp_path.iterdir()] == ["old"]


def test_the_manual_states_each_limit():
    text = (ROOT / "docs/formats.md").read_text()
    pools = [layout.MAX_METADATA_BYTES, layout.MAX_CHUNKS, layout.MAX_CHUNK_BYTES, layout.MAX_ROLE_COLUMNS]
    for limit in [*LIMITS.values(), *pools]:
        assert any(f"| {own} |" in text for own in (f"{limit:,}", f"{limit / 2**20:g} MiB", f"{limit / 2**30:g} GiB"))


@pytest.mark.parametrize("name", ["model.zbm", "model.json"])
def test_a_vast_file_is_not_read(name, model, tmp_path):
    model.save_model(tmp_path / name)
    os.truncate(tmp_path / name, 33 << 30)  # sparse
    refused(lambda: zb.load_model(tmp_path / name), "but the limit is")
    (tmp_path / name).unlink()


def test_compressed_and_oversized_entries(model, tmp_path):
    path = rewritten(model, tmp_path / "model.zbm", lambda header: None, zipfile.ZIP_DEFLATED)
    refused(lambda: zb.load_model(path), "compressed")
    model.save_model(path)
    content = bytearray(path.read_bytes())
    struct.pack_into("<II", content, content.rindex(b"PK\x01\x02") + 20, 2**30, 2**30)
    path.write_bytes(content)
    refused(lambda: zb.load_model(path), "larger than the file")


def test_statistics_that_would_multiply_a_table(model, tmp_path):
    def change(header):
        statistic, first = next(split for split in header["splits"] if "table" in split), len(header["splits"])
        header["splits"] += [statistic | {"prior": prior} for prior in range(4 * len(header["trees"]))]
        header["trees"] = [
            [*range(first + 4 * at, first + 4 * at + len(tree))] for at, tree in enumerate(header["trees"])
        ]

    longer = fitted("RMSE", table("RMSE", 500, categories=True), iterations=60)
    refused(lambda: zb.load_model(rewritten(longer, tmp_path / "model.zbm", change)), "more statistics")


def test_a_model_of_a_later_version_asks_for_an_upgrade(model, tmp_path):
    with pytest.raises(zb.InputError, match="version 99.*Upgrade"):
        zb.load_model(rewritten(model, tmp_path / "model.zbm", lambda header: header.update(version=99)))


def test_a_file_cannot_say_where_to_write(model, tmp_path):
    settings = {"checkpoint_dir": str(tmp_path), "work_dir": str(tmp_path), "depth": 9}
    loaded = zb.load_model(rewritten(model, tmp_path / "model.zbm", lambda header: header["params"].update(settings)))
    assert (loaded.checkpoint_dir, loaded.work_dir, loaded.depth) == (None, None, 9)


def test_catboost_features_that_all_share_one_long_list_of_borders(tmp_path):
    builder = flatbuffers.Builder()

    def record(fields):
        builder.StartObject(8)
        for number, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(number, offset, 0)
        return builder.EndObject()

    feature = record({3: builder.CreateNumpyVector(np.arange(20_000, dtype="<f4"))})
    builder.StartVector(4, 20_000, 4)
    for _ in range(20_000):
        builder.PrependUOffsetTRelative(feature)
    forest = record({5: builder.EndVector()})
    builder.Finish(record({0: builder.CreateString("FlabuffersModel_v1"), 1: forest}))
    (tmp_path / "model.cbm").write_bytes(b"CBM1" + struct.pack("<I", len(builder.Output())) + builder.Output())
    refused(lambda: zb.load_model(tmp_path / "model.cbm"), "larger than the file")


@pytest.fixture
def pool(tmp_path):
    zb.quantize(table(), tmp_path / "pool.zarr", label="y")
    return tmp_path / "pool.zarr"


@pytest.mark.parametrize("array", ["bins", layout.CHECKSUMS])
def test_a_chunk_that_decompresses_to_too_much(pool, array):
    (pool / array / "c/0/0").write_bytes(Zstd().encode(np.zeros(100 << 20, np.uint8)))
    refused(lambda: zb.open_pool(pool).to_dask().compute(), "damaged")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": 2**50}, "chunks, but the limit"),
        ({"rows": 2**40, "chunk_rows": 2**40}, "bytes in a chunk, but the limit"),
        ({"rows": 1, "arrays": [["bins", 6], ["label", 10**8]]}, "columns of labels"),
    ],
)
def test_a_pool_that_claims_too_much(pool, changes, message):
    group = json.loads((pool / "zarr.json").read_text())
    group["attributes"][layout.ATTRIBUTE].update(changes)
    (pool / "zarr.json").write_text(json.dumps(group))
    refused(lambda: zb.open_pool(pool), message)


def test_vast_metadata_is_not_read(pool):
    os.truncate(pool / "zarr.json", layout.MAX_METADATA_BYTES + 1)
    refused(lambda: zb.open_pool(pool), "bytes of metadata")
    (pool / "zarr.json").unlink()


def test_a_pool_past_a_limit_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_CHUNKS", 2)
    with pytest.raises(zb.InputError, match="3 chunks, but the limit is 2. Quantize with a larger chunk_rows"):
        zb.quantize(table(), tmp_path / "pool.zarr", label="y", chunk_rows=1000)
    assert not list(tmp_path.iterdir())
