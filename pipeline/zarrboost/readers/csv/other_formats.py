"""Text files that are no CSV, though their lines could be read as a table of categories."""

from __future__ import annotations

import codecs
import re

_FIRST_LINES = 20
_NUMBER = rb"[-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|(?i:nan|inf))"
_LIBSVM_ROW = re.compile(rb"(?:N(?:[,:]N)*+)?+((?:[ \t]++(?:qid|\d++):N)*+)[ \t]*+(?:#.*)?".replace(b"N", _NUMBER))
_STARTS = {
    "JSON": (rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', "pandas.read_json"),
    "ARFF": (rb"(?i)(\s*+%.*+)*+\s*+@relation\s", "scipy.io.arff.loadarff"),
    "HTML or XML": (rb"(?i)\s*<(\?xml|!doctype|html|table)\b", "pandas.read_html or pandas.read_xml"),
}


def refuse_other_formats(sample: bytes) -> None:
    sample = sample.removeprefix(codecs.BOM_UTF8)
    lines = re.split(rb"[\r\n]+", sample, maxsplit=_FIRST_LINES)[:_FIRST_LINES]
    rows = [_LIBSVM_ROW.fullmatch(line) for line in lines]
    if all(rows) and any(row and row[1] for row in rows):
        raise OSError(_advice("LibSVM", "sklearn.datasets.load_svmlight_file"))
    for name, (start, loader) in _STARTS.items():
        if re.match(start, sample):
            raise OSError(_advice(name, loader))


def _advice(name: str, loader: str) -> str:
    return f"it is in the {name} format, which is not read. Load it with {loader} and pass that, or save it as Parquet."
