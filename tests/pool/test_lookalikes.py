"""Numbers and times as text are read as such or refused. They never become a category, while codes stay one."""

import numpy as np
import pandas as pd
import pytest

import zarrboost as zb
from zarrboost.engine.current import current_executor
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import profile
from zarrboost.readers.csv import dialect

RNG = np.random.default_rng(0)
AMOUNTS = RNG.integers(100, 99_999, 400).tolist()
TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(400 * 86_400, size=400), "s")


def amounts(spelling, each_fifth=None):
    return [(spelling if at % 5 else each_fifth or spelling).format(n, n / 100) for at, n in enumerate(AMOUNTS)]


def times(spelling):
    return TIMES.strftime(spelling).tolist()


# What becomes of each column in a frame, and in a CSV file
COLUMNS = {
    "fractions and a word": (amounts("{1}", "unknown"), "refused", "refused"),
    "whole amounts and a word": (amounts("{0}", "unknown"), "refused", "refused"),
    "detection limits": (amounts("{0}", "<{0}"), "refused", "refused"),
    "units": (amounts("{0} kg"), "refused", "refused"),
    "magnitudes": (amounts("{0}", "{1}K"), "refused", "refused"),
    "currencies": (amounts("{1} EUR", "{1} USD"), "refused", "refused"),
    "amounts": (amounts("${1:,.2f}"), "refused", "number"),
    "trailing minus": (amounts("{1}", "{1}-"), "refused", "number"),
    "month first": (times("%m/%d/%Y  %I:%M %p"), "refused", "number"),
    "dotted dates": (times("%d.%m.%Y"), "number", "number"),
    "named months": (times("%d %b %Y %H:%M"), "number", "number"),
    "clocks": (times("%H:%M"), "number", "number"),
    "minutes or hours": (times("%M:%S")[:300] + times("1:%M:%S")[:100], "refused", "refused"),
    "named zones": (times("%Y-%m-%d %H:%M CET"), "refused", "refused"),
    "ctime": (times("%a %b %d %H:%M:%S %Y"), "refused", "refused"),
    "Japanese dates": (times("%Y年%m月%d日"), "refused", "refused"),
    "lengths": (times("%Hh %Mm"), "refused", "refused"),
    "dotted dates with the year first": (times("%y.%m.%d"), "refused", "refused"),
    "the clock first": (times("%H:%M %d.%m.%Y"), "refused", "refused"),
    "fractions as a spreadsheet's text": (amounts('="{1}"'), "refused", "refused"),
    "fractions as NumPy prints them": (amounts("np.float64({1})"), "refused", "refused"),
    "measurements with their errors": (amounts("{1} ± 0.2"), "refused", "refused"),
    "degrees and minutes": (amounts("52°{1}'N"), "refused", "refused"),
    "times as in file names": (times("%Y-%m-%d_%H-%M-%S"), "refused", "refused"),
    "house numbers": (amounts("{0}", "{0}b"), "category", "category"),
    "invoices": (amounts("5{0:05}", "C5{0:05}"), "category", "category"),
    "stock codes": (amounts("{0}", "{0}A"), "category", "category"),
    "padded codes": (amounts("{0:06}", "none given"), "category", "category"),
    "diagnoses": (amounts("{1}", "V{1}"), "category", "category"),
    "addresses": (amounts("10.0.{1}"), "category", "category"),
    "telephones": (amounts("555-12-{0}"), "category", "category"),
    "stores": (amounts("store {0}"), "category", "category"),
    "months": (times("%Y-%m"), "category", "category"),
    "terms": ([f"{n % 30} months" for n in AMOUNTS], "category", "category"),
}


def kind(source, **keywords):
    dataset = Dataset(zb.Pool(source, "y", **keywords), current_executor(1))
    try:
        profile(dataset)
    except zb.InputError as error:
        assert "'x'" in str(error) and "cat_features" in str(error)
        return "refused"
    return dataset.schema.kinds[0]


@pytest.mark.parametrize("name", COLUMNS)
def test_what_text_is_taken_for(name, tmp_path):
    cells, *expected = COLUMNS[name]
    frame = pd.DataFrame({"x": cells, "y": AMOUNTS})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    assert [kind(frame), kind(path)] == expected
    assert kind(frame, cat_features=["x"]) == kind(path, cat_features=["x"]) == "category"


def test_a_late_code_makes_whole_numbers_a_category(tmp_path, monkeypatch):
    monkeypatch.setattr(dialect, "SAMPLE_BYTES", 64)
    pd.DataFrame({"x": [*AMOUNTS[1:], "C536379"], "y": AMOUNTS}).to_csv(path := tmp_path / "rows.csv", index=False)
    assert kind(path) == "category"
