"""What the tests of the GPU path share, beside the fixtures in kernels/conftest.py."""

import pytest
from numpy.testing import assert_array_equal

from zarrboost.apply.forest import forest_of
from zarrboost.kernels import devices
from zarrboost.kernels.cuda import gpu

STREAMED = {"gpu_ram_part": 1e-9}
shim_only = pytest.mark.parametrize("cupy", ["shim"], indirect=True)


def forget_devices():
    devices.find_device.cache_clear()
    gpu.find_gpu.cache_clear()


def assert_same_model(model, expected):
    assert [tree.splits for tree in model._model.trees] == [tree.splits for tree in expected._model.trees]
    assert_array_equal(forest_of(model._model).values, forest_of(expected._model).values)
    assert_array_equal(model._model.leaf_weights, expected._model.leaf_weights)
    assert model.evals_result_ == expected.evals_result_
