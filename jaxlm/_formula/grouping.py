"""The groups of `lm(by=...)`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm._formula.frames import Frame
from jaxlm._formula.values import Factor
from jaxlm._inputs.labels import sort_labels


@dataclasses.dataclass(frozen=True, eq=False)
class Grouping:
    """The combinations of the `by` columns that occur, in sorted order.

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
        groups = _number([factor.codes for factor in factors.values()])
        examples = np.zeros(groups.max(initial=-1) + 2, int)
        examples[groups] = np.arange(len(groups))
        rows = examples[:-1]
        each = {n: dataclasses.replace(f, codes=f.codes[rows]) for n, f in factors.items()}
        return cls(each, frame.rows(by, rows)), groups

    def __len__(self) -> int:
        return len(next(iter(self.factors.values())).codes)

    def find(self, frame: Frame, needed: np.ndarray) -> np.ndarray:
        """The group of each row of another frame; -1 where a label is missing."""
        new = {
            n: frame.factor(n).within(f.levels, n, needed) for n, f in self.factors.items()
        }
        both = _number([np.r_[f.codes, new[n].codes] for n, f in self.factors.items()])
        lookup = np.full(len(both) + 1, -1)
        lookup[both[: len(self)]] = np.arange(len(self))
        groups = lookup[both[len(self) :]]
        if (unseen := needed & (groups < 0) & (both[len(self) :] >= 0)).any():
            group = {name: factor.labels[unseen.argmax()] for name, factor in new.items()}
            raise ValueError(
                f"`new` has the group {group}, which was not fitted. Drop its rows."
            )
        return groups


def _number(columns: list[np.ndarray]) -> np.ndarray:
    """Number the distinct rows of these codes in order; -1 where any is -1."""
    groups, missing = np.zeros(len(columns[0]), np.int64), False
    for codes in columns:
        missing = missing | (codes < 0)
        pairs = groups * (int(codes.max(initial=0)) + 1) + codes
        _, groups = sort_labels("by", np.ma.masked_array(pairs, missing), pairs.shape)
    return groups
