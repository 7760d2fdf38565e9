"""Finite derivatives of a function whose value is finite, but passes through infinity.

`1 / (1 + exp(800))` is 0, and `sqrt(maximum(x, 0))` is 0 for a negative `x`. Both are flat
there, but autodiff multiplies 0 by infinity and gives NaN. So the function's program is
run step by step, and a step counts as a constant wherever it is saturated in this way.
That holds in forward and reverse mode, and to every order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Literal

_ROOTS = {"cbrt", "pow", "sqrt"}
_RECIPROCALS = {"div", "integer_pow", "pow", "rsqrt"}
_NONLINEAR = {
    *_ROOTS,
    *_RECIPROCALS,
    *("atan", "cosh", "erf", "erfc", "exp", "exp2", "expm1"),
    *("log", "log1p", "mul", "sinh", "square"),
}


def evaluate(jaxpr: Any, constants: Sequence[Any], *args: Any) -> list[Array]:
    """The results of a traced function, in which saturated steps have no derivative."""
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *args), strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for step in jaxpr.eqns:
        results = _run(step, read(step.invars))
        values.update(zip(step.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _run(step: Any, operands: list[Any]) -> Sequence[Array]:
    primitive, name = step.primitive, step.primitive.name
    if name == "jit":
        inner = step.params["jaxpr"]
        return evaluate(inner.jaxpr, inner.consts, *operands)

    def apply(*operands: Any) -> Any:
        with step.ctx.manager:
            return primitive.bind(*operands, **primitive.get_bind_params(step.params))

    if primitive.multiple_results:
        return apply(*operands)
    if name in _NONLINEAR and jnp.issubdtype(step.outvars[0].aval.dtype, jnp.floating):
        return [_flat_if_saturated(name, apply, operands)]
    return [apply(*operands)]


def _flat_if_saturated(name: str, apply: Callable[..., Array], operands: list[Any]) -> Any:
    fixed = lax.stop_gradient(operands)
    value = apply(*fixed)
    info = jnp.finfo(value.dtype)
    # What the result falls with: a divisor, or the base of a power.
    main = fixed[name == "div"]
    flat = ~jnp.isfinite(value)
    if name != "mul":
        for operand in fixed:
            flat |= jnp.isinf(operand)
    if name in _ROOTS:
        flat |= main == 0
    if name in _RECIPROCALS:
        # A derivative overflows a little before the value does.
        flat |= (jnp.abs(main) > info.max / 2**24) & (jnp.abs(value) < info.eps)
    if name == "div":
        # JAX's rule squares the divisor, and silently loses a term if that overflows.
        large = jnp.abs(main) > 2.0 ** (info.maxexp * 45 // 100)
        shrink = jnp.where(large, 2.0 ** -(info.maxexp * 55 // 100), jnp.ones_like(value))
        operands = [a * shrink for a in operands]

    def cut(a: Any) -> Array:
        return jnp.where(flat, lax.stop_gradient(a), a)

    # Forward mode needs the result cut off, and reverse mode the operands.
    return cut(apply(*map(cut, operands)))
