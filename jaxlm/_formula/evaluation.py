"""Computing an expression on a frame, and remembering what it learned from the first."""

import ast
import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlm._formula import panel, r_functions, values
from jaxlm._formula.frames import Frame
from jaxlm._formula.operators import OPERATORS
from jaxlm._formula.r_functions import CONSTANTS, FUNCTIONS
from jaxlm._formula.syntax import Expression
from jaxlm._formula.values import Factor, Matrix, Value
from jaxlm._inputs.checks import nearest

type Memory = dict[tuple[ast.AST, str], Any]

_UNKNOWN = object()
_PROBED_ROWS = 50


@dataclasses.dataclass
class Evaluation:
    """One computation of a `Variable`, which describes the first three attributes.

    Attributes:
        caller: The names where `lm` was called; `None` for any frame but the first.
    """

    expression: Expression
    columns: dict[str, None]
    memory: Memory
    frame: Frame
    caller: Mapping[str, Any] | None

    def value(self, node: ast.expr) -> Any:
        if (node, "value") in self.memory:
            return self.memory[node, "value"]
        return self._same_levels(node, self._compute(node))

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if self._is_column(node):
                return self._column(node, name)
            case ast.Name(name):
                found = self._find(name)
                kept = found if isinstance(found, bool) else values.wrap(found)
                return self.memory.setdefault((node, "value"), kept)
            case ast.List(items) | ast.Tuple(items):
                return self._apply(r_functions.combine, *map(self.value, items))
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
                named = [(ast.unparse(a), self.value(a)) for a in args]
                named += [(str(k.arg), self.value(k.value)) for k in keywords]
                return self._apply(r_functions.cbind, named)
            case ast.Call(ast.Name(name)):
                return self._call(node, re.sub("^(splines|stats|base)::", "", name))
        raise ValueError(
            f"`{self.expression.label}` holds syntax that formulas lack, such as indexing "
            "or chained comparisons. Compute it as a column of the data."
        )

    def _is_column(self, node: ast.Name) -> bool:
        if self.caller is None or node is self.expression.tree or node.id in self.frame:
            return (node, "value") not in self.memory
        found = self._find(node.id)
        if np.shape(found) == (self.frame.nrows,):
            # A value for each row is data, which new rows must bring too.
            self.frame.add(node.id, found)
        return found is _UNKNOWN or node.id in self.frame

    def _column(self, node: ast.expr, name: str, as_factor: bool = False) -> Value:
        self.columns[name] = None
        as_factor |= self.memory.get((node, "kind"), "logical") != "logical"
        return self.frame.factor(name) if as_factor else self.frame[name]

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
        nodes, keywords = node.args, {str(k.arg): k.value for k in node.keywords}
        owner, _, method = name.rpartition(".")
        args: list[Any] = []
        if (
            name not in FUNCTIONS
            and method in r_functions.SUMMARIES
            and owner in self.frame
        ):
            args, name = [self._column(node.func, owner)], method
        elif name in r_functions.OF_FACTORS and (nodes or "x" in keywords):
            first, *nodes = [keywords.pop("x"), *nodes] if "x" in keywords else nodes
            args = [self._factor(first, name in r_functions.REFACTORS)]
        elif name == "interaction":
            args, nodes = [self._factor(part, False) for part in nodes], []
        args += map(self.value, nodes)
        named = {key.replace(".", "_"): self.value(a) for key, a in keywords.items()}
        if name in r_functions.LEARNERS:
            named["_state"] = self.memory.setdefault((node, "state"), {})
        if name in ("lag", "diff"):
            result = self._apply(
                getattr(panel, name), *args, **named, earlier=self._earlier
            )
        elif name in FUNCTIONS:
            result = self._apply(FUNCTIONS[name], *args, **named)
            if name in r_functions.TO_NUMBERS and args and isinstance(args[0], Factor):
                self._excuse(values.is_missing(result))
        else:
            result = self._call_theirs(node, name, args, named)
        if name in r_functions.SUMMARIES or not self._is_per_row(result):
            self.memory[node, "value"] = result
        return result

    def _earlier(self, periods: int) -> np.ndarray:
        if self.frame.panel is None:
            raise ValueError(
                'the rows have no order in time. Pass `time="year"` to `lm`, and for a '
                'panel `unit="firm"`'
            )
        rows = self.frame.panel.earlier(periods)
        gaps = [values.is_missing(self.frame[name]) for name in self.columns]
        excused = np.any(gaps, 0) | self.frame.excused.get(self.expression.label, False)
        self._excuse((rows < 0) | np.broadcast_to(excused, rows.shape)[rows])
        return rows

    def _excuse(self, rows: np.ndarray) -> None:
        """These rows count as missing in the data."""
        excused, label = self.frame.excused, self.expression.label
        excused[label] = excused.get(label, False) | rows

    def _factor(self, node: ast.expr, drop_unused: bool) -> Factor:
        if isinstance(node, ast.Name) and self._is_column(node):
            factor = values.as_factor(self._column(node, node.id, as_factor=True))
        else:
            factor = self._apply(values.as_factor, self._compute(node))
        return self._same_levels(
            node, factor.recode(factor.used()) if drop_unused else factor
        )

    def _call_theirs(
        self, node: ast.Call, name: str, args: list[Any], named: dict[str, Any]
    ) -> Any:
        """A function of NumPy's or of the caller's, which gets plain arrays."""
        label = self.expression.label
        function = self.memory.setdefault((node, "function"), self._find(name))
        if not callable(function):
            near = nearest(name, FUNCTIONS, 0.75)
            raise ValueError(
                f"`{label}` calls `{name}`, which is not a function of formulas or of "
                "yours. "
                + (f"Did you mean `{near}`?" if near else "Compute it as a column.")
            )
        if self.memory.get((node, "pools")):
            raise ValueError(
                f"`{label}` cannot be computed for new rows: what `{name}` gives for one "
                "row depends on the others. Use `mean`, `scale` or the like, which are "
                "cached."
            )

        def on(rows: Any) -> Any:
            def plain(a: Any) -> Any:
                return _plain(a)[rows].copy() if self._is_per_row(a) else _plain(a)

            return self._apply(
                function, *map(plain, args), **{k: plain(a) for k, a in named.items()}
            )

        result = on(slice(None))
        if self.caller is not None and self._is_per_row(result) and self.frame.nrows > 1:
            # Extreme rows on their own show a dependence on a range, a quantile or a rank.
            numbers = [
                a
                for a in (*args, *named.values())
                if isinstance(a, np.ndarray) and a.shape == (self.frame.nrows,)
            ]
            ends = [
                find(np.nan_to_num(a)) for a in numbers for find in (np.argmin, np.argmax)
            ]
            probes = [
                slice(1, _PROBED_ROWS, 2),
                *([i, i] for i in {0, self.frame.nrows - 1, *ends}),
            ]
            try:
                pools = not all(
                    _alike(_plain(on(rows)), _plain(result)[rows]) for rows in probes
                )
            except (TypeError, ValueError, ArithmeticError):
                pools = True
            self.memory[node, "pools"] = pools
        return result

    def _is_per_row(self, value: Any) -> bool:
        return values.shape(value)[:1] == (self.frame.nrows,)

    def _apply(self, function: Any, *args: Any, **named: Any) -> Any:
        try:
            return values.wrap(function(*args, **named))
        except (TypeError, ValueError, IndexError) as error:
            for name in self.columns if self.caller is not None else ():
                if values.is_missing(self.frame[name]).all():
                    raise ValueError(
                        f"No rows are left: `{name}` is missing in all. Leave it out of "
                        "the model, or fill it in."
                    ) from None
            # Python names our own function when its arguments do not fit.
            fault = re.sub(r"^[\w.<>]+\(\) ", "the function ", str(error)).rstrip(".")
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Cannot compute `{self.expression.label}`: {fault}.") from error

    def _same_levels(self, node: ast.expr, value: Any) -> Any:
        """New rows get the first frame's levels, in their order, before any others."""
        if not isinstance(value, Factor):
            return value
        levels = self.memory.setdefault((node, "levels"), value.levels)
        kind = self.memory.setdefault((node, "kind"), value.kind)
        if self.caller is not None:
            return value
        unseen = frozenset(value.levels).difference(levels)
        return dataclasses.replace(value.first(levels), kind=kind, unseen=unseen)


def _plain(value: Any) -> Any:
    """A value as a function of the caller's expects it."""
    if isinstance(value, Factor):
        if value.kind != "logical":
            return value.labels
        return value.codes == 1 if (value.codes >= 0).all() else values.as_numbers(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)  # Arithmetic made floats of the integers, which may be counts.
    value = value.values if isinstance(value, Matrix) else value
    return np.asarray(value) if isinstance(value, np.ndarray) else value


def _alike(a: np.ndarray, b: np.ndarray) -> bool:
    if np.shape(a) != b.shape or object in (a.dtype, b.dtype):
        return np.array_equal(a, b)
    return np.allclose(a, b, 1e-6, 0, equal_nan=True)
