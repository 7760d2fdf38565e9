"""The one operation under every fit: from rows to their triangle, or on to its solution.

NumPy arrays go straight to the `host` back end. For JAX arrays the operation is a
primitive, which chooses its back end when the program is compiled for a device. Its
derivatives hold the rank and the counts fixed.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from jaxlm._linalg import derivatives, gram_schmidt, host, householder, portable
from jaxlm._linalg.solution import (
    DesignSolution,
    ResponseSolution,
    Solution,
    layout,
    pivoted,
    with_pivoted,
)
from jaxlm._linalg.triangle import Data, Triangle
from jaxlm._runtime import control
from jaxlm._runtime.namespace import namespace, standard_promotion, stop_gradient

# A callback takes longer than XLA needs for a merge, or for single rows, of so few values.
_FEW_VALUES = 600

_DESIGN_FIELDS = len(DesignSolution._fields)
_SOLUTION_FIELDS = _DESIGN_FIELDS + len(ResponseSolution._fields)


def solve(
    data: Data,
    drop: bool = False,
    row_axes: tuple[Hashable, ...] = (),
    noise: Any = None,
    intercept: bool = True,
) -> Solution:
    """Solve every problem in `data`.

    Args:
        data: Designs, responses and weights, all of one type of float.
        drop: Whether rows that hold NaN are left out.
        row_axes: Inside `shard_map`, the mesh axes over which the rows are split.
        noise: For columns that were computed, the root mean square of their errors.
        intercept: Whether a constant column counts as one.

    Returns:
        Arrays that start with the batch axes, then for responses an axis of `q`.
    """
    on_host = namespace(data) is np
    if not row_axes and noise is None and intercept:
        if on_host:
            return host.solve(data, drop)
        return _solution(_bind(data, drop, True, range(_SOLUTION_FIELDS)))
    triangle = reduce(data, drop)
    if row_axes:
        parts = lax.all_gather(triangle, row_axes, axis=len(data.batch), to="invarying")
        triangle = merge(parts)
    if noise is None and intercept:
        solution = solve_triangle(triangle)
    else:
        solution = gram_schmidt.solve(triangle, intercept, stop_gradient(noise))
    if on_host:
        return solution
    both = solution, pivoted(solution)
    return with_pivoted(*(derivatives.attach(data, one, drop, row_axes) for one in both))


def reduce(data: Data, drop: bool = False) -> Triangle:
    """The triangle of each dataset. It has no derivatives."""
    if namespace(data) is np:
        return host.reduce(data, drop)
    return Triangle(
        *_bind(lax.stop_gradient(data), drop, False, range(len(Triangle._fields)))
    )


def merge(parts: Triangle) -> Triangle:
    """One triangle for all those on the last batch axis. It has no derivatives."""
    if namespace(parts) is np:
        return host.merge(parts)
    return Triangle(
        *_bind(lax.stop_gradient(parts), False, False, range(len(Triangle._fields)))
    )


def solve_triangle(triangle: Triangle) -> Solution:
    """The solution of each. It has no derivatives."""
    if namespace(triangle) is np:
        return host.solve_triangles(triangle)
    parts = jax.tree.map(lambda a: jnp.expand_dims(a, triangle.nobs.ndim), triangle)
    return _solution(_bind(lax.stop_gradient(parts), False, True, range(_SOLUTION_FIELDS)))


def _are_triangles(arrays: Sequence[Any]) -> bool:
    """The primitive takes rows, several triangles to merge, or one triangle to solve."""
    return len(arrays) == len(Triangle._fields)


def _only(parts: Triangle) -> Triangle:
    return Triangle._make(a.squeeze(parts.nobs.ndim - 1) for a in parts)


def _solution(fields: Sequence[Any]) -> Solution:
    return DesignSolution(*fields[:_DESIGN_FIELDS]), ResponseSolution(
        *fields[_DESIGN_FIELDS:]
    )


def _bind(
    data: Data | Triangle, drop: bool, solving: bool, wanted: Sequence[int]
) -> list[Array]:
    """The `wanted` fields of the solution if `solving`, or else of the triangle."""
    arrays = jax.tree.leaves(data)
    arrays = control.varying_like(arrays, arrays)
    return _least_squares.bind(*arrays, drop=drop, solving=solving, wanted=tuple(wanted))


def _types(*arrays: Any, solving: bool, wanted: tuple[int, ...], **_: Any) -> list[Any]:
    X, Y, *_others = arrays
    if _are_triangles(arrays):
        batch, p, q = X.shape[:-3], Triangle(*arrays).p, Triangle(*arrays).q
    else:
        batch = jnp.broadcast_shapes(*(a.shape[:-2] for a in arrays))
        p, q = X.shape[-1], Y.shape[-1]
    if solving:
        design, response = layout(X.dtype, p, q)
        fields = design + response
    else:
        fields = [(shape, X.dtype) for shape in Triangle.shapes(p, q)[:-1]] + [
            ((), np.int32)
        ]
    return [
        X.update(
            shape=(*batch, *shape),
            dtype=np.dtype(dtype),
            weak_type=False,
            sharding=X.sharding.update(spec=jax.P()),
        )
        for shape, dtype in (fields[i] for i in wanted)
    ]


@standard_promotion()
def _in_plain_jax(*arrays: Array, drop: bool, solving: bool, wanted: Any) -> list[Array]:
    if _are_triangles(arrays):
        parts = Triangle(*arrays)
        results = gram_schmidt.solve(_only(parts)) if solving else householder.merge(parts)
    else:
        results = (portable.solve if solving else portable.reduce)(Data(*arrays), drop)
    fields = jax.tree.leaves(results)
    types = _types(*map(jax.typeof, arrays), solving=solving, wanted=wanted)
    return [fields[i].astype(kind.dtype) for i, kind in zip(wanted, types, strict=True)]


def _on_the_host(*arrays: Array, drop: bool, solving: bool, wanted: Any) -> list[Array]:
    def fill(_: object, results: Any, *buffers: Any) -> None:
        given = list(map(np.asarray, buffers))
        out = dict(zip(wanted, map(np.asarray, results), strict=True))
        if _are_triangles(given):
            parts = Triangle(*given)
            found = host.solve_triangles(_only(parts)) if solving else host.merge(parts)
        elif solving:
            host.solve(
                Data(*given), drop, _solution([*map(out.get, range(_SOLUTION_FIELDS))])
            )
            return
        else:
            found = host.reduce(Data(*given), drop)
        fields = jax.tree.leaves(found)
        for i, array in out.items():
            array[...] = fields[i]

    types = _types(*map(jax.typeof, arrays), solving=solving, wanted=wanted)
    shapes = [jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in types]
    return buffer_callback(fill, shapes)(*arrays)


def _lower_for_cpu(context: Any, *arrays: Any, **options: Any) -> Any:
    """A callback cannot be exported, and XLA would gather sharded data for it."""
    module = context.module_context
    axes = module.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        partitioned = set(axes.mesh.axis_names) != set(axes.manual_axes)
    else:
        partitioned = getattr(axes, "num_devices", 1) > 1
    X, Y, *_ = context.avals_in
    light = not options["solving"] and (_are_triangles(arrays) or X.shape[-2] == 1)
    exported = module.lowering_parameters.for_export
    plain = exported or partitioned or (light and X.size + Y.size <= _FEW_VALUES)
    return mlir.lower_fun(_in_plain_jax if plain else _on_the_host)(
        context, *arrays, **options
    )


@standard_promotion()
def _batch(
    arrays: Sequence[Array], axes: Sequence[Any], drop: bool, solving: bool, wanted: Any
) -> tuple[list[Array], list[Any]]:
    """A mapped axis becomes one more batch axis, or else more responses to one design."""
    pairs = list(zip(arrays, axes, strict=True))
    if _are_triangles(arrays):
        size = next(a.shape[axis] for a, axis in pairs if axis is not None)
        parts = (
            jnp.broadcast_to(a, (size, *a.shape))
            if axis is None
            else jnp.moveaxis(a, axis, 0)
            for a, axis in pairs
        )
        return _bind(Triangle(*parts), drop, solving, wanted), [0] * len(wanted)
    if drop or not solving or any(axis is not None for axis in axes[::2]):
        data = Data(
            *(a[None] if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs)
        )
        return _bind(data, drop, solving, wanted), [0] * len(wanted)
    Y = jnp.moveaxis(arrays[1], axes[1], -2)
    *batch, n, size, q = Y.shape
    data, axis = Data(arrays[0], Y.reshape(*batch, n, size * q), *arrays[2:]), len(batch)
    results = [
        a
        if i < _DESIGN_FIELDS
        else a.reshape(*a.shape[:axis], size, q, *a.shape[axis + 1 :])
        for i, a in zip(wanted, _bind(data, drop, solving, wanted), strict=True)
    ]
    return results, [None if i < _DESIGN_FIELDS else axis for i in wanted]


def _differentiate(
    arrays: Sequence[Array], tangents: Sequence[Any], drop: bool, solving: bool, wanted: Any
) -> tuple[list[Array], list[Any]]:
    assert solving
    data = Data(*arrays)
    changes = Data._make([*(None if type(a) is ad.Zero else a for a in tangents), None][:3])
    design, response = solution = solve(data, drop)
    of_design, of_response = derivatives.tangent(data, solution, changes, drop)
    values, slopes = (
        [fields[i] for i in wanted]
        for fields in (design + response, of_design + of_response)
    )
    return values, [
        ad.Zero(jax.typeof(value).to_tangent_aval()) if slope is None else slope
        for value, slope in zip(values, slopes, strict=True)
    ]


def _without_unused(used: list[bool], *arguments: Any) -> tuple[list[bool], Any]:
    """Results that a program never reads are not written."""
    equation = next(a for a in arguments if isinstance(a, JaxprEqn))
    if not any(used):
        return [False] * len(equation.invars), None
    wanted, results = (
        [item for item, keep in zip(items, used, strict=True) if keep]
        for items in (equation.params["wanted"], equation.outvars)
    )
    options = {**equation.params, "wanted": tuple(wanted)}
    return [True] * len(equation.invars), equation.replace(outvars=results, params=options)


_least_squares = Primitive("least_squares")
_least_squares.multiple_results = True
_least_squares.def_impl(
    jax.jit(_least_squares.bind, static_argnames=("drop", "solving", "wanted"))
)
_least_squares.def_abstract_eval(_types)
mlir.register_lowering(_least_squares, mlir.lower_fun(_in_plain_jax))
mlir.register_lowering(_least_squares, _lower_for_cpu, "cpu")
ad.primitive_jvps[_least_squares] = _differentiate
batching.primitive_batchers[_least_squares] = _batch
partial_eval.dce_rules[_least_squares] = _without_unused
