"""The absorbed effects of a model, which are found only when they are asked for."""

import dataclasses

import numpy as np

from jaxlm._formula.sample import Rows, Sample
from jaxlm._linalg import effects
from jaxlm._model.estimates import Estimates

# A new row obeys a dependence among the fitted ones if it misses by less than this share.
_TOLERANCE = 1e-7


@dataclasses.dataclass(frozen=True, eq=False)
class Effects:
    """Each list has an array for each factor, with a row for each level.

    Attributes:
        values: The effects, in a column for each response; NaN for a level without rows.
        sets: For each later factor, the connected set of each level of the first factor,
            and of each of its own.
        coef: The coefficients, with a column for each response.
        null: Combinations of the design's columns that the effects span.
        null_values: The effects that equal those.
    """

    values: list[np.ndarray]
    sets: list[list[np.ndarray]]
    coef: np.ndarray
    null: np.ndarray
    null_values: list[np.ndarray]

    @classmethod
    def of(cls, sample: Sample, fit: Estimates) -> "Effects":
        rows, counted = sample.rows, sample.weights > 0
        coef = np.atleast_2d(fit.response.coef).T
        p, q = coef.shape
        null = np.asarray(fit.design.basis).reshape(p, p)[:, fit.design.aliased.ravel()]
        null = null / abs(null).max(0, initial=0)
        X = rows.matrix()[counted]
        columns = np.c_[sample.y.reshape(-1, q)[counted] - X @ coef, X @ null]
        pairs = zip(rows.levels, sample.absorbed, strict=True)
        factors = [effects.Factor(codes[counted], len(levels)) for codes, levels in pairs]
        with np.errstate(all="ignore"):
            found = effects.solve(factors, sample.weights[counted], columns - columns[0])
        found[0] += columns[0]
        sets = []
        for factor, own in zip(factors, found, strict=True):
            own[np.bincount(factor.codes, minlength=factor.levels) == 0] = np.nan
        for factor, own in zip(factors[1:], found[1:], strict=True):
            labels = effects.connected_sets(factors[0], factor, np.ones(len(X), bool))
            of_first, of_own = np.split(labels, [factors[0].levels])
            distinct, first_levels = np.unique(of_own, return_index=True)
            shifts = np.zeros((labels.max() + 1, own.shape[1]))
            shifts[distinct] = own[first_levels]
            own -= shifts[of_own]
            found[0] += shifts[of_first]
            sets.append([of_first, of_own])
        return cls([a[:, :q] for a in found], sets, coef, null, [a[:, q:] for a in found])

    def predict(self, rows: Rows) -> np.ndarray:
        """With a column for each response; NaN where the fitted rows do not tell."""
        X, codes = rows.matrix(), rows.levels
        known = rows.complete & np.all([a >= 0 for a in codes], 0)
        for (of_first, of_own), own in zip(self.sets, codes[1:], strict=True):
            known &= of_first[codes[0]] == of_own[own]
        parts = [a[own] for a, own in zip(self.null_values, codes, strict=True)]
        size = abs(X) @ abs(self.null) + sum(np.nanmax(abs(a), 0) for a in self.null_values)
        known &= (abs(X @ self.null - sum(parts)) <= _TOLERANCE * size).all(1)
        total = X @ self.coef + sum(
            a[own] for a, own in zip(self.values, codes, strict=True)
        )
        return np.where(known[:, None], total, np.nan)
