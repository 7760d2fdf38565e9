"""Evaluating a formula's variables on a frame, and again on new rows."""

import ast
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlm._formula import functions, values
from jaxlm._formula.frames import Frame, suggest
from jaxlm._formula.functions import CONSTANTS, FUNCTIONS, OPERATORS
from jaxlm._formula.syntax import Expression
from jaxlm._formula.values import Factor, Matrix, Value

_UNKNOWN = object()
_MISSING_ON_PURPOSE = {"NA", "NaN", "np.nan"}


@dataclasses.dataclass
class Variable:
    """An expression, and what it learned from the first frame.

    Attributes:
        expression: What is computed.
        columns: The columns that it reads.
        memory: By node of its tree: levels, knots, summaries such as `mean(x)`, and what
            names of the caller's stood for.
    """

    expression: Expression
    columns: dict[str, None] = dataclasses.field(default_factory=dict)
    memory: dict[tuple[ast.AST, str], Any] = dataclasses.field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.expression.label

    def evaluate(self, frame: Frame, caller: Mapping[str, Any] | None = None) -> Value:
        """With the `caller`'s names, this is the first frame, and is learned from."""
        tree = self.expression.tree
        with np.errstate(all="ignore"):
            value = _Evaluation(self, frame, caller).value(tree)
        if values.shape(value)[:1] != (frame.nrows,):
            raise ValueError(
                f"`{self.label}` does not give one value for each of the {frame.nrows} "
                "rows. Compute it from columns of the data."
            )
        return value

    def categorises(self, column: str) -> bool:
        """Whether it reads this column as categories."""
        nodes = (node for node, what in self.memory if what == "levels")
        return any(isinstance(node, ast.Name) and node.id == column for node in nodes)

    def absent(self, value: Value, frame: Frame) -> np.ndarray:
        """The rows that are missing in `value` because they are missing in the data."""
        missing = values.is_missing(value)
        chosen = isinstance(value, Factor) and value.kind != "logical"
        if chosen or not missing.any() or self.expression.names & _MISSING_ON_PURPOSE:
            return missing
        sources = [values.is_missing(frame[name]) for name in self.columns]
        return missing & np.any(sources, 0)

    def check_finite(self, value: Value, frame: Frame, rows: np.ndarray) -> None:
        """Refuse infinite values in these rows, and NaN that a transform made."""
        if isinstance(value, Factor):
            good = value.codes >= 0
        else:
            good = (
                np.isfinite(value.values).all(1)
                if isinstance(value, Matrix)
                else np.isfinite(value)
            )
        if good.all() or not (bad := rows & ~good).any():
            return
        row, inputs = bad.argmax(), {name: frame[name] for name in self.columns}
        for name, column in inputs.items():
            if not isinstance(column, Factor) and np.isinf(column).any():
                infinite = np.isinf(column)
                row = row if infinite[row] else infinite.argmax()
                raise ValueError(
                    f"Column `{name}` is infinite in row {row} (counting from 0). Drop "
                    "such rows, or make the values missing (NaN)."
                )
        shown = ", ".join(
            f"`{name}` is {a.labels[row]!r}"
            if isinstance(a, Factor)
            else f"`{name}` is {a[row]:g}"
            for name, a in inputs.items()
        )
        raise ValueError(
            f"`{self.label}` is NaN or infinite in {bad.sum():,} of {len(bad):,} rows, "
            f"first in row {row} (counting from 0), where {shown or 'no column is read'}. "
            "Drop such rows, or use a transform that is defined there, such as `log(x + "
            "1)`."
        )


