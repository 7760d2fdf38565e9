"""The power of the z and t tests for two groups of four, exact and simulated."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxlm

X, contrast = jaxlm.add_intercept([0, 1] * 4), [0, 1]
effects = np.linspace(-4, 4, 81)
coef = np.c_[np.zeros(81), effects]

Y = jaxlm.simulate(jax.random.key(0), coef[::5], 1, X, draws=10_000)
fits = jaxlm.fit(np.broadcast_to(X, (len(Y), *X.shape)), Y)
tests = {"z": fits.z_test(contrast, sigma=1), "t": fits.t_test(contrast)}

figure, axes = plt.subplots(layout="constrained")
for name, test in tests.items():
    exact = jaxlm.power(coef, 1, X, contrast, known_sigma=name == "z")
    simulated = (test.pvalue < 0.05).mean(1)
    print(f"{name} test: simulation is within {abs(simulated - exact[::5]).max():.3f}")
    (line,) = axes.plot(effects, exact, label=f"{name} test")
    axes.plot(effects[::5], simulated, "o", color=line.get_color())
axes.set(xlabel="difference of means, in standard deviations", ylabel="power at level 0.05")
axes.set_title("Exact (lines) and simulated (points)")
axes.legend()
figure.savefig("power_curves.png")
