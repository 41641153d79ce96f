"""Saving and opening model files: ours, CatBoost's and ONNX."""

from __future__ import annotations

import io
from collections.abc import Callable

from zarrboost.errors import ParameterError, SourceNotFoundError
from zarrboost.model.ensemble import Model
from zarrboost.model.formats import files, zbm
from zarrboost.model.formats.catboost import cbm_writing, writing
from zarrboost.model.formats.checks import require_size
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output, uninterrupted, warn_of_name

FORMATS = "zbm", "json", "cbm", "onnx"
LevelTexts = Callable[[], dict[int, set[str]]]  # finds each category's


def is_model(location: Location) -> bool:
    return location.is_file() and files.is_model(location.head(files.HEAD))


def format_of(location: Location, format: str | None = None) -> str:
    suffix = location.name.lower().rpartition(".")
    return format or (suffix[2] if suffix[1] and suffix[2] in FORMATS else "zbm")


def model_output(location: Location, overwrite: bool, format: str | None = None) -> Output:
    if format not in (None, *FORMATS):
        raise ParameterError(f"format={format!r} is not supported. Use 'zbm', 'json', 'cbm' or 'onnx'.")
    if format is None:
        warn_of_name(location, "a .zbm model", "End the name in .zbm, .json, .cbm or .onnx.", *FORMATS)
    return Output(location, "model", is_model, overwrite)


def write_model(model: Model, output: Output, format: str | None = None, texts: LevelTexts | None = None) -> None:
    format = format_of(output.location, format)
    require_size(model)
    with output.staged() as staging, staging.open("wb") as file:
        if format == "onnx":
            from zarrboost.model.formats.onnx.graph import write_onnx

            write_onnx(model, file, texts)
        elif format == "zbm":
            uninterrupted(lambda: zbm.write(model, file))
        else:
            (writing.write_json if format == "json" else cbm_writing.write_cbm)(model, file)
        files.require_file_size(file.tell(), format == "json")


def read_model(location: Location) -> Model:
    if not location.exists():
        raise SourceNotFoundError(f"There is no model at {location}. Check the path.")
    with io.BytesIO() if location.is_folder() else location.open() as file:
        return files.read(file, str(location))
