"""What travels on the direct route: values, and the errors that stand in for them."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from pickle import PickleBuffer
from typing import Any

import numpy as np
from distributed.protocol.pickle import dumps, loads

DEADLINE = 120  # seconds of silence, after which a call has failed
PATIENCE = 5  # seconds, after which a worker says that it is still working. Work may rightly take any time.

Frames = Sequence[bytes | memoryview]


class Unreachable(ConnectionError):
    """A worker did not answer a call."""


def pack(value: object) -> Frames:
    """Give a value's pickle and then its arrays, uncopied, as frames that a worker can pass on unopened."""
    buffers: list[PickleBuffer] = []
    body = dumps(value, buffer_callback=buffers.append)
    return [body, *(buffer.raw() for buffer in buffers)]


def unpack(frames: Frames) -> Any:
    return loads(frames[0], buffers=[np.require(np.frombuffer(part, np.uint8), None, "W") for part in frames[1:]])


def reply_from(work: Callable[..., object], *arguments: object) -> Frames:
    """Do the work, and give its pickled error, or else an empty frame and then its result."""
    try:
        return [b"", *pack(work(*arguments))]
    except Exception as error:
        return error_reply(error)


def error_reply(error: Exception) -> Frames:
    if not hasattr(error, "__notes__"):
        error.add_note("On a worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    try:
        loads(pickled := dumps(error))
    except Exception:
        pickled = dumps(RuntimeError("".join(traceback.format_exception(error))))
    return [pickled]


def result_of(reply: Frames) -> Any:
    if len(reply[0]):
        raise loads(reply[0])
    return unpack(reply[1:])
