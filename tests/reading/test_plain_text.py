"""Text is read whole and on one thread, and what is not text is named."""

import csv
import gzip
import io
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from knn_numba import batch
from knn_numba.batch.reading.chunk import Column

NOISE = np.random.default_rng(0).bytes(4_000)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [1, 17, 1 << 20])
def test_quoted_cells_may_span_lines_and_blocks(read, steer, line_end, block):
    steer(csv_block_chars=block, head_chars=1)
    rng = np.random.default_rng(block)
    pieces = ["a", "é", ",", '"', " ", line_end, line_end * 2]
    rows = [
        ["".join(rng.choice(pieces, 5)), str(n), "".join(rng.choice(pieces, 3))] for n in range(300)
    ]
    text = io.StringIO()
    for row in [["a", "n", "b"], *rows]:
        csv.writer(text, lineterminator=line_end).writerows(
            [row, *[[" ", "", ""]] * rng.integers(2)]
        )
    cells = read("t.csv", text.getvalue(), wanted=["n"])
    assert list(map(list, zip(*cells.values(), strict=True))) == rows


@pytest.mark.parametrize("text", ['x,y\r1,"a\nb"\r \r2,c,\r,', 'x,y\n1,"a\nb"\r\r\n2,c,\r\r\n'])
def test_blank_rows_among_mixed_line_ends(read, text):
    assert read("t.csv", text, wanted=["x"]) == {"x": ["1", "2"], "y": ["a\nb", "c"]}


@pytest.mark.parametrize("last", ['"x,3\ny,4\n', 'x,"3\ny,4', 'x,"3\ny,"4"\n'])
def test_a_quotation_that_is_never_closed(read, last):
    with pytest.raises(ValueError, match="opens a cell and is never closed"):
        read("t.csv", f"a,b\nv,1\nw,2\n{last}")


@pytest.mark.parametrize("blank", ["\n", "\r\n", " \n", ",\n"])
@pytest.mark.parametrize("count", [50, 20_000])
def test_blank_lines_above_the_header(read, blank, count):
    assert read("t.csv", blank * count + "x,y\n1,a\n") == {"x": ["1"], "y": ["a"]}
    with pytest.raises(ValueError, match=f"line {count + 1} looks like data"):
        read("t.csv", blank * count + "1.5,7\n2.5,9\n0.5,8\n")


@pytest.mark.parametrize(
    ("width", "blank", "count"), [(2, "\n", 10**7), (2, " \r\n", 10**7), (600, "\n", 300_000)]
)
def test_blank_lines_cost_little(read, width, blank, count):
    header, row = ",".join(f"c{n}" for n in range(width)), ",".join("7" * width)
    Path("t.csv").write_text(f"{header}\n{blank * count}{row}\n", newline="")
    tracemalloc.start()
    started, arrow_before = time.thread_time(), pa.default_memory_pool().total_bytes_allocated()
    cells = read("t.csv")
    seconds, (_, peak) = time.thread_time() - started, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert cells["c1"] == ["7"]
    assert peak + pa.default_memory_pool().total_bytes_allocated() - arrow_before < 50 << 20
    assert seconds < 5


def test_half_a_character_in_json_is_a_bad_row(read):
    lines = '{"x": 1, "s": "\\ud83d\\ude00", "\\ud83d": 0}\n{"x": 2, "s": "cut \\ud83d"}\n'
    with pytest.raises(ValueError, match=r"row 2, column 's': '\\ud83d' is half a character"):
        read("t.jsonl", lines)
    assert read("t.jsonl", only=["x"]) == {"x": ["1", "2"]}


def test_no_code_page_is_guessed(read):
    with pytest.raises(ValueError, match=r"not UTF-8 text.*--encoding") as caught:
        read("t.csv", "name,x\nМосква,1\n".encode("cp1251"))  # noqa: RUF001
    assert "cp125" not in str(caught.value)
    assert read("t.csv", encoding="cp1251")["name"] == ["Москва"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark(read, encoding):
    with pytest.raises(ValueError, match=f"--encoding {encoding}"):
        read("t.csv", "x,y\n1,a\n2,b\n".encode(encoding))
    assert read("t.csv", encoding=encoding)["y"] == ["a", "b"]


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.xlsx", "t.gz"])
@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"$FL2@(#) IBM SPSS", "SPSS"),
        (b"<stata_dta><header>", "Stata"),
        (b"r\x02\x01\x00", "Stata"),
        (bytes(12) + b"\xc2\xea\x81\x60", "SAS"),
        (b"HEADER RECORD*******LIBRARY", "SAS"),
        (b"X\n\0\0\0\3", "R data"),
        (b"RDX3\nX\n", "R data"),
        (b"\xd0\xcf\x11\xe0", "old Excel"),
        (b"SQLite format 3\0", "SQLite"),
        (b"% a note, on the data\n" * 200 + b"@relation t\n", "ARFF"),
        (b"\xff\n", "binary data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_of_text_is_told_what_to_export(read, name, start, cause):
    with pytest.raises(ValueError, match=f"{cause}.*Export it as CSV") as caught:
        read(name, gzip.compress(start + NOISE) if name == "t.gz" else start + NOISE)
    assert "encoding" not in str(caught.value)


def test_a_foreign_format_is_named_whatever_its_ending(read):
    pd.DataFrame({"x": [1.5]}).to_stata("t.parquet", version=118)
    with pytest.raises(ValueError, match="is a Stata file"):
        read("t.parquet")


def test_a_doubled_tab_is_blamed_on_its_own_line(read):
    text = "40\t\t8.3\t3\n14\t7.1\t2\n26\t1.4\t1\n75\t13.1\t1\n"
    with pytest.raises(ValueError, match=r"Line 1 of t\.txt.*--separator whitespace"):
        read("t.txt", text, header=False)
    assert read("t.txt", header=False, separator="whitespace")["2"] == list("3211")


@pytest.mark.parametrize(
    ("new", "offer"), [("label,n\napple,1\n", "label=word"), ("n,words\n1,apple\n", "words=word")]
)
def test_a_column_under_another_name_is_offered_rename(new, offer):
    Path("t.csv").write_text("word,y\napple,fruit\npear,fruit\nhammer,tool\n")
    Path("new.csv").write_text(new)
    with pytest.raises(ValueError, match=f"say --rename {offer}") as caught:
        batch.predict(batch.fit("t.csv", "y", text="word", n_neighbors=1), "new.csv", "o.csv")
    assert "--no-header" not in str(caught.value)


def test_bytes_are_quoted_as_text():
    column = Column(pa.array([b"03/01/09"]), "day", batch.ReadOptions())
    assert column.fault(0, "is odd") == "column 'day': '03/01/09' is odd"
