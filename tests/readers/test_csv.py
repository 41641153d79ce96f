"""A CSV file, however it was saved, has the values of its clean twin, or is refused with the cause."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, fitted, raw, table
from zarrboost.engine.current import current_executor
from zarrboost.pool.dataset import Dataset
from zarrboost.readers.csv import dialect, records, tables
from zarrboost.readers.types.levels import to_levels

CLEAN = "shop,price,sold\nCafé,1234.5,3\nNA,-0.25,4\n,,5\n"
VALUES = {"shop": ["Café", "NA", "<missing>"], "price": [1234.5, -0.25, None], "sold": [3, 4, 5]}
GERMAN = "shop;price;sold\nCafé;1.234,5;3\nNA;-0,25;4\n;;5\n"


def values(source, **keywords):
    """Each feature as training sees it."""
    dataset = Dataset(zb.Pool(source, **keywords), current_executor(1))
    found = {name: [] for name in dataset.columns}
    for batch in dataset.span(0, dataset.n_rows).batches():
        for name in dataset.reading.numbers:
            found[name] += [None if np.isnan(own) else own for own in batch.data.numbers(name).tolist()]
        for name in dataset.reading.categories:
            texts, codes = to_levels(batch.data.category(name), name)
            found[name] += texts.take(codes).to_pylist()
    return found


@pytest.fixture
def read(tmp_path):
    def read(*contents, cat_features=None, **options):
        paths = [tmp_path / f"{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return values(paths, cat_features=cat_features, csv_options=options)

    return read


@pytest.fixture
def short_sample(monkeypatch):
    monkeypatch.setattr(dialect, "SAMPLE_BYTES", 64)
    monkeypatch.setattr(records, "BLOCK_BYTES", 100)
    monkeypatch.setattr(tables, "PIECE_BYTES", 300)


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


FORMS = {
    **{f"delimiter {mark!r}": CLEAN.replace(",", mark) for mark in ",;\t| \x01"},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "decimal commas": GERMAN,
    "spaces in thousands": GERMAN.replace("1.234", "1\u202f234").replace("-", "\u2212"),
    "commas in thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "empty rows": "\n,,\n" + CLEAN.replace("\n", '\n\n,,\n  \n"","",""\n'),
    "title": "Sales, 2026\n\n" + CLEAN,
    "title with an open quote": '"Sales\n' + CLEAN,
    "padded titles": "Sales;;\nPrinted on 1 May;;\n;;\n" + GERMAN,
    "sep line": ("sep=;\r\n" + GERMAN).encode("utf-8-sig"),
    "padded": CLEAN.replace(",", ", ").replace("Café", '"Café"'),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "delimiter after rows": CLEAN.replace("\n", ",\n").replace("sold,", "sold"),
    "delimiter after header": CLEAN.replace("sold", "sold,"),
    **{f"missing as {word}": CLEAN.replace(",,", f"{word},{word},") for word in ("\\N", "NULL", "#N/A")},
    **{f"no number as {word}": CLEAN.replace(",,", f",{word},") for word in ("NA", "n/a", "nan", "None", "-", "?")},
    "units": CLEAN.replace("sold\n", "sold\n,€,pieces\n"),
    "two rows of units": CLEAN.replace("sold\n", "sold\n[text],[EUR],[-]\n,Avg,Avg\n"),
    "sqlcmd": CLEAN.replace("sold\n", "sold\n----,-----,----\n") + "\n(3 rows affected)\n",
    "psql": CLEAN.replace(",", "|") + "(3 rows)\n",
    "list from SAP": "Sales\n------\n|shop |price|sold|\n|-----|\n|Café |1234,5 |3|\n|NA |0,25-|4|\n| | |5|\n------\n",
    "write.table": '"shop" "price" "sold"\n"1" "Café" 1234.5 3\n"2" "NA" -0.25 4\n"3" NA NA 5\n',
    "write.csv2": '"";"shop";"price";"sold"\n"1";"Café";1234,5;3\n"2";"NA";-0,25;4\n"3";NA;NA;5\n',
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"__MACOSX/._rows.csv": "", "folder/rows.csv": GERMAN}),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form, read):
    assert read(FORMS[form]) == VALUES


def test_files_of_all_forms_are_one_table(read):
    shouted = CLEAN.replace("shop,price,sold", " SHOP ,Price,sold")
    contents = [*FORMS.values(), shouted, "", "shop,price,sold\n"]
    assert read(*contents) == {name: column * (len(FORMS) + 1) for name, column in VALUES.items()}


DAY = 86400
MAY_3 = pd.Timestamp("2026-05-03").timestamp()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["007", "7"], {}, ["007", "7"]),
        (["007", "7"], {"number_columns": ["X"]}, [7, 7]),
        (["1.50", "2"], {"text_columns": ["x"]}, ["1.50", "2"]),
        (["1.234", "5"], {"decimal": ","}, [1234, 5]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["1,234", "1,234,567"], {}, [1234, 1234567]),
        (["1.234", "0.125", "+1e3", "-inf"], {}, [1.234, 0.125, 1000, -np.inf]),
        (["-999", "1"], {"missing_values": [-999]}, [None, 1]),
        (["NA", "NULL"], {"missing_values": ["NA"], "text_columns": ["x"]}, ["<missing>", "NULL"]),
        (["TRUE", "false", ""], {}, [1, 0, None]),
        (["2026-05-03", "2026-05-03T00:00:00Z", "2026/5/4 0:00"], {}, [MAY_3, MAY_3, MAY_3 + DAY]),
        (["2026-05-03T02:00:00+02:00", "2026-05-03 01:00+01"], {}, [MAY_3, MAY_3]),
        (["2026-05-03", "0000-00-00"], {}, [MAY_3, None]),
        (["03.05.2026", "00.00.0000"], {}, [MAY_3, None]),
        (["5/3/2026  1:00:00 AM", "5/13/2026 1:00\u202fPM"], {}, [MAY_3 + 3600, MAY_3 + 10 * DAY + 13 * 3600]),
        (["3-mai-26", "3 de mayo de 2026", "03-MAY-26 12.00.00.000 AM"], {}, [MAY_3] * 3),
        (["03.05.50"], {"date_format": "%d.%m.%y"}, [pd.Timestamp("2050-05-03").timestamp()]),
        (["1.234,50-", "0,25", "7-"], {}, [-1234.5, 0.25, -7]),
        (["12-", "3"], {}, [-12, 3]),
        (["1\u00a0234,5\u00a0", "\u20132", "\u00a0", "#NV"], {}, [1234.5, -2, None, None]),
        (["12,34,567.5"], {}, [1234567.5]),
        ([*(f"1.{n}" for n in range(100, 120)), "7"], {}, [*range(1100, 1120), 7]),
        (["WAHR", "FALSCH"], {}, [1, 0]),
        (["F", "F"], {}, ["F", "F"]),
        ([*["536365"] * 60, "C536379"], {}, [*["536365"] * 60, "C536379"]),
        (["250.01", "401.9", "428.0", "V45.81", "E849.0"], {}, ["250.01", "401.9", "428.0", "V45.81", "E849.0"]),
        (["03.05.2026", "4.5.2026 00:01"], {}, [MAY_3, MAY_3 + DAY + 60]),
        (["03/05/2026", "13/05/2026"], {}, [MAY_3, MAY_3 + 10 * DAY]),
        (["5/3/2026", "5/13/2026"], {}, [MAY_3, MAY_3 + 10 * DAY]),
        (["03/05/26", ""], {"date_format": "%d/%m/%y"}, [MAY_3, None]),
        (["03.05.26", "4.5.26 00:01", "31.12.69"], {}, [MAY_3, MAY_3 + DAY + 60, -DAY]),
        (["5/3/26", "5/13/26 12:00 AM", "5/3/2026 1:00 pm"], {}, [MAY_3, MAY_3 + 10 * DAY, MAY_3 + 13 * 3600]),
        (["03-05-26", "13-05-26"], {}, [MAY_3, MAY_3 + 10 * DAY]),
        (["3-May-26", "3 MAY 2026", "May 3rd, 2026", "03may2026", "3. Mai 2026", "2026-May-03"], {}, [MAY_3] * 6),
        (["Sunday, May 3, 2026", "May 2026", "2026.05.03"], {}, [MAY_3, MAY_3 - 2 * DAY, MAY_3]),
        (["2026-05-03 00:00:00 UTC", "2026-05-03 12:00 PM"], {}, [MAY_3, MAY_3 + DAY / 2]),
        (["1.2.10", "1.3.11"], {}, ["1.2.10", "1.3.11"]),
        (["20-45-67", "13-01-02"], {}, ["20-45-67", "13-01-02"]),
        (["May", "Marathon 2026"], {}, ["May", "Marathon 2026"]),
        (["-24%", "52.88 %", "0", "NA"], {}, [-0.24, 0.5288, 0, None]),
        (["$75", "$4,000.50", "-$2", "($3.25)", "$ -", "8"], {}, [75, 4000.5, -2, -3.25, 0, 8]),
        (["1.234,50 €", "-7\u00a0€"], {}, [1234.5, -7]),
        (["CHF 1'234.50", "CHF 7"], {}, [1234.5, 7]),
        (["12 EUR", "(3) EUR"], {}, [12, -3]),
        (["12 EUR", "12 USD"], {}, ["12 EUR", "12 USD"]),
        (["20260503"], {"date_format": "%Y%m%d"}, [MAY_3]),
        (["01:00:30", "2 days", "-1 days +23:00:00"], {}, [3630, 2 * DAY, -3600]),
        (['5" disk', '"a\r\n;\n""b"""', " c"], {}, ['5" disk', 'a\r\n;\n"b"', " c"]),
        ([" c", "d "], {"trim": True}, ["c", "d"]),
        (['"open', "d"], {"quote": ""}, ['"open', "d"]),
    ],
)
def test_values(cells, options, expected, read):
    text = "n;x\n" + "".join(f"{number};{cell}\n" for number, cell in enumerate(cells))
    assert read(text, **options) == {"n": list(range(len(cells))), "x": expected}


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1.5,a\n2.5,b\n", {}, {"0": [1.5, 2.5], "1": ["a", "b"]}),
        ("1,5;7\n2,5;8\n", {}, {"0": [1.5, 2.5], "1": [7, 8]}),
        ("0,1,y\n5,6,7\n", {}, {"0": [5], "1": [6], "y": [7]}),
        ("0,1\n0,1\n", {"header": False}, {"0": [0, 0], "1": [1, 1]}),
        ("2025,2026\n1,2\n", {"header": True}, {"2025": [1], "2026": [2]}),
        ("a,b\nc,d\n", {"column_names": ["p", "q"]}, {"p": ["a", "c"], "q": ["b", "d"]}),
        ("a,a\n1,2\n", {"column_names": ["p", "q"]}, {"p": [1], "q": [2]}),
        ("by,me\nx,y\n1,2\n", {"skip_rows": 1}, {"x": [1], "y": [2]}),
        ("x\n1,5\n", {"delimiter": "tab"}, {"x": [1.5]}),
        ('x\n1\n""\n\n3\n', {}, {"x": [1, None, 3]}),
        ("x,y\n,\n", {}, {"x": [], "y": []}),
        ('t,n\r"a\nb",1\r,\rc,2\r', {}, {"t": ["a\nb", "c"], "n": [1, 2]}),
        ('x, " y "\n1, 2\n', {}, {"x": [1], "y": [2]}),
        ("a,a,a.1,a\n1,2,3,4\n", {}, {"a": [1], "a.2": [2], "a.1": [3], "a.3": [4]}),
        ("shop,y\nNor\0th,1\nSouth,3\n\0\0", {}, {"shop": ["North", "South"], "y": [1, 3]}),
        ("t,x,z\nname,kg,kg\na,2,\n", {}, {"t": ["a"], "x": [2], "z": [None]}),
        ("x,y,z\nknots,fathoms,cables\n1,2,3\n", {}, {"x": [1], "y": [2], "z": [3]}),
        ("x\n1\n", {"quote": ""}, {"x": [1]}),
        ('"x" "t"\n"1" 0.5 "a, b"\n"2" NA "c, d"\n', {}, {"x": [0.5, None], "t": ["a, b", "c, d"]}),
        ('"t" "n"\n"1" "a \\"b\\"\nc" 5\n', {}, {"t": ['a "b"\nc'], "n": [5]}),
        ('"t" "n"\n"1" "C" 5\n"2" "15" 6\n', {}, {"t": ["C", "15"], "n": [5, 6]}),
        ("t,u\nC5379,\n5365,\n5366,\n", {}, {"t": ["C5379", "5365", "5366"], "u": [None] * 3}),
        ("x\ty\nFiat\t1\t2\nAudi\t3\t4\n", {}, {"x": [1, 3], "y": [2, 4]}),
        ("x y\n1 5 2\n2 5 4\n", {}, {"x": [5, 5], "y": [2, 4]}),
        ('"t","n"\n"NA",1\nNA,2\n"",3\n"a",4\n', {}, {"t": ["NA", "<missing>", "<missing>", "a"], "n": [1, 2, 3, 4]}),
        ('"t","n"\n"a",1\nNA,2\n', {"unquoted_na": False}, {"t": ["a", "NA"], "n": [1, 2]}),
        ('"t","n"\nEU,1\nNA,2\n', {}, {"t": ["EU", "NA"], "n": [1, 2]}),
        ("t,n\na,NA\nNA,2\n", {}, {"t": ["a", "<missing>"], "n": [None, 2]}),
        ('"id","n"\n"17",1\n"4",2\n', {}, {"id": ["17", "4"], "n": [1, 2]}),
        ('"id","n"\n"17","1"\n', {}, {"id": [17], "n": [1]}),
        ('t,n\n"a \\"b\\", c",1\n', {}, {"t": ['a "b", c'], "n": [1]}),
        ('t,n\n"C:\\",1\n"\\""b",2\n', {}, {"t": ["C:\\", '\\"b'], "n": [1, 2]}),
        ("t,n\na,1\nColgate Total,2\nb,3\n", {}, {"t": ["a", "Colgate Total", "b"], "n": [1, 2, 3]}),
        ("city\nNew York\n", {}, {"city": ["New York"]}),
        ("x,город\n1,Тверь\n".encode("cp1251"), {"encoding": "cp1251"}, {"x": [1], "город": ["Тверь"]}),
    ],
)
def test_layouts(content, options, expected, read):
    assert read(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("n;x\n1;1.234\n", "'x' of .*0.csv has '1.234', whose mark .*--decimal"),
        ('n,x\n1,"1,234"\n', "'x' of .*0.csv has '1,234', whose mark"),
        ('n,x\n0.5,"1,2"\n', "'x' of .*0.csv has '1,2', which is no number with the decimal mark '.'"),
        ("n,x\n1,12%\n2,$5\n", r"'x' of .* has '\$5'.*cat_features"),
        ("n,x\n1,12%\n2,12\n", "'x' of .* has '12', which is no percentage"),
        ("n,x\n1,$12\n2,€5\n", r"'x' of .* has '€5', which is no number .*in \$"),
        ("n,x\n" + "".join(f"1,26/05/{day:02}\n" for day in range(1, 9)), "'x' of .* has '26/05/01'.*--date-format"),
        ("n,x\n" + "1,2\n" * 999 + "3," + "\0" * 300 + "4\n", "0.csv.* NUL bytes"),
        ("n,x\n" + "1,2\n" * 20 + "1,many\n", "'x' of .* has 'many'.*missing_values"),
        ("n,x\n1,03/05/2026\n", "'x' of .* has '03/05/2026'.*--date-format"),
        ("n,x\n1,0.5\n2,#DIV/0!\n3,4\n", "'x' of .* has '#DIV/0!'"),
        ("n,x\n1,2026-02-30\n", "'x' of .* has '2026-02-30'"),
        ("2025,2026\n1,2\n", "0.csv.* may be a header .*--header"),
        ("red,big\nblue,big\nred,small\n", "0.csv.* may be a header"),
        ("x\n1,5\n2,5\n", "0.csv.* first row has 1 cell.*--delimiter"),
        ("a,b,c\n" + "1,2,3\n" * 3 + "4,5\n", "0.csv.*Expected 3 columns, got 2: 4,5"),
        ('a,b\n1,x\n2,"y\n3,z\n', "0.csv.* quote is left open in the record that starts with '2,"),
        ('a,b\n1,"x\n2,"y"\n3,z\n', "0.csv.* quote is left open"),
        ("x,y\n1,España\n".encode("cp1252"), "0.csv.* 'España' if it is cp1252.*--encoding"),
        ("n,x\n1,31.12.55\n2,01.02.85\n", "'x' of .* has '31.12.55', whose year has two digits"),
        ("n,x\n1,3-May-45\n", "'x' of .* has '3-May-45', whose year has two digits"),
        ("n,x\n1,2026-05-03 02:00\n2,2026-05-03 02:00+02:00\n", "'x' of .* has '2026-05-03 02:00', .* zone"),
        ("t,x\nSmith,withheld\n" + "a,2\n" * 20, "'x' of .* has 'withheld'"),
        ("t,x,z\nSmith,n.d.,tbd\n" + "a,2,3\n" * 20, "'x' of .* has 'n.d.'"),
        ("t,x\n,broken\n" + "a,2\n" * 20, "'x' of .* has 'broken'"),
        ("1 1:0.5 3:2\n-1 2:1e-3\n", "0.csv.* LibSVM format"),
        ("# ranks\n2 qid:1 1:0.5 2:2 # a, b\n0 qid:1 1:0.1 2:3 # c, d\n", "0.csv.* LibSVM format"),
        ('{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "0.csv.* JSON format"),
        ("% iris\n@RELATION iris\n@DATA\n1,2\n", "0.csv.* ARFF format"),
        ("x,y\n1,éé\n2,".encode() + b"caf\xe9\n", "0.csv.* mixes UTF-8, as in 'éé'.*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "0.csv.* gzip data is damaged"),
        (zipped(a=CLEAN, b=CLEAN), "0.csv.* holds 'a', 'b', not one file"),
        (zipped(**{"[Content_Types].xml": ""}), "0.csv.* spreadsheet.* Save it as CSV"),
        (b"\x93NUMPY\x01\0v\0", "0.csv.* not a Parquet, CSV or Zarr"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_ambiguous_or_broken_is_refused(content, message, read):
    with pytest.raises(zb.InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("1,23457E+14", "lost its last digits"), ("4.611686018427388e+18", "lost its last digits"), ("1.500", "mark")],
)
def test_a_level_that_its_cell_does_not_tell_is_refused(cell, message, read):
    with pytest.raises(zb.InputError, match=f"category 'x' .*{message}.*--text-columns"):
        read(f"n;x\n1;{cell}\n", cat_features=["x"])
    assert read(f"n;x\n1;{cell}\n", cat_features=["x"], text_columns=["x"])["x"] == [cell]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sep": ";"}, "no option 'sep'"),
        ({"delimiter": ";;"}, "delimiter must be one"),
        ({"delimiter": ""}, "delimiter must be one"),
        ({"delimiter": "'", "quote": "'"}, "must be different"),
        ({"header": "no"}, "header must be True or False"),
        ({"encoding": "hex"}, "encoding must be"),
        ({"decimal": "x"}, "decimal must be"),
        ({"skip_rows": 9}, "only 4 lines"),
        ({"text_columns": ["prize"]}, "Did you mean 'price'"),
        ({"column_names": ["a"]}, "column_names has 1"),
        ({"encoding": "utf-16"}, "not utf-16"),
    ],
)
def test_bad_options(options, message, read):
    with pytest.raises(zb.InputError, match=message):
        read(CLEAN, **options)


def test_what_comes_late(read, short_sample):
    start = "n;x;t\n" + "1;;a\n" * 200
    for encoding in "utf-8", "cp1252":
        found = read((start + "2,5;0,25;é\n").encode(encoding))
        assert found == {"n": [1] * 200 + [2.5], "x": [None] * 200 + [0.25], "t": ["a"] * 200 + ["é"]}
    assert read(start + "A2;b;c\n", cat_features=["n", "x"])["n"][-2:] == ["1", "A2"]
    for late, message in ("many;;c", "'n' of .* has 'many'"), ("1.500;;", "whose mark"):
        with pytest.raises(zb.InputError, match=message):
            read(start + late)


@pytest.mark.parametrize(
    "late",
    [["red", "blue"], ["007", "7"], [2.5, 1.0], pd.to_datetime(["2026-05-03", "2026-05-04"]), [2**60 + 1, 2**60 + 3]],
    ids=lambda late: str(late[0]),
)
def test_a_column_that_starts_empty_is_what_follows(late, tmp_path, short_sample):
    column = pd.Series([None] * 100 + list(late) * 50, dtype=object)
    frame = pd.DataFrame({"x": column, "n": np.arange(200) % 3, "y": np.arange(200.0) % 2 * column.notna()})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    ignored = ["x"] * isinstance(late[0], int)
    model, twin = (estimator(ignored_features=ignored).fit(source, "y") for source in (path, frame))
    assert_array_equal(raw(model, path), raw(twin, frame))
    assert model.predict(path, keep=["x"])["x"].compute().iloc[-1][:10].startswith(str(late[1])[:10].removesuffix(".0"))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Kraków Gdańsk Plzeň"),
        ("cp1251", "Тверь Москва"),
        ("cp1252", "München Orléans Gießen"),
        ("cp1252", "Sì Età Quantità Città"),
        ("cp1252", "Café Zoë m² €"),
        ("cp1252", "Price(£) °C Müller"),
        ("cp1252", "12°C 5°C"),
        ("cp1254", "İzmir Muğla Eskişehir"),
        ("cp932", "東京 大阪 札幌 横浜"),
    ],
)
def test_encodings(encoding, words, read):
    towns = words.split() * 50
    content = "town,n\n" + "".join(f"{town},{number}\n" for number, town in enumerate(towns))
    assert read(content.encode(encoding))["town"] == towns


