"""Checks of shapes and options, with messages that give the remedy."""

import difflib
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from jaxlm._inputs.arrays import ArrayLike, real_array
from jaxlm._runtime import sharding
from jaxlm._runtime.namespace import AnyArray, is_traced, outside_traces

type Shape = tuple[int, ...]

# The engine stores a p-by-p matrix per dataset and indexes rows with 32 bits.
MOST_COLUMNS = 20_000
MOST_ROWS = 2**31 - 2**24


def read_data(
    X: ArrayLike, y: ArrayLike, weights: ArrayLike | None
) -> tuple[AnyArray, AnyArray, AnyArray | None]:
    X, y = read_design(X), real_array("y", y)
    _check_response(X.shape, y.shape)
    if weights is not None:
        weights = real_array("weights", weights)
        _check_weights(weights, X.shape, y.shape)
    return X, y, weights


def read_design(X: ArrayLike) -> AnyArray:
    X = real_array("X", X)
    _check_design(X.shape)
    return X


def _check_design(X: Shape) -> None:
    if len(X) < 2:
        raise ValueError(
            f"`X` has shape {X}, but needs rows and columns: (*batch, n, p). For one "
            "predictor, pass `jaxlm.add_intercept(x)`, or `x[:, None]` for no intercept."
        )
    if X[-1] > MOST_COLUMNS:
        raise ValueError(
            f"`X` has shape {X}: more than the limit of {MOST_COLUMNS:,} columns. If it "
            "holds observations in columns, swap its last two axes."
        )
    if isinstance(X[-2], int) and X[-2] > MOST_ROWS:
        raise ValueError(
            f"`X` has shape {X}: more than the limit of {MOST_ROWS:,} rows. Merge repeated "
            "rows into one, with their count as its weight."
        )


def _check_response(X: Shape, y: Shape) -> None:
    rows = X[:-1]
    if rows in (y, y[:-1]):
        return
    if len(y) == len(X) and (*y[:-2], y[-1]) == rows:
        remedy = "`y` looks transposed: pass `y.T`, or `y.swapaxes(-1, -2)` in a batch."
    elif (*X[:-2], X[-1]) in (y, y[:-1]):
        remedy = "`X` looks transposed: pass `X.T`, or `X.swapaxes(-1, -2)` in a batch."
    elif y == rows[-1:]:
        remedy = f"To share one response, pass `np.broadcast_to(y, {rows})`."
    else:
        remedy = "Give both the same datasets, and one row per observation."
    raise ValueError(
        f"`y` has shape {y}, but `X` of shape {X} needs {rows}, or a last axis more for "
        f"several responses. {remedy}"
    )


def _check_weights(weights: AnyArray, X: Shape, y: Shape) -> None:
    if weights.shape not in (X[:-1], y):
        shapes = " or ".join(map(str, dict.fromkeys([X[:-1], y])))
        raise ValueError(
            f"`weights` has shape {weights.shape}, but needs {shapes}. Give one weight per "
            "row; `np.broadcast_to` shares them between datasets."
        )
    check_not_negative(weights)


def check_not_negative(weights: AnyArray) -> None:
    if is_traced(weights):
        return
    # On its own devices: a sharded array may not all be within this process's reach.
    with outside_traces(), jax.transfer_guard("allow"):
        if not (negative := weights < 0).any():
            return
        where = np.unravel_index(int(negative.argmax()), weights.shape)
        first = sharding.gathered(weights)[where]
        raise ValueError(
            f"`weights` must not be negative, but holds {first} at "
            f"{list(map(int, where))}. Weights are inverse variances; 0 leaves a row out."
        )


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    near = nearest(str(value), choices)
    raise ValueError(
        f"`{name}` is {value!r}, but must be {' or '.join(map(repr, choices))}."
        + (f" Did you mean {near!r}?" if near else "")
    )


def nearest(word: str, choices: Iterable[str], likeness: float = 0.65) -> str | None:
    """The choice that `word` may be a misspelling of."""
    lowered = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), lowered, 1, likeness)
    return lowered[near[0]] if near else None


def read_names(names: Sequence[str] | None, p: int) -> list[str]:
    """A name for each of `p` columns."""
    if names is None:
        return [f"x{j}" for j in range(p)]
    labels = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(labels) != p:
        raise ValueError(
            f"`names` has {len(labels)} entries, but the fit has {p} coefficients. Name "
            "every column of `X`, the intercept too."
        )
    return labels
