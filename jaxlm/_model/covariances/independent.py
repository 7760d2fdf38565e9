"""HC0 to HC3: independent rows of any variances."""

import dataclasses
from typing import Any

from jaxlm._linalg.small import matmul
from jaxlm._model.covariances.sandwich import Meat, Scores, gram

KINDS = ("HC0", "HC1", "HC2", "HC3")
# NumPy keeps the products of all pairs of columns only up to this many values.
_MOST_PRODUCTS = 1 << 22


@dataclasses.dataclass(frozen=True)
class Independent:
    name: str

    def meat(self, scores: Scores, *labels: Any) -> Meat:
        fit, rows = scores.fit, scores.residuals.rows
        if power := {"HC2": 0.5, "HC3": 1}.get(self.name):
            scores = scores._replace(
                weighted=scores.weighted / scores.residuals.spare**power
            )
        n, p = rows.shape[-2:]
        if scores.shares_design and n * p * p < _MOST_PRODUCTS:
            pairs = (rows[..., None] * rows[..., None, :]).reshape(n, p * p)
            products = matmul(scores.weighted**2, pairs)
            products = products.reshape(*products.shape[:-1], p, p)
        else:
            products = gram(scores.each())
        factor = fit.cast(fit.design.nobs) / fit.df_resid
        factor = factor if self.name == "HC1" else fit.xp.ones_like(factor)
        return Meat(products, factor, fit.design.nobs - fit.rank)
