"""Telling a model file's format by its first bytes, and reading it."""

from __future__ import annotations

import io
import re
from typing import IO

from zarrboost.display import one_line
from zarrboost.errors import InputError, raise_if_storage
from zarrboost.model.ensemble import Model
from zarrboost.model.formats import zbm
from zarrboost.model.formats.catboost import CBM_MAGIC
from zarrboost.model.limits import require_within

HEAD = 4096
_JSON_START = re.compile(rb'\s*\{\s*"(ctr_data|features_info|model_info|oblivious_trees|scale_and_bias|trees)"')
_ONNX_START = re.compile(rb"\x08.\x12\x09zarrboost", re.DOTALL)


def is_model(head: bytes) -> bool:
    """Tell whether a file that starts with these bytes is a model. Of ONNX files, only ours count."""
    return zbm.is_zbm(head) or head.startswith(CBM_MAGIC) or bool(_JSON_START.match(head) or _ONNX_START.match(head))


def require_file_size(size: int, as_json: bool) -> None:
    require_within("bytes of CatBoost's JSON" if as_json else "bytes in its file", size)


def read(file: IO[bytes], name: str) -> Model:
    head = file.read(HEAD)
    as_json = head.lstrip().startswith(b"{")
    if _ONNX_START.match(head):
        raise InputError(
            f"{name} is ONNX, which is written but not read. Run it with onnxruntime, or give the .zbm file."
        )
    if not (zbm.is_zbm(head) or head.startswith(CBM_MAGIC) or as_json):
        raise InputError(f"{name} is not a model file, or is damaged. Give a .zbm file, or CatBoost's .cbm or .json.")
    require_file_size(file.seek(0, io.SEEK_END), as_json)
    file.seek(0)
    try:
        if zbm.is_zbm(head):
            return zbm.read(file)
        if as_json:
            from zarrboost.model.formats.catboost.reading import from_json

            return from_json(file.read())
        from zarrboost.model.formats.catboost.cbm import from_cbm

        return from_cbm(file.read())
    except (InputError, ImportError):
        raise
    except Exception as error:
        raise_if_storage(error)
        raise InputError(
            f"The model {name} is damaged or incomplete, or is not a model ({one_line(repr(error), 200)}). "
            "Copy or save it again."
        ) from error
