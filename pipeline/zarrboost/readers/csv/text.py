"""The bytes of a text file, whatever its compression and encoding."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import IO, Any

import chardet
import pyarrow as pa

from zarrboost.errors import shorten
from zarrboost.readers.csv.options import way_out
from zarrboost.store.location import Location

_NAME_THE_ENCODING = f"Name its encoding, as in {way_out('encoding', 'cp1251')}."
_CELL_ENDS = bytes.maketrans(b',;\t\r"\x01', b"\n" * 6)
_TIE = 0.97  # the share of the best encoding's confidence at which another is as likely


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


def find_encoding(lines: bytes) -> str | None:
    """Have chardet name the encoding of some whole lines. None means ASCII, or bytes that are no text."""
    # A table's numbers and repeats would drown the few words that tell. UTF-16, with its NULs, cannot be cut so.
    if 0 not in lines:
        cells = () if lines.isascii() else dict.fromkeys(lines.translate(_CELL_ENDS).split(b"\n"))
        lines = b" ".join(cell for cell in cells if not cell.isascii())
    if not lines:
        return None
    best, *others = chardet.detect_all(
        lines,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(lines),
        prefer_superset=True,
        compat_names=False,
    )
    if not (encoding := best["encoding"]) or (lines.isascii() and not encoding.startswith("utf")):
        return None
    if not encoding.startswith("utf"):
        tied = [other["encoding"] for other in others if other["confidence"] >= _TIE * best["confidence"]]
        _require_one_reading(lines, encoding, tied)
    return encoding.removesuffix("-sig")


def _require_one_reading(text: bytes, encoding: str, tied: Sequence[str | None]) -> None:
    """Refuse text whose letters are others in an encoding that is as likely."""
    for other in filter(None, tied):
        for own, theirs in zip(text.decode(encoding, "replace").split(" "), text.decode(other, "replace").split(" ")):
            if any(letter.isalpha() and letter != rival for letter, rival in zip(own, theirs)):
                raise OSError(
                    f"it has {own!r} if it is {encoding}, or {theirs!r} if it is {other}. Name its encoding, as in "
                    f"{way_out('encoding', other)}."
                )


@cache
def is_read_in_place(encoding: str | None) -> bool:
    """Whether it keeps ASCII's bytes for ASCII, so that a file can be entered and cut at any line before decoding."""
    if encoding in (None, "utf-8"):
        return True
    characters = bytes(range(256)).decode(encoding, "replace")
    return len(characters) == 256 and characters[:128].encode() == bytes(range(128))


@contextmanager
def open_text(location: Location, compression: str | None, encoding: str | None) -> Iterator[IO[bytes]]:
    """Open the bytes, which are turned into UTF-8 here unless the encoding is read in place."""
    with location.open() as file:
        try:
            stream = _COMPRESSIONS[compression][1](file) if compression else file
            if not is_read_in_place(encoding):
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield stream
        except (zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError, EOFError) as error:
            raise OSError(f"its {compression} data is damaged ({error}). Fetch or write it again.") from None
        except UnicodeError as error:
            raise OSError(f"it is not {encoding or 'UTF-8'} ({error}). {_NAME_THE_ENCODING}") from None


def to_utf8(lines: bytes, encoding: str | None) -> bytes:
    """Convert whole lines from `open_text`. If the file's start was ASCII, and so named no encoding, they name it."""
    if lines.isascii() or not is_read_in_place(encoding):
        return lines
    encoding = encoding or find_encoding(lines) or "utf-8"
    return lines if encoding == "utf-8" else lines.decode(encoding).encode()
