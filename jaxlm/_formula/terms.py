"""A formula's terms, expanded by formulaic's parser with R's operators."""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from formulaic.errors import FormulaParsingError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet

from jaxlm._formula import syntax
from jaxlm._formula.limits import MOST_COLUMNS, within_limits
from jaxlm._formula.syntax import CLOSERS, OPENERS, Expression, Token

_OPERATORS = ("+", "-", "*", "/", ":", "^", "%in%", "(", ")")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_TILDE = Token("symbol", "~")
# Stands for 0 and 1: R settles the intercept apart from the terms.
_CONSTANT = "constant"


class Terms(NamedTuple):
    """A parsed formula.

    Attributes:
        text: As R would print it.
        response: The left side.
        variables: Those of the right side, in order of appearance, removed ones too.
        terms: The positions of each term's variables, in R's order.
        offsets: The positions of the offsets.
        intercept: Whether there is one. Absorbed effects take its place.
        absorbed: The columns of each absorbed factor.
    """

    text: str
    response: Expression
    variables: tuple[Expression, ...]
    terms: tuple[tuple[int, ...], ...]
    offsets: tuple[int, ...]
    intercept: bool
    absorbed: tuple[tuple[str, ...], ...] = ()

    @property
    def labels(self) -> list[tuple[str, ...]]:
        """Of the variables of each term."""
        return [tuple(self.variables[i].label for i in term) for term in self.terms]

    @property
    def factors(self) -> list[str]:
        """The names of the absorbed factors."""
        return ["^".join(map(syntax.quote, names)) for names in self.absorbed]

    def right_side(self, terms: Iterable[Iterable[str]] | None = None) -> str:
        """Written out, up to any `|`; with other `terms` if they are given."""
        words = list(map(":".join, self.labels if terms is None else terms))
        words += [self.variables[i].label for i in self.offsets]
        return (" + ".join(words) or "1") + " - 1" * (not (self.intercept or self.absorbed))

    def written_out(self, terms: Iterable[Iterable[str]] | None = None) -> str:
        effects = f" | {' + '.join(self.factors)}" if self.absorbed else ""
        return f"{self.response.label} ~ {self.right_side(terms)}{effects}"


def check_text(formula: object) -> None:
    if not isinstance(formula, str):
        raise TypeError(
            f"`formula` is a {type(formula).__name__}. Pass text first and the data "
            'second, as in `lm("y ~ x", data)`.'
        )


@within_limits()
def parse(formula: str, columns: Sequence[str]) -> Terms:
    """A `.` stands for those of the `columns` that are not in the response."""
    tokens = syntax.tokenize(formula)
    if _TILDE not in tokens[1:-1] or tokens[0] == _TILDE:
        raise ValueError(
            f"The formula {formula!r} needs a response, a `~` and terms, as in 'y ~ x'."
        )
    split = tokens.index(_TILDE)
    response = syntax.expression(tokens[:split])
    right, effects = _split_at_bar(tokens[split + 1 :])
    absorbed = _read_factors(effects) if effects is not None else ()
    left = response.names.union(*absorbed)
    others = [name for name in columns if name not in left]
    skeleton, variables, intercept = _skeleton(right, response, others)
    try:
        expanded = _expand(skeleton)
    except FormulaParsingError:
        raise ValueError(
            f"The formula {formula!r} has a misplaced operator or bracket. Join terms with "
            "`+`, and put names that hold spaces in backticks."
        ) from None
    offsets = tuple(i for i, v in enumerate(variables) if v.label.startswith("offset("))
    # As in R, the response is no term. It is variable -1.
    terms = (term for term in expanded if term != (-1,) and not set(term) & set(offsets))
    if any(-1 in term for term in expanded if len(term) > 1):
        raise ValueError(
            f"The response `{response.label}` is in an interaction. Take it out of the "
            "terms."
        )
    return Terms(
        syntax.deparse(tokens),
        response,
        variables,
        tuple(terms),
        offsets,
        intercept and not absorbed,
        absorbed,
    )


def updated(old: Terms, change: str) -> str:
    """As in R's `update`, a `.` stands for that side of the `old` formula."""
    check_text(change)
    tokens, dot = syntax.tokenize(change), Token("name", ".")
    split = tokens.index(_TILDE) if _TILDE in tokens else -1
    right, effects = _split_at_bar(tokens[split + 1 :])

    def filled(side: Sequence[Token], text: str) -> str:
        parts = (
            syntax.tokenize(text) if token == dot else [token] for token in side or [dot]
        )
        return syntax.deparse([*itertools.chain.from_iterable(parts)])

    factors = filled(effects or (), " + ".join(old.factors))
    sides = (
        filled(tokens[: max(split, 0)], old.response.label),
        filled(right, f"({old.right_side()})"),
    )
    return " ~ ".join(sides) + (f" | {factors}" if factors else "")


def _split_at_bar(tokens: tuple[Token, ...]) -> tuple[tuple[Token, ...], Any]:
    """The terms, and what follows a `|` outside all brackets, if there is one."""
    depths = itertools.accumulate(
        (t.symbol in OPENERS) - (t.symbol in CLOSERS) for t in tokens
    )
    for i, depth in enumerate(depths):
        if tokens[i].symbol == "|" and not depth:
            return tokens[:i], tokens[i + 1 :]
    return tokens, None


