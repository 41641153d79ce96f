"""Saving and opening model files, ours and CatBoost's."""

from __future__ import annotations

import re

from zarrboost.display import one_line
from zarrboost.errors import InputError, ParameterError, SourceNotFoundError, raise_if_storage
from zarrboost.model.ensemble import Model
from zarrboost.model.formats import zbm
from zarrboost.model.formats.catboost import cbm, reading, writing
from zarrboost.model.formats.checks import require_size
from zarrboost.model.limits import require_within
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output, warn_of_name

_HEAD = 4096
_JSON_START = re.compile(rb'\s*\{\s*"(ctr_data|features_info|model_info|oblivious_trees|scale_and_bias|trees)"')


def is_model(location: Location) -> bool:
    if not location.is_file():
        return False
    head = location.head(_HEAD)
    return zbm.is_zbm(head) or head.startswith(cbm.MAGIC) or bool(_JSON_START.match(head))


def model_output(location: Location, overwrite: bool, format: str | None = None) -> Output:
    if format == "cbm" or location.name.lower().endswith(".cbm"):
        raise InputError("CatBoost's .cbm format can be read but not written. Save as .json, which CatBoost loads.")
    if format not in (None, "zbm", "json"):
        raise ParameterError(f"format={format!r} is not supported. Use 'zbm' or 'json'.")
    if format is None:
        warn_of_name(location, "a .zbm model", "End the name in .zbm, or in .json for CatBoost's JSON.", "zbm", "json")
    return Output(location, "model", is_model, overwrite)


def write_model(model: Model, output: Output, format: str | None = None) -> None:
    as_json = format == "json" or (format is None and output.location.name.lower().endswith(".json"))
    require_size(model)
    with output.staged() as staging, staging.open("wb") as file:
        (writing.write_json if as_json else zbm.write)(model, file)
        _require_file_size(file.tell(), as_json)


def read_model(location: Location) -> Model:
    if not location.exists():
        raise SourceNotFoundError(f"There is no model at {location}. Check the path.")
    head = b"" if location.is_folder() else location.head(_HEAD)
    if not (zbm.is_zbm(head) or head.startswith(cbm.MAGIC) or head.lstrip().startswith(b"{")):
        raise InputError(
            f"{location} is not a model file, or is damaged. Give a .zbm file, or CatBoost's .cbm or .json."
        )
    _require_file_size(location.fs.size(location.path) or 0, as_json=head.lstrip().startswith(b"{"))
    with location.open() as file:
        try:
            if zbm.is_zbm(head):
                return zbm.read(file)
            return (cbm.from_cbm if head.startswith(cbm.MAGIC) else reading.from_json)(file.read())
        except InputError:
            raise
        except Exception as error:
            raise_if_storage(error)
            raise InputError(
                f"The model {location} is damaged or incomplete, or is not a model ({one_line(repr(error), 200)}). "
                "Copy or save it again."
            ) from error


def _require_file_size(size: int, as_json: bool) -> None:
    require_within("bytes of CatBoost's JSON" if as_json else "bytes in its file", size)
