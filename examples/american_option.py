"""An American put by Longstaff and Schwartz's regressions, and its Greeks by `grad`."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlm

jax.config.update("jax_enable_x64", True)
STRIKE, RATE, DATES, PATHS = 40.0, 0.06, 50, 40_000
DISCOUNT = np.exp(-RATE / DATES)
walks = jax.random.normal(jax.random.key(0), (DATES, PATHS // 2)).cumsum(0) / DATES**0.5
walks = jnp.hstack([walks, -walks])


def price(spot: float, volatility: float) -> jax.Array:
    years = jnp.arange(1, DATES + 1)[:, None] / DATES
    prices = spot * jnp.exp((RATE - volatility**2 / 2) * years + volatility * walks)

    def back(value: jax.Array, now: jax.Array) -> tuple[jax.Array, None]:
        payoff, X = STRIKE - now, jnp.vander(now / STRIKE, 4, increasing=True)
        # Only paths that are in the money have a choice to make.
        waiting = jaxlm.fit(X, DISCOUNT * value, weights=payoff > 0).predict(X)
        return jnp.where((payoff > 0) & (payoff > waiting), payoff, DISCOUNT * value), None

    value, _ = jax.lax.scan(
        back, jnp.maximum(STRIKE - prices[-1], 0), prices[:-1], reverse=True
    )
    return DISCOUNT * value.mean()


def binomial_tree(spot: float, volatility: float, steps: int = 40 * DATES) -> float:
    up = np.exp(volatility / steps**0.5)
    chance, value = (np.exp(RATE / steps) - 1 / up) / (up - 1 / up), np.zeros(steps + 2)
    for step in range(steps, -1, -1):
        value = np.exp(-RATE / steps) * (chance * value[1:] + (1 - chance) * value[:-1])
        if step and step % (steps // DATES) == 0:
            value = np.maximum(value, STRIKE - spot * up ** np.arange(-step, step + 1, 2))
    return value[0]


value, (delta, vega) = jax.jit(jax.value_and_grad(price, (0, 1)))(36.0, 0.2)
tree_value = binomial_tree(36, 0.2)
tree_delta = binomial_tree(36.5, 0.2) - binomial_tree(35.5, 0.2)
tree_vega = (binomial_tree(36, 0.21) - binomial_tree(36, 0.19)) / 0.02
print(f"Regressions: price {value:.2f}, delta {delta:.2f}, vega {vega:.1f}")
print(f"Tree: price {tree_value:.2f}, delta {tree_delta:.2f}, vega {tree_vega:.1f}")
