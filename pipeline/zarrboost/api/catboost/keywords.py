"""Decorators that let our functions take CatBoost's other keywords, or refuse them with the nearest that we have."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from zarrboost.api.catboost.names import LACKING
from zarrboost.params import refuse_unknown

_Method = TypeVar("_Method", bound=Callable[..., Any])


def applying(method: _Method) -> _Method:
    """Let a method that only reads the model take three more keywords.

    They are a `thread_count` for this call, `data` for its first argument, and a `verbose` that has nothing to silence.
    """
    first = list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def translating(self: Any, *arguments: object, **keywords: object) -> object:
        keywords.pop("verbose", None)
        if (threads := keywords.pop("thread_count", -1)) not in (-1, None):
            own = vars(self)
            self = object.__new__(type(self))  # a copy would write the model out
            vars(self).update(own, thread_count=threads)
        if "data" in keywords and not arguments:
            keywords[first] = keywords.pop("data")
        return method(self, *arguments, **keywords)

    return cast(_Method, translating)


def logging_to_streams(method: _Method) -> _Method:
    """Let a method write its progress to a `log_cout`. Errors are raised, so `log_cerr` gets nothing."""

    @functools.wraps(method)
    def redirecting(*arguments: object, log_cout: Any = None, log_cerr: Any = None, **keywords: object) -> object:
        with contextlib.redirect_stderr(log_cout) if log_cout else contextlib.nullcontext():
            return method(*arguments, **keywords)

    return cast(_Method, redirecting)


def taking_dtrain(function: _Method) -> _Method:
    """Let a function take its `pool` under the name `dtrain`."""

    @functools.wraps(function)
    def renaming(*arguments: object, dtrain: object = None, **keywords: object) -> object:
        return function(*arguments, **keywords, **{} if dtrain is None else {"pool": dtrain})

    return cast(_Method, renaming)


def suggesting(constructor: _Method) -> _Method:
    """Have a constructor refuse an unknown keyword with our error, which names the nearest thing that we have."""
    known = list(inspect.signature(constructor).parameters)[1:]

    @functools.wraps(constructor)
    def checking(*arguments: object, **given: object) -> None:
        refuse_unknown(given, known, LACKING)
        constructor(*arguments, **given)

    return cast(_Method, checking)
