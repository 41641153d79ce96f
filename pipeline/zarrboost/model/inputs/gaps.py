"""The spellings of a gap in a category of text, which files and libraries turn into one another.

CSV cannot tell an empty text from a missing value, and `?` among numbers is read as missing. So a model records the
spellings that were levels in training, and takes any other for the first of them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from zarrboost.model.inputs.grammar import MISSING_CELLS, MISSING_NUMBERS
from zarrboost.model.schema import MISSING_LEVEL

_AMONG_WORDS = (MISSING_LEVEL, "", *MISSING_CELLS, "NA")  # which a CSV file may give as missing in any column
_AMONG_VALUES = sorted({case(text) for text in MISSING_NUMBERS for case in (str.lower, str.upper, str.title)})
SPELLINGS = dict.fromkeys([*_AMONG_WORDS, "NaN", "NaT", *_AMONG_VALUES]).keys()


def to_record(found: Collection[str], beside_values: bool) -> tuple[str, ...]:
    """Order the spellings that training had, with the likeliest gap first, or give none if all are ordinary words.

    `beside_values` tells whether other levels are numbers or dates, without which `None` or `-` is a word.
    """
    levels = tuple(text for text in SPELLINGS if text in found)
    return levels if levels and (beside_values or levels[0] in _AMONG_WORDS) else ()


def aliases(recorded: Sequence[str]) -> list[str]:
    """List the spellings that stand for the first of the recorded ones."""
    return [text for text in SPELLINGS if text not in recorded] if recorded else []


def as_in_training(text: str, recorded: Sequence[str]) -> str:
    """Give the level that a text stands for, which is itself unless it is a new spelling of a gap."""
    return recorded[0] if recorded and text in SPELLINGS and text not in recorded else text
