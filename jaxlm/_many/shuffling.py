"""Random permutations within blocks. One key gives the same ones on every device."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlm._runtime import control

if TYPE_CHECKING:
    from jaxtyping import Int


class Blocks(NamedTuple):
    """The `rows` sorted by block, and for each of them the `first` place of its block."""

    rows: Int[Array, " n"]
    first: Int[Array, " n"]

    @classmethod
    def of(cls, labels: Int[Array, " n"]) -> Blocks:
        rows = jnp.argsort(labels, stable=True).astype(jnp.int32)
        return cls(rows, jnp.searchsorted(labels[rows], labels[rows]).astype(jnp.int32))


def shuffle(key: Array, n: int, blocks: Blocks | None, in_turn: bool) -> Int[Array, " n"]:
    """Fisher and Yates's shuffle. A CPU swaps `in_turn`, and a GPU all at once."""
    places = jnp.arange(n, dtype=jnp.int32)
    partners = jax.random.randint(
        key, (n,), blocks.first if blocks else 0, places + 1, jnp.int32
    )
    order = (_in_turn if in_turn else _at_once)(partners, places)
    return places.at[blocks.rows].set(blocks.rows[order]) if blocks else order


def _in_turn(partners: Array, places: Array) -> Array:
    def swap(i: Array, order: Array) -> Array:
        j = lax.dynamic_index_in_dim(partners, i, keepdims=False)
        order = lax.dynamic_update_slice(order, lax.dynamic_slice(order, [j], [1]), [i])
        return lax.dynamic_update_slice(order, i[None], [j])

    return control.fori_loop(jnp.int32(0), jnp.int32(len(places)), swap, places)


def _at_once(partners: Array, places: Array) -> Array:
    """Swap `i` leaves `i` at its partner, and brings back whatever was there."""
    order = jnp.argsort(partners, stable=True).astype(jnp.int32)
    repeats = (partners[order] == jnp.roll(partners[order], 1)) & (places > 0)
    # That is the last earlier swap with the same partner; or else what the partner's own
    # swap brought.
    earlier = places.at[order].set(jnp.where(repeats, jnp.roll(order, 1), -1))
    brought = jnp.where(partners == places, places, earlier)
    source = jnp.where(brought >= 0, places, partners)
    for _ in range(len(places).bit_length()):
        source = source[source]
    last = jnp.full_like(places, -1).at[partners].max(places)
    return jnp.where(last >= 0, last, brought[source])
