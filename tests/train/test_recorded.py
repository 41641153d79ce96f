"""The same rows and parameters give the bytes that they gave when they were recorded."""

import json
from functools import partial

import dask.dataframe as dd
import pytest

import recorded
from support import Watcher

EXPECTED = json.loads(recorded.DIGESTS.read_text())


@pytest.mark.parametrize("name", recorded.CASES)
def test_in_one_process(name, tmp_path):
    assert recorded.digest(recorded.CASES[name](tmp_path), tmp_path) == EXPECTED["models"][name]


@pytest.mark.parametrize("name", recorded.RESUMED)
def test_resumed_from_a_checkpoint(name, tmp_path):
    assert recorded.interrupted(name, tmp_path) == EXPECTED["checkpoints"][name]
    watcher = Watcher()
    model = recorded.CASES[name](tmp_path, callbacks=[watcher], checkpoint_dir=tmp_path / "checkpoints")
    assert watcher.seen[0] == 5
    assert recorded.digest(model, tmp_path) == EXPECTED["models"][name]


@pytest.mark.parametrize("name", recorded.ON_A_CLUSTER)
def test_on_a_cluster(name, tmp_path, client, rounds):
    model = recorded.CASES[name](tmp_path, wrap=partial(dd.from_pandas, npartitions=4), rounds=rounds)
    assert len(model._report.tasks) == 3 and model._report.route == rounds
    assert recorded.digest(model, tmp_path) == EXPECTED["models"][name]
