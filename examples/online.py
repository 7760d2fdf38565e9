"""Tracking a drifting coefficient one row at a time, and learning how fast to forget."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxlm

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
X = jaxlm.add_intercept(rng.normal(size=600))
y = np.cumsum(rng.normal(0, 0.1, 600)) * X[:, 1] + rng.normal(size=600)


def forecast_error(log_odds: jax.Array) -> jax.Array:
    """The mean squared error of predicting each row from those before it."""

    def step(past: jaxlm.Compressed, row: Any) -> tuple[jaxlm.Compressed, jax.Array]:
        error = past.fit().residuals(*row)
        return past.discount(jax.nn.sigmoid(log_odds)) + jaxlm.compress(*row), error

    _, errors = jax.lax.scan(
        step, jaxlm.compress(X[:10], y[:10]), (X[10:, None], y[10:, None])
    )
    return jnp.mean(errors**2)


error_and_slope, log_odds = jax.jit(jax.value_and_grad(forecast_error)), jnp.array(4.0)
for _ in range(8):
    log_odds -= 4 * error_and_slope(log_odds)[1]

print(f"Remembering every row: error {error_and_slope(jnp.array(30.0))[0]:.2f}")
factor, (error, _) = jax.nn.sigmoid(log_odds), error_and_slope(log_odds)
print(f"Discounting by {factor:.2f}: error {error:.2f}")
