"""Flags are typed in full, are the keywords of Python, and stay text when they are wrong."""

import inspect
from dataclasses import fields

import pytest

from knn_numba import KNeighborsClassifier, batch
from knn_numba.cli import _parser, main


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--vers info m.knn", "unrecognized arguments: --vers"),
        ("fit t.csv --targ y -o m.knn", "unrecognized arguments: --targ"),
        ("predict m.knn t.csv -o out.csv --res", "unrecognized arguments: --res"),
        ("fit t.csv --target y --weight distance -o m.knn", "argument --weight:"),
    ],
)
def test_an_abbreviation_is_refused(line, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--rename", "--weight"])
def test_a_column_cannot_be_given_two_values(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(f"search t.csv -o out.csv {flag} a=1 {flag} b=2 {flag} a=3".split())
    assert f"argument {flag}: 'a' is given both 1" in capsys.readouterr().err


@pytest.mark.parametrize("line", ["info m.knn \x1b[2J", "\x1b[2J", "fit t.csv -o m --task \x1b[2J"])
def test_a_wrong_argument_cannot_act_on_the_terminal(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    message = capsys.readouterr().err
    assert "\\x1b[2J" in message
    assert "\x1b" not in message


def names(record):
    return {each.name for each in fields(record)}


def test_every_option_of_the_columns_and_of_reading_has_a_flag():
    flags = set(vars(_parser().parse_args(["fit", "t.csv", "-o", "m.knn"])))
    assert names(batch.ColumnOptions) | names(batch.ReadOptions) <= flags


@pytest.mark.parametrize(
    "line",
    [
        "fit t -o m",
        "predict m t -o o",
        "search t -o o",
        "tune t --target y",
        "evaluate m t",
        "compare t --target y",
    ],
)
def test_every_flag_is_a_keyword_in_python(line):
    flags = vars(_parser().parse_args(line.split()))
    keywords = set(inspect.signature(getattr(batch, flags.pop("command"))).parameters)
    if keywords & {"options", "fitting"}:
        keywords |= names(batch.ColumnOptions) | set(KNeighborsClassifier().get_params())
    assert set(flags) - keywords - names(batch.ReadOptions) <= {"output", "plot", "json", "verbose"}
