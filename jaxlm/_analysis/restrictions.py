"""Hypotheses written with the names of coefficients."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from jaxlm._formula.frames import suggest

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def read(
    hypotheses: str | Sequence[str], names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """`A` and `b` of `"a = 0, b + 2 * c = d"`. With no `=`, an expression is set to 0."""
    listed = isinstance(hypotheses, list | tuple) and all(
        isinstance(h, str) for h in hypotheses
    )
    if not listed and not isinstance(hypotheses, str):
        raise TypeError(
            f"The hypotheses are a {type(hypotheses).__name__}. Write them as text, as in "
            '"x = 0, z = 1"; a matrix goes to `model.fit.f_test`.'
        )
    text = hypotheses if isinstance(hypotheses, str) else ", ".join(hypotheses)
    used: dict[int, str] = {}
    equations = []
    for chain in _with_placeholders(text, names, used).split(","):
        sides = re.split("==?", chain)
        equations += itertools.pairwise(sides if len(sides) > 1 else [*sides, "0"])
    try:
        # Each side alone: formulaic would lose a name that stands on both.
        parsed = LinearConstraints.from_spec(
            [f"({s})" for pair in equations for s in pair], list(used.values())
        )
    except (FormulaicError, RuntimeError, ZeroDivisionError, ValueError):
        raise ValueError(
            f"Cannot read the hypotheses {text!r}. Write linear equations in the "
            'coefficients, between commas, as in "x = 0, 2 * z = x + 1".'
        ) from None
    A = np.zeros((len(equations), len(names)))
    A[:, list(used)] = parsed.constraint_matrix[::2] - parsed.constraint_matrix[1::2]
    return A, parsed.constraint_values[::2] - parsed.constraint_values[1::2]


def _with_placeholders(text: str, names: list[str], used: dict[int, str]) -> str:
    """Names may hold any character, so the longest that matches is taken first."""
    spellings = {"Intercept": 0} if names[:1] == ["(Intercept)"] else {}
    for form in ("`{}`".format, lambda name: name.replace("`", ""), str):
        spellings |= {form(name): j for j, name in enumerate(names)}
    present = sorted((s for s in spellings if s in text), key=len, reverse=True)
    known = "|".join(map(re.escape, present)) or "(?!)"

    def replace(match: re.Match[str]) -> str:
        if match["name"]:
            j = spellings[match["name"]]
            if names.count(names[j]) > 1:
                raise ValueError(
                    f"Two coefficients are named `{names[j]}`. Rename a column."
                )
            return used.setdefault(j, f"b{j}")
        if match["number"]:
            return np.format_float_positional(float(match["number"]), trim="-")
        raise ValueError(
            f"No coefficient is named `{match[0]}`. {suggest(match[0], names)}"
        )

    pattern = rf"(?P<name>{known})(?![\w.:])|(?P<number>{_NUMBER})|[^-+*/=,()\s]+"
    # formulaic needs a `*` after a multiplier, and brackets around a negative operand.
    text = re.sub(r"(?<![\w.])([\d.]+) *(b\d)", r"\1*\2", re.sub(pattern, replace, text))
    return re.sub(r"(?<=[-+*/]) *- *([\w.]+)", r"(-\1)", text)
