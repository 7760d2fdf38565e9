"""10,000 dose-response curves in one call, of which some have no response at all."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlm


def hill(coef: jax.Array, dose: jax.Array) -> jax.Array:
    bottom, top, log_ec50, slope = coef
    return bottom + (top - bottom) * jax.nn.sigmoid(slope * (jnp.log(dose) - log_ec50))


rng = np.random.default_rng(0)
dose = np.geomspace(0.01, 100, 12)
log_ec50, active = rng.normal(0, 0.7, 10_000), np.arange(10_000) >= 50
Y = 100 * active / (1 + np.exp(log_ec50) / dose[:, None]) + rng.normal(0, 3, (12, 10_000))

fits = jaxlm.fit_nonlinear(hill, [0, 100, 0, 1], dose, Y)

print(fits[-1].summary(["bottom", "top", "log EC50", "slope"]))
lower, upper = fits.conf_int()[active, 2].T
covered = (lower < log_ec50[active]) & (log_ec50[active] < upper)
print(f"\n{fits.converged[active].mean():.0%} of the active compounds converged,")
print(f"and {covered.mean():.0%} of their 95% intervals cover the true EC50.")
print(f"{(~fits.converged[~active]).sum()} of the 50 inactive ones are flagged.")
