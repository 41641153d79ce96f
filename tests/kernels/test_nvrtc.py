"""NVIDIA's own compiler accepts every kernel, and turns none into arithmetic that a CPU would round otherwise."""

import ctypes
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

from zarrboost.kernels.cuda import sources

FILES = sorted(path.name for path in Path(sources.__file__).parent.glob("code/*.cu"))
ADDED_BY_CUPY = ("-ftz=true",)


@pytest.fixture(scope="module")
def nvrtc():
    try:
        files = metadata.files("nvidia-cuda-nvrtc-cu12")
    except metadata.PackageNotFoundError:
        pytest.skip("NVRTC is not installed; its wheels are for Linux")
    return ctypes.CDLL(str(next(file for file in files if file.name == "libnvrtc.so.12").locate()))


def compiled(nvrtc, code, architecture):
    """The PTX, the machine code, and the assembler's report."""

    def fetch(what):
        size = ctypes.c_size_t()
        assert getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size)) == 0
        out = ctypes.create_string_buffer(size.value)
        assert getattr(nvrtc, f"nvrtcGet{what}")(program, out) == 0
        return out.raw.rstrip(b"\0")

    program = ctypes.c_void_p()
    options = [
        option.encode() for option in (*sources.OPTIONS, *ADDED_BY_CUPY, f"-arch={architecture}", "--ptxas-options=-v")
    ]
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"kernels.cu", 0, None, None) == 0
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = fetch("ProgramLog").decode()
    assert status == 0 and "warning" not in log, log
    return fetch("PTX").decode(), fetch("CUBIN"), log


def inexact(ptx):
    """Instructions that fuse, approximate or flush to zero, or that name no rounding and so may yet be fused."""
    return set(re.findall(r"\b(?:fma|mad)\.\S*f\d\d|\S*\.(?:ftz|approx)\S*|\s(?:add|sub|mul)\.f\d\d", ptx))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles(file, architecture, nvrtc):
    code = sources.source(file)
    ptx, machine_code, report = compiled(nvrtc, code, architecture)
    assert re.findall(r"\.entry (\w+)", ptx) == re.findall(r"^KERNEL (\w+)", code, re.MULTILINE)
    assert machine_code.startswith(b"\x7fELF") and not inexact(ptx)
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.parametrize("file", FILES)
def test_every_file_compiles_alone_with_nvcc(file, tmp_path):
    path = Path(sources.__file__).with_name("code") / file
    subprocess.run(["nvcc", "-arch=sm_80", "-Werror=all-warnings", "-cubin", "-o", tmp_path / "out", path], check=True)


def test_inexact_arithmetic_would_be_seen(nvrtc):
    code = 'extern "C" __global__ void f(float* x, double* y) { y[0] = fma(y[1], y[2], (double)x[0]); }'
    assert inexact(compiled(nvrtc, code, "sm_80")[0]) == {"fma.rn.f64", "cvt.ftz.f64.f32"}
