import os
import shutil
import sys
from collections import Counter
from importlib import import_module

import pytest

import zarrboost as zb
from gpus import forget_devices
from support import ROOT
from zarrboost.engine.memory import gpu_arrays
from zarrboost.kernels import devices
from zarrboost.kernels.cuda import gpu
from zarrboost.train.setup import plan

SHIM = ROOT / "tests/cuda_shim"


@pytest.fixture(scope="module", params=["shim", "hardware"])
def cupy(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "shim":
            if not shutil.which("g++"):
                pytest.skip("the shim needs g++")
            patch.syspath_prepend(SHIM)
            for name in "cupy", "cupyx":
                patch.setitem(sys.modules, name, None)  # so that the end of the context restores or removes it
                del sys.modules[name]
        forget_devices()
        try:
            devices.find_device(0)
        except zb.InputError as error:
            if os.environ.get("ZARRBOOST_REQUIRE_GPU"):
                raise
            pytest.skip(f"no real GPU: {error}")
        yield import_module("cupy")
    forget_devices()


@pytest.fixture
def launches(cupy, monkeypatch):
    """Counts launches by kernel, and as "streamed" the arrays that came to the GPU for one step."""
    counts, launch, fetch = Counter(), gpu.Gpu.launch, gpu_arrays.StreamedArrays.__missing__

    def counting_launch(self, file, name, *arguments, **keywords):
        counts.update([name, f"GPU {self.number}"])
        launch(self, file, name, *arguments, **keywords)

    def counting_fetch(self, name):
        array = fetch(self, name)
        counts["streamed"] += 1
        return array

    monkeypatch.setattr(gpu.Gpu, "launch", counting_launch)
    monkeypatch.setattr(gpu_arrays.StreamedArrays, "__missing__", counting_fetch)
    monkeypatch.setattr(plan, "_MAX_GPU_BLOCK_BYTES", 250_000)  # a few chunks of one or two thousand rows
    monkeypatch.setattr(gpu, "_SMALL_BYTES", 1000)  # so that their arrays go by the transfers
    return counts
