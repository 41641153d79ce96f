"""A model's metadata: the record of what made it, and the user's own entries."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping

from zarrboost.errors import InputError

VERSION, ROWS, DIGEST = "zarrboost_version", "training_rows", "training_digest"
LABEL_TYPE = "label_type"  # "float64", where float32 would have lost too much of the labels
HESSIAN_UNIT = "hessian_unit"  # that l2_leaf_reg counted in, where it followed from the labels
HELD_OUT = "held_out"  # "by class", where each class gave its own share of `eval_fraction`
MEMBER_TREES = "member_trees"  # of each member of a blend, such as "300,250"


class Metadata(MutableMapping[str, str]):
    """A view of a model's entries, which takes only what every format can hold."""

    def __init__(self, entries: dict[str, str]) -> None:
        self._entries = entries

    def __setitem__(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise InputError(f"Metadata holds text under text, not {value!r} under {key!r}. Use str or json.dumps.")
        self._entries[key] = value

    def __getitem__(self, key: str) -> str:
        return self._entries[key]

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(self._entries)
