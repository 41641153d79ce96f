"""What we use of numba's and llvmlite's insides still works."""

import errno
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from support import ROOT
from zarrboost.kernels.cpu import jit, maths
from zarrboost.kernels.cpu.pointers import start_of
from zarrboost.kernels.cpu.vectors import add_vector, as_float, interleave, prefer_widest

_LOADING = """
import sys
from zarrboost.kernels.cpu import transforms
import numpy as np
print(transforms.exponentials(np.ones((1, 1)))[0, 0], len(transforms.exponentials.stats.cache_hits))
print("numba.np.linalg" in sys.modules)
"""
_COMPILING = """
import numpy as np
from zarrboost.kernels.cpu import jit, transforms
print(jit.is_compiling())
transforms.exponentials(np.ones((1, 1)))
print(len(transforms.exponentials.stats.cache_hits))
"""


def test_kept_kernels_load_quickly_and_follow_their_helpers(tmp_path):
    assert jit._KNOWN_NUMBA, "Check `_QuickCache` against this numba's `load_overload`, and raise the version."
    assert type(maths.draws._cache) is jit._QuickCache
    copy = shutil.copytree(ROOT / "pipeline/zarrboost", tmp_path / "zarrboost", ignore=shutil.ignore_patterns("__py*"))

    def run():
        value, hits, compiler = subprocess.check_output(
            [sys.executable, "-Bc", _LOADING], cwd=tmp_path, text=True
        ).split()
        return round(float(value), 3), hits == "1", compiler == "True"

    assert [run(), run()] == [(2.718, False, True), (2.718, True, False)]
    helper = copy / "kernels/cpu/maths.py"
    helper.write_text(helper.read_text().replace("total = 1.0 + (rest", "total = 2.0 + (rest"))
    assert run() == (4.718, False, True)


@pytest.fixture
def doubling(tmp_path, monkeypatch):
    """Call a kernel as a new process would, with `tmp_path` for its files, and say whether its code was found there."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "_kernels", [])

    def call(value):
        @jit.kernel
        def double(value):
            return value + value

        assert double(value) == 2 * value
        return bool(double.stats.cache_hits)

    return call


@pytest.mark.parametrize(
    "damaged",
    [lambda content: b"", lambda content: content[:-50], lambda content: content[:2000] + b"damage" + content[2006:]],
    ids=["empty", "cut short", "altered"],
)
def test_a_damaged_file_is_compiled_again_and_mended(damaged, doubling, tmp_path):
    assert not doubling(1.5)
    [file] = tmp_path.rglob("*.nb?")
    file.write_bytes(damaged(file.read_bytes()))
    assert [doubling(1.5), doubling(1.5)] == [False, True]


def test_no_signature_gets_the_code_of_another(doubling, tmp_path):
    assert [doubling(1.5), doubling(3), doubling(1.5), doubling(3)] == [False, False, True, True]
    first, second = tmp_path.rglob("*.nb?")
    second.write_bytes(first.read_bytes())
    assert sorted([doubling(1.5), doubling(3)]) == [False, True]


def test_a_full_disk_only_costs_time(doubling, tmp_path, monkeypatch):
    def filling(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", filling)
    assert [doubling(1.5), doubling(1.5)] == [False, False]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_unlike_processors_share_a_folder_and_no_file(tmp_path):
    def compiles(**settings):
        environment = os.environ | settings | {"NUMBA_CACHE_DIR": str(tmp_path)}
        said = subprocess.check_output([sys.executable, "-c", _COMPILING], env=environment, text=True)
        return said.split()

    assert compiles() == ["True", "0"]
    first = {file: file.read_bytes() for file in tmp_path.rglob("*.nb?")}
    assert compiles(NUMBA_CPU_NAME="generic") == ["True", "0"]
    assert first and first == {file: file.read_bytes() for file in first}
    assert compiles() == ["False", "1"]


def test_the_vector_instructions_reach_llvm():
    @numba.njit
    def add(target, source):
        prefer_widest()
        add_vector(start_of(target[1:]), start_of(source[2:]))

    target = np.zeros(6, np.int64)
    add(target, np.arange(6))
    assert target.tolist() == [0, *range(2, 6), 0]
    [code] = add.inspect_llvm().values()
    assert '"prefer-vector-width"="512"' in code and "<4 x i64>" in code


def test_an_interleaved_loop_works_on_four_vectors_and_gives_the_same_bits():
    def plain(values, out):
        for row in range(len(values)):
            out[row] = maths.exp(values[row])

    def hinted(values, out):
        for row in range(len(values)):
            out[row] = maths.exp(values[row])
            interleave()

    values, outs = np.linspace(-9, 9, 101), np.empty((2, 101))
    for function, out in zip([plain, hinted], outs):
        (compiled := numba.njit(function))(values, out)
    [code] = compiled.inspect_llvm().values()
    assert len(re.findall(r"store <\d+ x double>", code)) >= 4
    assert outs[0].tolist() == outs[1].tolist()


def test_integers_become_the_floats_that_numpy_makes():
    @numba.njit
    def convert(values, out):
        for row in range(len(values)):
            out[row] = as_float(values[row])

    rng = np.random.default_rng(0)
    any_size = rng.integers(-(2**63), 2**63, 10_000) >> rng.integers(0, 64, 10_000)
    near_ties = [
        sign * (2**power + odd * 2 ** (power - 53) + step)
        for sign, power, odd, step in itertools.product((1, -1), range(53, 63), (1, 3), (-1, 0, 1))
    ]
    whole = np.r_[any_size, near_ties, -(2**63), 2**63 - 1, -(2**32), 2**31, 0]
    for values in whole, whole.astype(np.int32):
        convert(values, out := np.empty(len(values)))
        assert out.tobytes() == values.astype(np.float64).tobytes()
