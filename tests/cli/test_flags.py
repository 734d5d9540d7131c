"""A flag is typed in full, so that a new one can never change what a script means."""

import pytest

from knn_numba.cli import main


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
