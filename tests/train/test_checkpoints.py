"""Interrupted jobs go on where they were, and leave nothing half done."""

import errno
import os
import random
import signal
import subprocess
import sys
import threading
import time
import zipfile

import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import Watcher, estimator, raw, table, wait_until
from zarrboost.engine.memory.budget import Budget
from zarrboost.model.formats import zbm
from zarrboost.store.pool_writer import PoolWriter

FRAME, HELD_OUT = table("Logloss", categories=True), table("Logloss", 500, seed=1, categories=True)


def train(folder, watcher, frame=FRAME, **params):
    model = estimator("Logloss", **{"iterations": 25, "checkpoint_dir": folder} | params)
    return model.fit(frame, "y", sample_weight="w", eval_set=HELD_OUT, callbacks=[watcher])


def interrupt(folder, at, **params):
    with pytest.raises(KeyboardInterrupt):
        train(folder, Watcher(at), **params)


def content(model, tmp_path):
    model.save_model(tmp_path / "model.zbm")
    return (tmp_path / "model.zbm").read_bytes()


def test_resuming_gives_the_same_model_and_tidies_up(tmp_path):
    folder, watcher = tmp_path / "checkpoints", Watcher()
    interrupt(folder, 1)
    interrupt(folder, 13, thread_count=1)
    assert content(train(folder, watcher), tmp_path) == content(train(None, Watcher()), tmp_path)
    assert watcher.seen == list(range(13, 26)) and not list(folder.iterdir())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"depth": 3}, "different parameters (depth)"),
        ({"frame": FRAME.assign(w=FRAME["w"].mask(FRAME.index == 7, 5))}, "different data"),
    ],
)
def test_another_job_starts_afresh_and_leaves_the_checkpoint(change, reason, tmp_path, caplog):
    interrupt(tmp_path, 5)
    before, watcher = {path: path.read_bytes() for path in tmp_path.iterdir()}, Watcher()
    train(tmp_path, watcher, **change)
    assert watcher.seen[0] == 1 and reason in caplog.text
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_damaged_checkpoint_is_reported_and_not_used(tmp_path, caplog):
    interrupt(tmp_path, 5)
    [path], watcher = tmp_path.iterdir(), Watcher()
    path.write_bytes(path.read_bytes()[:-99])
    train(tmp_path, watcher)
    assert watcher.seen[0] == 1 and "damaged" in caplog.text


@pytest.mark.slow
def test_the_command_is_killed_at_random_moments(tmp_path, interruptible):
    table("Logloss", 20_000, categories=True).to_parquet(tmp_path / "rows.parquet")
    folder, model = tmp_path / "checkpoints", tmp_path / "model.zbm"
    command = [sys.executable, "-m", "zarrboost", "fit", tmp_path / "rows.parquet", "--label=y", "--iterations=500"]
    subprocess.run([*command, "--model", tmp_path / "undisturbed.zbm"], check=True)
    command += ["--model", model, "--checkpoint-dir", folder, "--checkpoint-every", "3"]
    moments = random.Random(0)
    for number in signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT:
        before = [path.stat().st_mtime_ns for path in folder.glob("*.zbc")]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            wait_until(lambda before=before: [path.stat().st_mtime_ns for path in folder.glob("*.zbc")] != before)
            time.sleep(moments.uniform(0, 0.05))
            process.send_signal(number)
            messages = process.stderr.read()
        assert process.returncode and not model.exists() and "Traceback" not in messages
        assert ("Resuming" in messages) == bool(before)
    subprocess.run(command, check=True)
    assert model.read_bytes() == (tmp_path / "undisturbed.zbm").read_bytes() and not list(folder.iterdir())


