"""Checkpoint files: NumPy's .npz, without pickles, of one JSON document and some arrays. See docs/formats.md."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.errors import raise_if_storage
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output, uninterrupted

VERSION = 3
SUFFIX = ".zbc"


def checkpoint_output(location: Location) -> Output:
    return Output(location, "checkpoint", lambda existing: not existing.is_folder(), overwrite=True)


def write_checkpoint(location: Location, document: Document, arrays: dict[str, Any]) -> None:
    text = np.frombuffer(json.dumps(document | {"version": VERSION}).encode(), np.uint8)
    with checkpoint_output(location).staged() as staging, staging.open("wb") as file:
        uninterrupted(lambda: np.savez(file, document=text, **arrays))


def checkpoints_in(folder: Location) -> list[Location]:
    return [child for child in folder.children() if child.name.endswith(SUFFIX)]


def read_documents(files: Iterable[Location]) -> Iterator[tuple[Location, Document]]:
    """Yield each checkpoint with its document, passing over those that are damaged, of a later version, or gone."""
    for file in files:
        with suppress(ValueError, FileNotFoundError):
            yield file, read_checkpoint(file, with_arrays=False)[0]


def read_checkpoint(location: Location, with_arrays: bool = True) -> tuple[Document, dict[str, Array]]:
    """Read a checkpoint's document and arrays. Raise ValueError if it is damaged, or of a later version."""
    try:
        with location.open() as file, np.load(file, allow_pickle=False) as saved:
            arrays = {name: saved[name] for name in saved if with_arrays or name == "document"}
        document = json.loads(arrays.pop("document").tobytes())
    except (zipfile.BadZipFile, KeyError, EOFError, ValueError, NotImplementedError, RuntimeError, OSError) as error:
        raise_if_storage(error)
        raise ValueError(f"it is damaged ({error})") from error
    if document["version"] > VERSION:
        raise ValueError("a later zarrboost wrote it")
    return document, arrays
