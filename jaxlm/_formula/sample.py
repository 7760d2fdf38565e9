"""A formula's rows: those that are fitted, and new ones that are predicted."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlm._formula import values
from jaxlm._formula.design import Design
from jaxlm._formula.frames import Frame
from jaxlm._formula.grouping import Grouping, number_rows
from jaxlm._formula.panel import Calendar, Panel
from jaxlm._formula.terms import Terms
from jaxlm._formula.values import Factor, Matrix, Value
from jaxlm._formula.variables import Variable
from jaxlm._inputs.arrays import real_array
from jaxlm._inputs.labels import number_labels
from jaxlm._linalg import effects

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
        levels: Each row's level of each absorbed factor; -1 where it has none.
    """

    design: Design
    values: dict[int, Value]
    offset: Float[np.ndarray, " n"] | float
    complete: Bool[np.ndarray, " n"]
    groups: Int[np.ndarray, " n"] | None
    levels: tuple[Int[np.ndarray, " n"], ...]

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
        clusters: Each row's number, for each way of clustering.
        grouping: The groups of `by`.
        places: Each row's group, even if it is not complete.
        columns: The frame's columns that the right side reads.
        units: As in `Frame`.
        zones: Likewise.
        factors: Those of the `columns` of numbers that a term reads as categories.
        absorbed: The levels of each absorbed factor.
        singletons: How many rows were dropped for being alone in such a level.
        panel: The arguments of the `Panel`, if there is one.
        time_and_unit: Of each row, in that panel.
    """

    formula: Terms
    variables: dict[int, Variable]
    rows: Rows
    y: Float[np.ndarray, " n"] | Float[np.ndarray, "n q"]
    responses: tuple[str, ...] | None
    weights: Float[np.ndarray, " n"]
    clusters: list[Int[np.ndarray, " n"]]
    grouping: Grouping | None
    places: Any
    columns: dict[str, np.ndarray | Factor]
    units: dict[str, str]
    zones: dict[str, Any]
    factors: dict[str, Factor]
    absorbed: list[Grouping]
    singletons: int
    panel: tuple[str, Sequence[str], Calendar] | None
    time_and_unit: tuple[np.ndarray, np.ndarray] | None

    @classmethod
    def of(
        cls,
        formula: Terms,
        frame: Frame,
        caller: Mapping[str, Any],
        weights: Any,
        by: Sequence[str],
        clusters: Sequence[Any] = (),
        gaps: dict[str, np.ndarray] | None = None,
        apart: bool = False,
    ) -> "Sample":
        """`gaps` are further rows to drop, by their cause. For `apart`, see `Design.of`."""
        if not frame.nrows:
            raise ValueError("`data` has no rows. Check the filter that made it.")
        # The response is variable -1. As in R, a removed variable still drops its gaps.
        every = dict(enumerate(map(Variable, (formula.response, *formula.variables)), -1))
        computed = {i: variable.evaluate(frame, caller) for i, variable in every.items()}
        gaps = {v.label: v.absent(computed[i], frame) for i, v in every.items()} | (
            gaps or {}
        )
        w = np.ones(frame.nrows) if weights is None else read_weights(weights, frame)
        labels = [_read_clusters(each, frame) for each in clusters]
        absorbed = [Grouping.of(frame, names) for names in formula.absorbed]
        grouping, groups = Grouping.of(frame, by) if by else (None, None)
        if weights is not None:
            gaps[weights if isinstance(weights, str) else "weights"] = np.isnan(w)
        codes = dict(zip(formula.factors, (each for _, each in absorbed), strict=True))
        gaps |= {
            name: a < 0 for name, a in (codes | {"by": groups}).items() if a is not None
        }
        gaps |= {"clusters": np.any([a < 0 for a in labels], 0)} if labels else {}
        complete = ~functools.reduce(np.logical_or, gaps.values())
        counted = complete & (w > 0)
        _check_some_left(counted, gaps)
        factors = [effects.Factor(a.clip(0), len(levels)) for levels, a in absorbed]
        alone = counted & ~effects.without_singletons(factors, counted)
        if (alone == counted).all():
            raise ValueError(
                f"No rows are left: each is alone in a level of {' or '.join(codes)}. "
                "Absorb factors whose levels have several rows."
            )
        complete, counted = complete & ~alone, counted & ~alone
        w[~complete] = 0

        used = sorted({*(i for term in formula.terms for i in term), *formula.offsets})
        for i in (-1, *used):
            _check_text(every[i], computed[i])
            every[i].check_finite(computed[i], frame, counted)
        right = {i: _drop_levels(every[i], computed[i], complete) for i in used}
        design = Design.of(formula, right, frame.nrows, apart)
        rows = _rows(formula, design, right, complete, groups, [*codes.values()])
        y, responses = _response(every[-1], computed[-1])
        y = (y.T - rows.offset).T if formula.offsets else y
        columns = {name: _plain(frame[name]) for i in used for name in every[i].columns}
        categories = [
            name for name in columns if any(every[i].categorises(name) for i in used)
        ]
        variables, panel = {i: every[i] for i in used}, frame.panel
        return cls(
            formula,
            variables,
            rows,
            y,
            responses,
            w,
            labels,
            grouping,
            groups,
            columns,
            dict(frame.units),
            frame.zones,
            {name: frame.factor(name) for name in categories},
            [levels for levels, _ in absorbed],
            int(alone.sum()),
            panel and (panel.name, panel.units, panel.calendar),
            panel and (panel.time, panel.unit),
        )

    def new_rows(self, frame: Frame, grouped: bool = True) -> Rows:
        """The right side on another frame, with all that was learned from the first.

        Unless they are `grouped`, the rows need no `by` columns and no absorbed factors.
        """
        frame.zones = dict(self.zones)
        frame.panel = frame.panel or (self.panel and Panel(frame, *self.panel))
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
        groups = self.grouping.find(frame, complete) if self.grouping and grouped else None
        levels = [
            each.find(frame, np.zeros_like(complete)) for each in self.absorbed if grouped
        ]
        complete &= True if groups is None else groups >= 0
        for i, variable in self.variables.items():
            computed[i] = _like(self.rows.values[i], computed[i], variable.label, complete)
            variable.check_finite(computed[i], frame, complete)
        return _rows(self.formula, self.rows.design, computed, complete, groups, levels)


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
        return number_rows([frame.column(clusters).levels()[1]])
    frame.check_rows("clusters", clusters, np.shape(clusters))
    return np.asarray(number_labels("clusters", clusters, (frame.nrows,)))


def _plain(column: np.ndarray | Factor) -> np.ndarray | Factor:
    return column if isinstance(column, Factor) else np.asarray(column)


def _rows(
    formula: Terms,
    design: Design,
    right: dict[int, Value],
    complete: np.ndarray,
    groups: np.ndarray | None,
    levels: list[np.ndarray],
) -> Rows:
    offset = sum((values.as_numbers(right[i]) for i in formula.offsets), 0.0)
    groups = None if groups is None else np.where(complete, groups, -1)
    return Rows(design, right, offset, complete, groups, tuple(levels))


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
