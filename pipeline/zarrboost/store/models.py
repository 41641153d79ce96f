"""Saving and opening model files."""

from __future__ import annotations

from zarrboost.errors import InputError, SourceNotFoundError
from zarrboost.model import zbm
from zarrboost.model.trees import Model
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output

_HEAD = 4096


def is_model(location: Location) -> bool:
    return location.fs.isfile(location.path) and zbm.is_zbm(location.head(_HEAD))


def model_output(location: Location, overwrite: bool) -> Output:
    if location.name.lower().endswith((".cbm", ".json")):
        raise InputError(f"Cannot write {location} in CatBoost's formats. Save it as .zbm.")
    return Output(location, "model", is_model, overwrite)


def write_model(model: Model, output: Output) -> None:
    with output.staged() as staging, staging.open("wb") as file:
        zbm.write(model, file)


def read_model(location: Location) -> Model:
    if not location.exists():
        raise SourceNotFoundError(f"There is no model at {location}. Check the path.")
    if not is_model(location):
        raise InputError(f"{location} is not a model file, or is damaged. Give a file that save_model wrote.")
    with location.open() as file:
        return zbm.read(file, str(location))
