"""The bytes of a text file, whatever its compression and encoding."""

from __future__ import annotations

import bz2
import gzip
import itertools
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
_COMMONEST, _TIE_OF_COMMONEST = "cp1252", 0.75
_UTF8_BY_CHANCE = 0.1  # a share of the cells
_NOISE = 0.004  # the confidence that chardet has in any encoding, given a few signs such as °C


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
    if not (sample := lines if 0 in lines else _cells_beyond_ascii(lines)):
        return None
    ranked = chardet.detect_all(
        sample,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(sample),
        prefer_superset=True,
        compat_names=False,
    )
    if (best := ranked[0]["encoding"] or "").startswith("utf"):
        return best.removesuffix("-sig")
    if not best or sample.isascii():
        return None
    _refuse_mixture(sample.splitlines())
    return _agreed_encoding(sample, ranked)


def _cells_beyond_ascii(lines: bytes) -> bytes:
    """Give the distinct cells that are not ASCII, each on a line."""
    if lines.isascii():
        return b""
    telling = b"\n".join(line for line in lines.splitlines() if not line.isascii())
    cells = dict.fromkeys(telling.translate(_CELL_ENDS).split(b"\n"))
    return b"".join(cell + b"\n" for cell in cells if not cell.isascii())


def _refuse_mixture(cells: Sequence[bytes]) -> None:
    """Refuse text in a code page if more of its cells are valid UTF-8 than chance explains, as in joined files."""
    in_utf8 = [cell for cell in cells if cell.decode(errors="ignore").encode() == cell and not cell.isascii()]
    if len(in_utf8) > _UTF8_BY_CHANCE * len(cells):
        raise OSError(
            f"it mixes UTF-8, as in {in_utf8[0].decode()[:60]!r}, with other bytes. Write it again in one encoding. "
            f"{_NAME_THE_ENCODING}"
        )


def _agreed_encoding(sample: bytes, ranked: Sequence[chardet.DetectionDict]) -> str:
    """Choose among the encodings that are about as likely as the best, unless they read some letter differently."""
    confidences = {found["encoding"]: found["confidence"] for found in ranked if found["encoding"]}
    best = ranked[0]["confidence"]
    tied = [encoding for encoding, confidence in confidences.items() if confidence >= max(_TIE * best, _NOISE)]
    is_commonest = confidences.get(_COMMONEST, 0) + _NOISE >= _TIE_OF_COMMONEST * best
    chosen = _COMMONEST if is_commonest else tied[0]
    for other, line in itertools.product(tied, sample.splitlines()):
        own, theirs = line.decode(chosen, "replace"), line.decode(other, "replace")
        if any(letter != rival and (letter + rival).isalpha() for letter, rival in zip(own, theirs)):
            raise OSError(
                f"it has {own[:60]!r} if it is {chosen}, or {theirs[:60]!r} if it is {other}. Name its encoding, as in "
                f"{way_out('encoding', chosen)}."
            )
    return chosen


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
