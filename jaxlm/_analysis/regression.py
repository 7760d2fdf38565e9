"""A fitted formula: all that a `Model`, its reports, its plots and `anova` read."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxlm._analysis import sample_fits
from jaxlm._analysis.fixed_effects import Effects
from jaxlm._analysis.result_tables import Tables
from jaxlm._formula.frames import Frame
from jaxlm._formula.sample import Rows, Sample, read_weights
from jaxlm._linalg.small import nonzero
from jaxlm._model.estimates import Estimates
from jaxlm._model.kinds import Kind
from jaxlm._model.result import Fit


@dataclasses.dataclass(frozen=True, eq=False)
class Regression:
    """The rows, their estimates, and what follows from both, computed when first asked.

    Attributes:
        call: The call of `lm`, as R would print it.
        sample: The rows.
        estimates: As NumPy arrays.
        kind: How they were fitted.
        fit: Both, as the caller gets them.
        tables: Lays out results in the caller's library.
        specification: What fits another formula to the same data. A pickle has none.
        parameters: The names of a curve's coefficients.
    """

    call: str
    sample: Sample
    estimates: Estimates
    kind: Kind
    fit: Fit
    tables: Tables
    specification: Any = None
    parameters: list[str] | None = None

    @property
    def names(self) -> list[str]:
        return list(self.parameters or self.sample.rows.design.names)

    def specified(self, what: str) -> Any:
        if self.specification is None:
            raise ValueError(
                f"{what} needs the whole frame, which a pickled model does not hold. Call "
                "`lm` again."
            )
        return self.specification

    def need_no_effects(self, what: str) -> None:
        if self.sample.absorbed:
            raise ValueError(
                f"{what} is not available with absorbed effects. Write them as "
                "`factor(g)` among the terms."
            )

    @functools.cached_property
    def effects(self) -> Effects:
        return Effects.of(self.sample, self.estimates)

    @functools.cached_property
    def column_sizes(self) -> np.ndarray:
        """The largest value in each column of the design; 1 for a column of zeros."""
        return nonzero(np.nanmax(abs(self.sample.rows.matrix()), 0))

    @functools.cached_property
    def terms(self) -> dict[str, np.ndarray]:
        """The columns of each term, the intercept apart."""
        design = self.sample.rows.design
        columns = np.split(np.arange(len(design.names)), np.cumsum(design.widths))
        named = zip(design.terms.items(), columns, strict=False)
        return {name: own for (name, parts), own in named if parts}

    @property
    def coef(self) -> Any:
        return self.tables.by_name(self.defined(self.fit.coef), self.names)

    @property
    def fitted(self) -> np.ndarray:
        return _add(self._linear, self.sample.rows.offset)

    @property
    def residuals(self) -> np.ndarray:
        return self.sample.y - self._linear

    @functools.cached_property
    def undefined(self) -> np.ndarray:
        if self.parameters:
            return np.zeros(self.fit.coef.shape, bool)
        return sample_fits.undefined(self.sample, self.estimates)

    def defined(self, per_coefficient: Any) -> np.ndarray:
        return np.where(self.undefined, np.nan, per_coefficient)

    def predict(
        self,
        frame: Frame,
        interval: Any,
        level: float = 0.95,
        weights: Any = None,
        simultaneous: bool = False,
    ) -> list[np.ndarray]:
        """The mean at each row; with an `interval`, also its lower and upper bounds."""
        rows = self.sample.new_rows(frame)
        if interval:
            self.need_no_effects("An interval")
        if self.sample.absorbed:
            return [_add(self._with_effects(rows), rows.offset)]

        def at(fit: Fit, X: np.ndarray, weights: np.ndarray | None = None) -> list[Any]:
            if interval is None:
                return [fit.predict(X)]
            bounds = fit.predict_interval(
                X, kind=interval, level=level, weights=weights, simultaneous=simultaneous
            )
            return [fit.predict(X), *np.moveaxis(np.asarray(bounds), -1, 0)]

        given = [] if weights is None or not interval else [read_weights(weights, frame)]
        columns = sample_fits.at_rows(at, self.fit, rows, *given)
        return [_add(column, rows.offset) for column in columns]

    @functools.cached_property
    def _linear(self) -> Any:
        rows = self.sample.rows
        if self.sample.absorbed:
            return self._with_effects(rows)
        linear = sample_fits.at_rows(Fit.predict, self.fit, rows)
        linear[~rows.complete] = np.nan
        return linear

    def _with_effects(self, rows: Rows) -> np.ndarray:
        values = self.effects.predict(rows)
        return values if self.kind.many else values[:, 0]


def _add(values: Any, offset: np.ndarray | float) -> np.ndarray:
    return (values.T + offset).T
