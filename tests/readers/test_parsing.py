"""Text stands for the same value whether it is read by itself or in a column."""

import datetime as dt

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zarrboost.model.inputs import grammar
from zarrboost.model.inputs import parsing as scalar
from zarrboost.readers.types import parsing as arrow

MAY_3 = dt.datetime(2026, 5, 3)
AFTERNOON = dt.datetime(2026, 5, 3, 14, 30)
PATTERNS = [grammar.NUMBER, grammar.TRUTH, grammar.PLAIN_DATE, *grammar.date_patterns(None), *grammar.LENGTHS]
ALPHABET = "".join(sorted({*map(chr, range(32, 127)), *"".join(grammar.MONTHS)}))
FORMATS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%f", "%Y/%m/%d %I:%M %p", "%d-%b-%y", "%A, %B %d, %Y", "%H:%M:%S", "%H:%M"]
MOMENTS = st.datetimes(dt.datetime(1000, 1, 2), dt.datetime(9999, 12, 30))
TEXTS = st.one_of(
    *(st.from_regex(pattern, fullmatch=True, alphabet=ALPHABET) for pattern in PATTERNS),
    st.builds(dt.datetime.strftime, MOMENTS, st.sampled_from(FORMATS)),
    st.sampled_from(grammar.MISSING_NUMBERS).map(str.upper),
    st.sampled_from(list(grammar.TRUTHS)).map(str.upper),
    st.text("0123456789+-.:/e T\u00a0", max_size=12),
)


def alone(text):
    try:
        return scalar.parse_value(text)
    except ValueError:
        return "refused"


def in_a_column(text):
    try:
        value = arrow.parse_values(pa.array([text, None]))[0].as_py()
    except (ValueError, OverflowError):  # Python has no year 0
        return "refused"
    return value if value == value else None


@settings(max_examples=200)
@given(TEXTS)
def test_one_text_is_read_as_a_column_is(text):
    assert alone(text) == in_a_column(text)
    wholes = arrow.plain_wholes(pa.array([text]))
    if isinstance(alone(text), dt.datetime):
        assert alone(text).utcoffset() == in_a_column(text).utcoffset()
    if not text.startswith("0000"):
        levels = [level for values in (*arrow.plain_values(wholes), wholes) for level in values.drop_null().to_pylist()]
        level = scalar.plain_value(text)
        assert levels[0] == (level.astimezone(dt.UTC).replace(tzinfo=None) if getattr(level, "tzinfo", None) else level)


@settings(max_examples=50)
@given(MOMENTS, st.integers(-14 * 60, 14 * 60))
def test_dates_are_counted_as_python_counts_them(moment, minutes):
    zoned = moment.replace(tzinfo=dt.timezone(dt.timedelta(minutes=minutes)))
    assert scalar.parse_date(f"{zoned:%d %b %Y %I:%M:%S.%f %p %z}") == zoned


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, MAY_3) for text in ("2026-5-3", "2026. 05. 03.", "03MAY2026", "3 de mayo de 2026", "3-mai-26")),
        ("2026-05-03  2:30\u202fPM", AFTERNOON),
        ("2026-05-03 16:30:00 +0200", AFTERNOON.replace(tzinfo=dt.UTC)),
        ("03-MAY-26 02.30.00.000000 PM", AFTERNOON),
        ("03MAY2026:14:30:00", AFTERNOON),
        ("Sun, 03 May 2026 14:30:00 GMT", AFTERNOON.replace(tzinfo=dt.UTC)),
        ("0001-1-1", dt.datetime.min),
        ("12:30 AM", dt.timedelta(minutes=30)),
        ("-1 days +23:00:00", dt.timedelta(hours=-1)),
        ("-1:00:00", dt.timedelta(hours=-1)),
        *((text, "refused") for text in ("2026-02-29", "03/05/2026", "3-May-55", "2026-05-03 24:00", "1:60", "1,5")),
    ],
)
def test_spellings(text, expected):
    assert alone(text) == in_a_column(text) == expected
