"""Groups of rows by their labels: those of `by`, and the levels of absorbed factors."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm._formula.frames import Frame
from jaxlm._formula.values import Factor
from jaxlm._inputs.columns import Column, sort_levels


@dataclasses.dataclass(frozen=True, eq=False)
class Grouping:
    """The combinations of some columns that occur, in sorted order.

    Attributes:
        factors: Each column, with a row for each group.
        keys: The same in the frame's own types, for tables.
    """

    factors: dict[str, Factor]
    keys: dict[str, Any]

    @classmethod
    def of(cls, frame: Frame, by: Sequence[str]) -> tuple["Grouping", np.ndarray]:
        """Also gives each row's group; -1 where a label is missing."""
        factors = {name: frame.factor(name) for name in by}
        groups = number_rows([factor.codes for factor in factors.values()])
        examples = np.zeros(groups.max(initial=-1) + 2, int)
        examples[groups] = np.arange(len(groups))
        rows = examples[:-1]
        each = {n: f.take(rows) for n, f in factors.items()}
        return cls(each, frame.rows(by, rows)), groups

    def __len__(self) -> int:
        return len(next(iter(self.factors.values())).codes)

    @property
    def labels(self) -> np.ndarray:
        """Of each group, as text."""
        return functools.reduce(
            lambda a, b: a + "^" + b, (f.labels for f in self.factors.values())
        )

    def find(self, frame: Frame, needed: np.ndarray) -> np.ndarray:
        """The group of each row of another frame; -1 where it has none.

        A row that is `needed` may only lack one because a label is missing.
        """
        new = {
            n: frame.factor(n).within(f.levels, n, needed) for n, f in self.factors.items()
        }
        both = number_rows([np.r_[f.codes, new[n].codes] for n, f in self.factors.items()])
        lookup = np.full(len(both) + 1, -1)
        lookup[both[: len(self)]] = np.arange(len(self))
        groups = lookup[both[len(self) :]]
        if (unseen := needed & (groups < 0) & (both[len(self) :] >= 0)).any():
            group = {name: factor.labels[unseen.argmax()] for name, factor in new.items()}
            raise ValueError(
                f"`new` has the group {group}, which was not fitted. Drop its rows."
            )
        return groups


def number_rows(columns: list[np.ndarray]) -> np.ndarray:
    """Number the distinct rows of these codes in order; -1 where any is -1."""
    groups = np.zeros(len(columns[0]), np.int64)
    for codes in columns:
        pairs = groups * (int(codes.max(initial=0)) + 1) + codes
        column = Column.of_array(pairs, (groups < 0) | (codes < 0))
        groups = sort_levels(*column.levels())[1].astype(np.int64, copy=False)
    return groups
