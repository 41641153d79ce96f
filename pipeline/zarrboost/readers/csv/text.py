"""The bytes of a text file, whatever its compression and encoding."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from zarrboost.errors import shorten
from zarrboost.readers.csv.options import way_out
from zarrboost.store.location import Location

_NAME_THE_ENCODING = f"Name its encoding, as in {way_out('encoding', 'cp1251')}."
_ENCODING_MARKS = {
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe|\xfe\xff",
    "utf-8": rb"\xef\xbb\xbf",
    "utf-16-le": rb"([^\0]\0){3}",
    "utf-16-be": rb"(\0[^\0]){3}",
}


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX/)", name)]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise OSError("it is a spreadsheet or another office document. Save it as CSV.")
    if len(names) != 1:
        raise OSError(f"it holds {shorten(names) or 'nothing'}, not one file. Unpack it, and name the files to read.")
    try:
        return archive.open(names[0])
    except (RuntimeError, ValueError) as error:  # encrypted, or compressed in a way that Python lacks
        raise OSError(f"{error}. Unpack it first.") from None


# fsspec goes by a file's name, lacks zstd by default, and raises other errors for gzip where isal is installed.
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd", lambda stream: pa.CompressedInputStream(stream, "zstd")),
    "zip": (rb"PK(\x03\x04|\x05\x06)", _only_member),
}


def find_compression(start: bytes) -> str | None:
    return next((name for name, (mark, _) in _COMPRESSIONS.items() if re.match(mark, start)), None)


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte-order mark gives away, or the zero bytes of UTF-16."""
    return next((encoding for encoding, mark in _ENCODING_MARKS.items() if re.match(mark, start)), None)


@contextmanager
def open_text(location: Location, compression: str | None, encoding: str | None) -> Iterator[IO[bytes]]:
    """A stream of UTF-8. With no `encoding` it may be Windows-1252, which is left to `decode`."""
    with location.open() as file:
        try:
            stream = _COMPRESSIONS[compression][1](file) if compression else file
            if encoding not in (None, "utf-8"):
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield stream
        except (zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError, EOFError) as error:
            raise OSError(f"its {compression} data is damaged ({error}). Fetch or write it again.") from None
        except UnicodeError as error:
            raise OSError(f"it is not {encoding or 'UTF-8 or Windows-1252'} ({error}). {_NAME_THE_ENCODING}") from None


def decode(text: bytes, errors: str = "replace") -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return text.decode("cp1252", errors)


def plain_encoding(lines: bytes) -> str | None:
    """For whole lines of a file with no mark: UTF-8 or Windows-1252, or None if they are ASCII, which is both."""
    if lines.isascii():
        return None
    text = lines.decode(errors="ignore")
    if not (n_invalid := len(lines) - len(text.encode())):
        return "utf-8"
    if len(text) - len(text.encode("ascii", errors="ignore")) > n_invalid:
        raise OSError(f"it mixes UTF-8 with other bytes. Write it again in one encoding. {_NAME_THE_ENCODING}")
    # Western languages have accents here and there, while other scripts have whole words of such bytes.
    if 2 * sum(map(len, re.findall(rb"[\x80-\xff]{4,}", lines))) > n_invalid:
        raise OSError(f"it is neither UTF-8 nor Western European text. {_NAME_THE_ENCODING}")
    return "cp1252"
