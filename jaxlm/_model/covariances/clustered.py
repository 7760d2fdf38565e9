"""Errors that may be dependent within clusters, of one kind or of two."""

import dataclasses
import functools
from typing import Any

from jaxlm._linalg import eigen
from jaxlm._linalg.segments import count_by, most_codes
from jaxlm._linalg.small import if_any, matmul, nonzero
from jaxlm._model.covariances.sandwich import Meat, Scores, gram
from jaxlm._model.estimates import Estimates
from jaxlm._runtime.namespace import stop_gradient


@dataclasses.dataclass(frozen=True)
class Clustered:
    """Its labels are those of the clusters; for two `ways`, also those of their pairs."""

    ways: int = 1

    @property
    def name(self) -> str:
        return "cluster-robust" if self.ways == 1 else "two-way cluster-robust"

    def meat(self, scores: Scores, *labels: Any) -> Meat:
        fit, present = scores.fit, scores.residuals.weights > 0
        xp, n = fit.xp, fit.design.nobs
        sums = [scores.by(codes, most_codes(codes)) for codes in labels]
        products = gram(sums[0])
        if self.ways == 2:
            products = _without_negative_part(products + gram(sums[1]) - gram(sums[2]), fit)
        sizes = (count_by(a, most_codes(a), present) for a in labels[: self.ways])
        count = functools.reduce(xp.minimum, ((a > 0).sum(-1) for a in sizes))
        df = xp.maximum(count - 1, 0)
        factor = fit.cast(count) / fit.cast(xp.maximum(df, 1))
        factor = factor * fit.cast(n - 1) / fit.cast(xp.maximum(n - scores.parameters, 1))
        return Meat(products, factor, df, sums[0].sum(-2))


def _without_negative_part(meat: Any, fit: Estimates) -> Any:
    """Negative eigenvalues of the coefficients' covariance become 0, as in fixest."""
    xp, aliased = fit.xp, fit.design.aliased[..., None, :]
    if not meat.size:
        return meat
    eye = xp.eye(meat.shape[-1], dtype=meat.dtype)
    known = xp.isfinite(meat).all((-2, -1), keepdims=True)
    kept = ~aliased & ~aliased.mT
    safe = xp.where(known & kept, meat, eye)
    negative = xp.linalg.eigvalsh(stop_gradient(safe))[..., :1, None] < 0

    def clipped() -> Any:
        # The middle of the columns' sizes leaves their squares the most room.
        sizes = stop_gradient(fit.design.unit_stderr)
        largest = nonzero(sizes.max(-1, keepdims=True))
        smallest = xp.where(sizes > 0, sizes, largest).min(-1, keepdims=True)
        middle = xp.sqrt(largest) * xp.sqrt(smallest)
        root = xp.where(aliased, eye, fit.root / middle[..., None])
        sizes = xp.where(fit.design.aliased, 1, sizes / middle)
        unit = stop_gradient(
            nonzero(abs(xp.where(kept, safe, 0)).max((-2, -1), keepdims=True))
        )
        covariance = matmul(matmul(root, safe / unit), root.mT)
        # Distinct stand-ins keep the derivatives of the eigenvectors finite.
        distinct = eye * (2 + xp.arange(len(eye), dtype=eye.dtype))
        values, vectors = eigen.eigh(xp.where(negative & kept, covariance, distinct), sizes)
        back = xp.linalg.solve(root, vectors)
        return meat - unit * matmul(back * xp.minimum(values, 0)[..., None, :], back.mT)

    return if_any(negative, clipped, lambda: meat)
