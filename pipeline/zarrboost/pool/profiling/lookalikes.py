"""Telling text that stands for numbers or times, in a spelling that is not read, from the levels of a category.

The patterns are loose, since they only decide on a refusal. They are applied to a few hundred texts of a column.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from zarrboost.model.inputs.grammar import MISSING_NUMBERS, MONTHS

NUMBERS, TIMES = "numbers", "times"

_MANY_LEVELS = 20
_MOST, _STRAY = 0.9, 0.02  # shares of the levels
_MOST_UNITS = 4

_FIGURES = r"(?:\d+|\d{1,3}(?:[.,'\u2019\s]\d\d\d?)*?[.,'\u2019\s]\d{3})(?:[.,]\d+)?(?:[eE][-+]?\d+)?|[.,]\d+"
_QUANTITY = re.compile(
    r"(?P<before>(?:[-+\u2212\u2013(<>=≤≥~≈±$€£¥₹₽₩₺\s]|(?i:ca\.|approx\.|about|over|under|r\$|us\$|rs\.?|kr\.?))*"
    rf"|(?:[A-Z]{{3}}\s|-?[^\x00-\x7f]\s?)(?=.*[.,]\d))(?P<figures>{_FIGURES})(?P<after>\D{{0,14}}|\s?[a-z/]{{1,5}}[23])"
)
_SIGNS = re.compile(r"[-+\u2212\u2013()<>=≤≥~≈±$€£¥₹₽₩₺%*\s]*")
# Directly after whole digits, as in 12A, 7b or 21st
_NO_UNIT = re.compile(r"(?![KM]$)[A-Z]+|[abcef]|st|nd|rd|th|[-_/.:@].*[A-Za-z].*")
# Fractions as spreadsheets and programs wrap them, as in '1.5, ="1.5" or np.float64(1.5), and as Fortran writes them
_WRAPPED = re.compile(r"""[\w.]*[=(\['"]+[-+]?\d*[.,]\d+(?:[eE][-+]?\d+)?['")\]]*|[-+]?\d*\.\d+[dD][-+]\d+""")
# Such as 2.5 ± 0.1, 2.5x10^3, 2 1/2, 2_500, 2·5, 5'11" and 52°31'N
_COMPOSED = re.compile(
    r"-?[\d.,]+ ?(?:(?:±|\+/?-) ?[\d.,]+|[x\u00d7*] ?10\^-?\d+)|\d+ \d/\d\d?|-?[1-9]\d{0,2}(?:_\d{3})+|-?\d+·\d+"
    r"""|\d+' ?[\d.]+"|-?\d+° ?[\d.]+['\u2032].{0,10}"""
)
_DAY, _MONTH, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:0?\d|1[0-2])", r"(?:1[89]|2[01])\d\d"
_DAY_AND_MONTH = rf"(?:{_DAY}[-/]{_MONTH}|{_MONTH}[-/]{_DAY})"
_NAME = rf"(?i:{'|'.join(MONTHS)})"
_DATE = re.compile(
    r"(?:\d\d?:[\d:]+,? )?"
    rf"(?:{_YEAR}(?:[-/_]|\. ?|[年년] ?){_MONTH}(?:[-/_]|\. ?|[月월] ?){_DAY}"
    rf"|{_DAY_AND_MONTH}[-/](?:{_YEAR}|\d\d)|\d\d[-/]{_MONTH}[-/]{_DAY}"
    rf"|{_DAY}(?:\. ?| ){_DAY}(?:\. ?| ){_YEAR}|\d\d\.[01]\d\.\d\d"
    rf"|(?:[^\W\d]+\.?,? )?(?:{_DAY}\w{{0,2}}\.?[- ]?{_NAME}\.?,?[- ]?\d\d+|{_NAME}\.?[- ]{_DAY}\w{{0,2}},?[- ]\d\d+))"
    r"(?![-./]?\d)(?:\W*$|[日일]|\W*[T_]?\d\d?\D\d\d)"
)
# Times that are sound as categories while they are few, such as months or the slots of a day
_OTHER_TIME = re.compile(
    r"(?:.{0,32}[\sT])?-?\d+:\d\d(?::\d\d)?(?:[.,:]\d+)?(?:\s?[-+A-Za-z].{0,24})?"  # with a clock
    rf"|(?:[^\W\d]+\.?,? )?{_DAY}\.?[- ](?:de )?[^\W\d]{{3,12}}\.?[- ](?:de )?{_YEAR}.{{0,8}}"  # in another language
    rf"|{_YEAR}(?:[-/.M]{_MONTH}|[- ]?[QW]\d\d?(?:-\d)?|\d{{4}}[T _-]\d{{4,6}}Z?)|{_MONTH}[-/.]{_YEAR}"
    rf"|{_NAME}\.?[- ']+\d\d(?:\d\d)?|{_DAY}\.?[- ]{_NAME}\.?|{_DAY}/{_DAY}"
    r"|-?PT?(?:[\d.]+[YMWDHS]T?)+|(?:[\d.]+ ?(?:[dhms]|days?|h(?:ou)?rs?|min\w*|sec\w*),? ?){2,}|\d\d?h\d\d"
    r"|/Date\(.*"
)


def find_lookalike(levels: Collection[str], rarely_repeat: bool, wholes_are_numbers: bool) -> tuple[str, str] | None:
    """Tell whether distinct texts are NUMBERS or TIMES, with an example of what keeps them from being read so.

    Fractions, amounts and dates count if there are many. Quantities with a unit, and other times, count only if the
    levels also `rarely_repeat`. Whole numbers beside words count if they would be numbers without those words.
    """
    texts = sorted({" ".join(level.split()) for level in levels if level.strip().lower() not in MISSING_NUMBERS})
    if sum(any(map(str.isdigit, text)) for text in texts) < _MANY_LEVELS:
        return None
    by_kind: dict[str, list[str]] = {}
    for text in texts:
        by_kind.setdefault(_kind(text), []).append(text)
    counts = Counter({kind: len(found) for kind, found in by_kind.items()})

    def mostly(*kinds: str) -> bool:
        return sum(counts[kind] for kind in kinds) > _MOST * (len(texts) - min(counts["word"], _MANY_LEVELS // 2))

    def example(*kinds: str) -> str:
        return next(by_kind[kind][counts[kind] // 2] for kind in kinds if counts[kind])

    if mostly("date", "other time") and (counts["date"] >= _MANY_LEVELS or rarely_repeat):
        return TIMES, example("word", "other time", "date")
    if counts["code"] > _STRAY * len(texts) or not mostly("whole", "fraction", "marked", "unit"):
        return None
    units = {found["after"] for found in map(_QUANTITY.fullmatch, by_kind.get("unit", ())) if found}
    if len(units) > _MOST_UNITS + counts["fraction"]:
        return None
    is_measured = counts["fraction"] + counts["marked"] >= _MANY_LEVELS
    is_marked = rarely_repeat and counts["marked"] + counts["unit"] > 0
    has_words = counts["word"] > 0 and not counts["code"] and wholes_are_numbers
    if is_measured or is_marked or has_words:
        return NUMBERS, example("word", "code", "unit", "marked", "fraction")
    return None


def _kind(text: str) -> str:
    if _DATE.match(text):
        return "date"
    if _OTHER_TIME.fullmatch(text):
        return "other time"
    if _WRAPPED.fullmatch(text) or _COMPOSED.fullmatch(text):
        return "marked"
    if not (found := _QUANTITY.fullmatch(text)):
        return "code" if any(map(str.isdigit, text)) else "word"
    before, figures, after = found.groups()
    if figures.isdigit() and (re.match(r"0\d", figures) or _NO_UNIT.fullmatch(after)):
        return "code"
    if not _SIGNS.fullmatch(after):
        return "unit"
    if after or before not in ("", "-", "+") or not figures.replace("\u2019", "").isascii():
        return "marked"
    return "whole" if figures.isdigit() else "fraction"
