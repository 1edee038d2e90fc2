import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser.tables import unescape_formula, write_csv, write_rows


def write_and_read(row):
    stream = io.StringIO(newline="")
    write_rows(stream, [row])
    stream.seek(0)
    return next(csv.reader(stream))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"])
def test_write_rows_escapes_formulas(text):
    assert write_and_read([text, -0.5, None]) == ["'" + text, "-0.5", ""]
    assert (unescape_formula("'" + text), unescape_formula("'t Zand")) == (text, "'t Zand")


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_write_rows_preserves_other_text(text):
    assert write_and_read(["a" + text, 1]) == ["a" + text, "1"]


def test_write_csv_writes_bom_and_is_atomic(tmp_path):
    path = tmp_path / "table.csv"
    write_csv(path, ["file"], [["通話;=1.wav"]])
    with pytest.raises(ZeroDivisionError):
        write_csv(path, ["file"], ([1 / divisor] for divisor in (1, 0)))
    assert path.read_bytes() == '\ufeff"file"\n"通話;=1.wav"\n'.encode()
    assert list(tmp_path.iterdir()) == [path]
