"""A sheet is read as a spreadsheet program shows it, or the cause is named."""

import datetime
import pickle
import zipfile

import openpyxl
import pytest

from knn_numba import batch
from knn_numba.batch.reading.formats import open_table
from knn_numba.batch.reading.options import Expected


def sheet_of(*rows):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


def saved(sheet, *edits):
    """Save a sheet as t.xlsx, with some of its XML replaced."""
    sheet.parent.save("first.xlsx")
    with zipfile.ZipFile("first.xlsx") as first, zipfile.ZipFile("t.xlsx", "w") as edited:
        for name in first.namelist():
            xml = first.read(name).decode()
            for old, new in edits:
                xml = xml.replace(old, new)
            edited.writestr(name, xml)
    return "t.xlsx"


def test_a_cell_merged_down_the_rows_fills_them(read):
    rows = [["oak", 1, "x"], [None, 2], [None, 3], ["fir", 4, "y"], [None, 5], [None, 6, "z"]]
    sheet = sheet_of(["Trees"], [], ["kind", "size", "site"], *rows)
    for cells in ("A1:C2", "A4:A6", "A7:A8", "C4:C5"):
        sheet.merge_cells(cells)
    assert read(saved(sheet)) == {
        "kind": ["oak", "oak", "oak", "fir", "fir", ""],
        "size": list("123456"),
        "site": ["x", "x", "", "y", "", "z"],
    }


def test_a_tall_header_is_one_row(read):
    sheet = sheet_of(["x", "y"], [], [1, "a"], [2, "b"])
    sheet.merge_cells("A1:A2")
    sheet.merge_cells("B1:B2")
    assert read(saved(sheet)) == {"x": ["1", "2"], "y": ["a", "b"]}


@pytest.mark.parametrize(
    ("value", "shape", "text"),
    [
        (2134, "00000", "02134"),
        (21340001, r"00000\-0000", "02134-0001"),
        (2134, "[<=99999]00000;00000-0000", "02134"),
        (21340001, "[<=99999]00000;00000-0000", "02134-0001"),
        (123456, "00000", "123456"),
        (2.5, "000", "2.5"),
        (7, "0.00", "7"),
        ("one_x000D_\ntwo", "General", "one\r\ntwo"),
        (datetime.timedelta(minutes=-30), "[h]:mm:ss", "-0:30:00"),
        (datetime.timedelta(hours=26, seconds=5), "[h]:mm:ss", "26:00:05"),
        (True, "00", "True"),
    ],
)
def test_a_cell_s_text(read, value, shape, text):
    sheet = sheet_of(["x", "y"], [value, 1])
    sheet["A2"].number_format = shape
    assert read(saved(sheet), header=True)["x"] == [text]


def test_a_formula_needs_a_saved_value_only_if_it_is_read(read):
    sheet = sheet_of(["x", "twice", "y"], [1, "=A2*2", "a"], [2, "=A3*2", "b"])
    with pytest.raises(ValueError, match="row 1, column 'twice': a formula has no saved value"):
        read(saved(sheet))
    assert read("t.xlsx", only=["x"]) == {"x": ["1", "2"]}
    values = [("A2*2</f><v", "A2*2</f><v>2</v><w"), ('r="B3"', 'r="B3" t="str"')]
    assert read(saved(sheet, *values))["twice"] == ["2", ""]


def test_formulas_that_are_all_saved_as_zero_get_a_note():
    name = saved(sheet_of(["x", "y"], [1, "=A2"]), ("</f><v", "</f><v>0</v><w"))
    (note,) = open_table(name, batch.ReadOptions(), Expected()).notes
    assert "Every formula in t.xlsx is 0" in note


def test_rows_of_nothing_but_formulas_are_not_blank(read):
    with pytest.raises(ValueError, match=r"row 2, column '[xy]': a formula has no saved value"):
        read(saved(sheet_of(["x", "y"], [1, 2], ["=A2", "=B2"])))


def test_strict_open_xml_is_named(read):
    usual = "schemas.openxmlformats.org/spreadsheetml/2006/main"
    with pytest.raises(ValueError, match="is in Strict Open XML"):
        read(saved(sheet_of(["x"], [1]), (usual, "purl.oclc.org/ooxml/spreadsheetml/main")))


def test_hidden_rows_are_read_with_a_note(read):
    sheet = sheet_of(["x", "y"], [1, "a"], [2, "b"], [3, "c"])
    for row in (2, 3, 9):
        sheet.row_dimensions[row].hidden = True
    assert read(saved(sheet))["y"] == ["a", "b", "c"]
    table = pickle.loads(pickle.dumps(open_table("t.xlsx", batch.ReadOptions(), Expected())))
    assert table.notes == ["t.xlsx has 2 hidden rows, read as well."]
    assert [chunk.n_rows for chunk in table.chunks(["x"], 2)] == [2, 1]


def test_a_blank_row_of_one_column_is_a_gap(read):
    assert read(saved(sheet_of(["x"], [1], [], [3], []))) == {"x": ["1", "", "3"]}


def test_a_footnote_is_asked_about(read):
    rows = [[number + 0.5, "ab"[number % 2]] for number in range(6)]
    name = saved(sheet_of(["size", "kind"], *rows, [], [None, "Source: own survey"]))
    with pytest.raises(ValueError, match=r"row 7.*may be a footnote. Say --totals drop"):
        read(name)
    assert read(name, totals="drop")["kind"] == list("ababab")


def test_a_last_row_that_adds_up_the_others_is_asked_about():
    rows = [[3.5, 2.5], [1.5, 7.5], [4.5, 1.5], [9.5, 8.5], [2.5, 2.5], [21.5, 22.5]]
    with pytest.raises(ValueError, match="--totals drop"):
        batch.fit(saved(sheet_of(["x", "y"], *rows)), "y", n_neighbors=1)


def test_a_saved_model_is_no_workbook(read):
    name = saved(sheet_of(["x", "y"], [0.5, "a"], [2.5, "b"]))
    batch.fit(name, "y", n_neighbors=1).save("model.knn")
    with pytest.raises(ValueError, match="is a saved model"):
        read("model.knn")
