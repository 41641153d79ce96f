"""The parts of a model that no score depends on, as every format keeps them. Each may be absent."""

from __future__ import annotations

from zarrboost.documents import Document
from zarrboost.model.ensemble import Model
from zarrboost.model.seen import Seen


def notes_to_json(model: Model) -> Document:
    notes = {name: getattr(model, name) for name in ("roles", "maximized", "targets", "metadata")}
    return {name: value for name, value in notes.items() if value} | (
        {"seen": model.seen.to_json()} if model.seen else {}
    )


def notes_from(saved: Document) -> Document:
    """Read a file's notes as keywords for `Model`."""
    return {
        "roles": dict(saved.get("roles", {})),
        "maximized": list(map(str, saved.get("maximized", ()))),
        "targets": list(map(str, saved.get("targets", ()))),
        "metadata": {str(key): str(value) for key, value in saved.get("metadata", {}).items()},
        "seen": Seen.from_json(saved["seen"]) if "seen" in saved else None,
    }
