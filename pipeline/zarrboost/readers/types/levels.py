"""A column as a category: the texts of its levels, and their hashes."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from clickhouse_cityhash.cityhash import CityHash64

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model.inputs import gaps, value_types
from zarrboost.model.inputs.grammar import PLAIN_VALUE, PRINTED_WHOLE, ROUNDED_ID
from zarrboost.model.schema import FIRST_RULES, MISSING_LEVEL, VALUES, WORDS
from zarrboost.readers.types.arrow import is_text
from zarrboost.readers.types.columns import Column, to_arrow, to_texts, type_of_column
from zarrboost.readers.types.parsing import matches, plain_values, plain_wholes

_FEW_ROWS = 32  # which Python hashes sooner than Arrow lists their levels
_FIRST_ACCENT = 0xCC  # in UTF-8, text whose bytes are all lower is composed


def to_levels(
    column: Column, what: str, spelling: str = WORDS, trained: str | None = None, gap_levels: Sequence[str] = ()
) -> tuple[pa.Array, Array]:
    """Give the texts of a column's levels, some perhaps unused or repeated, and each row's position among them.

    `trained` and `gap_levels` are what a schema has for a feature, by which its levels are written as in training.
    """
    if isinstance(column, pa.DictionaryArray):
        if len(column.dictionary) > len(column):  # only those in use are worth a text, and none is copied for each row
            used = column.indices.dictionary_encode()
            column = pa.DictionaryArray.from_arrays(used.indices, column.dictionary.take(used.dictionary))
    else:
        column = to_arrow(column)
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            raise InputError(f"{what} has the type {column.type}, which cannot be a category. Leave it out.")
        column = column.cast(pa.float32()) if column.type in (pa.float16(), pa.null()) else column
        column = column.dictionary_encode()
    values = column.dictionary
    if spelling == FIRST_RULES and pa.types.is_decimal(values.type):
        values = values.cast(pa.string()).cast(pa.float64())
    if trained and pa.types.is_floating(values.type):
        value_types.require_exact(what, values.to_numpy(zero_copy_only=False))
    try:
        texts = to_texts(values)
        if trained and spelling == VALUES and is_text(values.type):
            _require_exact_texts(what, texts)
        texts = _respelled(texts, trained) if is_text(values.type) or value_types.spells_values(trained) else texts
        texts = by_value(texts) if spelling == VALUES and is_text(values.type) else texts
    except pa.ArrowInvalid:
        raise InputError(f"{what} has bytes that are not UTF-8 text. Decode them, or leave it out.") from None
    texts = pa.concat_arrays([texts, pa.nulls(1, pa.string())]).fill_null(MISSING_LEVEL)
    if gap_levels:
        texts = pc.if_else(pc.is_in(texts, pa.array(gaps.aliases(gap_levels), pa.string())), gap_levels[0], texts)
    return texts, column.indices.cast(pa.int32()).fill_null(len(texts) - 1).to_numpy()


def _require_exact_texts(what: str, texts: pa.Array) -> None:
    """Apply `value_types.require_exact_text` to the texts that it refuses, which a quick search rules out."""
    if len(signed := texts.filter(pc.match_substring(texts, "+"))):
        for text in signed.filter(matches(signed, ROUNDED_ID)).to_pylist():
            value_types.require_exact_text(what, text)


def _respelled(texts: pa.Array, trained: str | None) -> pa.Array:
    """Apply `value_types.respelled` to the texts that it may change, which are seldom any."""
    if trained is None:
        return texts
    if width := value_types.digits_width(trained):
        stay = pc.and_(pc.ascii_is_decimal(texts), pc.equal(pc.binary_length(texts), width))
    elif trained in value_types.VALUE_TYPES:
        stay = pc.and_not(pc.ascii_is_decimal(texts), pc.starts_with(texts, "0"))
        stay = matches(texts, PLAIN_VALUE) if stay.false_count > _FEW_ROWS else stay  # which `by_value` reads
    elif trained == value_types.FLOATS:
        stay = matches(texts, PRINTED_WHOLE)
    elif value_types.spells_values(trained):
        stay = texts.is_null()
    elif trained == value_types.INTERVALS:
        stay = pc.invert(pc.match_substring(texts, ".0"))
    elif _is_composed(texts.buffers()[2] or b""):
        return texts
    else:
        stay = pc.string_is_ascii(texts)
    doubtful = pc.invert(stay.fill_null(True))
    changed = [value_types.respelled(text, trained) for text in texts.filter(doubtful).to_pylist()]
    return pc.replace_with_mask(texts, doubtful, pa.array(changed, texts.type)) if changed else texts


def _is_composed(text: pa.Buffer) -> bool:
    """Tell whether the UTF-8 of all of a column's texts is in NFC, with no call for each."""
    lacks_accents = np.frombuffer(text, np.uint8).max(initial=0) < _FIRST_ACCENT
    return bool(lacks_accents) or unicodedata.is_normalized("NFC", str(text, "utf-8", "replace"))


def require_levels(column: Column, what: str, trained: str | None, is_written: bool) -> None:
    """Refuse a category's column if none of its values has a type that the feature takes.

    The levels that a text file gives no longer show a zone or a unit, which the table's types do.
    """
    found = type_of_column(column) if trained else None
    if found != value_types.TEXT or trained not in value_types.VALUE_TYPES:
        return value_types.require(what, trained, [found])
    texts = (text.as_py() for text in column if text.is_valid)
    texts = (text.decode(errors="replace") if isinstance(text, bytes) else text for text in texts)
    types = (value_types.of_text(text) for text in texts)
    if is_written:
        types = (trained if own in value_types.VALUE_TYPES else own for own in types)
    value_types.require(what, trained, types)


def to_hashes(
    column: Column, what: str, spelling: str = WORDS, trained: str | None = None, gap_levels: Sequence[str] = ()
) -> Array:
    """Give each row's category hash. The arguments are those of `to_levels`."""
    if len(column) <= _FEW_ROWS and not value_types.spells_values(trained):
        if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
            return np.array([CityHash64(str(number)) for number in column.tolist()], np.uint64)
        if isinstance(column, pa.StringArray | pa.LargeStringArray) and not column.null_count:
            with suppress(UnicodeDecodeError):
                few = [value_types.respelled(text, trained) for text in column.to_pylist()]
                if spelling != VALUES or all(map(str.isdigit, few)):
                    return np.array([CityHash64(gaps.as_in_training(text, gap_levels)) for text in few], np.uint64)
    texts, codes = to_levels(column, what, spelling, trained, gap_levels)
    return hash_texts(texts).take(codes)


def hash_texts(texts: pa.Array) -> Array:
    """Give the CityHash64 of each text. CatBoost's category hash is its low 32 bits."""
    encoded = texts.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(CityHash64, encoded), np.uint64, len(encoded))


def by_value(texts: pa.Array, unpadded: bool = False) -> pa.Array:
    """Turn each text that is plainly a number, truth value or time into that value's level, and 007 if `unpadded`."""
    if not unpadded and pc.all(pc.ascii_is_decimal(texts), min_count=0).as_py():
        return texts
    coded = texts.dictionary_encode()
    levels = wholes = plain_wholes(coded.dictionary, unpadded)
    for values in plain_values(wholes):
        levels = pc.coalesce(to_texts(values), levels)
    return levels.take(coded.indices)
