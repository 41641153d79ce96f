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

import pyarrow as pa

from zarrboost.errors import shorten
from zarrboost.readers.csv.options import way_out
from zarrboost.store.location import Location

_NAME_THE_ENCODING = f"Name its encoding, as in {way_out('encoding', 'cp1251')}."
_CELL_ENDS = bytes.maketrans(b',;\t\r"\x01', b"\n" * 6)
_TELLING_CELLS, _TELLING_BYTES = 1000, 1 << 16  # beyond which chardet learns no more
_TIE = 0.85  # the share of the best encoding's confidence at which another is as likely
_WESTERN = "cp1252"
_WORD = re.compile(rb"[\x80-\xff]{2}|(?<![A-Za-z])(?=[A-Za-z]*+[\x80-\xff])[A-Za-z\x80-\xff]{4}")
_UTF8_BY_CHANCE = 0.1  # a share of the cells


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
    if lines.isascii() and 0 not in lines:
        return None
    import chardet  # which most processes never need

    sample = lines if 0 in lines else _cells_with_words(lines)  # UTF-16, with its NULs, cannot be cut into cells
    ranked = chardet.detect_all(
        sample,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_TELLING_BYTES,
        prefer_superset=True,
        compat_names=False,
        empty_input_encoding=_WESTERN,
    )
    if not (best := ranked[0]["encoding"]) or best.startswith("utf"):
        return best and best.removesuffix("-sig")
    if lines.isascii():
        return None
    tied = [found["encoding"] for found in ranked if found["confidence"] >= _TIE * ranked[0]["confidence"]]
    _require_one_reading(sample.splitlines(), best, list(filter(None, tied)))
    # Words such as Café are the same in several code pages, and chardet has no ground to choose among those.
    return _WESTERN if sample.decode(_WESTERN, "replace") == sample.decode(best, "replace") else best


def _cells_with_words(lines: bytes) -> bytes:
    """Give the distinct cells with a word that is not ASCII. Numbers, repeats and signs such as °C would drown them."""
    telling = b"\n".join([*itertools.filterfalse(bytes.isascii, lines.splitlines())])
    cells = dict.fromkeys(itertools.filterfalse(bytes.isascii, telling.translate(_CELL_ENDS).split(b"\n")))
    return b"".join(cell + b"\n" for cell in itertools.islice(filter(_WORD.search, cells), _TELLING_CELLS))


def _require_one_reading(cells: Sequence[bytes], best: str, tied: Sequence[str]) -> None:
    """Refuse cells that are partly UTF-8, as in joined files, or other text in an encoding that is about as likely."""
    in_utf8 = [cell for cell in cells if cell.decode(errors="ignore").encode() == cell and not cell.isascii()]
    if len(in_utf8) > _UTF8_BY_CHANCE * len(cells):
        raise OSError(
            f"it mixes UTF-8, as in {in_utf8[0].decode()[:60]!r}, with other bytes. Write it again in one encoding. "
            f"{_NAME_THE_ENCODING}"
        )
    for other, cell in itertools.product(tied, cells):
        if (own := cell.decode(best, "replace")) != (theirs := cell.decode(other, "replace")):
            raise OSError(
                f"it has {own[:60]!r} if it is {best}, or {theirs[:60]!r} if it is {other}. Name its encoding, as in "
                f"{way_out('encoding', other)}."
            )


@cache
def is_read_in_place(encoding: str | None) -> bool:
    """Tell whether an encoding keeps ASCII's bytes, so that a file can be entered and cut at any line undecoded."""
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
