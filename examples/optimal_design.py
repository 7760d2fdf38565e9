"""A D-optimal design, found by gradient ascent through the Fisher information.

For a quadratic on [-1, 1], the best design puts equal mass at -1, 0 and 1.
"""

import jax
import jax.numpy as jnp
import optax

import jaxlm

jax.config.update("jax_enable_x64", True)

grid = jnp.linspace(-1, 1, 21)
X = jnp.vander(grid, 3)
optimizer = optax.adam(0.2)


def loss(logits: jax.Array) -> jax.Array:
    information = jaxlm.fisher_information(
        jnp.zeros(3), 1, X, weights=jax.nn.softmax(logits)
    )
    return -jnp.linalg.slogdet(information[:3, :3])[1]


@jax.jit
def step(logits: jax.Array, state: optax.OptState) -> tuple[jax.Array, optax.OptState]:
    updates, state = optimizer.update(jax.grad(loss)(logits), state)
    return logits + jnp.asarray(updates), state


logits = jnp.zeros_like(grid)
state = optimizer.init(logits)
for _ in range(500):
    logits, state = step(logits, state)

for x, mass in zip(grid, jax.nn.softmax(logits), strict=True):
    if mass > 0.01:
        print(f"x = {x:z.1f}: mass {mass:.2f}")
