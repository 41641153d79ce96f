"""Checkpoint files: NumPy's .npz, without pickles, of one JSON document and some arrays. See docs/formats.md."""

from __future__ import annotations

import json
import zipfile
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.errors import raise_if_storage
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output, uninterrupted

VERSION = 2  # which adds trees that are not symmetric, sets, learned sides and the sizes of Hessians
SUFFIX = ".zbc"


def checkpoint_output(location: Location) -> Output:
    return Output(location, "checkpoint", lambda existing: not existing.is_folder(), overwrite=True)


def write_checkpoint(location: Location, document: Document, arrays: dict[str, Any], version: int = VERSION) -> None:
    text = np.frombuffer(json.dumps(document | {"version": version}).encode(), np.uint8)
    with checkpoint_output(location).staged() as staging, staging.open("wb") as file:
        uninterrupted(lambda: np.savez(file, document=text, **arrays))


def read_checkpoint(location: Location) -> tuple[Document, dict[str, Array]]:
    """Raises ValueError for a file that is damaged, or of a later version."""
    try:
        with location.open() as file, np.load(file, allow_pickle=False) as saved:
            arrays = dict(saved)
        document = json.loads(arrays.pop("document").tobytes())
    except (zipfile.BadZipFile, KeyError, EOFError, ValueError, NotImplementedError, RuntimeError, OSError) as error:
        raise_if_storage(error)
        raise ValueError(f"it is damaged ({error})") from error
    if document["version"] > VERSION:
        raise ValueError("a later zarrboost wrote it")
    return document, arrays
