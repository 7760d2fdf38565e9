"""Newey and West's covariance for time series, and Driscoll and Kraay's for panels.

Bartlett's weights make it the mean product of the scores' sums over a moving window of
`lags + 1` periods. A window changes only when a time enters or leaves it, so neither the
lags nor the gaps between times add to the cost.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxlm._inputs.columns import Column, sort_levels
from jaxlm._linalg.segments import count_by
from jaxlm._model.covariances.sandwich import Meat, Scores, gram
from jaxlm._model.estimates import with_rank


@dataclasses.dataclass(frozen=True)
class NeweyWest:
    """Its label is each row's time, from 0 on. Without one, the rows are consecutive."""

    lags: int | None = None

    @property
    def name(self) -> str:
        return (
            "HAC" if self.lags is None else f"HAC ({self.lags} lag{'s' * (self.lags != 1)})"
        )

    def meat(self, scores: Scores, *labels: Any) -> Meat:
        fit, present = scores.fit, scores.residuals.weights > 0
        xp, (time, *_) = fit.xp, (*labels, None)
        if time is None:
            time = xp.arange(present.shape[-1])
            sums = scores.each()
            periods = present.sum(-1)
        elif xp is np and time.size == time.shape[-1]:
            time, codes = sort_levels(*Column.of_array(time.ravel()).levels())
            sums = scores.by(codes, len(time))
            periods = (count_by(codes, len(time), present) > 0).sum(-1)
        else:
            sums, ordered = scores.each(), xp.sort(xp.where(present, time, -1))
            periods = (xp.diff(ordered, prepend=-1) > 0).sum(-1)
        lags = xp.floor(4 * (periods / 100) ** (2 / 9)) if self.lags is None else self.lags
        width = xp.asarray(lags).astype(time.dtype)[..., None] + 1
        if xp is np and width.size and (width == width.flat[0]).all():
            width = width.flat[0]

        leaves = time + width
        events = xp.concatenate([xp.broadcast_to(time, leaves.shape), leaves], -1)
        # Time is the last axis here, along which NumPy is fast.
        order, changes = xp.argsort(events), xp.concatenate([sums.mT, -sums.mT], -1)
        if math.prod(order.shape[:-1]) == 1:
            changes = changes.take(order.ravel(), -1)
        else:
            places = with_rank(order, changes.ndim - 1)[..., None, :]
            changes = xp.take_along_axis(changes, places, -1)
        durations = fit.cast(xp.diff(xp.sort(events)) / width)
        windows = (changes.cumsum(-1)[..., :-1] * xp.sqrt(durations)[..., None, :]).mT

        n = fit.design.nobs
        df = xp.maximum(xp.minimum(n - fit.rank, periods - 1), 0)
        return Meat(gram(windows), fit.cast(n) / fit.df_resid, df, sums.sum(-2))
