"""Iterating on every member of a batch, without all waiting for the slowest."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxlm._runtime import control

# A block's temporaries should stay in a CPU's cache. On a GPU they need only fit.
CPU_BLOCK_BYTES = 16 << 20
_GPU_BLOCK_BYTES = 1 << 30
# A block is set aside once no more than this share of its members is still active.
_STRAGGLERS = 0.25


class Iterate(Protocol):
    @property
    def active(self) -> Array: ...


def iterate[S: Iterate](step: Callable[[S, Any], S], start: S, data: Any, cost: int) -> S:
    """Repeat `step(state, data)` while `state.active`. Not differentiable.

    Under `vmap` the members advance in blocks. Those that a block leaves active are
    gathered into new blocks, so the work follows the sum of their steps.

    Args:
        step: Must leave a state that is no longer active as it is.
        start: The first state.
        data: Everything else that `step` reads.
        cost: The bytes of temporaries that one member's step needs.
    """

    @custom_vmap
    def run(state: S, data: Any) -> S:
        return control.while_loop(lambda s: s.active, lambda s: step(s, data), state)

    @run.def_vmap
    def _(count: int, mapped: list[Any], state: S, data: Any) -> tuple[S, S]:
        states = jax.tree.map(
            lambda a, m: a if m else jnp.broadcast_to(a, (count, *a.shape)),
            state,
            mapped[0],
        )

        def within(budget: int) -> Callable[[], S]:
            size = max(budget // max(cost, 1), 1)
            return lambda: _in_blocks(step, states, data, mapped[1], size)

        on_cpu, elsewhere = within(CPU_BLOCK_BYTES), within(_GPU_BLOCK_BYTES)
        if count * cost <= CPU_BLOCK_BYTES:
            states = on_cpu()
        else:
            states = lax.platform_dependent(cpu=on_cpu, default=elsewhere)
        return states, jax.tree.map(lambda _: True, states)

    return run(*lax.stop_gradient((start, data)))


def _in_blocks[S: Iterate](
    step: Callable[[S, Any], S], states: S, data: Any, mapped: Any, most: int
) -> S:
    """`mapped` says which arrays of `data` have a first axis of members."""
    count = len(states.active)
    step_all = jax.vmap(step, (0, jax.tree.map(lambda m: 0 if m else None, mapped)))

    def advance(states: S, data: Any, stragglers: Array | int) -> S:
        return control.while_loop(
            lambda s: s.active.sum(dtype=jnp.int32) > stragglers,
            lambda s: step_all(s, data),
            states,
        )

    if count <= most:
        return advance(states, data, 0)
    size = math.ceil(count / math.ceil(count / most))

    def sweep(states: S) -> S:
        left = states.active.sum(dtype=jnp.int32)
        # An index past the end fills the last block, and its result is dropped.
        (queue,) = jnp.nonzero(states.active, size=count + size, fill_value=count)
        stragglers = jnp.where(left > size, int(_STRAGGLERS * size), 0).astype(left.dtype)

        def block(i: Array, states: S) -> S:
            members = lax.dynamic_slice_in_dim(queue, i * size, size)

            def take(a: Array) -> Array:
                return a.at[members].get(mode="clip")

            some = jax.tree.map(take, states)
            some = some._replace(active=some.active & (members < count))  # pyright: ignore
            some = advance(
                some,
                jax.tree.map(lambda a, m: take(a) if m else a, data, mapped),
                stragglers,
            )
            return jax.tree.map(
                lambda a, b: a.at[members].set(b, mode="drop"), states, some
            )

        return control.fori_loop(jnp.int32(0), (left + size - 1) // size, block, states)

    return control.while_loop(lambda s: s.active.any(), sweep, states)
