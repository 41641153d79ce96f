"""`Predictor`."""

from __future__ import annotations

import io
import os
from typing import IO, Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError, SourceNotFoundError
from zarrboost.model.ensemble import Model
from zarrboost.model.formats import files, zbm
from zarrboost.model.links import RAW, Link
from zarrboost.model.novelty import Novelty
from zarrboost.model.outputs import class_array, classifies
from zarrboost.model.serving.rows import Fields
from zarrboost.model.serving.scorer import Scorer


class Predictor:
    """A frozen model that scores rows in memory with NumPy alone, with the estimator's bits. Threads may share one.

    Make it with `Predictor.load`.
    """

    __module__ = "zarrboost"

    def __init__(self, model: Model, strict: bool = False) -> None:
        self._model, self._strict, self._scorer = model, strict, Scorer(model)
        self._baseline = model.roles.get("baseline")  # its columns, of which an array has none
        self._fields = Fields(model, self._baseline or [], self._scorer)
        self._features = Fields(model, [], self._scorer) if self._baseline else self._fields
        self._links: dict[str | None, Link] = {}
        self._novelty: Novelty | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str] | IO[bytes], *, strict: bool = False) -> Predictor:
        """Open a model. No code is run from the file.

        Parameters
        ----------
        path
            A local .zbm file, or CatBoost's .json, or an open binary file. A .cbm file needs flatbuffers.
        strict
            Refuse levels that training never saw, and gaps in a numeric feature that had none.

        Examples
        --------
        >>> import zarrboost as zb
        >>> zb.ZarrBoostRegressor(iterations=5, verbose=0).fit({"age": [20, 40, 60]}, [1, 2, 4]).save_model("m.zbm")
        >>> zb.Predictor.load("m.zbm").fields
        ['age']
        """
        if not isinstance(path, str | os.PathLike):
            return cls(files.read(io.BytesIO(path.read()), "The file"), strict)
        if not os.path.isfile(os.path.expanduser(path)):
            raise SourceNotFoundError(
                f"There is no model file at {path}. Check the path, or for a URL pass an open file."
            )
        with open(os.path.expanduser(path), "rb") as file:
            return cls(files.read(file, os.fspath(path)), strict)

    @property
    def fields(self) -> list[str]:
        """What a row has, in the order of a list: the features, and then any baseline."""
        return list(self._fields.names)

    @property
    def classes_(self) -> Array | None:
        """The classes in the order of the probabilities, or None unless the model classifies."""
        return class_array(self._model) if classifies(self._model) else None

    def get_metadata(self) -> dict[str, str]:
        """Give a copy of the model's metadata."""
        return dict(self._model.metadata)

    def predict(self, rows: Any, prediction_type: str | None = None, *, strict: bool | None = None) -> Any:
        """Score one row, or many.

        Parameters
        ----------
        rows
            One, as a dict or as a list in the order of `fields`. Or many: a list of those, a 2-D array, a DataFrame or
            a dict of columns. None is a missing value, a date may be ISO text, and 7.0 is the level 7.
        prediction_type
            As for the estimator. With "RawFormulaVal", rows may lack the baseline, which is then yours to add.
        strict
            In place of the predictor's own.

        Returns
        -------
        As the estimator does: an array, which for one row has no axis of rows. A lone value is one of Python's.

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostClassifier(iterations=50, verbose=0).fit({"age": [20, 40, 60]}, ["no", "yes", "yes"])
        >>> model.save_model("m.zbm")
        >>> zb.Predictor.load("m.zbm").predict({"age": 55})
        'yes'
        """
        if (link := self._links.get(prediction_type)) is None:
            link = self._links[prediction_type] = Link(self._model, prediction_type)
        strict = self._strict if strict is None else strict
        fields = self._fields if self._baseline is None else self._fields_for(rows, prediction_type)
        if not (strict or fields.baseline) and (plain := fields.plain_row(rows)):
            return link.of_one(self._scorer(*plain))
        (values, single), step = fields.rows(rows), self._scorer.rows_at_once
        if 0 < len(values) <= step:
            raw = self._scores(fields, values, 0, strict)
            return link.of_one(raw) if single else link(raw)
        parts = [
            self._scores(fields, values[start : start + step], start, strict) for start in range(0, len(values), step)
        ]
        return link(np.concatenate([np.empty((0, self._model.dimensions)), *parts]))

    def predict_proba(self, rows: Any) -> Any:
        """Give the probability of each class, as `predict` does with prediction_type="Probability"."""
        return self.predict(rows, "Probability")

    def _fields_for(self, rows: Any, prediction_type: str | None) -> Fields:
        """Choose the fields of a model with a baseline, which only raw scores that are asked for may lack."""
        if prediction_type == RAW:
            return self._features if self._fields.lack_baseline(rows) else self._fields
        if not self._baseline:
            raise InputError(
                "The model was trained with a baseline that was an array, so no field stands for it. Train with the "
                'baseline as a column, or pass prediction_type="RawFormulaVal" and add it to the scores yourself.'
            )
        return self._fields

    def _scores(self, fields: Fields, values: Array, first_row: int, strict: bool) -> Array:
        scorer = self._scorer
        numbers = fields.numbers(values, scorer.numbers, scorer.dtype)
        hashes = fields.hashes(values, scorer.categories) if scorer.categories else None
        if strict:
            self._refuse_novelties(values, numbers, hashes, first_row)
        raw = scorer(numbers, hashes)
        if not fields.baseline:
            return raw
        if not np.isfinite(baseline := fields.numbers(values, fields.baseline, np.float64)).all():
            name = fields.names[fields.baseline[np.argmin(np.isfinite(baseline).all(axis=1))]]
            raise InputError(f"The field {name!r} is the baseline, and is missing or infinite. It must be finite.")
        return raw + baseline.T

    def _refuse_novelties(self, values: Array, numbers: Array, hashes: Array | None, first_row: int) -> None:
        novelty = self._novelty = self._novelty or Novelty(self._model)
        for at in np.flatnonzero(np.isnan(numbers).any(axis=1)):
            if (feature := self._scorer.numbers[at]) in novelty.gapless:
                raise novelty.refusal(feature, first_row + int(np.isnan(numbers[at]).argmax()))
        for feature, own in zip(self._scorer.categories, () if hashes is None else hashes):
            if feature in novelty.listed and (unseen := novelty.unseen(feature, own)).any():
                raise novelty.refusal(feature, first_row + int(unseen.argmax()), values[unseen.argmax(), feature])

    def __getstate__(self) -> tuple[bytes, bool]:
        """Pickle the predictor as its model's file."""
        zbm.write(self._model, file := io.BytesIO())
        return file.getvalue(), self._strict

    def __setstate__(self, state: tuple[bytes, bool]) -> None:
        vars(self).update(vars(Predictor(zbm.read(io.BytesIO(state[0])), state[1])))

    def __repr__(self) -> str:
        return f"<Predictor of {len(self._model.trees)} trees, for {self._model.loss}>"
