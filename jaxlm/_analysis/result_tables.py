"""A model's results as tables in the caller's frame library."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxlm._formula import frames
from jaxlm._formula.grouping import Grouping


@dataclasses.dataclass(frozen=True, eq=False)
class Tables:
    """The fits form a batch over the groups, then the responses, where there are any."""

    library: str
    index: pd.Index | None
    grouping: Grouping | None
    responses: tuple[str, ...] | None

    @property
    def joint(self) -> "Tables":
        """For results of all the responses together."""
        return dataclasses.replace(self, responses=None)

    def per_fit(self, columns: Mapping[str, Any], shown: np.ndarray | None = None) -> Any:
        """Columns that broadcast to `(*batch, k)`, after those that name the fit."""
        shape = np.broadcast_shapes(*map(np.shape, columns.values()))
        rows = (
            np.arange(np.prod(shape, dtype=int)) if shown is None else np.flatnonzero(shown)
        )
        place = np.unravel_index(rows, shape)
        keys = self.grouping.keys if self.grouping else {}
        body = {name: np.broadcast_to(a, shape)[place] for name, a in columns.items()}
        if self.responses:
            body = {"response": np.array(self.responses, object)[place[-2]], **body}
        for name in keys.keys() & body.keys():
            raise ValueError(
                f"The `by` column `{name}` has the name of a column of this table. Rename "
                "it."
            )
        labels = {name: frames.pick(key, place[0]) for name, key in keys.items()}
        return frames.table(self.library, labels | body)

    def per_row(self, columns: Mapping[str, np.ndarray]) -> Any:
        """Columns laid out like the response. With several, each row is repeated."""
        if not self.responses:
            return frames.table(self.library, columns, self.index)
        n, q = next(iter(columns.values())).shape
        names = np.tile(np.array(self.responses, object), n)
        body = {name: a.ravel() for name, a in columns.items()}
        index = None if self.index is None else self.index.repeat(q)
        return frames.table(self.library, {"response": names, **body}, index)

    def like_response(self, values: np.ndarray) -> Any:
        """A value for each row and response. Rows of a pandas frame keep their index."""
        if self.index is None:
            return values
        if self.responses:
            return pd.DataFrame(values, self.index, self.responses)
        return pd.Series(values, self.index)

    def by_name(self, values: np.ndarray, names: list[str]) -> pd.Series | pd.DataFrame:
        """A pandas object that `[name]` indexes, with a row for each fit of a batch."""
        if values.ndim == 1:
            return pd.Series(values, names, name="coef")
        index = self.fits(values.shape[:-1])
        return pd.DataFrame(values.reshape(len(index), len(names)), index, names)

    def fits(self, batch: tuple[int, ...]) -> pd.Index:
        """The group and the response of each fit of a batch."""
        place = np.indices(batch).reshape(len(batch), -1)
        keys = self.grouping.keys if self.grouping else {}
        labels = {name: frames.pick(key, place[0]).to_numpy() for name, key in keys.items()}
        if self.responses:
            labels["response"] = np.array(self.responses, object)[place[-1]]
        index = pd.MultiIndex.from_arrays(list(labels.values()), names=list(labels))
        return index.get_level_values(0) if len(labels) == 1 else index
