"""Rows of the design at chosen values, averaged over the levels of the other factors."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from jaxlm._formula.design import Part
from jaxlm._formula.frames import Frame, suggest
from jaxlm._formula.limits import check_size
from jaxlm._formula.panel import Steady
from jaxlm._formula.sample import Sample
from jaxlm._formula.values import Factor


def marginal_rows(
    sample: Sample, focus: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The design's mean row for each combination of levels of the `focus` columns.

    Other factors have equal weight on each level, and numbers are at their means. A term
    is averaged over its own factors alone, so the whole grid never exists.

    Returns:
        The rows, as `(groups, cells, p)`; their offsets; and the cells' labels.
    """
    counted = np.flatnonzero(sample.weights > 0)
    factors = {n: sample.factors.get(n, a) for n, a in sample.columns.items()}
    factors = {n: a for n, a in factors.items() if isinstance(a, Factor)}
    for name in focus:
        if name not in factors:
            raise ValueError(
                f"`{name}` holds numbers in this model. Write `factor({name})` in the "
                "formula, or use `predict`."
                if name in sample.columns
                else f"The terms read no factor `{name}`. {suggest(name, list(factors))}"
            )
    examples = {
        n: counted[np.unique(a.codes[counted], return_index=True)[1]]
        for n, a in factors.items()
    }
    examples = {n: rows[factors[n].codes[rows] >= 0] for n, rows in examples.items()}
    groups = (
        np.zeros(len(counted), int)
        if sample.rows.groups is None
        else sample.rows.groups[counted]
    )
    count = len(sample.grouping or [0])
    means = {
        name: _group_means(column[counted], groups, count)
        for name, column in sample.columns.items()
        if name not in factors and not isinstance(column, Factor)
    }
    cells = np.indices([len(examples[name]) for name in focus]).reshape(len(focus), -1)

    @functools.cache
    def averaged(others: tuple[str, ...]) -> np.ndarray:
        names = (*focus, *others)
        shape = count, *(len(examples[name]) for name in names)
        size, p = math.prod(shape), len(sample.rows.design.names)
        check_size(size * (size > p), p, "Average over fewer levels.")
        group, *levels = np.indices(shape).reshape(len(shape), -1)
        at = {
            n: rows[dict(zip(names, levels, strict=True)).get(n, 0 * group)]
            for n, rows in examples.items()
        }
        columns = {n: sample.columns[n].take(rows) for n, rows in at.items()}
        columns |= {name: mean[group] for name, mean in means.items()}
        categories = {n: factors[n].take(rows) for n, rows in at.items()}
        grid = Frame.of_values(size, columns, categories)
        grid.panel = Steady(size)
        rows = sample.new_rows(grid, grouped=False)
        both = np.c_[rows.matrix(), np.broadcast_to(rows.offset, size)]
        return both.reshape(count, cells.shape[1], -1, p + 1).mean(2)

    def over(variables: Sequence[int]) -> np.ndarray:
        read = {name for i in variables for name in sample.variables[i].columns}
        return averaged(tuple(n for n in factors if n in read and n not in focus))

    design, start = sample.rows.design, 0
    rows = np.empty((count, cells.shape[1], len(design.names)))
    for parts, width in zip(design.terms.values(), design.widths, strict=True):
        own = slice(start, start := start + width)
        rows[..., own] = over([part.variable for part in parts])[..., own]
    labels = [
        factors[n].take(examples[n][level]).labels
        for n, level in zip(focus, cells, strict=True)
    ]
    return rows, over(sample.formula.offsets)[..., -1], labels


def balanced_hypothesis(sample: Sample, term: list[Part]) -> np.ndarray:
    """The rows that set a term to 0 under sum-to-zero contrasts, whatever the model's are.

    They take the term's contrasts in every term that contains it, averaged over the levels
    of that one's other factors. Its other numbers are 0.
    """
    design, values = sample.rows.design, sample.rows.values
    own = {part.variable: part for part in term}

    def coding(part: Part) -> np.ndarray:
        value = values[part.variable]
        if not isinstance(value, Factor):
            return np.eye(len(part.suffixes))
        return (
            part.columns(Factor(np.arange(len(value.levels)), value.levels), slice(None)).T
            * 1.0
        )

    def piece(part: Part) -> np.ndarray:
        table = coding(part)
        if part.variable not in own:
            return table.mean(0, keepdims=True) * (part.coding is not None)
        reduced = len(own[part.variable].suffixes) < len(table)
        return table[1:] - table[0] if reduced else table

    height, blocks = math.prod(len(part.suffixes) for part in term), []
    for parts, width in zip(design.terms.values(), design.widths, strict=True):
        if own.keys() <= {part.variable for part in parts}:
            # The first variable runs fastest.
            blocks.append(functools.reduce(np.kron, map(piece, reversed(parts))))
        else:
            blocks.append(np.zeros((height, width)))
    return np.hstack(blocks)


def _group_means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """A group without rows gets the overall mean, since it has no estimates anyway."""
    known = ~np.isnan(values)
    overall, sizes = values[known].mean(), np.bincount(groups[known], minlength=count)
    return overall + np.bincount(
        groups[known], values[known] - overall, count
    ) / sizes.clip(1)
