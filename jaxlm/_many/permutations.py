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
from jaxlm._inputs.labels import number_labels
from jaxlm._inputs.libraries import column_names
from jaxlm._linalg.batches import over_batch
from jaxlm._linalg.blocks import ACCELERATOR_BYTES, CACHE_BYTES, even_split
from jaxlm._linalg.small import einsum, finite, matmul, nonzero, row_sum, total
from jaxlm._many.projection import Projection
from jaxlm._many.shuffling import Blocks, shuffle
from jaxlm._model.contrasts import Contrasts
from jaxlm._model.estimates import nan_where
from jaxlm._model.hypotheses import Hypothesis, joint_test
from jaxlm._model.layout import Plan, solve
from jaxlm._model.outcomes import Tabular
from jaxlm._runtime import calls, control, precision
from jaxlm._runtime.namespace import is_traced, namespace, stop_gradient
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
    """Two-sided tests of a contrast, or joint tests of several, from `permutation_test`.

    Attributes:
        statistic: Its t value; for a matrix of contrasts, F.
        pvalue: `(1 + draws as extreme) / (1 + draws)`.
        fwer_pvalue: The same, against each draw's most extreme response.
        null_max: That response's statistic in each draw, without its sign.
    """

    statistic: Float[Array, "*batch q"]
    pvalue: Float[Array, "*batch q"]
    fwer_pvalue: Float[Array, "*batch q"]
    _null_max: Float[Array, "*batch draws"]

    @property
    def null_max(self) -> Float[Array, "*batch draws"]:
        return self._null_max


class _Null(NamedTuple):
    """What the draws need. Squared partial correlations stand for t or F, which they order.

    Attributes:
        orthonormal: The design.
        direction: The contrasts in its coordinates, made orthonormal.
        flips: Whether to flip signs, and not permute.
        residuals: Of the model without the contrast, at unit length; 0 if there is no test.
        least: What a draw must reach to be as extreme as the data.
        ratio: The ratio of F's degrees of freedom, by which odds of a score become F.
    """

    orthonormal: Float[Array, "n p"]
    direction: Float[Array, "k p"]
    flips: Bool[Array, ""]
    residuals: Float[Array, "n q"]
    least: Float[Array, " q"]
    ratio: Float[Array, ""]


