"""The model matrix: which columns each term gives, their names, and their values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from formulaic.transforms import contrasts as schemes

from jaxlm._formula.categories import NumberedTreatment
from jaxlm._formula.limits import check_size
from jaxlm._formula.terms import Terms
from jaxlm._formula.values import Factor, Matrix, Value

if TYPE_CHECKING:
    from jaxtyping import Float

# R stops here too.
_MOST_ORDERED = 95


class Part(NamedTuple):
    """The columns that one variable brings to a term.

    Attributes:
        variable: Its position.
        suffixes: What each column adds to the variable's name.
        coding: For a factor: the level that each column marks, or `(columns, levels)`
            contrasts.
    """

    variable: int
    suffixes: Sequence[str]
    coding: np.ndarray | None = None

    def columns(self, value: Value, rows: slice) -> Float[np.ndarray, "k n"]:
        if not isinstance(value, Factor):
            return value.values[rows].T if isinstance(value, Matrix) else value[None, rows]
        assert self.coding is not None
        codes = value.codes[rows]
        return (
            codes == self.coding[:, None]
            if self.coding.ndim == 1
            else self.coding[:, codes]
        )


class Design(NamedTuple):
    """The columns of a model. The intercept is a term without parts.

    Attributes:
        terms: The parts of each term, by its name.
        names: R's name for each column.
    """

    terms: dict[str, list[Part]]
    names: list[str]

    @classmethod
    def of(
        cls, formula: Terms, values: dict[int, Value], nrows: int, apart: bool = False
    ) -> "Design":
        """`values` holds the variables of the terms, with only the levels that occur.

        If the terms are to be used `apart`, none relies on another for a column.
        """
        labels = [variable.label for variable in formula.variables]
        plans = _choose_contrasts(formula, values)
        if apart:
            plans = [
                {i: a and len(plan) == 1 and formula.intercept for i, a in plan.items()}
                for plan in plans
            ]
        widths = {
            ":".join(labels[i] for i in plan): math.prod(
                _width(values[i]) - reduced for i, reduced in plan.items()
            )
            for plan in plans
        }
        widest = max(widths, key=widths.__getitem__, default="")
        check_size(
            nrows,
            sum(widths.values()) + formula.intercept,
            f"`{widest}` makes {widths.get(widest, 0):,} of them. Leave out an ID column "
            "(`. - id`), merge rare levels, or fit each group alone with `by`.",
        )
        terms = {"(Intercept)": []} if formula.intercept else {}
        names = list(terms)
        for term, plan in zip(widths, plans, strict=True):
            parts = [_part(i, labels[i], values[i], reduced) for i, reduced in plan.items()]
            words = [[labels[i] + s for s in suffixes] for i, suffixes, _ in parts]
            # The first variable runs fastest.
            names += [":".join(w[::-1]) for w in itertools.product(*words[::-1])]
            terms[term] = parts
        return cls(terms, names)

    @property
    def widths(self) -> list[int]:
        return [math.prod(len(p.suffixes) for p in parts) for parts in self.terms.values()]

    def fill(
        self, out: Float[np.ndarray, "p n"], values: dict[int, Value], rows: slice
    ) -> None:
        """Write these rows of the model matrix, transposed. Missing rows get anything."""
        start = 0
        for parts, width in zip(self.terms.values(), self.widths, strict=True):
            columns = np.ones((1, 1))
            with np.errstate(all="ignore"):
                for i, part in enumerate(parts):
                    new = part.columns(values[part.variable], rows)
                    columns = (
                        (new[:, None] * columns).reshape(-1, new.shape[1]) if i else new
                    )
            out[start : start + width] = columns
            start += width


def _choose_contrasts(formula: Terms, values: dict[int, Value]) -> list[dict[int, bool]]:
    """For each term's variables, whether it is a factor that loses a column.

    By R's rule it does if the rest of the term is within an earlier term. formulaic's
    rule spans the same model with other columns, so other coefficients.
    """
    plans, earlier, spanned = [], [set[int]()], formula.intercept or bool(formula.absorbed)
    for term in formula.terms:
        plan = dict.fromkeys(term, False)
        for i in term:
            if isinstance(values[i], Factor):
                # Without an intercept, the first factor stands in for it.
                plan[i] = spanned and any(map((set(term) - {i}).issubset, earlier))
                spanned = True
        plans.append(plan)
        earlier.append(set(term))
    return plans


def _width(value: Value) -> int:
    if isinstance(value, Factor):
        return len(value.levels)
    return len(value.suffixes) if isinstance(value, Matrix) else 1


def _part(variable: int, label: str, value: Value, reduced: bool) -> Part:
    if not isinstance(value, Factor):
        suffixes = value.suffixes if isinstance(value, Matrix) else ()
        return Part(variable, suffixes if len(suffixes) > 1 else [""])
    levels = value.levels
    scheme = value.contrasts or (
        schemes.PolyContrasts() if value.kind == "ordered" else None
    )
    if not reduced or isinstance(scheme, schemes.TreatmentContrasts | None):
        base = scheme.base if isinstance(scheme, schemes.TreatmentContrasts) else None
        if base not in (None, *levels):
            raise ValueError(
                f"In `{label}`, no row has the level {base!r}. Use one of "
                f"{list(levels[:12])}."
            )
        left_out = (levels[0] if base is None else base) if reduced else None
        numbered = reduced and isinstance(scheme, NumberedTreatment)
        marked = [j for j, level in enumerate(levels) if level != left_out]
        return Part(
            variable,
            [str(j + 1) if numbered else levels[j] for j in marked],
            np.array(marked, value.codes.dtype),
        )
    polynomial = isinstance(scheme, schemes.PolyContrasts)
    if polynomial and len(levels) > _MOST_ORDERED:
        raise ValueError(
            f"`{label}` is ordered and has {len(levels)} levels, past the limit of "
            f"{_MOST_ORDERED} for polynomial contrasts. Use `factor(..., ordered = FALSE)`."
        )
    numbers = list(map(str, range(1, len(levels))))
    if polynomial:
        suffixes = [".L", ".Q", ".C", *(f"^{j}" for j in numbers[3:])][: len(numbers)]
        return Part(variable, suffixes, _polynomials(len(levels)))
    table: Any = scheme.get_coding_matrix(levels)
    return Part(variable, numbers, table.to_numpy(np.float64).T)


def _polynomials(count: int) -> np.ndarray:
    """Orthonormal on `count` even steps. Powers of the steps would lose all digits."""
    steps, rows = np.linspace(-1, 1, count), np.full((1, count), count**-0.5)
    for _ in range(count - 1):
        new = steps * rows[-1]
        for _ in range(2):
            new = new - (rows @ new) @ rows
        rows = np.vstack([rows, new / np.linalg.norm(new)])
    return rows[1:]
