"""A mutated model or pool either works or is refused with an InputError. FUZZ_FACTOR=20 tries twenty times as many."""

import functools
import json
import math
import os
import random
import struct
import tracemalloc
import zipfile
from collections import Counter, defaultdict

import catboost
import numpy as np
import pytest
import zarr

import zarrboost as zb
from support import estimator, features, fitted, raw, table
from zarrboost.store import layout

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of overflow, from absurd but valid numbers

FACTOR = int(os.environ.get("FUZZ_FACTOR", 1))
MOST_BYTES = 200 << 20
ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 17, 256, 2**31, 2**40, 2**64, -(2**63), 0.5, 1e300, math.nan, math.inf),
    *("", "a", "text", "Counter", "Borders", "MultiLogloss", "category", [], [[]], [0], ["a", 1], {}, {"a": 1}),
]
ODD_WORDS = [0, 1, 2, 17, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 0x7FC00000, 0x7FF80000]


def places(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def mutations(document, count):
    """Copies with one entry changed. Each kind of entry is as likely as any other, however many there are of it."""
    rng, text, kinds = random.Random(0), json.dumps(document), defaultdict(list)
    for path in places(document):
        kinds[tuple(key for key in path if isinstance(key, str) and not key.startswith("{"))].append(path)
    for _ in range(count * FACTOR):
        copy, paths = json.loads(text), rng.choice(list(kinds.values()))
        (*above, key), other = rng.choice(paths), rng.choice(paths)
        parent, way = functools.reduce(lambda node, step: node[step], above, copy), rng.random()
        if way < 0.1:
            del parent[key]
        elif way < 0.3:
            parent[key] = functools.reduce(lambda node, step: node[step], other, document)
        elif way < 0.4 and isinstance(parent[key], int | float | list):
            parent[key] = parent[key] * 2 if isinstance(parent[key], list) else parent[key] + rng.choice([-1, 1])
        else:
            parent[key] = rng.choice(ODD_VALUES)
        yield copy


def with_odd_words(content, count, spared=(0, 0)):
    """Copies in which a 32-bit word, such as a size, an offset or half a float, is changed."""
    rng = random.Random(0)
    starts = [at for at in range(0, len(content) - 3, 4) if not spared[0] <= at < spared[1]]
    for _ in range(count * FACTOR):
        at = rng.choice(starts)
        [word] = struct.unpack_from("<I", content, at)
        word = rng.choice([rng.choice(ODD_WORDS), word + rng.choice([-8, -4, -1, 1, 4]), word ^ 1 << rng.randrange(32)])
        yield content[:at] + struct.pack("<I", word % 2**32) + content[at + 4 :]


def survives(write, variants, load, use):
    """Fails on any other error than InputError, or if loading allocates far more than the file holds."""
    outcomes = Counter()
    for variant in variants:
        write(variant)
        try:
            tracemalloc.start()
            try:
                loaded = load()
            finally:
                _, peak = tracemalloc.get_traced_memory()
                tracemalloc.stop()
                assert peak < MOST_BYTES
            use(loaded)
            outcomes["used"] += 1
        except zb.InputError:
            outcomes["refused"] += 1
    assert outcomes["refused"] and outcomes["used"] > outcomes.total() / 20, outcomes


def use_model(frame, scratch, model):
    assert len(raw(model, frame)) == len(model.predict(frame)) == len(frame)
    assert model._repr_html_() and model.best_score_ is not None
    assert len(model.get_feature_importance(frame, "ShapValues")) == len(frame)
    assert 0 <= model.leaf_drift(zb.Pool(frame, "y", weight="w")).score <= 1
    model.save_model(scratch / "again.zbm")


@pytest.fixture(scope="module")
def frame():
    return table("MultiClass", 300, categories=True)


@pytest.fixture(scope="module")
def theirs(frame):
    model = catboost.CatBoostClassifier(
        5, depth=3, verbose=0, allow_writing_files=False, max_ctr_complexity=3, auto_class_weights="Balanced"
    )
    return model.fit(features(frame), frame["y"], cat_features=["a", "b", "c"])


@pytest.fixture(scope="module")
def entries(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "model.zbm"
    model = estimator("MultiClass", iterations=12, depth=3, class_weights=[1, 2, 1, 1], use_best_model=False)
    model.fit(frame, "y", sample_weight="w", eval_set=frame).save_model(path)
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, entries):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def check_models(path, write, variants, frame):
    survives(write, variants, lambda: zb.load_model(path), functools.partial(use_model, frame[:40], path.parent))


def test_zbm_headers(entries, frame, tmp_path):
    path, name = tmp_path / "model.zbm", next(iter(entries))
    document = json.loads(entries[name]) | {"params": {"use_best_model": True, "learning_rate": 0.3}}
    variants = (entries | {name: json.dumps(own)} for own in mutations(document, 400))
    check_models(path, functools.partial(write_zip, path), variants, frame)


def test_zbm_arrays(entries, frame, tmp_path):
    path = tmp_path / "model.zbm"
    names = [name for name in list(entries)[1:] if entries[name]][:7]
    variants = (entries | {name: own} for name in names for own in with_odd_words(entries[name], 15))
    check_models(path, functools.partial(write_zip, path), variants, frame)


def test_catboost_json(theirs, frame, tmp_path):
    path = tmp_path / "model.json"
    theirs.save_model(path, "json")
    document = json.loads(path.read_text())
    params = document["model_info"]["params"]
    processing = {name: params["data_processing_options"][name] for name in ("class_weights", "ignored_features")}
    document["model_info"] = {
        "params": {"loss_function": params["loss_function"], "data_processing_options": processing},
        "class_params": document["model_info"]["class_params"],
    }
    check_models(path, lambda own: path.write_text(json.dumps(own)), mutations(document, 300), frame)


def test_catboost_binary(theirs, frame, tmp_path):
    path = tmp_path / "model.cbm"
    theirs.save_model(path)
    content = path.read_bytes()
    unread = theirs.get_metadata()["training"].encode()
    start = content.index(unread)
    check_models(path, path.write_bytes, with_odd_words(content, 300, (start, start + len(unread))), frame)


def use_pool(model, pool):
    assert pool._repr_html_() and pool.to_dask().shape[0] == len(pool)
    assert estimator("MultiClass", iterations=1, depth=2).fit(pool).tree_count_ == 1
    assert len(raw(model, pool)) == len(pool)


@pytest.fixture
def stored(frame, tmp_path):
    frame = frame.assign(y=np.array(list("pqrs"))[frame["y"]])
    zb.quantize(frame, tmp_path / "pool.zarr", label="y", weight="w", border_count=8, chunk_rows=200)
    return tmp_path / "pool.zarr", functools.partial(use_pool, fitted("MultiClass", frame, border_count=8))


def test_pool_metadata_with_a_matching_fingerprint(stored):
    path, use = stored
    group, checksums = json.loads((path / "zarr.json").read_text()), zarr.open_array(path / layout.CHECKSUMS)[...]
    saved = group["attributes"][layout.ATTRIBUTE]
    del saved["fingerprint"]

    def write(own):
        attributes = {layout.ATTRIBUTE: own | {"fingerprint": layout.fingerprint(own, checksums)}}
        (path / "zarr.json").write_text(json.dumps(group | {"attributes": attributes}))

    survives(write, mutations(saved, 300), lambda: zb.open_pool(path), use)


@pytest.mark.parametrize("array", ["bins", layout.CHECKSUMS])
def test_the_metadata_of_a_pools_arrays(stored, array):
    path, use = stored
    marker = path / array / "zarr.json"
    variants = mutations(json.loads(marker.read_text()), 30)
    survives(lambda own: marker.write_text(json.dumps(own)), variants, lambda: zb.open_pool(path), use)
