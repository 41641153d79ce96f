"""The errors that mean "change your input", as opposed to a fault of ours."""

from __future__ import annotations

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from zarrboost.redacting import without_secrets


class InputError(ValueError):
    """Data, a file or a setting that cannot be used. The message names the cause and the way out."""

    def __init__(self, *parts: object) -> None:
        """Take credentials out of the message, since any value that it quotes may be a URL."""
        super().__init__(*(without_secrets(part) if isinstance(part, str) else part for part in parts))


class ParameterError(InputError, TypeError):
    """A parameter that is unknown, unsupported or out of range."""


class OutputExistsError(FileExistsError, InputError):
    """An output would replace something that was not offered for replacement."""


class SourceNotFoundError(FileNotFoundError, InputError):
    """A path, URL or glob names nothing."""


class InputWarning(UserWarning):
    """Input that is used, but may not mean what was intended. The message names the cause and the way out."""


class StorageError(OSError):
    """Storage did not answer, as in an outage or under throttling. That says nothing about the data in it."""


class StorageRefusedError(StorageError, PermissionError):
    """Storage did not accept the credentials, which may have expired."""


def raise_if_storage(error: BaseException | None) -> None:
    """Raise the storage's own fault if one caused this error, since parsers take any failed read for damage."""
    while error is not None:
        passing = isinstance(error, OSError) and error.errno in (errno.EIO, errno.ESTALE)
        if passing or isinstance(error, StorageError | ConnectionError | PermissionError | TimeoutError | MemoryError):
            raise error from error.__cause__
        error = error.__cause__ or error.__context__


def suggest(name: str, choices: Iterable[str]) -> str:
    """Make a sentence that proposes the closest choice, or lists the first few when none is close."""
    choices = list(choices)
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.75):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from {shorten(choices)}." if choices else "There is none to choose from."


def shorten(items: Iterable[object], limit: int = 12) -> str:
    """List the first few items for a message, and count the rest."""
    items = list(items)
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + rest


@contextmanager
def plain_interrupts() -> Iterator[None]:
    """Unwrap a Ctrl-C that arrives while numba returns from a kernel, and so comes out as a SystemError."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
        raise
