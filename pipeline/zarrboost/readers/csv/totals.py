"""The row of totals that a spreadsheet may have below a table. Read as data, its label would swamp all the others."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from zarrboost.readers.csv.options import way_out
from zarrboost.readers.csv.records import Syntax

_WORD = re.compile(
    rb"(grand |sub-?)?totals?|sum(me)?|gesamt(summe)?|(gesamt)?ergebnis|totale|totaal|total g.{1,2}n.{1,2}ral",
    re.IGNORECASE,
)
_NUMBER = re.compile(rb"[^a-z\d]*+\d[^a-z]*+(e[-+]?\d+)?", re.IGNORECASE)


def split_totals(block: bytes, syntax: Syntax) -> tuple[bytes, bytes]:
    """A block of whole records, cut before its last row if that is a word such as "Total" and then only numbers."""
    end = len(syntax.up_to_last_value(block))
    start = max(block.rfind(b"\n", 0, end), block.rfind(b"\r", 0, end)) + 1
    if _WORD.search(block, start, end) and syntax.last_record_end(block[:start]) == start:
        _, _, cells = next(syntax.records(block, start))
        filled = [text for cell in cells if (text := cell.strip(b" \t:" + syntax.quote.encode()))]
        if len(filled) > 1 and _WORD.fullmatch(filled[0]) and all(map(_NUMBER.fullmatch, filled[1:])):
            return block[:start], block[start:]
    return block, b""


def without_totals(blocks: Iterable[bytes], syntax: Syntax, skip: bool | None) -> Iterator[bytes]:
    """`blocks` run to the end of a file. Totals there are left out if `skip` says so, and otherwise refused."""
    held = b""
    for block in blocks:
        if held and not syntax.up_to_last_value(block):
            continue
        rows, held = split_totals(held + block, syntax)
        yield rows
    if held and not skip:
        raise OSError(
            f"its last row, {held.strip()[:60].decode(errors='replace')!r}, may be a row of totals. Pass "
            f"{way_out('skip_totals', True)} to leave it out, or False to read it like the others."
        )
