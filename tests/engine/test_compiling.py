"""A process that compiles its kernels leaves memory for that. `test_limits.py` measures whole jobs."""

import os
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import fitted, raw, table
from zarrboost.engine.memory.budget import MB, Budget
from zarrboost.kernels.cpu import jit

_ASKING = """
import sys, numpy as np
from zarrboost.kernels.cpu import jit
from zarrboost.kernels.cpu.losses import sampling
from zarrboost.kernels.cpu.split import levels
before = jit.is_compiling()
exec(sys.argv[1])
print(before, jit.is_compiling())
"""
_OPTIMIZING = """
import psutil
from numba.core.registry import cpu_target
import zarrboost.kernels.cpu.jit
make = cpu_target.target_context.codegen()._module_pass_manager
make()
before = psutil.Process().memory_info().rss
for _ in range(500):
    make()
print(psutil.Process().memory_info().rss - before)
"""


def test_a_process_knows_whether_it_compiles(tmp_path):
    def around(line):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", _ASKING, line], env=environment, text=True).strip()

    call = "sampling.mean_norm(np.ones((1, 1)))"
    assert around(call) == "True True"
    assert around(f"jit.expect(sampling.mean_norm); {call}") == "False False"
    assert around("jit.expect(levels.lighter_children)") == "False True"
    assert around("sampling.mean_norm(np.ones((1, 1), 'f4'))") == "False True"


def test_the_compiler_frees_its_passes():
    assert int(subprocess.check_output([sys.executable, "-c", _OPTIMIZING])) < 5 * MB


@pytest.mark.parametrize(("limit", "taken"), [(600, 180), (480, 104), (2000, 180)])
def test_compiling_takes_room_and_refuses_nothing(limit, taken, monkeypatch):
    budget = Budget.of_process(limit * MB, 1)
    room, ceiling = budget.room, budget.cache_ceiling(0)
    monkeypatch.setattr(jit, "is_compiling", lambda: True)
    assert room - budget.room == ceiling - budget.cache_ceiling(0) == taken * MB
    budget.require(room, "for a test")
    with pytest.raises(zb.InputError, match="Raise memory_limit"):
        budget.require(room + 1, "for a test")


@pytest.mark.parametrize("shape", ["SymmetricTree", "Lossguide"])
def test_compiling_changes_no_model(shape, monkeypatch):
    frame = table("RMSE", categories=True)
    expected = raw(fitted("RMSE", frame, grow_policy=shape, memory_limit="350MB"), frame)
    monkeypatch.setattr(jit, "is_compiling", lambda: True)
    assert_array_equal(raw(fitted("RMSE", frame, grow_policy=shape, memory_limit="350MB"), frame), expected)
