"""A formula's rows: those that are fitted, and new ones that are predicted."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlm._formula import values
from jaxlm._formula.design import Design
from jaxlm._formula.frames import Frame
from jaxlm._formula.grouping import Grouping
from jaxlm._formula.terms import Terms
from jaxlm._formula.values import Factor, Matrix, Value
from jaxlm._formula.variables import Variable
from jaxlm._inputs.arrays import real_array

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

# The model matrix is built this many rows at a time, so that temporaries stay in cache.
_ROWS_AT_ONCE = 8192


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """The right side of a formula on some frame. Incomplete rows keep their places.

    Attributes:
        design: The columns.
        values: The variables of the terms and the offsets, by position.
        offset: The sum of the offsets.
        complete: The rows with no missing value.
        groups: Each row's group, with `by`; -1 where it is not complete.
    """

    design: Design
    values: dict[int, Value]
    offset: Float[np.ndarray, " n"] | float
    complete: Bool[np.ndarray, " n"]
    groups: Int[np.ndarray, " n"] | None

    def matrix(self) -> Float[np.ndarray, "n p"]:
        """NaN in incomplete rows."""
        X = np.empty((len(self.complete), len(self.design.names)))
        for start in range(0, len(X), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            self.design.fill(X[rows].T, self.values, rows)
        X[~self.complete] = np.nan
        return X


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """What `lm` fits, and what it learned on the way.

    Attributes:
        formula: The terms.
        variables: Those of `rows.values`, with their memories.
        rows: The right side.
        y: The response, less the offset.
        responses: The names of its columns, if it is a matrix.
        weights: Of every row: 0 where it is not complete.
        clusters: Their numbers.
        grouping: The groups of `by`.
        columns: The frame's columns that the right side reads.
        units: As in `Frame`.
    """

    formula: Terms
    variables: dict[int, Variable]
    rows: Rows
    y: Float[np.ndarray, " n"] | Float[np.ndarray, "n q"]
    responses: tuple[str, ...] | None
    weights: Float[np.ndarray, " n"]
    clusters: Int[np.ndarray, " n"] | None
    grouping: Grouping | None
    columns: dict[str, np.ndarray | Factor]
    units: dict[str, str]

    @classmethod
    def of(
        cls,
        formula: Terms,
        frame: Frame,
        caller: Mapping[str, Any],
        weights: Any,
        by: Sequence[str],
        clusters: Any,
    ) -> "Sample":
        if not frame.nrows:
            raise ValueError("`data` has no rows. Check the filter that made it.")
        # The response is variable -1. As in R, a removed variable still drops its gaps.
        every = dict(enumerate(map(Variable, (formula.response, *formula.variables)), -1))
        computed = {i: variable.evaluate(frame, caller) for i, variable in every.items()}
        gaps = {v.label: v.absent(computed[i], frame) for i, v in every.items()}
        w = np.ones(frame.nrows) if weights is None else read_weights(weights, frame)
        labels = None if clusters is None else _read_clusters(clusters, frame)
        grouping, groups = Grouping.of(frame, by) if by else (None, None)
        if weights is not None:
            gaps[weights if isinstance(weights, str) else "weights"] = np.isnan(w)
        gaps |= {
            k: a < 0 for k, a in (("clusters", labels), ("by", groups)) if a is not None
        }
        complete = ~np.any(list(gaps.values()), 0)
        w[~complete] = 0
        counted = w > 0
        _check_some_left(counted, gaps)

        used = sorted({*(i for term in formula.terms for i in term), *formula.offsets})
        for i in (-1, *used):
            _check_text(every[i], computed[i])
            every[i].check_finite(computed[i], frame, counted)
        right = {i: _drop_levels(every[i], computed[i], complete) for i in used}
        design = Design.of(formula, right, frame.nrows)
        rows = _rows(formula, design, right, complete, groups)
        y, responses = _response(every[-1], computed[-1])
        y = (y.T - rows.offset).T if formula.offsets else y
        columns = {name: frame[name] for i in used for name in every[i].columns}
        variables = {i: every[i] for i in used}
        return cls(
            formula,
            variables,
            rows,
            y,
            responses,
            w,
            labels,
            grouping,
            columns,
            frame.units,
        )

    def new_rows(self, frame: Frame) -> Rows:
        """The right side on another frame, with all that was learned from the first."""
        computed = {i: variable.evaluate(frame) for i, variable in self.variables.items()}
        for name, unit in frame.units.items():
            if self.units.get(name, unit) != unit:
                raise TypeError(
                    f"`{name}` was fitted as {self.units[name]}, but in `new` it holds "
                    f"{unit}. Give it the type that it had in the data."
                )
        complete = np.ones(frame.nrows, bool)
        for i, variable in self.variables.items():
            complete &= ~variable.absent(computed[i], frame)
        groups = self.grouping.find(frame, complete) if self.grouping else None
        complete &= True if groups is None else groups >= 0
        for i, variable in self.variables.items():
            computed[i] = _like(self.rows.values[i], computed[i], variable.label, complete)
            variable.check_finite(computed[i], frame, complete)
        return _rows(self.formula, self.rows.design, computed, complete, groups)


def read_weights(weights: Any, frame: Frame) -> Float[np.ndarray, " n"]:
    """From the name of a column, or from numbers."""
    name = weights if isinstance(weights, str) else "weights"
    if isinstance(weights, str) and name not in frame and re.search("[/*^(]", name):
        raise ValueError(
            f"`weights` is {name!r}, which is no column. Pass the values themselves."
        )
    column = frame[name] if isinstance(weights, str) else real_array(name, weights)
    if isinstance(column, Factor) and column.kind != "logical":
        raise TypeError(
            f"The weights `{name}` hold text or categories. Convert them to numbers."
        )
    w = values.as_numbers(column)
    frame.check_rows("weights", weights, w.shape or (frame.nrows,))
    w = np.array(np.broadcast_to(w, frame.nrows))
    if (bad := (w < 0) | np.isinf(w)).any():
        raise ValueError(
            f"The weights `{name}` are {w[bad][0]} in row {bad.argmax()} (counting from "
            "0), but must be finite and not negative. A weight of 0 leaves a row out."
        )
    return w


def _read_clusters(clusters: Any, frame: Frame) -> Int[np.ndarray, " n"]:
    if isinstance(clusters, str):
        return frame.factor(clusters).codes
    frame.check_rows("clusters", clusters, np.shape(clusters))
    return values.categorise(values.as_series(clusters)).codes


def _rows(
    formula: Terms,
    design: Design,
    right: dict[int, Value],
    complete: np.ndarray,
    groups: np.ndarray | None,
) -> Rows:
    offset = sum((values.as_numbers(right[i]) for i in formula.offsets), 0.0)
    groups = None if groups is None else np.where(complete, groups, -1)
    return Rows(design, right, offset, complete, groups)


def _check_some_left(counted: np.ndarray, gaps: dict[str, np.ndarray]) -> None:
    if counted.any():
        return
    counts = {name: int(gap.sum()) for name, gap in gaps.items() if gap.any()}
    causes = [
        f"`{name}` is missing in {n:,}"
        for name, n in sorted(counts.items(), key=lambda item: -item[1])[:4]
    ]
    if not np.any(list(gaps.values()), 0).all():
        causes.append("`weights` is 0 in all that are complete")
    raise ValueError(
        f"No rows are left of {len(counted):,}: {', '.join(causes)}. Leave such a column "
        "out of the model, or fill it in."
    )


def _check_text(variable: Variable, value: Value) -> None:
    name = variable.label
    if not isinstance(value, Factor) or not variable.expression.is_name:
        return
    if value.holds_numbers or value.holds_dates:
        what, convert = (
            ("dates", "as.Date") if value.holds_dates else ("numbers", "as.numeric")
        )
        raise TypeError(
            f"`{name}` holds {what} stored as text, such as "
            f"{value.levels[len(value.levels) // 2]!r}. Convert them, as "
            f"`{convert}({name})` does, or write `factor({name})` if they are categories."
        )


def _drop_levels(variable: Variable, value: Value, complete: np.ndarray) -> Value:
    if not isinstance(value, Factor):
        return value
    levels = value.used(complete)
    if len(levels) < 2:
        raise ValueError(
            f"`{variable.label}` has only one level, {levels[0]!r}, in the rows that are "
            "fitted, so there is nothing to compare. Remove it from the formula."
        )
    return value.recode(levels)


def _response(
    variable: Variable, value: Value
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    if isinstance(value, Factor) and value.kind != "logical":
        raise TypeError(
            f"The response `{variable.label}` holds text or categories, such as "
            f"{value.levels[0]!r}. Convert it to numbers, or fit an indicator: "
            f'`I({variable.label} == "{value.levels[0]}")`.'
        )
    y = values.as_numbers(value)
    return y, value.suffixes if isinstance(value, Matrix) and y.ndim == 2 else None


def _like(fitted: Value, new: Value, label: str, complete: np.ndarray) -> Value:
    """`new` as the same kind of value as was `fitted`."""
    if not isinstance(fitted, Factor):
        if isinstance(new, Factor) and new.kind != "logical" and new.used():
            raise TypeError(
                f"`{label}` was fitted as numbers or dates, but in `new` it holds text or "
                f"categories, such as {new.used()[0]!r}. Convert it as it was in the data."
            )
        return values.as_numbers(new) if isinstance(new, Factor) else new
    if (
        fitted.kind == "logical"
        and isinstance(new, np.ndarray)
        and np.isin(new[complete], (0, 1)).all()
    ):
        return Factor.logical(new == 1, np.isnan(new))
    new = values.as_factor(new)
    return new.within(fitted.levels, label, complete)
