"""What editors, `help`, pickles and a fresh process see of the package."""

import copy
import doctest
import inspect
import pickle
import pickletools
import re
import subprocess
import sys
from dataclasses import fields

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import ROOT, estimator, fitted, raw, table
from zarrboost.api import aliases
from zarrboost.params import Params

ESTIMATORS = zb.ZarrBoostClassifier, zb.ZarrBoostRegressor, zb.ZarrBoostRanker
METHODS = {
    method.__qualname__: method
    for kind in ESTIMATORS
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if not name.startswith("_")
    and method.__module__.startswith("zarrboost")
    and len(inspect.signature(method).parameters) > 1
}
del METHODS["Parameters.get_param"]
CALLED = (
    METHODS
    | {
        name: getattr(zb, name)
        for name in zb.__all__
        if name not in ("InputError", "InputWarning", "Predictor", "StoredPool", "__version__")
        and name not in vars(aliases)
    }
    | {"Predictor.load": zb.Predictor.load, "Predictor.predict": zb.Predictor.predict}
)


def described(function):
    """Each entry under "Parameters", by name."""
    section = re.split(r"\n\n", inspect.getdoc(function).partition("Parameters\n----------\n")[2])[0]
    entries = re.findall(r"^(\S.*)\n((?:    .*\n?)+)", section, re.MULTILINE)
    return {name.strip("* "): " ".join(text.split()) for names, text in entries for name in names.split(",")}


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_signatures_and_docstrings_agree_with_the_table_of_parameters(kind):
    others = {*aliases.ALIASES, *aliases.FIXED, *aliases.OTHERS} - {"verbose_eval"}  # which only `fit` and `cv` take
    defaults = {item.name: item.default for item in fields(Params)} | dict.fromkeys(others)
    assert {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()} == defaults
    marked = {name: object() for name in defaults}
    assert vars(kind(**marked)) == kind(**marked).get_params(deep=False) == marked
    for texts in described(kind), described(kind.__init__):
        assert texts.keys() == defaults.keys()
        assert all(texts[item.name] == item.metadata["help"] for item in fields(Params))
        assert all(
            texts[alias].endswith(f"name for {aliases.ALIASES[alias]}.") for alias in others & aliases.ALIASES.keys()
        )


@pytest.mark.parametrize("name", CALLED)
def test_every_argument_is_described_and_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    assert described(CALLED[name]).keys() == inspect.signature(CALLED[name]).parameters.keys() - {"self"}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLED[name]), {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_a_pickle_tells_a_depth_that_was_left_out_from_one_that_was_given():
    X, depths = np.random.default_rng(0).random((3000, 2)), []
    for given in {}, {"depth": 6}:
        model = zb.ZarrBoostRegressor(grow_policy="Lossguide", max_leaves=200, iterations=1, verbose=0, **given)
        depths.append(pickle.loads(pickle.dumps(model)).fit(X, X.sum(axis=1))._model.trees[0].depth)
    assert depths[0] > depths[1] == 6


class Tuned(zb.ZarrBoostRegressor):
    pass


@pytest.mark.parametrize("loss", ["RMSE", "MultiClass"])
def test_a_pickle_is_the_saved_model_and_the_parameters(loss, tmp_path):
    frame = table(loss, categories=True)
    model = fitted(loss, frame, max_bin=30)
    model.predict(frame), model.save_model(tmp_path / "model.zbm")
    texts = [argument for _, argument, _ in pickletools.genops(pickle.dumps(model))]
    assert (tmp_path / "model.zbm").read_bytes() in texts
    assert [text for text in texts if isinstance(text, str) and re.match("zarrboost|numpy", text)] == ["zarrboost"]
    for twin in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert type(twin) is type(model) and twin.get_params() == model.get_params()
        assert twin.evals_result_ == model.evals_result_ and twin.get_all_params() == model.get_all_params()
        assert_array_equal(raw(twin, frame), raw(model, frame))


def test_subclasses_and_unfitted_estimators_are_pickled():
    model = Tuned(iterations=2, verbose=0).fit(table(), "y")
    model.note = "mine"
    twin, unfitted = pickle.loads(pickle.dumps((model, estimator(depth=3))))
    assert (type(twin), twin.note, twin.tree_count_, unfitted.depth, unfitted.is_fitted()) == (
        Tuned,
        "mine",
        2,
        3,
        False,
    )


def loaded_by(code):
    """The modules beyond Python's own that a fresh process has after this."""
    script = f"import sys; before = set(sys.modules); path = sys.argv[1]\n{code}\nprint(*set(sys.modules) - before)"
    names = subprocess.check_output(
        [sys.executable, "-c", script, ROOT / "tests/formats/version-1/model.zbm"], text=True
    )
    return {name for name in names.split() if name.partition(".")[0] not in sys.stdlib_module_names}


def test_reading_a_model_needs_numpy_alone():
    loaded = loaded_by(
        "from zarrboost.model import borders, ensemble, outputs, tree\n"
        "from zarrboost.model.formats import zbm\n"
        "from zarrboost.model.formats.catboost import reading, writing\n"
        "assert len(zbm.read(open(path, 'rb')).trees) == 12"
    )
    assert {name.partition(".")[0] for name in loaded} == {"numpy", "zarrboost"}


def test_opening_a_model_loads_no_trainer_and_no_kernels():
    def layers(loaded):
        return {name.split(".")[1] for name in loaded if name.startswith("zarrboost.")}

    opening = "import pickle, zarrboost; model = pickle.loads(pickle.dumps(zarrboost.load_model(path))); model.classes_"
    loaded = loaded_by(opening)
    assert layers(loaded) == {
        "api",
        "arrays",
        "display",
        "documents",
        "doubts",
        "errors",
        "model",
        "params",
        "redacting",
        "store",
        "version",
    }
    assert not loaded & {"numba", "dask", "zarr"}
    applying = layers(loaded_by(f"{opening}; model.predict(path.replace('model.zbm', 'rows.csv')).compute()"))
    assert "apply" in applying and "train" not in applying
