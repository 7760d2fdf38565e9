"""`lax`'s loops and branches, for use on NumPy arrays and inside `shard_map` too.

On NumPy arrays, they are plain Python and compile nothing.

Inside `shard_map`, a value's type says along which mesh axes it varies. A loop's start,
or a branch that returns a constant, must be given the type of what the other side computes.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxlm._runtime.namespace import namespace


def while_loop[T](go_on: Callable[[T], Array], step: Callable[[T], T], start: T) -> T:
    while namespace(start) is np and namespace(flag := go_on(start)) is np:
        if not flag:
            return start
        start = step(start)
    start, step = _settled(step, start, go_on)
    return lax.while_loop(go_on, step, start)


def fori_loop[T](first: Any, end: Any, step: Callable[[Array, T], T], start: T) -> T:
    while namespace(first, end, start) is np:
        if first >= end:
            return start
        first, start = first + 1, step(first, start)
    if not _is_manual():
        return lax.fori_loop(first, end, step, start)
    (_, start), both = _settled(lambda s: (s[0], step(*s)), (first + 0 * end, start))
    return lax.fori_loop(first, end, lambda i, state: both((i, state))[1], start)


def scan[T](step: Callable[[T, Any], tuple[T, Any]], start: T, items: Any) -> tuple[T, Any]:
    if namespace(start, items) is np:
        results = []
        for i in range(len(jax.tree.leaves(items)[0])):
            start, result = step(start, jax.tree.map(lambda a, i=i: a[i], items))
            results.append(result)
        return start, jax.tree.map(lambda *a: np.stack(a), *results)
    if not _is_manual():
        return lax.scan(step, start, items)
    start, _ = _settled(lambda s: step(s, jax.tree.map(lambda a: a[0], items))[0], start)

    def typed(state: T, item: Any) -> tuple[T, Any]:
        new, result = step(state, item)
        return _widen(new, state), result

    return lax.scan(typed, start, items)


def cond[T](flag: Array, yes: Callable[[], T], no: Callable[[], T]) -> T:
    if namespace(flag) is np:
        return yes() if flag else no()
    if not _is_manual():
        return lax.cond(flag, yes, no)
    yes, no = jax.jit(yes), jax.jit(no)
    types = jax.eval_shape(yes), jax.eval_shape(no)
    return lax.cond(
        flag, lambda: _widen(yes(), *types, by=flag), lambda: _widen(no(), *types, by=flag)
    )


def varying_like[T](tree: T, others: Any) -> T:
    """`tree`, varying along every mesh axis that any of the `others` does."""
    for other in jax.tree.leaves(others) if _is_manual() else ():
        tree = _widen(tree, by=other)
    return tree


def _is_manual() -> bool:
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


def _settled[T](
    step: Callable[[T], T], state: T, go_on: Callable[[T], Array] | None = None
) -> tuple[T, Callable[[T], T]]:
    """The `state` with every axis that any step gives it, and a `step` that keeps them."""
    if not _is_manual():
        return state, step
    step = jax.jit(step)  # Traced once for each type.
    while True:
        flag = go_on and jax.eval_shape(go_on, state)
        wider = _widen(state, jax.eval_shape(step, state), by=flag)
        if [*map(_axes, jax.tree.leaves(wider))] == [*map(_axes, jax.tree.leaves(state))]:
            break
        state = wider
    return state, lambda old: _widen(step(old), state)


def _widen[T](tree: T, *others: T, by: Any = None) -> T:
    def leaf(value: Any, *like: Any) -> Any:
        lacking = _axes(by).union(*map(_axes, like)) - _axes(value)
        return lax.pcast(value, tuple(lacking), to="varying") if lacking else value

    return jax.tree.map(leaf, tree, *others)


def _axes(value: Any) -> frozenset[Any]:
    if value is None:
        return frozenset()
    kind = value if isinstance(value, jax.ShapeDtypeStruct) else jax.typeof(value)
    return kind.manual_axis_type.varying if kind.manual_axis_type else frozenset()
