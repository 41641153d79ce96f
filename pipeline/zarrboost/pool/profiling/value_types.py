"""Learning the type of each feature's values from a table, and holding later tables to it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.errors import InputError
from zarrboost.model.inputs import gaps, value_types
from zarrboost.model.inputs.grammar import PLAIN_DATE, PRINTED_WHOLE, TRUTHS
from zarrboost.model.inputs.parsing import matches
from zarrboost.model.inputs.value_types import CODES, DATES, DIGITS, INTERVALS, NUMBERS, TEXT, UTC, WORDS, ZONED
from zarrboost.model.schema import MISSING_LEVEL, VALUES, WRITTEN
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.texts import Levels, Texts, distinct_if_coded
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.readers.types.arrow import type_of_values
from zarrboost.readers.types.columns import type_of_column

FoundTypes = Mapping[str, frozenset[str]]  # by column, the types that its batches had

_MAY_BE_VALUE = re.compile(r"(?i)(?![a-z]+_?\d).*(\d|inf)")
_WHOLE_INTERVAL = re.compile(r"[\[(]-?\d+, -?\d+[\])]")


def typed_by_rows(dataset: Dataset) -> list[str]:
    """List the columns of new features whose type only the rows can tell. The others hold numbers."""
    schema, types = dataset.schema, dataset.table.types
    if dataset.table.header:
        return []
    numbers = [at for at in schema.numbers if type_of_values(types[dataset.columns[at]]) != NUMBERS]
    return [dataset.columns[at] for at in numbers + schema.categories if at >= dataset.n_settled]


def types_in(batch: PoolBatch, names: Iterable[str], before: FoundTypes) -> FoundTypes:
    """Find the types of some columns in one batch, with no work on those that are known to be text."""
    found, categories = {}, set(batch.reading.categories)
    for name in names:
        if TEXT in before.get(name, ()):
            continue
        column = batch.data.category(name) if name in categories else batch.data.values(name)
        if value_type := type_of_column(column):
            found[name] = frozenset([_of_texts(column) if value_type == TEXT else value_type])
    return found


def merge_types(first: FoundTypes, second: FoundTypes) -> FoundTypes:
    return {**first, **{name: types | first.get(name, types) for name, types in second.items()}}


def _of_texts(column: pa.Array) -> str:
    """Give DIGITS with their width if all texts are digits of one width, and otherwise TEXT."""
    texts = distinct_if_coded(column)
    if texts.type not in (pa.string(), pa.large_string()) or not pc.all(pc.ascii_is_decimal(texts)).as_py():
        return TEXT
    shortest, longest = pc.min_max(pc.binary_length(texts)).as_py().values()
    return f"{DIGITS}{longest}" if shortest == longest and value_types.digits_width(f"{DIGITS}{longest}") else TEXT


def settle_types(dataset: Dataset, found: FoundTypes, texts: Mapping[str, Texts], levels: Levels) -> None:
    """Note the types of new features, and their gaps, in the schema, which has their spellings already."""
    schema, table = dataset.schema, dataset.table
    if table.header:
        return
    settled, gap_levels = list(schema.value_types), dict(schema.gap_levels)
    for feature in (at for at in schema.numbers if at >= dataset.n_settled):
        name = dataset.columns[feature]
        types = found.get(name, [NUMBERS])
        if (common := _common(types)) is None:
            raise InputError(
                f"The column {name!r} has {' and '.join(map(value_types.describe, sorted(types)))} in different parts "
                "of the table, and nothing tells how they compare. Give it one type."
            )
        settled[feature] = common
    for feature, listed in zip(schema.categories, levels):
        if feature >= dataset.n_settled:
            name, spelling = dataset.columns[feature], schema.spellings[feature]
            types = found.get(name, frozenset([TEXT]))
            if name in table.spelled_out and spelling == VALUES:  # its batches have texts
                types = frozenset([type_of_values(table.types[name]) or TEXT])
            examples = texts[name].sample if listed is None else list(listed.values())
            settled[feature] = _of_category(types, spelling, examples)
            recorded = gaps.to_record(texts[name].gap_levels, beside_values=settled[feature] != WORDS)
            if recorded and settled[feature] not in value_types.VALUE_TYPES:
                gap_levels[feature] = recorded
    dataset.retype(replace(schema, value_types=tuple(settled), gap_levels=gap_levels))


def _common(types: Collection[str]) -> str | None:
    """Give the one type that stands for all of these, if there is any."""
    distinct = set(types) - {UTC} if DATES in types or ZONED in types else set(types)
    return distinct.pop() if len(distinct) == 1 else None


def _of_category(types: Collection[str], spelling: str, examples: Sequence[str]) -> str:
    """Decide a category's value type. `examples` are its levels, or a sample of them if they are many."""
    common = _common(types) or TEXT
    examples = [text for text in examples if text != MISSING_LEVEL]
    if spelling == VALUES:
        if common in value_types.VALUE_TYPES:
            return common
        return DATES if examples and all(matches(text, PLAIN_DATE) for text in examples) else TEXT
    filled = [text for text in examples if text not in gaps.SPELLINGS]
    if truths := value_types.of_truth_words(filled):
        return truths
    if filled and all(matches(text, PRINTED_WHOLE) for text in filled):
        return value_types.FLOATS
    if spelling == WRITTEN:
        return common if common.startswith(DIGITS) else CODES
    if set(types) != {TEXT} or not examples or any(map(_is_value, examples)):
        return TEXT
    return INTERVALS if all(map(_WHOLE_INTERVAL.fullmatch, examples)) else WORDS


def _is_value(text: str) -> bool:
    """Tell whether a level is a value. Most words and codes show at once, so no pattern of dates is compiled."""
    may_be = _MAY_BE_VALUE.match(text) or (len(text) > 1 and text.strip().lower() in TRUTHS)
    return bool(may_be) and value_types.of_text(text) in value_types.VALUE_TYPES


def require_types(dataset: Dataset) -> None:
    """Check the features whose types are known before any row is read: those of stored pools and of text files.

    Any other column may be all gaps, whatever its type, so it is checked batch by batch.
    """
    table, reading = dataset.table, dataset.reading
    if header := table.header:
        types = dict(zip(header.schema.names, header.schema.value_types))
    else:
        types = {name: type_of_values(table.types[name]) or TEXT for name in table.spelled_out}
    for name in (*reading.numbers, *reading.categories) if types else ():
        trained, found = reading.value_types.get(name), types.get(name)
        # A file's cells are taken as they are written for CODES, and text may yet hold values.
        if found in value_types.VALUE_TYPES and (header or trained not in (CODES, value_types.EARLY_CODES)):
            value_types.require(f"The column {name!r}", trained, [found])