def test_subtotals_are_refused_or_left_out(read):
    content = "shop,sold\nEast,1\nEast,2\nEast Total,3\nWest,4\nWest Total,4\n"
    with pytest.raises(zb.InputError, match="'East Total,3', may be a row of totals"):
        read(content)
    assert read(content + "Grand Total,7\n", skip_totals=True) == {"shop": ["East", "East", "West"], "sold": [1, 2, 4]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "Total,1234.25,12",
        CLEAN + ',"Grand total:",12\r\n,,\r\n"","",""\r\n',
        CLEAN + "SUM,1.2E+03,\n",
        (GERMAN + "Total général;1.234,25 €;12\n").encode("cp1252"),
        gzip.compress((GERMAN + "Gesamtergebnis;;12\n").encode("utf-16"), mtime=0),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_row_of_totals_is_refused_or_left_out(content, read):
    with pytest.raises(zb.InputError, match="0.csv.* may be a row of totals.*--skip-totals"):
        read(content)
    assert read(content, CLEAN, skip_totals=True) == {name: 2 * column for name, column in VALUES.items()}


@pytest.mark.parametrize(
    ("rows", "options", "last"),
    [
        ("Total,b,2\nc,d,3\n", {}, "c"),
        ("Total,diesel,2\n", {}, "Total"),
        ("Totally,,2\n", {}, "Totally"),
        ('"in\nTotal",,2\n', {}, "in\nTotal"),
        ("Total,,2\n", {"skip_totals": False}, "Total"),
    ],
)
def test_rows_that_are_no_totals_are_read(rows, options, last, read):
    assert read("shop,fuel,sold\na,b,1\n" + rows, **options)["shop"][-1] == last


@pytest.mark.parametrize("end", ["", "\n", "\n" + ",\n" * 400], ids=len)
def test_totals_are_found_wherever_the_file_is_cut(end, read, short_sample):
    for n_rows in range(55, 85):
        content = "shop,sold\n" + "Sum,1\n" * n_rows + f"a,1\nTotal,{n_rows + 1}{end}"
        assert read(content, skip_totals=True)["sold"] == [1] * (n_rows + 1)
        with pytest.raises(zb.InputError, match="'Total,.*row of totals"):
            read(content)


def test_types_that_change_between_files(read):
    assert read("a,b,c,d\n1,7,true,\n", "d,c,b,a\nx,0,A7,1.5\n") == {
        "a": [1, 1.5],
        "b": ["7", "A7"],
        "c": [1, 0],
        "d": ["<missing>", "x"],
    }
    assert read("n;x;d\n1;1.234;03/05/2026\n", "n;x;d\n1;0,5;13/05/2026\n")["x"] == [1234, 0.5]
    assert read("n\tx\n1\t1.234\n", "n;x\n1;0,5\n")["x"] == [1.234, 0.5]
    for second, message in ("n,x\n1,high\n", "'x' of .*1.csv has 'high'"), ("1,2.5\n", "only one has names"):
        with pytest.raises(zb.InputError, match=message):
            read("n,x\n1,0.5\n", second)


@pytest.mark.slow
def test_the_limits_on_lines_and_columns(read):
    wide = 30_000
    assert read(f"x,text\n1,{'a' * 3_000_000}\n2,b\n")["x"] == [1, 2]
    assert read('x,text\n1,"' + "a,\n" * 100_000 + '"\n2,b\n')["x"] == [1, 2]
    assert len(read(",".join(f"{'c' * 40}{at}" for at in range(wide)) + "\n" + ",".join("1" * wide))) == wide
    for content, message in (b"a" * (17 << 20), "limit of 16 MB"), (",".join("a" * 100_001), "limit is 100,000"):
        with pytest.raises(zb.InputError, match=message):
            read(gzip.compress(content if isinstance(content, bytes) else content.encode(), 1))


def test_names_match_whatever_their_case_and_options_reach_eval_sets_and_pools(tmp_path):
    frame, path = table(categories=True), tmp_path / "rows.csv"
    frame.rename(columns=lambda name: f" {name.upper()}").to_csv(path, sep=":", decimal=",", index=False)
    options, expected = {"csv_options": {"delimiter": ":"}}, fitted("RMSE", frame, cat_features=["f4"])
    pool = zb.Pool(path, "y", weight="w", filters=[("f0", "<", 99)], **options)
    model = estimator(cat_features=["f4"], use_best_model=False).fit(pool, eval_set=path)
    stored = zb.quantize(path, tmp_path / "pool.zarr", label="y", weight="w", cat_features=["f4"], **options)
    for trained in model, estimator().fit(stored), expected:
        assert_array_equal(raw(trained, pool), raw(expected, frame))
    assert model.evals_result_["validation"]["RMSE"] == pytest.approx(model.evals_result_["learn"]["RMSE"], rel=0.3)
    assert_array_equal(expected.predict(pool, keep=["a"])["A"].compute(), frame["a"])


def test_a_date_is_one_category_as_text_and_as_a_date(read):
    texts = ["2026-05-03", "2026-05-03 12:30:00"]
    times = pd.to_datetime(texts, format="ISO8601", utc=True).tz_convert("Asia/Tokyo")
    assert read("n,x\n" + "".join(f"1,{text}\n" for text in texts), cat_features=["x"])["x"] == texts
    assert values(pd.DataFrame({"x": times}), cat_features=["x"])["x"] == texts


PIECES = [
    *',;\t| "\r\n\n\n.-0179ae:/\0é\ufeff',
    "sep=",
    "NA",
    "true",
    "1.234",
    "1,5",
    "2026-01-31",
    "13/01/2026",
    "1:00:00",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
CELLS = st.lists(st.sampled_from([piece for piece in PIECES if piece not in ";\r\n\0"]), max_size=3).map("".join)
TABLES = st.lists(st.tuples(CELLS, CELLS).map(";".join), max_size=4).map(lambda rows: "\n".join(["a;b", *rows]))
ENCODED = st.builds(str.encode, TEXTS | TABLES, st.sampled_from(["utf-8", "utf-16", "cp1252"]), st.just("replace"))
STARTS = st.sampled_from([b"", b"\x1f\x8b", b"PK\3\4", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\xff\xfe", b"PAR1"])


@settings(max_examples=300)
@given(ENCODED | st.builds(bytes.__add__, STARTS, st.binary(max_size=30)))
def test_any_bytes_are_read_or_refused_by_name(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_bytes(content)
    try:
        found = values(path)
    except zb.InputError as error:
        assert "fuzz.csv" in str(error)
    else:
        assert len(set(map(len, found.values()))) <= 1


@given(
    st.lists(st.text('ab,;\t"\r\n é', min_size=1, max_size=8).map("x{}".format), min_size=1, max_size=40),
    st.sampled_from(",;\t"),
    st.integers(10, 200),
)
def test_any_text_that_pandas_writes_comes_back(tmp_path_factory, texts, delimiter, run_bytes):
    path, frame = tmp_path_factory.getbasetemp() / "texts.csv", pd.DataFrame({"a": texts, "n": 1, "b": texts[::-1]})
    frame.to_csv(path, sep=delimiter, index=False, lineterminator="\r\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "BLOCK_BYTES", run_bytes)
        assert values(path) == frame.to_dict("list")
