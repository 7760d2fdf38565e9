"""A pairs bootstrap with `vmap`, on the stopping distances of `quickstart.py`."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.stats

import jaxlm

jax.config.update("jax_enable_x64", True)

cars = np.loadtxt(Path(__file__).parent / "data" / "cars.csv", delimiter=",", skiprows=1)
X, y = jaxlm.add_intercept(jnp.asarray(cars[:, 0])), jnp.asarray(cars[:, 1])


def resampled_slope(key: jax.Array) -> jax.Array:
    rows = jax.random.randint(key, y.shape, 0, len(y))
    return jaxlm.fit(X[rows], y[rows]).coef[1]


slopes = jax.jit(jax.vmap(resampled_slope))(jax.random.split(jax.random.key(0), 50_000))
robust = jaxlm.fit(X, y, cov="HC3")
print(
    f"Standard error of the slope: bootstrap {slopes.std():.2f}, HC3 {robust.stderr[1]:.2f}"
)

figure, axes = plt.subplots(layout="constrained")
axes.hist(np.asarray(slopes), bins=100, density=True, alpha=0.5, label="pairs bootstrap")
grid = np.linspace(2, 6, 200)
axes.plot(
    grid, scipy.stats.t.pdf(grid, 48, robust.coef[1], robust.stderr[1]), label="t, HC3"
)
axes.set(
    xlabel="feet per mile an hour", ylabel="density", title="Slope of stopping distance"
)
axes.legend()
figure.savefig("bootstrap.png")
