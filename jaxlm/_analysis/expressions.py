"""Hypotheses written with the names of coefficients."""

import ast
import itertools
import re
from collections.abc import Sequence

import numpy as np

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
    rows = []
    for chain in _to_python(text, names).split(","):
        if "b" not in chain:
            raise ValueError(
                f"In {text!r}, a hypothesis names no coefficient. A name that is a number "
                "stands in backticks, as in `2019`."
            )
        sides = re.split("==?", chain)
        try:
            forms = [
                _linear_form(ast.parse(side.strip(), mode="eval").body, len(names))
                for side in (sides if len(sides) > 1 else [*sides, "0"])
            ]
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(
                f"Cannot read the hypotheses {text!r}. Write linear equations in the "
                'coefficients, between commas, as in "x = 0, 2 * z = x + 1".'
            ) from None
        rows += [left - right for left, right in itertools.pairwise(forms)]
    return np.array(rows)[:, :-1], -np.array(rows)[:, -1]


def _linear_form(node: ast.expr, p: int) -> np.ndarray:
    """The multiplier of each of the `p` coefficients, and then the constant."""
    match node:
        case ast.Name(name):
            return np.eye(1, p + 1, int(name[1:]))[0]
        case ast.Constant(float() | int() as number):
            return np.r_[np.zeros(p), number]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
            return _linear_form(operand, p) * (-1 if isinstance(op, ast.USub) else 1)
        case ast.BinOp(left, op, right):
            a, b = _linear_form(left, p), _linear_form(right, p)
            match op:
                case ast.Add():
                    return a + b
                case ast.Sub():
                    return a - b
                case ast.Mult() if not (a[:-1].any() and b[:-1].any()):
                    return a * b[-1] if a[:-1].any() else a[-1] * b
                case ast.Div() if b[-1] and not b[:-1].any():
                    return a / b[-1]
    raise SyntaxError


def _to_python(text: str, names: list[str]) -> str:
    """The text with `b0`, `b1` and so on for the names of the coefficients."""
    spellings = {"Intercept": 0} if names[:1] == ["(Intercept)"] else {}
    spellings |= {f"`{name}`": j for j, name in enumerate(names)}
    spellings |= {name: j for j, name in enumerate(names)}
    strict = _pattern(text, list(spellings))
    for j, name in enumerate(names):
        # Backticks may be left out, unless the name would then be a number or a sum.
        bare = name.replace("`", "")
        if bare in text and any(word["unknown"] for word in strict.finditer(bare)):
            spellings.setdefault(bare, j)

    def replace(word: re.Match[str]) -> str:
        if word["unknown"]:
            raise ValueError(
                f"No coefficient is named `{word[0]}`. {suggest(word[0], names)}"
            )
        if word["number"]:
            return f" {float(word[0])!r} ".replace("inf", "1e999")
        j = spellings[word[0]]
        if names.count(names[j]) > 1:
            raise ValueError(f"Two coefficients are named `{names[j]}`. Rename a column.")
        return f" b{j} "

    python = _pattern(text, list(spellings)).sub(replace, " ".join(text.splitlines()))
    # As in R's car, a multiplier needs no `*`.
    return re.sub(r"( [\d.][\d.e+-]*) +(b\d)", r"\1 * \2", python)


def _pattern(text: str, spellings: list[str]) -> re.Pattern[str]:
    """Names may hold any character, so the longest that matches is taken first."""
    present = sorted((s for s in spellings if s in text), key=len, reverse=True)
    known = "|".join(map(re.escape, present)) or "(?!)"
    return re.compile(
        rf"(?:{known})(?![\w.:])|(?P<number>{_NUMBER})|(?P<unknown>[^-+*/=,()\s]+)"
    )
