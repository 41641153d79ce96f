"""A Dask collection is computed once, if the local disk has room for it."""

import pickle
import shutil

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, features, raw, table
from zarrboost.engine.memory import spool

FRAME = table(categories=True).assign(group=np.arange(3000) // 70)


class Counted:
    """Five partitions, each of which notes in a file that it was computed."""

    def __init__(self, folder):
        def noting(partition):
            with open(log, "a") as file:
                file.write(".")
            return partition

        self._log = log = folder / "computed"
        self.frame = dd.from_pandas(FRAME, npartitions=5).map_partitions(noting, meta=FRAME[:0])
        self.array = da.from_array(FRAME.iloc[:, :6].to_numpy(), (600, 6)).map_blocks(
            noting, meta=np.empty((0, 0), "f")
        )

    def times(self):
        return len(self._log.read_text()) / 5


JOBS = {
    "a frame": (lambda frame, array: estimator().fit(frame, "y"), 1),
    "filters": (lambda frame, array: estimator().fit(zb.Pool(frame, "y", filters=[("f0", ">", 0)])), 1),
    "groups": (lambda frame, array: estimator("QueryRMSE").fit(frame, "y", group_id="group"), 1),
    "an eval set": (lambda frame, array: estimator().fit(FRAME, "y", eval_set=frame), 1),
    "an array": (lambda frame, array: estimator().fit(array, FRAME["y"]), 1),
    "X and y": (lambda frame, array: estimator().fit(features(frame), frame["y"]), 2),
}


@pytest.mark.parametrize("on_a_cluster", [False, True])
@pytest.mark.parametrize("name", JOBS)
def test_how_often_a_collection_is_computed(name, on_a_cluster, tmp_path, request):
    (job, most), counted, X = JOBS[name], Counted(tmp_path), FRAME.iloc[:, :6].to_numpy()
    expected, rows = job(FRAME, X), X if name == "an array" else FRAME
    if on_a_cluster:
        request.getfixturevalue("client")
    assert_array_equal(raw(job(counted.frame, counted.array), rows), raw(expected, rows))
    assert 1 <= counted.times() <= most


def test_quantize_computes_it_once(tmp_path):
    counted = Counted(tmp_path)
    assert len(zb.quantize(counted.frame, tmp_path / "pool.zarr", label="y")) == 3000 and counted.times() == 1


def test_a_large_array_is_computed_twice_and_not_kept(tmp_path, monkeypatch, many_blocks):
    counted = Counted(tmp_path)
    monkeypatch.setattr("zarrboost.pool.spooling._is_small", lambda table, executor: False)
    monkeypatch.setattr(spool, "Scratch", None)
    estimator(thread_count=1).fit(counted.array, FRAME["y"])
    assert counted.times() == 2


def test_a_disk_without_room_costs_passes_and_nothing_else(tmp_path, monkeypatch):
    counted, usage = Counted(tmp_path), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=200_000))
    model = estimator(thread_count=1).fit(counted.frame, "y")
    assert 1 < counted.times() < 3
    assert_array_equal(raw(model, FRAME), raw(estimator().fit(FRAME, "y"), FRAME))


def test_a_partition_travels_with_its_contents_and_its_file_goes_with_it(tmp_path):
    place = spool.Place("job", str(tmp_path))
    sent = pickle.dumps(spool.Spooled.of(place, FRAME))
    assert place not in spool._spools
    assert pickle.loads(sent).read().equals(FRAME) and not list(tmp_path.iterdir())