@pytest.mark.parametrize("same_source", [True, False])
def test_quantize_goes_on_from_its_finished_chunks_if_the_source_is_the_same(same_source, tmp_path, monkeypatch):
    written, write = [], PoolWriter.write_chunk

    def counting(self, number, chunk):
        written.append(number)
        if len(written) == 5:
            raise KeyboardInterrupt
        return write(self, number, chunk)

    def quantize(frame, name="pool.zarr"):
        return zb.quantize(frame, tmp_path / name, label="y", chunk_rows=300)

    first = FRAME.assign(y=FRAME["y"].mask(FRAME.index >= 2700, 0))  # Zarr would leave out a chunk of zeros
    later = first if same_source else first.assign(y=first["y"].mask(first.index == 7, 1 - first["y"]))
    expected = quantize(later, "expected.zarr")
    monkeypatch.setattr(PoolWriter, "write_chunk", counting)
    with pytest.raises(KeyboardInterrupt):
        quantize(first)
    assert not (tmp_path / "pool.zarr").exists()
    pool = quantize(later)
    assert written[5:] == list(range(4 if same_source else 0, 10))
    assert content(estimator().fit(pool), tmp_path) == content(estimator().fit(expected), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["expected.zarr", "model.zbm", "pool.zarr"]


def test_a_full_disk_is_a_clear_error_that_loses_nothing(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    model = train(None, Watcher(), iterations=2)
    model.save_model(tmp_path / "model.zbm")
    zb.quantize(FRAME, tmp_path / "pool.zarr", label="y")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for target, name in (zbm, "write"), (PoolWriter, "write_chunk"), (os, "posix_fallocate"):
        monkeypatch.setattr(target, name, full, raising=False)
    monkeypatch.setattr(Budget, "cache_ceiling", lambda *arguments: 0)
    with pytest.raises(OSError, match="no space left to write .*model.zbm"):
        model.save_model(tmp_path / "model.zbm")
    with pytest.raises(OSError, match="no space left to write .*pool.zarr"):
        zb.quantize(HELD_OUT, tmp_path / "pool.zarr", label="y", overwrite=True)
    with pytest.raises(OSError, match="choose another work_dir"):
        train(None, Watcher(), work_dir=tmp_path)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("what", ["checkpoint", "model"])
def test_an_interrupt_within_an_archive_stays_one(what, tmp_path, monkeypatch, interruptible):
    model, opening, signals = train(None, Watcher()), zipfile.ZipFile._open_to_write, [signal.SIGINT]

    def interrupted(*given, **named):
        member = opening(*given, **named)
        if signals:
            signal.pthread_kill(threading.main_thread().ident, signals.pop())
            time.sleep(0.05)
        return member

    monkeypatch.setattr(zipfile.ZipFile, "_open_to_write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save_model(tmp_path / "model.zbm") if what == "model" else train(tmp_path, Watcher(), checkpoint_every=2)


def as_another_release(monkeypatch):
    monkeypatch.setattr("zarrboost.train.checkpoints.checkpointer.__version__", "9.9.9")


RULES = {
    "the release": as_another_release,
    "the shelf": lambda patch: patch.setattr("zarrboost.train.features.categories._PERIOD", 3),
    "the statistics": lambda patch: patch.setattr("zarrboost.train.categories.scheme._BINS", 16),
    "the borders": lambda patch: patch.setattr("zarrboost.pool.profiling.profiles._SAMPLE_ROWS", 500),
    "the learning rate": lambda patch: patch.setattr("zarrboost.train.objective._HIGHEST_RATE", 0.01),
}


@pytest.mark.parametrize("change", RULES)
def test_a_checkpoint_keeps_its_trees_whichever_rule_changes(change, tmp_path, monkeypatch):
    params = {"learning_rate": None, "use_best_model": False}
    unbroken, watcher = train(None, Watcher(), **params), Watcher()
    interrupt(tmp_path, 13, **params)
    RULES[change](monkeypatch)
    model = train(tmp_path, watcher, **params)
    assert watcher.seen == list(range(13, 26)) and model.tree_count_ == 25 and not list(tmp_path.iterdir())
    assert_array_equal(*(fit.predict(HELD_OUT, "RawFormulaVal", 0, 13) for fit in (model, unbroken)))
    found, expected = (fit.evals_result_["validation"]["Logloss"] for fit in (model, unbroken))
    assert found[:13] == pytest.approx(expected[:13]) and found[-1] == pytest.approx(expected[-1], rel=0.1)
    assert found[-1] == pytest.approx(model.eval_metrics(zb.Pool(HELD_OUT, "y", weight="w"), "Logloss")["Logloss"][-1])
    assert model.learning_rate_ == unbroken.learning_rate_


def test_a_fit_that_took_over_a_model_resumes_to_the_same_bits(tmp_path, monkeypatch):
    for name in "once", "twice":
        interrupt(tmp_path / name, 9)
    as_another_release(monkeypatch)
    interrupt(tmp_path / "twice", 17)
    assert content(train(tmp_path / "once", Watcher()), tmp_path) == content(
        train(tmp_path / "twice", Watcher()), tmp_path
    )


def test_the_best_tree_may_be_among_those_taken_over(tmp_path, monkeypatch):
    params = {"learning_rate": 1.0, "depth": 8, "l2_leaf_reg": 0.1}
    unbroken = train(None, Watcher(), **params)
    assert unbroken.tree_count_ < 20
    interrupt(tmp_path, 20, **params)
    as_another_release(monkeypatch)
    model = train(tmp_path, Watcher(), **params)
    assert (model.tree_count_, model.best_iteration_) == (unbroken.tree_count_, unbroken.best_iteration_)
    assert_array_equal(raw(model, HELD_OUT), raw(unbroken, HELD_OUT))