@dataclasses.dataclass
class _Evaluation:
    variable: Variable
    frame: Frame
    caller: Mapping[str, Any] | None

    def value(self, node: ast.expr) -> Any:
        if (node, "value") in self.variable.memory:
            return self.variable.memory[node, "value"]
        return self._same_levels(node, self._compute(node))

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._name(node, name)
            case ast.List(items) | ast.Tuple(items):
                return self._apply(functions.combine, *map(self.value, items))
            case ast.UnaryOp(op, operand):
                return self._apply(OPERATORS[type(op)], self.value(operand))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return self._apply(OPERATORS[type(op)], self.value(a), self.value(b))
            case ast.BoolOp(op, operands):
                join = functools.partial(self._apply, OPERATORS[type(op)])
                return functools.reduce(join, map(self.value, operands))
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return self._column(node, name)
            case ast.Call(ast.Name("cbind"), args, keywords):
                named = [(_spelling(a), a) for a in args] + [
                    (k.arg, k.value) for k in keywords
                ]
                return self._apply(functions.cbind, [(n, self.value(a)) for n, a in named])
            case ast.Call(ast.Name(name)):
                return self._call(
                    node,
                    name.removeprefix("splines::")
                    .removeprefix("stats::")
                    .removeprefix("base::"),
                )
        raise ValueError(
            f"`{self.variable.label}` holds syntax that formulas lack, such as indexing or "
            "chained comparisons. Compute it as a column of the data."
        )

    def _is_column(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Name) or (node, "value") in self.variable.memory:
            return False
        alone = node is self.variable.expression.tree
        return (
            alone
            or self.caller is None
            or node.id in self.frame
            or self._find(node.id) is _UNKNOWN
        )

    def _name(self, node: ast.expr, name: str) -> Any:
        if self._is_column(node):
            return self._column(node, name)
        found = self._find(name)
        kept = found if isinstance(found, bool | type) else values.wrap(found)
        return self.variable.memory.setdefault((node, "value"), kept)

    def _column(self, node: ast.expr, name: str, as_factor: bool = False) -> Value:
        self.variable.columns[name] = None
        kind = self.variable.memory.get((node, "kind"), "logical")
        return (
            self.frame.factor(name) if as_factor or kind != "logical" else self.frame[name]
        )

    def _find(self, name: str) -> Any:
        """What a constant or a name of the caller's stands for; `_UNKNOWN` if nothing."""
        if name in CONSTANTS and name not in ("T", "F", "pi"):
            return CONSTANTS[name]
        first, *attributes = name.split(".")
        found = (self.caller or {}).get(first, CONSTANTS.get(first, _UNKNOWN))
        for attribute in attributes:
            found = getattr(found, attribute, _UNKNOWN)
        return found

    def _call(self, node: ast.Call, name: str) -> Any:
        memory, nodes = self.variable.memory, node.args
        owner, _, method = name.rpartition(".")
        if name not in FUNCTIONS and method in functions.SUMMARIES and owner in self.frame:
            args, name = [self._column(node.func, owner)], method
        elif name in functions.OF_FACTORS and nodes:
            args, nodes = [self._factor(nodes[0])], nodes[1:]
        else:
            args = []
        args += map(self.value, nodes)
        named = {str(k.arg).replace(".", "_"): self.value(k.value) for k in node.keywords}
        if name in functions.LEARNERS:
            named["_state"] = memory.setdefault((node, "state"), {})
        if name in FUNCTIONS:
            result = self._apply(FUNCTIONS[name], *args, **named)
        else:
            function = self._function(node, name)
            result = self._apply(
                function, *map(_plain, args), **{k: _plain(a) for k, a in named.items()}
            )
        if name in functions.SUMMARIES or values.shape(result)[:1] != (self.frame.nrows,):
            memory[node, "value"] = result
        return result

    def _factor(self, node: ast.expr) -> Factor:
        if isinstance(node, ast.Name) and self._is_column(node):
            return self._same_levels(node, self._column(node, node.id, as_factor=True))
        return self._same_levels(node, self._apply(values.as_factor, self._compute(node)))

    def _function(self, node: ast.Call, name: str) -> Any:
        found = self.variable.memory.setdefault((node, "function"), self._find(name))
        if not callable(found):
            raise ValueError(
                f"`{self.variable.label}` calls `{name}`, which is not a function of "
                f"formulas or of yours. {suggest(name, list(FUNCTIONS))}"
            )
        return found

    def _apply(self, function: Any, *args: Any, **named: Any) -> Any:
        try:
            return values.wrap(function(*args, **named))
        except (TypeError, ValueError, IndexError) as error:
            for name in self.variable.columns if self.caller is not None else ():
                if values.is_missing(self.frame[name]).all():
                    raise ValueError(
                        f"No rows are left: `{name}` is missing in all. Leave it out of "
                        "the model, or fill it in."
                    ) from None
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(
                f"Cannot compute `{self.variable.label}`: {str(error).rstrip('.')}."
            ) from error

    def _same_levels(self, node: ast.expr, value: Any) -> Any:
        """New rows get the first frame's levels, in their order, before any others."""
        if not isinstance(value, Factor):
            return value
        memory = self.variable.memory
        levels = memory.setdefault((node, "levels"), value.levels)
        kind = memory.setdefault((node, "kind"), value.kind)
        return dataclasses.replace(
            value if levels is value.levels else value.first(levels), kind=kind
        )


def _plain(value: Any) -> Any:
    """A value as a function of the caller's expects it."""
    if isinstance(value, Factor):
        complete = value.kind == "logical" and (value.codes >= 0).all()
        return (
            value.codes == 1
            if complete
            else values.as_numbers(value)
            if value.kind == "logical"
            else value.labels
        )
    if isinstance(value, float) and value.is_integer():
        return int(value)  # Arithmetic made floats of the integers, which may be counts.
    return value.values if isinstance(value, Matrix) else value


def _spelling(node: ast.expr) -> str:
    """A name for a column of `cbind`. R gives one only to a plain name."""
    return node.id if isinstance(node, ast.Name) else ast.unparse(node)
