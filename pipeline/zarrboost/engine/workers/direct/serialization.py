"""What travels on the direct route: values, and the errors that stand in for them."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

DEADLINE = 120  # seconds of silence, after which a call has failed
PATIENCE = 5  # seconds, after which a worker says that it is still working. Work may rightly take any time.
_APART_FROM = 1 << 16  # bytes, from which an array is sent from where it lies

Frames = Sequence[bytes | memoryview]


class Unreachable(ConnectionError):
    """A worker did not answer a call."""


def pack(value: object) -> Frames:
    """A pickle and then its large arrays, which a worker can pass on unopened."""
    buffers: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _APART_FROM:
            return True
        buffers.append(buffer.raw())
        return False

    # cloudpickle takes twice as long, and is needed only for a user's own loss.
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        body = pickle.dumps(value, 5, buffer_callback=stays_inside)
        if b"__main__" not in body and not cloudpickle.list_registry_pickle_by_value():
            return [body, *buffers]
    buffers.clear()
    return [cloudpickle.dumps(value, 5, stays_inside), *buffers]


def unpack(frames: Frames) -> Any:
    return pickle.loads(
        frames[0], buffers=[np.require(np.frombuffer(part, np.uint8), None, "W") for part in frames[1:]]
    )


def reply_from(work: Callable[[], object]) -> Frames:
    """The error, or no bytes and then the result."""
    try:
        return [b"", *pack(work())]
    except Exception as error:
        if not hasattr(error, "__notes__"):
            error.add_note("On a worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        try:
            pickle.loads(pickled := cloudpickle.dumps(error))
        except Exception:
            pickled = pickle.dumps(RuntimeError("".join(traceback.format_exception(error))))
        return [pickled]


def result_of(reply: Frames) -> Any:
    if len(reply[0]):
        raise pickle.loads(reply[0])
    return unpack(reply[1:])
