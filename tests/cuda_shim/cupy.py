"""A stand-in for the part of CuPy that zarrboost uses, with two small GPUs that run the CUDA source on the host.

It is as strict as CuPy or stricter: its arrays do no arithmetic and never become NumPy's unasked, new memory holds
rubbish, copies that need no wait happen as late as they may, and a launch checks the types of its arguments.
"""

import ctypes
import functools
import math
import re
import subprocess
import tempfile
import threading
import weakref
from collections import Counter, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np

MEMORY = 4 << 30
FINDS_RACES = False  # in kernels that are made from now on, which then run far more slowly
traffic = Counter()  # launches, waits, and bytes up and down, and those that went up "beside kernels"
_GUARD, _RUBBISH = 256, 0xA5
_lock, _thread = threading.RLock(), threading.local()
_used, _pinned, _on_other_streams = Counter(), [], deque()
_kernels = SimpleNamespace(launched=0, waited_for=0)


def _current():
    return vars(_thread).setdefault("devices", [0])


def _streams():
    return vars(_thread).setdefault("streams", [Stream.null])


def _finish_copies():
    Stream.null.finish()


def _wait(n_kernels):
    traffic.update(waits=1)
    _kernels.waited_for = max(_kernels.waited_for, n_kernels)


class _Pointer:
    def __init__(self, array):
        assert array.flags.c_contiguous
        self._bytes = array._data.reshape(-1).view(np.uint8)

    def copy_from_device_async(self, source, size):
        assert size == len(self._bytes) <= len(source._bytes)
        _streams()[-1].pending.append(lambda: np.copyto(self._bytes, source._bytes[:size]))


class ndarray:
    __array_ufunc__ = None

    def __init__(self, data, memory, device):
        self._data, self._memory, self.device = data, memory, device
        self.shape, self.dtype, self.ndim, self.size, self.nbytes = (
            data.shape,
            data.dtype,
            data.ndim,
            data.size,
            data.nbytes,
        )
        self.flags = SimpleNamespace(c_contiguous=data.flags.c_contiguous, f_contiguous=data.flags.f_contiguous)

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self._data)

    def __getitem__(self, index):
        assert all(
            isinstance(own, int | np.integer | slice | None) for own in (index if type(index) is tuple else [index])
        )
        return self._view(self._data[index])

    def _view(self, data):
        assert isinstance(data, np.ndarray) and (not data.size or np.may_share_memory(data, self._memory))
        return ndarray(data, self._memory, self.device)

    def _require_current(self):
        assert self.device.id == _current()[-1], "the array is not on the current device"

    @property
    def data(self):
        return _Pointer(self)

    @property
    def T(self):
        return self._view(self._data.T)

    def reshape(self, *shape):
        return self._view(self._data.reshape(*shape))

    def view(self, dtype):
        assert self.flags.c_contiguous
        return self._view(self._data.view(dtype))

    def ravel(self):
        return self.reshape(-1)

    def fill(self, value):
        self._require_current()
        _finish_copies()
        self._data.fill(value)

    def copy(self, order="C"):
        assert order == "C"
        return asarray(self.get())

    def get(self, out=None, blocking=True):
        traffic.update(down=self.nbytes)
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        Stream.null.pending.append(lambda: np.copyto(out, self._data))
        if blocking:
            _wait(_kernels.launched)
            _finish_copies()
        return out

    def set(self, values, stream=None):
        assert (values.shape, values.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        stream = stream or _streams()[-1]
        beside = stream.non_blocking and _kernels.launched > _kernels.waited_for
        traffic.update({"up": self.nbytes, "beside kernels": self.nbytes * beside})
        values = values if any(np.may_share_memory(values, own) for own in _pinned) else values.copy()
        stream.pending.append(lambda: np.copyto(self._data, values))


def empty(shape, dtype):
    device, shape = Device(_current()[-1]), tuple(np.atleast_1d(shape).tolist())
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if _used[device.id] + size > MEMORY:
        raise MemoryError(f"Out of memory allocating {size:,} bytes")
    memory = np.full(size + 2 * _GUARD, _RUBBISH, np.uint8)
    _used[device.id] += size
    weakref.finalize(memory, _used.subtract, {device.id: size})
    return ndarray(memory[_GUARD:-_GUARD].view(dtype).reshape(shape), memory, device)


def asarray(values):
    array = empty(values.shape, values.dtype)
    array._data[...] = values
    return array


def empty_pinned(shape, dtype):
    _pinned.append(np.empty(shape, dtype))
    return _pinned[-1]


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=int, free_all_blocks=_finish_copies, used_bytes=lambda: _used[_current()[-1]])


