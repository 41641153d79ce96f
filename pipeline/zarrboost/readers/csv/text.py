"""The bytes of a text file, whatever its compression and encoding."""

from __future__ import annotations

import bz2
import codecs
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

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NAME_THE_ENCODING = f"Name its encoding, as in {way_out('encoding', 'cp1251')}."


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


_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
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
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    unmarked = {"utf-16-le": rb"([^\0]\0){3}", "utf-16-be": rb"(\0[^\0]){3}"}
    return next((encoding for encoding, pattern in unmarked.items() if re.match(pattern, start)), None)


def is_transcoded(encoding: str | None) -> bool:
    return encoding not in (None, "utf-8")


@contextmanager
def open_text(location: Location, compression: str | None, encoding: str | None) -> Iterator[IO[bytes]]:
    """A stream in which ASCII characters are single bytes. `to_utf8` settles the others."""
    with location.open() as file:
        try:
            stream = _COMPRESSIONS[compression][1](file) if compression else file
            if is_transcoded(encoding):
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield stream
        except (zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError, EOFError) as error:
            raise OSError(f"its {compression} data is damaged ({error}). Fetch or write it again.") from None
        except UnicodeError as error:
            raise OSError(f"it is not {encoding or 'UTF-8 or Windows-1252'} ({error}). {_NAME_THE_ENCODING}") from None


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


def to_utf8(lines: bytes, encoding: str | None) -> bytes:
    """`lines` come from `open_text`. With no `encoding`, the file began in ASCII, and they speak for themselves."""
    return lines.decode("cp1252").encode() if encoding is None and plain_encoding(lines) == "cp1252" else lines
