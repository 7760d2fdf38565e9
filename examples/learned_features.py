"""Learning features through a least-squares layer that many tasks share.

Each of 200 tasks mixes the same two waves in its own way. The layer solves for each task's
mixture, so gradient descent has only the two frequencies to find.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlm

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
x = rng.uniform(0, 3, (200, 30, 1))
y = (np.sin(x * [2, 5]) * rng.normal(size=(200, 1, 2))).sum(-1) + rng.normal(
    0, 0.1, (200, 30)
)
optimizer = optax.adam(0.05)


def held_out_error(frequencies: jax.Array) -> jax.Array:
    features = jaxlm.add_intercept(jnp.sin(x * frequencies))
    fits = jaxlm.fit(features[:, :20], y[:, :20])
    return jnp.mean(fits.residuals(features[:, 20:], y[:, 20:]) ** 2)


@jax.jit
def step(frequencies: jax.Array, state: optax.OptState) -> tuple[jax.Array, optax.OptState]:
    updates, state = optimizer.update(jax.grad(held_out_error)(frequencies), state)
    return frequencies + jnp.asarray(updates), state


frequencies = jnp.array([1.4, 4.3])
state = optimizer.init(frequencies)
for _ in range(200):
    frequencies, state = step(frequencies, state)
print(f"Learned frequencies: {frequencies[0]:.1f} and {frequencies[1]:.1f}")
