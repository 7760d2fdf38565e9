"""A ridge penalty for each of two groups of columns, by gradient descent on `loo_rss`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlm

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
deviations = np.array([1, 0.1])
X = rng.normal(size=(600, 200))
y = X @ rng.normal(0, deviations.repeat(100)) + rng.normal(size=600)


@jax.jit
@jax.grad
def slope(log_penalties: jax.Array) -> jax.Array:
    return jnp.log(jaxlm.ridge(X, y, jnp.exp(log_penalties).repeat(100)).loo_rss)


optimiser, log_penalties = optax.adam(0.2), jnp.zeros(2)
state = optimiser.init(log_penalties)
for _ in range(80):
    change, state = optimiser.update(slope(log_penalties), state)
    log_penalties += jnp.asarray(change)

# Bayes's rule gives the ideal: the variance of the noise over that of the coefficients.
for found, ideal in zip(jnp.exp(log_penalties), deviations**-2, strict=True):
    print(f"Penalty {found:.1f}, where theory says {ideal:.0f}")
