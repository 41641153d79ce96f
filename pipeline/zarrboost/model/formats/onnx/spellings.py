"""The other texts that stand for a category's levels. A graph cannot parse or normalize text, so it lists them."""

from __future__ import annotations

import datetime as dt
import re
import unicodedata
from collections.abc import Iterable

from zarrboost.model.inputs import gaps, grammar, value_types
from zarrboost.model.inputs.levels import Levels
from zarrboost.model.inputs.parsing import matches
from zarrboost.model.schema import VALUES, Schema


def other_spellings(schema: Schema, feature: int, texts: Iterable[str]) -> dict[str, str]:
    """Map the texts that programs usually write for these levels to the levels, wherever `Predictor` would too."""
    levels, trained = Levels(schema, feature), value_types.of_feature(schema, feature)
    are_values = schema.spellings.get(feature) == VALUES or value_types.spells_values(trained)
    known = set(texts)
    candidates = {other for text in known for other in _candidates(text, trained, are_values)} | gaps.SPELLINGS
    meanings = {other: levels.text(other) for other in sorted(candidates)}
    return {other: text for other, text in meanings.items() if other != text and text in known}


def _candidates(text: str, trained: str | None, is_value: bool) -> list[str]:
    if text in gaps.SPELLINGS:
        return []
    if trained == value_types.INTERVALS:
        return [re.sub(r"\d+", r"\g<0>.0", text)]
    if not is_value:
        return [unicodedata.normalize("NFD", text)]
    if trained == value_types.DURATIONS:
        length = dt.timedelta(seconds=float(text))
        clock = str((dt.datetime.min + length % dt.timedelta(1)).time())
        return [str(length), clock, f"{length.days} days", f"{length.days} days {clock}"]
    if matches(text, grammar.PLAIN_DATE):
        moment = text if " " in text else f"{text} 00:00:00"
        return [moment.replace(" ", gap) + zone for gap in " T" for zone in ("", "Z", "+00:00")]
    if text.lower() in grammar.TRUTHS:
        text = str(int(grammar.TRUTHS[text.lower()]))
    if not matches(text := text.removesuffix(".0"), r"-?\d+"):
        return []
    whole = text.lstrip("0") or "0"
    truth = {"0": "false", "1": "true"}.get(whole)
    return [whole, f"{whole}.0", *([truth, truth.title(), truth.upper()] if truth else [])]
