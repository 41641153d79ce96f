"""How kernels are compiled.

Fast-math stays off, so LLVM neither reorders sums nor fuses a multiply with an add: every processor gives the same
bits. Dask supplies the threads, so kernels release the GIL. This is the one module that touches numba's insides.
"""

from __future__ import annotations

import functools
import hashlib
import pickle
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event, serialize
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

_KNOWN_NUMBA = numba.version_info.short <= (0, 68)  # whose insides `_QuickCache` has been tested with
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: Any = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
_BARE: Any = {"_nrt": False}
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_kernels: list[Any] = []
_compiles = False

# llvmlite's pass managers inherit an empty `_dispose` ahead of their own, and a first fit would leak up to 100 MB.
if _KNOWN_NUMBA:
    from llvmlite.binding import newpassmanagers

    if hasattr(newpassmanagers, "NewPassManager"):
        for _manager in newpassmanagers.ModulePassManager, newpassmanagers.FunctionPassManager:
            _manager._dispose = newpassmanagers.NewPassManager._dispose


class _QuickCache(caching.FunctionCache):
    """Loads machine code without first importing the compiler's many parts, which takes a fifth of a second."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)  # type: ignore[attr-defined]

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # on a full disk, the next process compiles again
            super().save_overload(signature, compiled)


class _CodeFiles:
    """Takes the place of numba's index and numbered files, with a file for each signature and a checksum in each.

    numba lets two processes that compile at once pick the same number, after which one signature has the other's code.
    """

    def __init__(self, folder: str, stem: str) -> None:
        self._folder, self._stem = Path(folder), stem

    def load(self, key: object) -> object:
        """Give None if the file is missing, damaged or another key's, so that the kernel is compiled and saved anew."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != hashlib.sha256(pickled).digest():
            return None
        saved_key, code = pickle.loads(pickled)
        return code if saved_key == key else None

    def save(self, key: object, code: object) -> None:
        pickled, draft = serialize.dumps((key, code)), self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            draft.write_bytes(hashlib.sha256(pickled).digest() + pickled)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        return self._folder / f"{self._stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}.nbc"


@functools.cache
def _build_digest() -> str:
    """Tell apart the processors, releases of numba and sources that may share a folder.

    numba notices a change to a kernel's own file, but not to the helpers and types that it takes from others.
    """
    target = numba.__version__, cpu_target.target_context.codegen().magic_tuple()
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(repr(target).encode() + sources).hexdigest()[:8]


@functools.cache
def has_feature(name: str) -> bool:
    """Tell whether kernels are compiled for a processor that has this feature, by LLVM's name for it."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the machine code on disk if any folder for it can be written."""
    return _cached(function, _OPTIONS)


def bare_kernel(function: Function) -> Function:
    """Compile a kernel that makes no arrays, and so counts no references. Threads would fight over shared counts."""
    return _cached(function, _OPTIONS | _BARE)


def _cached(function: Function, options: Any) -> Function:
    function.__qualname__ += f"_{_build_digest()}"  # which names the files of its machine code
    try:
        compiled: Any = numba.njit(cache=True, **options)(function)
    except RuntimeError:
        compiled = numba.njit(**options)(function)
    if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
        _kernels.append(compiled)
        if _KNOWN_NUMBA and compiled.stats.cache_path:
            cache = compiled._cache
            cache.__class__, cache._cache_file = _QuickCache, _CodeFiles(cache.cache_path, cache._impl.filename_base)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Make a helper part of each kernel that calls it, so that its loops vectorize. Python cannot call it."""
    return cast(Function, numba.njit(**_INLINED)(function))


def bare_inline(function: Function) -> Function:
    return cast(Function, numba.njit(**_INLINED | _BARE)(function))


def pasted(function: Function) -> Function:
    """Paste a helper into its one caller before it is compiled, so that all that it calls is not compiled once more."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS | _BARE)(function))


def bare_helper(function: Function) -> Function:
    """Make a helper that stays a function of its own, which is quicker to compile. Python cannot call it."""
    return cast(Function, numba.njit(**_OPTIONS | _BARE | {"no_cpython_wrapper": True})(function))


def by_type(versions: Mapping[type, Function], otherwise: Function | None = None) -> Function:
    """Make an inlined helper with a version for each type of named tuple that is passed first."""

    def in_python(first: Any, *rest: Any) -> Any:
        return versions.get(type(first), otherwise)(first, *rest)  # type: ignore[misc]

    def choose(first: Any, *rest: Any) -> Any:
        return versions.get(first.instance_class, otherwise)

    overload(in_python, jit_options=_INLINED, strict=False)(choose)
    return cast(Function, in_python)


def expect(needed: Any) -> None:
    """Say that a kernel is about to be called, before memory is planned."""
    if needed in _kernels and not _is_on_disk(needed.py_func.__qualname__):
        _note_compiling()


def is_compiling() -> bool:
    """Tell whether this process has compiled a kernel, which seldom stays the only one, or is about to."""
    return _compiles or (bool(_kernels) and not _is_on_disk(f"*_{_build_digest()}"))


def _note_compiling() -> None:
    global _compiles
    _compiles = True


@functools.cache
def _is_on_disk(name: str) -> bool:
    folders = {compiled.stats.cache_path for compiled in _kernels} - {None}
    return any(any(Path(folder).glob(f"*.{name}-*.nbc")) for folder in folders)


class _FirstCompiling(event.Listener):
    """Calls `tell` when one of our kernels is first compiled, as opposed to loaded from disk."""

    def __init__(self, tell: Callable[[], None]) -> None:
        self._tell, self._told = tell, False

    def on_start(self, started: Any) -> None:
        if not self._told and started.data["dispatcher"] in _kernels:
            self._told = True
            self._tell()

    def on_end(self, ended: Any) -> None:
        pass


def on_compiling(tell: Callable[[], None]) -> AbstractContextManager[object]:
    """Call `tell` once if the block has to compile a kernel."""
    return event.install_listener("numba:compile", _FirstCompiling(tell))


event.register("numba:compile", _FirstCompiling(_note_compiling))
