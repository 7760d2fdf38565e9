"""`compress`: a few numbers that stand for any rows, for online and distributed fits."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, final

import jax
import numpy as np

from jaxlm import stored
from jaxlm._inputs import arguments
from jaxlm._inputs.arrays import ArrayLike
from jaxlm._linalg.accumulating import Accumulated, Change
from jaxlm._linalg.triangle import Triangle
from jaxlm._model.estimates import Estimates, with_rank
from jaxlm._model.job import Job
from jaxlm._model.kinds import Kind
from jaxlm._model.layout import Layout
from jaxlm._model.result import Fit
from jaxlm._runtime import calls, precision
from jaxlm._runtime.namespace import is_traced, namespace, stop_gradient

if TYPE_CHECKING:
    from jaxtyping import Float

type State = tuple[Accumulated, Any]


def compress(
    X: Float[ArrayLike, "*batch n p"],
    y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    *,
    weights: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"] | None = None,
) -> Compressed:
    """O(p**2) numbers that stand for these rows, which may be none.

    Examples:
        >>> X, y = jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5]
        >>> both = jaxlm.compress(X[:1], y[:1]) + jaxlm.compress(X[1:], y[1:])
        >>> print(both.fit().stderr.round(4))
        [0.9721 0.5196]
    """
    job = Job.read(X, y, weights=weights)
    arrays, dtype = job.arrays[:3], job.plan.dtype
    layout = Layout.of(*arrays, job.plan)
    state = calls.run(_compress, dtype, *arrays, layout=layout, dtype=dtype)
    return Compressed(state, layout, (job.columns, job.responses))


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Compressed:
    """Rows of `X` and `y`, from `compress`. It can be the carry of `lax.scan`.

    `a + b` stands for the rows of both.

    Examples:
        >>> rows = jaxlm.compress(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
        >>> print((rows + rows).fit().nobs)
        8.0
    """

    _state: State
    _layout: Layout = dataclasses.field(metadata={"static": True})
    _names: tuple[tuple[str, ...], ...] = dataclasses.field(metadata={"static": True})

    def __add__(self, other: Compressed) -> Compressed:
        if not isinstance(other, Compressed):
            return NotImplemented
        shapes = [each._state[0].triangle.factor.shape for each in (self, other)]
        if shapes[0] != shapes[1] or self._layout != other._layout:
            raise ValueError(
                f"Cannot add {self!r} and {other!r}. Give both the same datasets, columns "
                "and responses, and weights per response to both or to neither."
            )
        for ours, theirs in zip(self._names, other._names, strict=True):
            if ours and theirs and ours != theirs:
                raise ValueError(
                    f"Cannot add the columns {list(theirs)} to {list(ours)}. Select the "
                    "same columns in the same order."
                )
        names = tuple(a or b for a, b in zip(self._names, other._names, strict=True))
        dtype = np.result_type(self._dtype, other._dtype)
        dtype = jax.dtypes.canonicalize_dtype(dtype) if is_traced(self, other) else dtype
        state = calls.run(_add, dtype, self._state, other._state, dtype=dtype)
        return Compressed(state, self._layout, names)

    def __radd__(self, other: int) -> Compressed:
        """Python's `sum` starts from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def discount(self, factor: Float[ArrayLike, "*#batch"]) -> Compressed:
        """Multiply the rows' weights and their count by `factor`, to forget old rows.

        Examples:
            >>> rows = jaxlm.compress(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> print(rows.discount(0.9).fit().nobs)
            3.6
        """
        batch = self._state[1].shape[: self._layout.axis]
        factor = arguments.read_values("factor", factor, batch, "dataset")
        if not is_traced(factor) and not np.all(
            (calls.to_host(factor) >= 0) & np.isfinite(calls.to_host(factor))
        ):
            raise ValueError(
                f"`factor` is {factor}. Pass a number that is not negative, such as 0.99."
            )
        dtype = (
            jax.dtypes.canonicalize_dtype(self._dtype) if is_traced(factor) else self._dtype
        )
        state = calls.run(
            _discount,
            dtype,
            self._state,
            precision.cast(factor, dtype),
            layout=self._layout,
        )
        return dataclasses.replace(self, _state=state)

    def fit(self) -> Fit:
        """The `Fit` of the rows. Its `nobs` and `df_resid` are floats.

        A prediction interval is for a new row of weight 1, unless it is given `weights`.

        Examples:
            >>> rows = jaxlm.compress(jaxlm.add_intercept([0, 1, 2, 3]), [1, 3, 2, 5])
            >>> print(rows.fit().coef.round(4))
            [1.1 1.1]
        """
        estimates = calls.run(_fit, self._dtype, self._state, layout=self._layout)
        columns, responses = self._names
        return Fit(estimates, Kind(self._layout.many, False, None, columns, responses))

    def __repr__(self) -> str:
        T = self._state[0].triangle
        return f"Compressed(batch={T.nobs.shape}, columns={T.p}, responses={T.q})"

    def __reduce__(self) -> tuple[Any, ...]:
        rows, count = jax.tree.map(np.asarray, self._state)
        content = {"triangle": rows.triangle._asdict(), "count": count}
        return stored.store(
            "compressed", **content, layout=self._layout._asdict(), names=self._names
        )

    @classmethod
    def _restored(cls, *, triangle: Any, count: Any, layout: Any, names: Any) -> Compressed:
        state = _complete(Accumulated(Triangle(**triangle)), count)
        return cls(calls.deliver(state, count.dtype), Layout(**layout), names)

    @property
    def _dtype(self) -> np.dtype:
        return self._state[1].dtype


def _complete(rows: Accumulated, count: Any) -> State:
    """With the same structure and types, wherever it was computed."""
    T = rows.triangle
    # The triangle's own count serves only to bound the rank.
    T = T._replace(nobs=namespace(T).minimum(T.nobs, 1 << 29).astype(np.int32))
    return Accumulated(T, rows.change or Change.none(T)), count


def _compress(X: Any, y: Any, weights: Any, *, layout: Layout, dtype: np.dtype) -> State:
    arrays = (a if a is None else a.astype(dtype, copy=False) for a in (X, y, weights))
    rows = Accumulated.of(layout.data(*arrays))
    return _complete(rows, rows.triangle.nobs.astype(dtype))


def _add(*states: State, dtype: np.dtype) -> State:
    (a, first), (b, second) = jax.tree.map(
        lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, states
    )
    return _complete(a.plus(b), first + second)


def _discount(state: State, factor: Any, *, layout: Layout) -> State:
    (rows, count), xp = state, namespace(state, factor)
    factor = with_rank(factor.astype(count.dtype), layout.axis)
    factor = xp.broadcast_to(factor[..., None] if layout.separate else factor, count.shape)
    T, change = rows.triangle, rows.change or Change.none(rows.triangle)
    # The sum of the log weights is over the discounted count, too.
    logs = (
        T.log_weight + change.log_weight + count * xp.log(xp.where(factor == 0, 1, factor))
    )
    rows, count = _complete(rows.reweighted(factor), count * factor)
    fixed, change = stop_gradient(logs * factor), rows.change or change
    change = change._replace(log_weight=logs * factor - fixed)
    return Accumulated(rows.triangle._replace(log_weight=fixed), change), count


def _fit(state: State, *, layout: Layout) -> Estimates:
    (design, response), count = state[0].solve(), state[1]
    return layout.estimates((design._replace(nobs=count), response))