class Device:
    def __init__(self, number):
        shared = {"MaxSharedMemoryPerBlockOptin": 64 << 10, "MaxSharedMemoryPerMultiprocessor": 200 << 10}
        self.id, self.attributes = number, {"MultiProcessorCount": 1, **shared}

    def __enter__(self):
        _current().append(self.id)

    def __exit__(self, *error):
        _current().pop()

    def synchronize(self):
        _wait(_kernels.launched)
        _finish_copies()
        while _on_other_streams:
            _on_other_streams.popleft()()

    @property
    def mem_info(self):
        return MEMORY - _used[self.id], MEMORY


class Event:
    def __init__(self, disable_timing):
        self.reach, self._n_kernels = int, 0

    def record(self, stream=None):
        stream = stream or _streams()[-1]
        with _lock:
            self.reach = functools.partial(stream.finish, stream.n_done + len(stream.pending))
        self._n_kernels = 0 if stream.non_blocking else _kernels.launched

    def synchronize(self):
        _wait(self._n_kernels)
        self.reach()


class Stream:
    """Kernels on any but the default run only once the whole device is waited for."""

    def __init__(self, non_blocking):
        self.non_blocking, self.pending, self.n_done = non_blocking, deque(), 0

    def finish(self, n_copies=math.inf):
        with _lock:
            while self.pending and self.n_done < n_copies:
                self.n_done += 1
                self.pending.popleft()()

    def wait_event(self, event):
        self.pending.append(event.reach)

    def __enter__(self):
        _streams().append(self)

    def __exit__(self, *error):
        _streams().pop()


Stream.null = Stream(False)


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    compiler=SimpleNamespace(CompileException=type("CompileException", (Exception,), {})),
    Stream=Stream,
    runtime=SimpleNamespace(getDeviceCount=lambda: 2),
)


@functools.cache
def _compiled(code, options, finds_races):
    assert "--fmad=false" in options
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"^KERNEL (\w+)", code, re.MULTILINE))
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fPIC"]
        own = f"{folder}/own.o"
        command = [
            "g++",
            *flags,
            *["-fsanitize=thread", "-fno-threadsafe-statics"] * finds_races,
            "-include",
            Path(__file__).with_name("shim.hpp"),
        ]
        subprocess.run([*command, "-x", "c++", "-", "-c", "-o", own], input=code + exports, text=True, check=True)
        parts = [own, *[Path(__file__).with_name("races.cpp")] * finds_races]
        subprocess.run(["g++", *flags, "-shared", "-Wl,-Bsymbolic", *parts, "-o", f"{folder}/kernels.so"], check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


class RawKernel:
    max_dynamic_shared_size_bytes = 48 << 10

    def __init__(self, code, name, options):
        library, self._name = _compiled(code, options, FINDS_RACES), name
        signature, self._launch = library[f"signature_{name}"], library[f"launch_{name}"]
        signature.restype = self._launch.restype = ctypes.c_char_p
        self._types = signature().decode().split()

    def __call__(self, grid, block, arguments, shared_mem=0):
        traffic.update(launches=1)
        _kernels.launched += 1
        if _streams()[-1].non_blocking:
            _on_other_streams.append(lambda: self._run(grid, block, arguments, shared_mem))
        else:
            self._run(grid, block, arguments, shared_mem)

    def _run(self, grid, block, arguments, shared_mem):
        (x, y), [threads] = (*grid, 1)[:2], block
        assert 0 < x < 2**31 and 0 < y < 2**16 and 0 < threads <= 1024
        assert 0 <= shared_mem <= self.max_dynamic_shared_size_bytes <= 64 << 10
        given = [own.dtype.str[1:] + "*" * isinstance(own, ndarray) for own in arguments]
        fits = len(given) == len(self._types) and all(own in kinds.split("|") for own, kinds in zip(given, self._types))
        assert fits, f"{self._name} takes {self._types}, but was given {given}"
        arrays = [own for own in arguments if isinstance(own, ndarray)]
        values = [np.array(own._data.ctypes.data if isinstance(own, ndarray) else own) for own in arguments]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with _lock:
            _finish_copies()
            fault = self._launch(pointers, x, y, threads, ctypes.c_size_t(shared_mem))
        assert fault is None, f"{self._name}: {fault.decode()}"
        for array in arrays:
            array._require_current()
            guards = array._memory[:_GUARD], array._memory[-_GUARD:]
            assert all((guard == _RUBBISH).all() for guard in guards), f"{self._name} wrote beyond an array"
