"""CSV as people save it gives the clean file's table, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskgbm import InputError
from daskgbm.data.core.kinds import Kind
from tests.helpers import open_source, read_source

HEADER = "city,qty,price,paid,day\n"
ROWS = [f"{['Oslo', 'Lima', 'Zürich'][i % 3]},{i},{i / 4},{i % 2 == 0},1970-01-{i % 28 + 1:02}\n" for i in range(400)]
CLEAN = HEADER + "".join(ROWS)
EXPECTED = {
    "city": [("Oslo", "Lima", "Zürich")[i % 3] for i in range(400)],
    "qty": list(range(400)),
    "price": [i / 4 for i in range(400)],
    "paid": [i % 2 == 0 for i in range(400)],
    "day": [i % 28 for i in range(400)],
}
#: These valid rows outlast the sample from which the dialect and the kinds are detected.
LONG_VALID_START = "x,y\n" + "1.5,2\n" * 60_000


def open_csv(tmp_path, content, name="t.csv", **options):
    """Write text or bytes to a file, and open the file as a source."""
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return open_source(path, **options)


def make_zip(**members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for name, content in members.items():
            writer.writestr(name, content)
    return archive.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 100),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales of 2024\n\n" + CLEAN,
    "padded title": "Sales of 2024,,,,\nExported,2024-01-31,,,\n,,,,\n" + CLEAN,
    "comment": "# exported by a, b, c, d, e\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": "\n" + HEADER + "\n" + "\n \n".join(ROWS) + "\n\n",
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "".join(ROWS).replace("\n", ",\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_table(tmp_path, variant):
    assert read_source(open_csv(tmp_path, VARIANTS[variant]), shares=3).select(list(EXPECTED)).to_pydict() == EXPECTED


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("GZ", lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:])),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("zip", lambda data: make_zip(**{"t.csv": data, "__MACOSX/._t.csv": b"\0"})),
    ],
)
def test_one_compressed_file_is_shared_among_many_readers(tmp_path, suffix, compress):
    source = open_csv(tmp_path, compress(CLEAN.encode()), f"t.csv.{suffix}")
    assert len(source.splits) > 5
    assert read_source(source, shares=5).to_pydict() == EXPECTED


@pytest.mark.parametrize("head_compresses_well", [True, False])
def test_a_misjudged_compressed_length_loses_no_row(tmp_path, head_compresses_well):
    constant = np.ones(700_000, int)
    varied = np.random.default_rng(0).integers(2**24, size=400_000)
    values = np.concatenate([constant, varied] if head_compresses_well else [varied, constant])
    text = "x,y\n" + "".join(f"{value},0\n" for value in values)
    source = open_csv(tmp_path, gzip.compress(text.encode(), 1), "t.csv.gz")
    np.testing.assert_array_equal(read_source(source, shares=4)["x"], values)


@settings(max_examples=60)
@given(
    cells=st.lists(st.text('ab",\n\r 1', max_size=12), min_size=1, max_size=30),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    readers=st.integers(1, 40),
    text_first=st.booleans(),
)
@pytest.mark.slow
def test_cuts_fall_between_records_whatever_the_cells_hold(tmp_path_factory, cells, quoting, readers, text_first):
    rows = [(row_id, cells[row_id % len(cells)]) for row_id in range(600)]
    text = io.StringIO()
    writer = csv.writer(text, quoting=quoting)
    for row_id, note in [("id", "note"), *rows]:
        writer.writerow([note, row_id] if text_first else [row_id, note])
    source = open_csv(tmp_path_factory.mktemp("csv"), text.getvalue())

    rows_read = []
    for split_indices in np.array_split(np.arange(len(source.splits)), readers):
        subset = source.share(source.splits[index] for index in split_indices)
        for piece in subset.read({"id": Kind.NUMBER}, ["note"]):
            rows_read.extend(zip(piece.rows["id"].to_pylist(), piece.rows["note"].to_pylist(), strict=True))
    assert rows_read == [(row_id, note.strip() or None) for row_id, note in rows]


@pytest.mark.parametrize(
    ("cell", "value"), [('5" disk', '5" disk'), ('disk 5"', 'disk 5"'), ('"a \\"b\\"\nc"', 'a "b"\nc')]
)
def test_stray_and_escaped_quotes_are_read_as_text(tmp_path, cell, value):
    text = "id,note,z\n" + "".join(f"{i},{cell if i % 7 == 0 else 'plain'},0\n" for i in range(20_000))
    table = read_source(open_csv(tmp_path, text), shares=9)
    assert table["id"].to_pylist() == list(range(20_000))
    assert set(table["note"].to_pylist()) == {value, "plain"}


@settings(max_examples=40)
@given(cells=st.lists(st.sampled_from(['5"', '"a\nb"', '"\n"', '","', '""', "x", 'a""']), min_size=1, max_size=9))
def test_stray_quotes_among_quoted_line_breaks_never_lose_a_row_silently(tmp_path_factory, cells):
    text = "id,note,z\n" + "".join(f"{i},{cells[i % len(cells)]},0\n" for i in range(300))
    with suppress(InputError):
        assert read_source(open_csv(tmp_path_factory.mktemp("csv"), text), shares=7)["id"].to_pylist() == list(
            range(300)
        )


def test_null_markers_that_first_appear_deep_in_the_file_are_missing(tmp_path):
    table = read_source(open_csv(tmp_path, LONG_VALID_START + "NA,2\n?,2\n 7 ,2\n", na_values="?"))
    assert table["x"].to_pylist()[-4:] == [1.5, None, None, 7]


@pytest.mark.parametrize("first_row", ["5,6,7", "5,NA,7", "5,?,7", "5,,7"])
def test_without_a_header_columns_are_numbered_and_no_row_is_lost(tmp_path, first_row):
    table = read_source(open_csv(tmp_path, f"{first_row}\n" + "1,2,3\n" * 50, na_values="?"))
    assert table.column_names == ["0", "1", "2"]
    assert table["0"].to_pylist() == [5] + [1] * 50


@pytest.mark.parametrize("index", [True, False])
def test_the_header_that_pandas_writes_for_an_array_is_not_a_row(tmp_path, index):
    table = read_source(open_csv(tmp_path, pd.DataFrame(np.full((30, 3), 0.5)).to_csv(index=index)))
    assert table["2"].to_pylist() == [0.5] * 30


def test_a_headerless_file_of_one_row_keeps_that_row(tmp_path):
    (tmp_path / "0.csv").write_text("1,a,3\n" * 5)
    (tmp_path / "1.csv").write_text("4,b,6\n")
    assert read_source(open_source(tmp_path))["0"].to_pylist() == [1] * 5 + [4]


def test_a_number_that_means_missing_matches_by_value(tmp_path):
    frame = pd.DataFrame({"x": np.float32([1, -999, -0.1, np.inf]), "y": [-999, 2, 3, 4]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    table = read_source(open_source(tmp_path, na_values=[-999, -0.1, "inf"]))
    assert table.to_pydict() == {"x": [1, None, None, None] * 2, "y": [None, 2, 3, 4] * 2}


def test_times_of_day_and_dates_with_month_names_are_read_as_days(tmp_path):
    source = open_csv(tmp_path, "t,d\n06:00,Fri 02 Jan 1970\n18:00:00,Sat 03 Jan 1970\n", date_format="%a %d %b %Y")
    assert read_source(source).to_pydict() == {"t": [0.25, 0.75], "d": [1, 2]}


def test_the_delimiter_header_decimal_mark_and_date_format_can_be_given(tmp_path):
    text = "2020 2021\n1,5 02.01.1970\n2,5 03.01.1970\n"
    source = open_csv(tmp_path, text, delimiter=" ", header=True, decimal=",", date_format="%d.%m.%Y")
    assert read_source(source).to_pydict() == {"2020": [1.5, 2.5], "2021": [1, 2]}


def test_iso_times_in_any_spelling_are_days_since_1970(tmp_path):
    times = ["1970-01-02", "1970-01-02 06:00", "1970-01-02T12:00:00Z", "1970-01-02T20:00:00.000000001+02:00"]
    source = open_csv(tmp_path, "t,y\n" + "".join(f"{time},0\n" for time in [*times, "1970/01/03 00:00:00 UTC"]))
    assert read_source(source)["t"].to_pylist() == [1, 1.25, 1.5, 1.75, 2]


REFUSALS = {
    "text deep in numbers": (LONG_VALID_START + "oops,2\n", r"'x' of .*t\.csv holds 'oops'.*`na_values="),
    "mostly question marks": ("x,y\n" + "".join(f"{i},0\n?,0\n" for i in range(50)), r"holds '\?'"),
    "few numbers and a marker": ("x,y\n" + "0,0\n1,0\n?,0\nunknown,0\n" * 20, r"holds '\?'"),
    "quoted after a space": ("y,x\n" + '0, "0.5"\n' * 20, """holds '"0.5"'"""),
    "other currencies": ("x,y\n₹12.5,0\nR$ 3,1\n", "'₹12.5'"),
    "thousands and millions": ("x,y\n" + "".join(f"{i}.5{'KM'[i % 2]},0\n" for i in range(50)), "'0.5K'"),
    "a word in a first row of data": ("0,oops,0.1,0.3\n" + "1,0.5,0.5,0.5\n" * 50, "holds 'oops'"),
    "totals and an average": (CLEAN + "TOTAL:,1,1,,\nAverage,1,1,,\n", "row of totals"),
    "decimal commas": ("x;y\n1,5;0\n2,5;1\n", r"'1,5'.*`decimal="),
    "thousands": ('x,y\n"1,500",0\n"2,500,000",1\n', "'1,500'"),
    "currency": ("x,y\n$1.50,0\n$2.50,1\n", r"'\$1.50'"),
    "units": ("x,y\n" + "".join(f"{i} kg,0\n" for i in range(50)), "'0 kg'"),
    "ambiguous dates": ("x,y\n01/02/2024,0\n03/02/2024,1\n", "'01/02/2024'.*`date_format="),
    "infinity": (LONG_VALID_START + "-inf,2\n", "'x' .* holds -inf"),
    "short row": (LONG_VALID_START + "1\n1,2\n", "has 2 columns, but a row has 1: '1'"),
    "short row near the top": (CLEAN.replace(ROWS[9], "Oslo,9\n"), "a row has 2: 'Oslo,9'"),
    "open quote": (LONG_VALID_START + '1,"2\n3,4\n', "quote that is never closed"),
    "row of totals": (CLEAN + "Total,79800,19950,,\n", "row of totals"),
    "repeated name": ("x,x\n1,2\n", "more than one column named 'x'"),
    "latin-1": (CLEAN.encode("latin-1"), "UTF-8"),
    "latin-1 deep": (("x,y\n" + "a,2\n" * 60_000 + "é,2\n").encode("latin-1"), "UTF-8"),
    "utf-16": (CLEAN.encode("utf-16"), "UTF-8"),
    "huge row": (LONG_VALID_START + "1," + "2" * 3_000_000 + "\n", "longer than the limit of 1 MiB"),
    "header only": (HEADER, "No rows"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusals_name_the_cause(tmp_path, case):
    content, message = REFUSALS[case]
    with pytest.raises(InputError, match=message):
        read_source(open_csv(tmp_path, content))


def test_bad_archives_name_the_file(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*t\.csv\.gz"):
        read_source(open_csv(tmp_path, gzip.compress(CLEAN.encode())[:-200], "t.csv.gz"))
    with pytest.raises(InputError, match=r"t\.zip must hold exactly one table"):
        open_csv(tmp_path, make_zip(a=CLEAN, b=CLEAN), "t.zip")
