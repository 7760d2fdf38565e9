"""A regression whose spread grows with speed, on the cars of `quickstart.py`."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import jaxlm

speed, distance = np.loadtxt(
    Path(__file__).parent / "data" / "cars.csv", delimiter=",", skiprows=1, unpack=True
)
X = jaxlm.add_intercept(speed)


def loglik(params: dict[str, jax.Array], X: jax.Array, y: jax.Array) -> jax.Array:
    return norm.logpdf(y, X @ params["mean"], jnp.exp(X @ params["log_sigma"])).sum()


plain = jaxlm.fit(X, distance)
init = {"mean": plain.coef, "log_sigma": np.array([np.log(plain.sigma), 0])}
result = jaxlm.maximize_likelihood(loglik, init, X, distance)

for name, values in result.params.items():
    print(f"Slope of {name}: {values[1]:.4f} +- {result.stderr[name][1]:.4f}")
print(
    f"Log-likelihood: {result.loglik:.2f}, against {plain.loglik:.2f} for equal variances"
)
