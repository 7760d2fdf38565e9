"""Hypotheses and expressions written with the names of coefficients."""

import ast
import itertools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlm._formula import syntax
from jaxlm._formula.frames import suggest
from jaxlm._inputs.checks import nearest

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(jnp, name)
    for name in (
        *("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "abs"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    )
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_UNREADABLE = ValueError, RecursionError, MemoryError


def read(
    hypotheses: str | Sequence[str],
    names: list[str],
    terms: Mapping[str, np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`A` and `b` of `"a = 0, b + 2 * c = d"`. With no `=`, an expression is set to 0.

    Args:
        hypotheses: Between commas, or in a list.
        names: Of the coefficients.
        terms: The columns of each term. Its name sets them all to 0.
    """
    listed = isinstance(hypotheses, list | tuple) and all(
        isinstance(h, str) for h in hypotheses
    )
    if not listed and not isinstance(hypotheses, str):
        raise TypeError(
            f"The hypotheses are a {type(hypotheses).__name__}. Write them as text, as in "
            '"x = 0, z = 1"; a matrix goes to `model.fit.f_test`.'
        )
    text = hypotheses if isinstance(hypotheses, str) else ", ".join(hypotheses)
    p, terms = len(names), {t: own for t, own in (terms or {}).items() if t not in names}
    rows = []
    for chain in _numbered(text, names, list(terms)).split(","):
        named = _positions(chain, text)
        if max(named) >= p:
            term, columns = list(terms.items())[max(named) - p]
            if not re.fullmatch(r"\s*b\d+\s*(==?\s*0\.0\s*)?", chain):
                raise ValueError(
                    f"In {text!r}, `{term}` is a term, which can only be set to 0. In an "
                    f"equation, name a coefficient, such as `{names[columns[0]]}`."
                )
            rows += [np.eye(1, p + 1, j)[0] for j in columns]
            continue
        sides = re.split("==?", chain)
        try:
            forms = [
                _linear_form(_parse(side), p)
                for side in (sides if len(sides) > 1 else [*sides, "0"])
            ]
        except _UNREADABLE:
            raise ValueError(
                f"Cannot read the hypotheses {text!r}. Write linear equations in the "
                'coefficients, between commas, as in "x = 0, 2 * z = x + 1". `estimate` '
                "takes other functions of them."
            ) from None
        rows += [left - right for left, right in itertools.pairwise(forms)]
    return np.array(rows)[:, :-1], -np.array(rows)[:, -1]


def read_functions(texts: Sequence[str], names: list[str]) -> list[ast.expr]:
    """Expressions such as `"exp(a) / b"`, for `linear_forms` and `evaluate`."""
    if not texts:
        raise TypeError(
            'There is nothing to estimate. Pass an expression, such as "a / b".'
        )
    trees = []
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(
                f"An expression is a {type(text).__name__}. Pass each as text, in its own "
                'argument, as in `estimate("a / b", "a + b")`; a function goes to '
                "`model.fit.t_test`."
            )
        numbered = _numbered(text, names)
        _positions(numbered, text)
        try:
            trees.append(_parse(numbered))
        except _UNREADABLE:
            raise ValueError(
                f"Cannot read the expression {text!r}. Pass one for each argument, with "
                "no `=`. It may hold coefficients, numbers, + - * / ^ and "
                f"{', '.join(_FUNCTIONS)}."
            ) from None
    return trees


def check_arithmetic(numbered: str, text: str) -> None:
    """Refuse a curve that `evaluate` cannot compute."""
    try:
        _parse(numbered)
    except _UNREADABLE:
        raise ValueError(
            f"Cannot read the curve {text!r}. It may hold parameters, columns, numbers, "
            f"+ - * / ^ and {', '.join(_FUNCTIONS)}. `fit_nonlinear` takes any function."
        ) from None


def linear_forms(trees: Sequence[ast.expr], p: int) -> np.ndarray | None:
    """For each, the multipliers and then the constant; `None` unless all are linear."""
    try:
        return np.array([_linear_form(tree, p) for tree in trees])
    except ValueError:
        return None


def evaluate(trees: Sequence[ast.expr], coef: Any, dtype: Any) -> Any:
    """The value of each, in a form that JAX can differentiate."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return coef[int(name[1:])]
            case ast.Constant(float() | int() as number):
                return jnp.asarray(float(number), dtype)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, ast.Pow(), ast.Constant(int() as power)) if power < 100:
                return value(left) ** power
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), [argument]):
                return _FUNCTIONS[name](value(argument))

    return jnp.stack([value(tree) for tree in trees])


def _parse(numbered: str) -> ast.expr:
    """The syntax tree, if it holds nothing but arithmetic."""
    tree = syntax.expression(syntax.tokenize(numbered)).tree
    _check(tree)
    return tree


def _check(node: ast.expr) -> None:
    match node:
        case ast.Name(name) if name not in _FUNCTIONS:
            pass
        case ast.Constant(float() | int()):
            pass
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            _check(operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            _check(left)
            _check(right)
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            _check(argument)
        case _:
            raise ValueError


def _linear_form(node: ast.expr, p: int) -> np.ndarray:
    """The multiplier of each of the `p` coefficients, and then the constant."""
    match node:
        case ast.Name(name):
            return np.eye(1, p + 1, int(name[1:]))[0]
        case ast.Constant(float() | int() as number):
            return np.r_[np.zeros(p), float(number)]
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_linear_form(operand, p))
        case ast.BinOp(left, op, right):
            a, b = _linear_form(left, p), _linear_form(right, p)
            match op:
                case ast.Add() | ast.Sub():
                    return _OPERATORS[type(op)](a, b)
                case ast.Mult() if not (a[:-1].any() and b[:-1].any()):
                    return a * b[-1] if a[:-1].any() else a[-1] * b
                case ast.Div() if b[-1] and not b[:-1].any():
                    return a / b[-1]
                case ast.Pow() if a[-1] > 0 and not (a[:-1].any() or b[:-1].any()):
                    return np.r_[np.zeros(p), a[-1] ** b[-1]]
    raise ValueError


def _positions(numbered: str, text: str) -> list[int]:
    if named := re.findall(r" b(\d+)", numbered):
        return list(map(int, named))
    raise ValueError(
        f"In {text!r}, an expression names no coefficient. A name that is a number stands "
        "in backticks, as in `2019`."
    )


def _numbered(text: str, coefficients: list[str], terms: Sequence[str] = ()) -> str:
    """The text with `b0`, `b1` and so on for the coefficients, and then the terms."""
    names = [*coefficients, *terms]
    spellings = {"Intercept": 0} if names[:1] == ["(Intercept)"] else {}
    spellings |= {f"`{name}`": j for j, name in enumerate(names)}
    spellings |= {name: j for j, name in enumerate(names)}
    # A call such as `lag(x, 2)` may be written without the spaces of its name.
    calls = {name.replace(" ", ""): j for j, name in enumerate(names) if "(" in name}
    spellings = calls | spellings
    strict = _pattern(text, list(spellings))
    for j, name in enumerate(names):
        # Backticks may be left out, unless the name would then be a number or a sum.
        bare = name.replace("`", "")
        if bare in text and any(word["unknown"] for word in strict.finditer(bare)):
            spellings.setdefault(bare, j)

    def replace(word: re.Match[str]) -> str:
        if word["function"]:
            return f" {word[0]}"
        if word["unknown"]:
            choices = coefficients if nearest(word[0], coefficients) else names
            raise ValueError(
                f"No coefficient is named `{word[0]}`. {suggest(word[0], choices)}"
            )
        if word["number"]:
            return f" {float(word[0])!r} ".replace("inf", "1e999")
        j = spellings[word[0]]
        if names.count(names[j]) > 1:
            raise ValueError(f"Two coefficients are named `{names[j]}`. Rename a column.")
        return f" b{j} "

    numbered = _pattern(text, list(spellings)).sub(replace, " ".join(text.splitlines()))
    # As in R's car, a multiplier needs no `*`.
    return re.sub(r"( [\d.][\d.e+-]*) +(b\d)", r"\1 * \2", numbered)


def _pattern(text: str, spellings: list[str]) -> re.Pattern[str]:
    """Names may hold any character, so the longest that matches is taken first."""
    present = sorted((s for s in spellings if s in text), key=len, reverse=True)
    known = "|".join(map(re.escape, present)) or "(?!)"
    return re.compile(
        rf"(?:{known})(?![\w.:(])|(?P<function>{'|'.join(_FUNCTIONS)})(?=\s*\()"
        rf"|(?P<number>{_NUMBER})|(?P<unknown>[^-+*/^=,()\s]+)"
    )
