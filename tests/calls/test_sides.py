from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser.calls.inputs.sides import pair_sides


def pair_names(names, words="in,out"):
    calls = pair_sides([Path("/spool/out", f"{name}.wav") for name in names], words.split(","))
    return [
        " ".join(str(side)[len("/spool/out/") : -4] if side else "-" for side in call)
        for call in calls
    ]


@pytest.mark.parametrize(
    "calls",
    [
        ["1-in 1-out", "2-in -", "- 3-out", "main", "invoice"],
        ["7in 7out", "callIn callOut", "a_IN a_OUT"],
        ["in/1 out/1", "in/2 -"],
        ["in/1-in out/1-out"],
        ["in/out-555 out/out-555", "in/2 -"],
        ["in-5-in in-5-out", "out-5-in out-5-out", "in-5", "- in-6-out"],
        ["monday/1-in -", "- tuesday/1-out"],
    ],
)
@given(rng=st.randoms())
def test_pair_sides_is_independent_of_input_order(calls, rng):
    names = [name for call in calls for name in call.split() if name != "-"]
    rng.shuffle(names)
    assert sorted(pair_names(names)) == sorted(calls)


def test_pair_sides_matches_digits_only_as_whole_numbers():
    assert pair_names(["11_1", "11_2", "12_2", "21"], "1,2") == ["11_1 11_2", "- 12_2", "21"]