def permutation_test(
    key: Array,
    X: Float[ArrayLike, "*batch n p"],
    Y: Float[ArrayLike, "*batch n"] | Float[ArrayLike, "*batch n q"],
    c: Float[ArrayLike, " p"] | Float[ArrayLike, "k p"],
    *,
    draws: int = 9999,
    blocks: ArrayLike | None = None,
) -> PermutationTest:
    """Test `c @ beta = 0` by permuting the residuals of the model without it.

    The errors need only be exchangeable. If that model spans no constant, as when the
    intercept is tested, their signs are flipped instead, and they must be symmetric.

    Args:
        key: From `jax.random.key`. All responses and datasets share its draws.
        X: The design.
        Y: One response, or `q` of them.
        c: The contrast; or several, which are tested jointly by F.
        draws: How many rearrangements. Memory does not grow with `draws * q`.
        blocks: A label for each row, such as its subject or site. Rows then move only
            within their block. Signs cannot be flipped by blocks.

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
    check_same_rows(X=X, Y=Y, blocks=blocks)
    check_entries("c", c, column_names(X), "`X`")
    X, Y, _ = checks.read_data(X, Y, None)
    c = arguments.read_rows("c", c, X.shape[-1])
    draws = arguments.read_count("draws", draws)
    if not c.size or (not is_traced(c) and not np.any(calls.to_host(c))):
        raise ValueError(f"`c` is {c}, but must be a contrast that is not all 0.")
    if not 0 < draws <= _MOST_DRAWS:
        raise ValueError(
            f"`draws` is {draws}. Pass from 1 to {_MOST_DRAWS:,}, such as 9999."
        )
    dtype = precision.working_dtype(X, Y, others=(key, c, blocks))
    arrays = precision.cast((X, Y, c), dtype)
    statistic, null = calls.step(_prepare, dtype, *arrays, plan=Plan(dtype))
    labels = None if blocks is None else _read_blocks(blocks, X.shape[-2], null.flips)

    work = max(Y.size * X.shape[-1], 256 * X.shape[-2], 1)
    most = draws if is_traced(key, null, labels) else max(int(_WORK_PER_STEP / work), 32)
    steps, size = even_split(draws, most)
    counts, highest = None, []
    for step in progress(range(steps), "draws", steps):
        start, end = step * size, min((step + 1) * size, draws)
        counts, scores = jax.block_until_ready(
            calls.step(_count, dtype, key, null, labels, counts, start, end, size=size)
        )
        highest.append(scores)
    arrays = statistic, null, labels, counts, highest
    return calls.run(_finish, dtype, *arrays, draws=draws, joint=c.ndim == 2)


def _read_blocks(blocks: ArrayLike, n: int, flips: Any) -> Any:
    labels = number_labels("blocks", blocks, (n,))
    if not is_traced(labels) and (labels < 0).any():
        raise ValueError(
            f"`blocks` has no label in row {labels.argmin()}. Give it one, or drop the row."
        )
    if not is_traced(flips) and calls.to_host(flips).any():
        raise ValueError(
            "`blocks` restricts permutations, but the model without `c` spans no "
            "constant, so signs are flipped. Add an intercept; to test one, average each "
            "block's rows first."
        )
    return labels


def _prepare(X: Array, Y: Array, c: Array, plan: Plan) -> tuple[Array, _Null]:
    def one(X: Array, Y: Array) -> tuple[Array, _Null]:
        responses = Y if Y.ndim == 2 else Y[:, None]
        fit = solve(X, responses, None, plan)
        if c.ndim == 1:
            statistic = Contrasts.of(fit, c[None]).tvalue()[:, 0]
        else:
            statistic = joint_test(fit, c, None, None).statistic
        xp = fit.xp
        fit, X, responses, known = stop_gradient((fit, X, responses, statistic))
        fit = fit._replace(design=jax.tree.map(lambda a: a[0], fit.design))
        hypothesis, design = Hypothesis.of(fit, c), Projection.of(fit, X)
        hypothesis = hypothesis._replace(axes=hypothesis.axes.repeated())
        Q = design.orthonormal
        direction = finite(hypothesis.axes.rows)
        scale = fit.response.scale
        tested, eps = matmul(Q, direction.T), float(np.finfo(X.dtype).eps)
        # The null model holds a constant if the design does and the contrasts ignore it.
        flips = ~design.ones.any() | ((tested.sum(0) ** 2).sum() > _TIE * eps * len(X))
        along = hypothesis.discrepancy(0.0)[0] / scale[:, None]
        squares = row_sum(along**2)
        length = xp.where(xp.isnan(known), np.nan, xp.sqrt(squares + fit.response.rss))
        residuals = design.remove(responses).units * xp.sqrt(fit.response.rss) + matmul(
            tested, along.T
        )
        # Values that were rounded when they were stored can still tie.
        tie = xp.clip(2 * fit.response.rounding / (scale * length), _TIE * eps, 1e-3)
        least = xp.maximum(xp.sqrt(squares) / length - tie, 0) ** 2
        ratio = fit.df_resid / nonzero(hypothesis.df)
        null = _Null(
            Q,
            direction,
            flips & ~design.failed,
            *finite((residuals / length, least)),
            ratio,
        )
        return statistic.reshape(Y.shape[1:]), null

    X, Y, c = (a.astype(plan.dtype) for a in (X, Y, c))
    return over_batch(one, (X, Y), (2, Y.ndim - X.ndim + 2))


@partial(jax.jit, static_argnames="size")
def _count(
    key: Array, null: _Null, labels: Any, counts: Any, start: int, end: int, *, size: int
) -> tuple[Array, Array]:
    """Make the draws from `start` to `end`, which are at most `size`.

    Returns:
        The `counts` with those draws added, and the highest score of each draw.
    """
    ranks = [a.ndim - null.flips.ndim for a in null]
    blocks = None if labels is None else Blocks.of(labels)

    def one(*fields: Array) -> tuple[Array, Array]:
        count = partial(_count_one, _Null(*fields), blocks, key, start, end, size)
        return lax.platform_dependent(
            cpu=partial(count, True), default=partial(count, False)
        )

    new, highest = over_batch(one, null, ranks)
    return (new if counts is None else counts + new), highest


def _count_one(
    null: _Null,
    blocks: Blocks | None,
    key: Array,
    start: int,
    end: int,
    size: int,
    on_cpu: bool,
) -> tuple[Int[Array, "2 q"], Float[Array, " size"]]:
    Q, direction, flips, residuals, least, _ = null
    (n, p), q = Q.shape, len(least)
    if not n * p * q:
        return jnp.zeros((2, q), jnp.int32), jnp.zeros(size, Q.dtype)
    budget = (3 * CACHE_BYTES if on_cpu else ACCELERATOR_BYTES) // Q.dtype.itemsize
    eps = jnp.finfo(Q.dtype).eps
    panels, width = even_split(q, max(budget // max(2 * n, math.isqrt(budget)), 64))
    rounds, k = even_split(size, budget // max(n * min(p, width), p * width))
    residuals, padded = (_panels(a, panels, width) for a in (residuals, least))

    def rearrangement(draw: Array) -> tuple[Array, Array]:
        order, signs = jax.random.split(jax.random.fold_in(key, draw))
        signs = jnp.where(flips, jax.random.rademacher(signs, (n,), jnp.int8), 1)
        return jnp.where(
            flips, jnp.arange(n, dtype=jnp.int32), shuffle(order, n, blocks, on_cpu)
        ), signs

    def some_draws(counts: Array, round: Array) -> tuple[Array, Array]:
        draws = start + round * k + jnp.arange(k, dtype=jnp.int32)
        order, signs = lax.map(rearrangement, draws, batch_size=None if on_cpu else k)
        project = _projector(Q, order, signs, width)

        def panel(inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            effects = lax.optimization_barrier(project(inputs[0])).reshape(p, k, width)
            tested = sum(total(effects * row[:, None, None]) ** 2 for row in direction)
            left = jnp.maximum(1 - total(effects * effects), 0) + tested
            score = jnp.where((draws < end)[:, None], tested / jnp.maximum(left, eps), -1)
            return (score >= inputs[1]).sum(0, jnp.int32), score.max(1)

        extreme, highest = lax.map(panel, (residuals, padded))
        return counts + extreme, highest.max(0)

    counts, highest = control.scan(
        some_draws, jnp.zeros(padded.shape, jnp.int32), jnp.arange(rounds, dtype=np.int32)
    )
    below = jnp.searchsorted(jnp.sort(highest.ravel()), least).astype(jnp.int32)
    return jnp.stack([counts.ravel()[:q], highest.size - below]), highest.ravel()[:size]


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


def _panels(array: Array, count: int, width: int) -> Array:
    """The last axis, cut into `count` panels on a new first one."""
    padding = [*[(0, 0)] * (array.ndim - 1), (0, count * width - array.shape[-1])]
    return jnp.moveaxis(
        jnp.pad(array, padding).reshape(*array.shape[:-1], count, width), -2, 0
    )


def _finish(
    statistic: Any,
    null: _Null,
    labels: Any,
    counts: Any,
    highest: list[Any],
    *,
    draws: int,
    joint: bool,
) -> PermutationTest:
    xp, dtype = namespace(statistic, counts), statistic.dtype
    divisor = xp.full(counts.shape, draws + 1, dtype)
    # By a constant, XLA would multiply instead, and 10 / 200 might come out above 0.05.
    divisor = divisor if xp is np else lax.optimization_barrier(divisor)
    # Division is approximate on a GPU.
    shares = xp.where(
        counts < draws, xp.minimum((counts + 1).astype(dtype) / divisor, 1), 1
    )
    unfit = xp.zeros_like(null.flips) if labels is None else null.flips | (labels < 0).any()
    shares = nan_where(unfit[..., None, None], shares)
    pvalues = (
        nan_where(xp.isnan(statistic), a.reshape(statistic.shape))
        for a in xp.unstack(shares, axis=-2)
    )
    scores = xp.concatenate(highest, -1)[..., :draws].clip(0, 1)
    untested = unfit | ~null.residuals.any((-2, -1))
    f = nan_where(untested[..., None], scores / (1 - scores) * null.ratio[..., None])
    return PermutationTest(
        statistic, next(pvalues), next(pvalues), f if joint else xp.sqrt(f)
    )
