"""Reading a hypothesis never takes a number or a difference for a name."""

import pytest

from jaxlm._analysis import expressions

NAMES = ["`0`", "`1`", "a", "b", "`a-b`", "`my var`"]


@pytest.mark.parametrize(
    ("text", "row", "value"),
    [
        ("`1` = 0", [0, 1, 0, 0, 0, 0], 0),
        ("`0` = 1", [1, 0, 0, 0, 0, 0], 1),
        ("a-b = 1", [0, 0, 1, -1, 0, 0], 1),
        ("`a-b` = 1e1", [0, 0, 0, 0, 1, 0], 10),
        ("my var - 2a = -(b + 1) / 2", [0, 0, -2, 0.5, 0, 1], -0.5),
    ],
)
def test_names_that_look_like_arithmetic(text, row, value):
    A, b = expressions.read(text, NAMES)

    assert (A.tolist(), b.tolist()) == ([row], [value])


def test_a_number_alone_is_refused():
    with pytest.raises(ValueError, match="backticks"):
        expressions.read("1 = 0", NAMES)
