"""Taking credentials out of text that people or logs will see."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

_SCHEME = r"[A-Za-z][\w+.-]{0,30}://"
# A URL ends at a space, at a closing quote, or where fsspec's "::" chains it to the next.
_URL = re.compile(rf"""(?P<scheme>{_SCHEME})(?P<rest>((?!::{_SCHEME})[^\s'"<>]|'(?=[\w@]))+)""")
# A password may have any character, as AWS's keys have slashes. A port is no password.
_USER = re.compile(r"^([^/:\[]*:(?!\d*[/?])([^?]*@|.*?@)|[^/?]*@)")
_QUERY = re.compile(r"\?.*?(?=[.,:;)\]]*$)")
_SECRET_NAME = re.compile("key|secret|token|passw|passphrase|credential|auth|cookie|connection_string|headers", re.I)
_SHORTEST_SECRET = 6  # since a shorter value would be found within other words


def without_secrets(text: str, options: Mapping[str, Any] | None = None) -> str:
    """Drop the user, password and query of each URL, and any credentials that are among these storage options."""
    for secret in sorted(_secrets(options or {}), key=len, reverse=True):
        text = text.replace(secret, "***")
    return _URL.sub(_bare_url, text) if "://" in text else text


def _bare_url(url: re.Match[str]) -> str:
    """Give a URL without its user and query. Off the web, a question mark without a setting is a glob's, and stays."""
    rest = _USER.sub("", url["rest"])
    has_query = url["scheme"].lower().startswith("http") or re.search(r"\?[^/]*=", rest)
    return url["scheme"] + (_QUERY.sub("", rest, count=1) if has_query else rest)


def _secrets(value: object, is_secret: bool = False) -> Iterator[str]:
    """Yield the words of secret values one by one, since a library may quote a part or escape the spaces."""
    if isinstance(value, Mapping):
        for name, own in value.items():
            yield from _secrets(own, is_secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for own in value:
            yield from _secrets(own, is_secret)
    elif is_secret and isinstance(value, str):
        for word in re.split(r"[\s;]+", value):
            name, _, setting = word.partition("=")  # as in a connection string
            secret = setting if _SECRET_NAME.search(name) and len(setting) >= _SHORTEST_SECRET else word
            if len(secret) >= _SHORTEST_SECRET:
                yield secret
