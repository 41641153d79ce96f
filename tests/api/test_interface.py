"""What editors, `help`, pickles and a fresh process see of the package."""

import copy
import doctest
import inspect
import pickle
import pickletools
import re
import subprocess
import sys

import jedi
import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import DataConversionWarning

import zarrboost as zb
from support import ROOT, estimator, fitted, raw, table
from zarrboost.api.catboost import classes
from zarrboost.params import DECLARATIONS

ESTIMATORS = zb.ZarrBoostClassifier, zb.ZarrBoostRegressor, zb.ZarrBoostRanker
METHODS = {
    method.__qualname__: method
    for kind in ESTIMATORS
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if not name.startswith("_")
    and method.__module__.startswith("zarrboost")
    and len(inspect.signature(method).parameters) > 1
}
del METHODS["Estimator.get_param"]
CALLED = (
    METHODS
    | {
        name: getattr(zb, name)
        for name in zb.__all__
        if name not in ("InputError", "InputWarning", "Predictor", "StoredPool", "__version__")
        and name not in vars(classes)
    }
    | {"Predictor.load": zb.Predictor.load, "Predictor.predict": zb.Predictor.predict}
)


def described(function):
    """Each entry under "Parameters", by name."""
    section = re.split(r"\n\n", inspect.getdoc(function).partition("Parameters\n----------\n")[2])[0]
    entries = re.findall(r"^(\S.*)\n((?:    .*\n?)+)", section, re.MULTILINE)
    return {name.strip("* "): " ".join(text.split()) for names, text in entries for name in names.split(",")}


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_keyword_of_the_constructor_is_kept_and_described(kind):
    marked = {name: object() for name in inspect.signature(kind).parameters}
    assert vars(kind(**marked)) == kind(**marked).get_params(deep=False) == marked
    assert described(kind).keys() == marked.keys() > DECLARATIONS.keys()
    assert described(kind)["l2_leaf_reg"].endswith("Default: 3.")


@pytest.mark.parametrize("kind", [*ESTIMATORS, zb.ZarrBoost])
def test_an_editor_shows_the_constructors_parameters(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    script = jedi.Script(
        f"import zarrboost as zb\nzb.{kind.__name__}(",
        project=jedi.Project(ROOT / "pipeline"),
        environment=jedi.InterpreterEnvironment(),
    )
    [signature] = script.get_signatures()
    assert {parameter.name for parameter in signature.params} - {"params"} == kind().get_params().keys()


def test_the_warning_of_a_column_of_labels_points_at_the_call():
    with pytest.warns(DataConversionWarning) as said, pytest.raises(zb.InputError, match="eval_set"):
        estimator().fit([[1], [2]], np.ones((2, 1)), eval_set=(1, 2, 3))
    assert said[0].filename == __file__


def test_scikit_learn_tells_the_estimators_apart():
    models = [kind() for kind in (*ESTIMATORS, zb.ZarrBoost)]
    assert list(map(is_classifier, models)) == [True, False, False, False]
    assert list(map(is_regressor, models)) == [False, True, False, False]
    assert [hasattr(model, "predict_proba") for model in models] == [True, False, False, True]


@pytest.mark.parametrize("name", CALLED)
def test_every_argument_is_described_and_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    assert described(CALLED[name]).keys() == inspect.signature(CALLED[name]).parameters.keys() - {"self"}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLED[name]), {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize(
    "copied",
    [clone, lambda model: pickle.loads(pickle.dumps(model)), lambda model: type(model)(**model.get_params())],
    ids=["clone", "pickle", "get_params"],
)
def test_a_copy_tells_a_depth_that_was_left_out_from_one_that_was_given(copied):
    X, depths = np.random.default_rng(0).random((3000, 2)), []
    for given in {}, {"depth": 6}:
        model = zb.ZarrBoostRegressor(grow_policy="Lossguide", max_leaves=200, iterations=1, verbose=0, **given)
        depths.append(copied(model).fit(X, X.sum(axis=1))._model.trees[0].depth)
    assert depths[0] > depths[1] == 6


def test_classes_open_from_the_modules_that_released_pickles_name():
    code = (
        "import pickle, zarrboost as zb\n"
        "assert pickle.loads(b'czarrboost.api.catboost_pool\\nPool\\n.') is zb.Pool\n"
        "assert pickle.loads(b'czarrboost.api.aliases\\nEFstrType\\n.') is zb.EFstrType"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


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
        "errors",
        "input_warnings",
        "model",
        "param_rules",
        "params",
        "redacting",
        "store",
        "version",
    }
    assert not loaded & {"numba", "dask", "zarr"}
    applying = layers(loaded_by(f"{opening}; model.predict(path.replace('model.zbm', 'rows.csv')).compute()"))
    assert "apply" in applying and "train" not in applying
