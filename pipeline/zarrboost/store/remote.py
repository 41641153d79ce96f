"""Remote file systems and their files, with every failure of the service reported as one."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from zarrboost.documents import Document
from zarrboost.errors import InputError, StorageError, StorageRefusedError
from zarrboost.redacting import without_secrets

_ABOUT_THE_PATH = FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError
_OF_REFUSALS = "Token", "credentials", "failed to authenticate"


@contextmanager
def asking(place: str, options: Document | None) -> Iterator[None]:
    """Report what goes wrong at a URL, with no credentials of it or of its storage options in any traceback."""
    try:
        with _naming_the_service(place):
            yield
    except Exception as error:
        hide_secrets(error, options)
        raise


def hide_secrets(error: Exception, options: Document | None) -> None:
    """Clean an error's message. Other libraries' errors that led to it are not shown if they have any secret."""
    error.args = tuple(without_secrets(part, options) if isinstance(part, str) else part for part in error.args)
    if isinstance(error, OSError) and isinstance(error.filename, str):
        error.filename = without_secrets(error.filename, options)
    if (shown := "".join(traceback.format_exception(error, limit=0))) != without_secrets(shown, options):
        error.__cause__ = None


@contextmanager
def _naming_the_service(place: str) -> Iterator[None]:
    try:
        yield
    except (StorageError, InputError, MemoryError, NotImplementedError):
        raise
    except Exception as error:
        # Over HTTP, fsspec reports any failure as a missing file.
        cause = error.__cause__
        unanswered = getattr(cause, "status", 404) not in (404, 405, 410) or isinstance(cause, OSError)
        if isinstance(error, _ABOUT_THE_PATH) and (not unanswered or isinstance(cause, _ABOUT_THE_PATH)):
            raise
        answer = str(cause or error) or repr(error)
        refused = isinstance(error, PermissionError) or any(word in answer for word in _OF_REFUSALS)
        raise (StorageRefusedError if refused else StorageError)(
            f"The storage failed at {place} ({answer}). "
            + ("Renew or correct the credentials" if refused else "It may be down or throttling. Wait")
            + ", and run the job again."
        ) from error


@dataclass(frozen=True)
class Remote:
    """A remote file system, or its file at `place`, whose failures are reported as the service's."""

    inner: Any
    place: str = ""
    options: Document | None = field(default=None, repr=False, compare=False)  # whose secrets no error may show

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as unpickling asks before there is an `inner`
            raise AttributeError(name)
        if not callable(member := getattr(self.inner, name)):
            return member

        def guarded(*arguments: Any, **keywords: Any) -> Any:
            path = arguments[0][0] if arguments and isinstance(arguments[0], list) else (*arguments, "")[0]
            place = self.place or self.inner.unstrip_protocol(str(path))
            with asking(place, self.options):
                result = member(*arguments, **keywords)
            return Remote(result, place, self.options) if name == "open" else result

        return guarded

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")
