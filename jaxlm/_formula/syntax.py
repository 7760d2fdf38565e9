"""R's spelling of an expression: read into Python's syntax tree, and printed as R would."""

import ast
import dataclasses
import functools
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxlm._display import numbers

_LETTER = r"[A-Za-z_.]|[^\x00-\x7f\s]"
_NAME = rf"(?:{_LETTER})(?:{_LETTER}|\d)*"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
      | `(?P<quoted>[^`]+)`
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
      | (?P<name>{_NAME}(?:::{_NAME})?)
      | (?P<symbol>%in%|%/%|%%|\*\*|//|[<>=!]=|&&|\|\||[-+*/^:<>=!&|~%,()\[\]{{}}])
      | (?P<stray>\S)
    )""",
    re.VERBOSE,
)
_MOST_CHARACTERS = 500_000
_KEYWORDS = {"if", "else", "repeat", "while", "function", "for", "in", "next", "break"}
_RESERVED = {*_KEYWORDS, "TRUE", "FALSE", "NULL", "Inf", "NaN", "NA"}
# R binds `&` more loosely than a comparison, as Python does `and`. A range becomes `@`.
_PYTHON = {
    **{"^": "**", "%%": "%", "%/%": "//", "%in%": "in", ":": "@"},
    **{"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "~": "not"},
}
# In R these bind more tightly than `*` does.
_TIGHT = {"%%", "%/%", "%in%", ":"}
_UNSPACED = {"^", "/", ":", "%%", "%/%"}
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    """`kind` is text, quoted, number, name or symbol."""

    kind: str
    value: str

    @property
    def symbol(self) -> str:
        return self.value if self.kind == "symbol" else ""

    @property
    def is_name(self) -> bool:
        return self.kind in ("name", "quoted")

    @property
    def ends_operand(self) -> bool:
        return self.symbol in ("", *CLOSERS)


@dataclasses.dataclass(frozen=True)
class Expression:
    """One variable of a formula.

    Attributes:
        label: As R would print it.
        tree: As Python reads it. Names stand as they were written, dots and all.
    """

    label: str
    tree: ast.expr = dataclasses.field(compare=False)

    @property
    def is_name(self) -> bool:
        return isinstance(self.tree, ast.Name)

    @property
    def names(self) -> set[str]:
        """The names in it, other than those of functions."""
        nodes = list(ast.walk(self.tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        return {n.id for n in nodes if isinstance(n, ast.Name) and n not in called}


def tokenize(source: str) -> tuple[Token, ...]:
    if len(source) > _MOST_CHARACTERS:
        raise ValueError(
            f"The formula is too long: {len(source):,} characters, past the limit of "
            f"{_MOST_CHARACTERS:,}. Write `.` for many columns."
        )
    tokens = []
    for match in _TOKEN.finditer(source):
        kind = str(match.lastgroup)
        if kind == "stray":
            raise ValueError(
                f"The formula has a stray {match[kind]!r} at position {match.start(kind)}. "
                "Close its quotes, or put a name that holds it in backticks."
            )
        tokens.append(Token(kind, "^" if match["symbol"] == "**" else match[kind]))
    return tuple(tokens)


def quote(name: str) -> str:
    """A column's name, in backticks if R needs them."""
    plain = re.fullmatch(rf"(?!_|\.\d){_NAME}", name) and name not in _RESERVED
    return name if plain else f"`{name}`"


def deparse(tokens: Sequence[Token]) -> str:
    words = []
    for token, binary in zip(tokens, _binary(tokens), strict=True):
        word = token.value
        if token.kind == "quoted" or (word in _KEYWORDS and not binary):
            word = quote(word)
        elif token.kind == "text":
            word = json.dumps(ast.literal_eval(word), ensure_ascii=False)
        elif token.kind == "number" and not word.endswith("L"):
            (word,) = numbers.column([float(word)], 15)
        elif binary and word not in _UNSPACED:
            word = ", " if word == "," else f" {word} "
        words.append(word)
    return "".join(words)


@functools.lru_cache(1024)
def expression(tokens: tuple[Token, ...]) -> Expression:
    label = deparse(tokens)
    try:
        tree = ast.parse(_to_python(tokens), mode="eval").body
    except (SyntaxError, IndexError, MemoryError):
        raise ValueError(
            f"The formula cannot be read at `{label}`. Check its brackets and operators, "
            "and put names that hold spaces or signs in backticks."
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = tokens[int(node.id[1:])].value
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = tokens[int(node.arg[1:])].value
    return Expression(label, tree)


def _binary(tokens: Sequence[Token]) -> list[bool]:
    """Which tokens stand between two operands."""
    flags, after_operand = [], False
    for token in tokens:
        flags.append(after_operand and token.symbol not in (*OPENERS, *CLOSERS))
        after_operand = token.ends_operand and not flags[-1]
    return flags


def _to_python(tokens: Sequence[Token]) -> str:
    """Each name becomes `_` and its position, so that any name will do."""
    words: list[str] = []
    # For each open bracket: where its current operand starts, and if it needs brackets.
    starts, tight = [0], [False]

    def close_operand() -> None:
        if tight[-1]:
            words.insert(starts[-1], "(")
            words.append(")")

    for i, (token, binary) in enumerate(zip(tokens, _binary(tokens), strict=True)):
        symbol = token.symbol
        loose = (binary and symbol not in (*_TIGHT, "^")) or symbol in ("!", "~")
        if loose or symbol in CLOSERS:
            close_operand()
        if token.is_name and not (binary and token.value in ("and", "or", "in")):
            words.append(f"_{i}")
        elif token.kind == "number":
            number = float(token.value.rstrip("L"))
            whole = (
                token.value.lstrip("0")
                if token.value.isdigit() and 0 < number < 1e300
                else ""
            )
            words.append(whole or (f"{number:.0f}" if number.is_integer() else token.value))
        else:
            words.append(_PYTHON.get(symbol, token.value))
        if loose or symbol in CLOSERS:
            del starts[-1], tight[-1]
        if loose or symbol in OPENERS:
            starts.append(len(words))
            tight.append(False)
        tight[-1] |= symbol in _TIGHT
    close_operand()
    return " ".join(words)