def _read_factors(tokens: tuple[Token, ...]) -> tuple[tuple[str, ...], ...]:
    names, signs = tokens[::2], [token.symbol for token in tokens[1::2]]
    if (
        len(names) == len(signs)
        or not all(t.is_name for t in names)
        or {*signs} - {"+", "^"}
    ):
        raise ValueError(
            f"Cannot read the effects `{syntax.deparse(tokens)}`. After `|`, name columns, "
            "between `+` for separate effects or `^` for their combinations."
        )
    factors: list[tuple[str, ...]] = []
    for sign, name in zip(["+", *signs], names, strict=True):
        factors.append((*(factors.pop() if sign == "^" else ()), name.value))
    return tuple(dict.fromkeys(factors))


def _skeleton(
    tokens: tuple[Token, ...], response: Expression, others: Sequence[str]
) -> tuple[str, tuple[Expression, ...], bool]:
    """The right side with a number for each variable; the variables; the intercept."""
    numbers, words, intercept = {response: 0}, ["+"], True
    negated = [False]

    def variable(*parts: Token) -> str:
        return f"v{numbers.setdefault(syntax.expression(parts), len(numbers))}"

    start = 0
    while start < len(tokens):
        token, end = tokens[start], _end_of_variable(tokens, start)
        word, minus = token.value, negated[-1] != (words[-1] == "-")
        if words[-1] == "^":
            if not word.isdigit() or int(word) < 1:
                raise ValueError(
                    f"`^{word}` asks for interactions up to an order, which must be a "
                    "positive integer. For a power, write it inside `I()`."
                )
        elif token == Token("name", "."):
            every = (variable(Token("quoted", name)) for name in others)
            word = f"({' + '.join(every) or _CONSTANT})"
        elif token.is_name:
            word = variable(*tokens[start:end])
        elif token.symbol == "(" and end > start + 1:
            word = variable(*tokens[start + 1 : end - 1])
        elif token.symbol == "{":
            inner = tokens[start + 1 : end - 1]
            word = variable(*syntax.tokenize("I("), *inner, Token("symbol", ")"))
        elif token.kind == "number" and word in ("0", "1"):
            word, intercept = _CONSTANT, (word == "1") != minus
        elif token.symbol not in _OPERATORS:
            raise ValueError(_misplaced(token))
        elif word == "(":
            negated.append(minus)
        elif word == ")":
            negated = negated[:-1] or [False]
        words.append(word)
        start = end
    return " ".join(words[1:]), tuple(numbers)[1:], intercept


def _end_of_variable(tokens: Sequence[Token], start: int) -> int:
    """Past a call, braces or a comparison in brackets; or else past the one token."""
    called = tokens[start].is_name and Token("symbol", "(") in tokens[start + 1 : start + 2]
    if not called and tokens[start].symbol not in ("{", "("):
        return start + 1
    depth, whole = 0, tokens[start].symbol != "("
    for end in range(start + called, len(tokens)):
        depth += (tokens[end].symbol in OPENERS) - (tokens[end].symbol in CLOSERS)
        whole |= depth == 1 and tokens[end].symbol in _COMPARISONS
        if not depth:
            return end + 1 if whole else start + 1
    raise ValueError(f"`{syntax.deparse(tokens[start:])}` lacks a closing bracket. Add it.")


def _misplaced(token: Token) -> str:
    remedy = "Write arithmetic and comparisons inside `I()`, and odd names in backticks."
    if token.symbol == "|":
        remedy = "Fixed effects come last, as in `y ~ x | g`. There are no random effects."
    return f"`{token.value}` cannot stand among the terms of a formula. {remedy}"


@functools.lru_cache(256)
def _expand(skeleton: str) -> list[tuple[int, ...]]:
    terms = (
        tuple(sorted(int(f.expr[1:]) - 1 for f in term.factors if f.expr != _CONSTANT))
        for term in _PARSER.get_terms(skeleton).root
    )
    return sorted(dict.fromkeys(filter(None, terms)), key=len)


def _interact(left: Any, right: Any) -> Any:
    if max(len(left), len(right)) > 2 * MOST_COLUMNS or len(left) * len(right) > 1e5:
        raise ValueError(
            f"The formula is too large: its terms pass the limit of {MOST_COLUMNS:,} "
            "columns. Keep to interactions of low order, as in `(a + b + c)^2`."
        )
    # In R, 1 is no term, so `a:(1 + b)` is `a:b`.
    left, right = (
        [term for term in side if str(term) != _CONSTANT] for side in (left, right)
    )
    return OrderedSet(itertools.starmap(operator.mul, itertools.product(left, right)))


def _power(base: Any, order: Any) -> Any:
    terms = base
    for _ in range(min(int(next(iter(order)).factors[0].expr), len(base)) - 1):
        terms = _interact(base, terms)
    return terms


def _within(nested: Any, parents: Any) -> Any:
    return _interact(nested, [functools.reduce(operator.mul, parents)] if parents else [])


class _Resolver(DefaultOperatorResolver):
    """formulaic's `%in%` adds the parents, and its products grow without a limit."""

    @property
    def operators(self) -> list[Operator]:
        ours = {
            ":": (300, _interact),
            "*": (200, lambda left, right: left | right | _interact(left, right)),
            "in": (250, _within),
            "^": (500, _power),
        }
        return [each for each in super().operators if each.symbol not in ours] + [
            Operator(
                symbol, arity=2, precedence=rank, associativity="left", to_terms=expand
            )
            for symbol, (rank, expand) in ours.items()
        ]


_PARSER = DefaultFormulaParser(operator_resolver=_Resolver(), include_intercept=False)
