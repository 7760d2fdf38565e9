"""A formula's variables, and which of their values are missing or faulty."""

import ast
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlm._formula import values
from jaxlm._formula.evaluation import Evaluation, Memory
from jaxlm._formula.frames import Frame
from jaxlm._formula.limits import within_limits
from jaxlm._formula.syntax import Expression
from jaxlm._formula.values import Factor, Matrix, Value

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
    memory: Memory = dataclasses.field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.expression.label

    def evaluate(self, frame: Frame, caller: Mapping[str, Any] | None = None) -> Value:
        """With the `caller`'s names, this is the first frame, and is learned from."""
        tree = self.expression.tree
        columns, memory = self.columns, self.memory
        if caller is None:
            # A later frame gets copies, so that nothing of it is learned.
            columns, memory = dict(columns), dict(memory)
        with np.errstate(all="ignore"), within_limits():
            value = Evaluation(self.expression, columns, memory, frame, caller).value(tree)
        if values.shape(value)[:1] != (frame.nrows,):
            raise ValueError(
                f"`{self.label}` does not give one value for each of the {frame.nrows} "
                "rows. Compute it from columns of the data."
            )
        return np.asarray(value) if isinstance(value, np.ndarray) else value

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
        return missing & (np.any(sources, 0) | frame.excused.get(self.label, False))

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
        remedy = "use a transform that is defined there, such as `log(x + 1)`"
        if inputs and all(isinstance(a, Factor) for a in inputs.values()):
            remedy = "keep text that is no number as categories"
        raise ValueError(
            f"`{self.label}` is NaN or infinite in {bad.sum():,} of {len(bad):,} rows, "
            f"first in row {row} (counting from 0), where {shown or 'no column is read'}. "
            f"Drop such rows, or {remedy}."
        )
