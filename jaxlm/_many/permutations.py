"""`permutation_test`: Freedman and Lane's test of a contrast, for many responses."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlm._inputs import arguments, checks
from jaxlm._inputs.alignment import check_entries, check_same_rows
from jaxlm._inputs.arrays import ArrayLike
from jaxlm._inputs.libraries import column_names
from jaxlm._linalg.batches import over_batch
from jaxlm._linalg.blocks import ACCELERATOR_BYTES, CACHE_BYTES, even_split
from jaxlm._linalg.small import einsum, finite, nonzero, total
from jaxlm._many.projection import Projection
from jaxlm._model.contrasts import Contrasts
from jaxlm._model.estimates import nan_where
from jaxlm._model.outcomes import Tabular
from jaxlm._model.solving import Plan, solve
from jaxlm._runtime import calls, control, precision
from jaxlm._runtime.namespace import is_traced
from jaxlm._runtime.pipeline import progress

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_MOST_DRAWS = 10**8
# An eager call returns to Python after about this many multiplications.
_WORK_PER_STEP = 4e9
# Statistics that differ by fewer roundings than this are ties, and count as extreme.
_TIE = 64


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PermutationTest(Tabular):
    """Two-sided tests of one contrast, from `permutation_test`.

    Attributes:
        statistic: Its t value.
        pvalue: `(1 + draws as extreme) / (1 + draws)`.
        fwer_pvalue: The same, against each draw's most extreme response.
    """

    statistic: Float[Array, "*batch q"]
    pvalue: Float[Array, "*batch q"]
    fwer_pvalue: Float[Array, "*batch q"]


class _Null(NamedTuple):
    """What the draws need. Squared partial correlations stand for t, which they order.

    Attributes:
        orthonormal: The design.
        direction: The contrast in its coordinates, at unit length.
        flips: Whether to flip signs, and not permute.
        residuals: Of the model without the contrast, at unit length; 0 if there is no test.
        least: What a draw must reach to be as extreme as the data.
    """

    orthonormal: Float[Array, "n p"]
    direction: Float[Array, " p"]
    flips: Bool[Array, ""]
    residuals: Float[Array, "n q"]
    least: Float[Array, " q"]


def permutation_test(
    key: Array,
    X: Float[ArrayLike, "*batch n p"],
    Y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    c: Float[ArrayLike, " p"],
    *,
    draws: int = 9999,
) -> PermutationTest:
    """Test `c @ beta = 0` by permuting the residuals of the model without it.

    The errors need only be exchangeable. If that model spans no constant, as when the
    intercept is tested, their signs are flipped instead, and they must be symmetric.

    Args:
        key: From `jax.random.key`. All responses and datasets share its draws.
        X: The design.
        Y: One response, or `q` of them.
        c: The contrast.
        draws: How many rearrangements. Memory does not grow with `draws * q`.

    Returns:
        For each response, `statistic`, `pvalue`, and `fwer_pvalue`, which controls the
        chance of any false finding among the responses (max-T).

    Examples:
        >>> import jax
        >>> X, y = jaxlm.add_intercept(range(8)), [1, 3, 2, 5, 7, 6, 9, 9]
        >>> test = jaxlm.permutation_test(jax.random.key(0), X, y, [0, 1], draws=999)
        >>> print(test.pvalue < 0.01)
        True
    """
    arguments.check_key(key)
    check_same_rows(X=X, Y=Y)
    check_entries("c", c, column_names(X), "`X`")
    X, Y, _ = checks.read_data(X, Y, None)
    c = arguments.read_rows("c", c, X.shape[-1])
    draws = arguments.read_count("draws", draws)
    if c.size != X.shape[-1] or (not is_traced(c) and not np.any(c)):
        raise ValueError(f"`c` is {c}, but must be one contrast that is not all 0.")
    if not 0 < draws <= _MOST_DRAWS:
        raise ValueError(
            f"`draws` is {draws}. Pass from 1 to {_MOST_DRAWS:,}, such as 9999."
        )
    dtype = precision.working_dtype(X, Y, others=(key, c))
    arrays = precision.cast((X, Y, c.reshape(-1)), dtype)
    statistic, null = calls.step(_prepare, dtype, *arrays, plan=Plan(dtype))

    work = max(Y.size * X.shape[-1], 256 * X.shape[-2], 1)
    most = draws if is_traced(key, null) else max(int(_WORK_PER_STEP / work), 32)
    steps, size = even_split(draws, most)
    counts = None
    for step in progress(range(steps), "draws", steps):
        start, end = step * size, min((step + 1) * size, draws)
        counts = jax.block_until_ready(
            calls.step(_count, dtype, key, null, counts, start, end, size=size)
        )
    return calls.run_compiled(_finish, dtype, statistic, counts, draws)


@partial(jax.jit, static_argnames="plan")
def _prepare(X: Array, Y: Array, c: Array, plan: Plan) -> tuple[Array, _Null]:
    def one(X: Array, Y: Array) -> tuple[Array, _Null]:
        responses = Y if Y.ndim == 2 else Y[:, None]
        fit = solve(X, responses, None, plan)
        statistic = Contrasts.of(fit, c[None]).tvalue()[:, 0]
        fit, X, responses, t = lax.stop_gradient((fit, X, responses, statistic))
        fit = fit._replace(design=jax.tree.map(lambda a: a[0], fit.design))
        design = Projection.of(fit, X)
        Q, direction = design.orthonormal, finite(einsum("p,pi->i", c, fit.design.root))
        direction /= nonzero(jnp.abs(direction).max(initial=0))
        direction /= nonzero(jnp.linalg.norm(direction))
        tested, tie = einsum("np,p->n", Q, direction), _TIE * jnp.finfo(X.dtype).eps
        # The null model holds a constant if the design does and the contrast ignores it.
        flips = ~design.ones.any() | (tested.sum() ** 2 > tie * len(X))
        angle = jnp.arctan(t / jnp.sqrt(fit.df_resid))
        parts = (
            design.remove(responses).units * jnp.cos(angle),
            tested[:, None] * jnp.sin(angle),
        )
        least = jnp.maximum(jnp.abs(jnp.sin(angle)) - tie, 0) ** 2
        null = _Null(Q, direction, flips, *finite((parts[0] + parts[1], least)))
        return statistic.reshape(Y.shape[1:]), null

    X, Y, c = (a.astype(plan.dtype) for a in (X, Y, c))
    return over_batch(one, (X, Y), (2, Y.ndim - X.ndim + 2))


@partial(jax.jit, static_argnames="size")
def _count(
    key: Array, null: _Null, counts: Any, start: int, end: int, *, size: int
) -> Array:
    """Add the draws from `start` to `end`, at most `size`, to the `counts`."""
    ranks = [a.ndim - null.flips.ndim for a in null]
    new = over_batch(
        lambda *one: _count_one(_Null(*one), key, start, end, size), null, ranks
    )
    return new if counts is None else counts + new


def _count_one(
    null: _Null, key: Array, start: int, end: int, size: int
) -> Int[Array, "2 q"]:
    count = partial(_count_in_blocks, null, key, start, end, size)
    return lax.platform_dependent(cpu=partial(count, True), default=partial(count, False))


def _count_in_blocks(
    null: _Null, key: Array, start: int, end: int, size: int, on_cpu: bool
) -> Int[Array, "2 q"]:
    Q, direction, flips, residuals, least = null
    (n, p), q = Q.shape, len(least)
    if not n * p * q:
        return jnp.zeros((2, q), jnp.int32)
    budget, eps = (
        (3 * CACHE_BYTES if on_cpu else ACCELERATOR_BYTES) // Q.dtype.itemsize,
        jnp.finfo(Q.dtype).eps,
    )
    panels, width = even_split(q, max(budget // max(2 * n, math.isqrt(budget)), 64))
    rounds, k = even_split(size, budget // max(n * min(p, width), p * width))
    residuals, padded = (_panels(a, panels, width) for a in (residuals, least))

    def rearrangement(draw: Array) -> tuple[Array, Array]:
        order, signs = jax.random.split(jax.random.fold_in(key, draw))
        signs = jnp.where(flips, jax.random.rademacher(signs, (n,), jnp.int8), 1)
        return jnp.where(
            flips, jnp.arange(n, dtype=jnp.int32), _shuffle(order, n, on_cpu)
        ), signs

    def some_draws(counts: Array, round: Array) -> tuple[Array, Array]:
        draws = start + round * k + jnp.arange(k, dtype=jnp.int32)
        order, signs = lax.map(rearrangement, draws, batch_size=None if on_cpu else k)
        project = _projector(Q, order, signs, width)

        def panel(inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            effects = lax.optimization_barrier(project(inputs[0])).reshape(p, k, width)
            tested = total(effects * direction[:, None, None]) ** 2
            left = jnp.maximum(1 - total(effects * effects), 0) + tested
            score = jnp.where((draws < end)[:, None], tested / jnp.maximum(left, eps), -1)
            return (score >= inputs[1]).sum(0, jnp.int32), score.max(1)

        extreme, highest = lax.map(panel, (residuals, padded))
        return counts + extreme, highest.max(0)

    counts, highest = control.scan(
        some_draws, jnp.zeros(padded.shape, jnp.int32), jnp.arange(rounds, dtype=np.int32)
    )
    below = jnp.searchsorted(jnp.sort(highest.ravel()), least).astype(jnp.int32)
    return jnp.stack([counts.ravel()[:q], highest.size - below])


def _projector(
    Q: Float[Array, "n p"], order: Int[Array, "k n"], signs: Int[Array, "k n"], q: int
) -> Callable[[Float[Array, "n q"]], Array]:
    """From residuals to the `(p, k, q)` effects of each draw. The narrower side moves."""
    (n, p), k = Q.shape, len(order)
    if p <= q:
        rows = jnp.moveaxis(Q[order] * signs[..., None], -1, 0).reshape(p * k, n)
        return partial(einsum, "kn,nq->kq", rows)

    def project(residuals: Array) -> Array:
        signed, draw = residuals * signs[..., None], np.arange(k, dtype=np.int32)[:, None]
        moved = jnp.zeros_like(signed).at[draw, order].set(signed, mode="promise_in_bounds")
        return einsum("np,knq->pkq", Q, moved)

    return project


def _shuffle(key: Array, n: int, on_cpu: bool) -> Int[Array, " n"]:
    """On a CPU, Fisher and Yates's swaps are ten times as fast as JAX's sorts."""
    places = jnp.arange(n, dtype=jnp.int32)
    if not on_cpu:
        return jax.random.permutation(key, places)
    partners = jax.random.randint(key, (n,), 0, places + 1, jnp.int32)

    def swap(i: Array, order: Array) -> Array:
        j = lax.dynamic_index_in_dim(partners, i, keepdims=False)
        order = lax.dynamic_update_slice(order, lax.dynamic_slice(order, [j], [1]), [i])
        return lax.dynamic_update_slice(order, i[None], [j])

    return control.fori_loop(jnp.int32(0), jnp.int32(n), swap, places)


def _panels(array: Array, count: int, width: int) -> Array:
    """The last axis, cut into `count` panels on a new first one."""
    padding = [*[(0, 0)] * (array.ndim - 1), (0, count * width - array.shape[-1])]
    return jnp.moveaxis(
        jnp.pad(array, padding).reshape(*array.shape[:-1], count, width), -2, 0
    )


@jax.jit
def _finish(statistic: Array, counts: Array, draws: int) -> PermutationTest:
    # By a constant, XLA would multiply instead, and 10 / 200 might come out above 0.05.
    shares = (counts + 1).astype(statistic.dtype) / lax.optimization_barrier(
        jnp.full(counts.shape, draws + 1, statistic.dtype)
    )
    pvalues = (a.reshape(statistic.shape) for a in jnp.unstack(shares, axis=-2))
    return PermutationTest(
        statistic, *(nan_where(jnp.isnan(statistic), a) for a in pvalues)
    )
