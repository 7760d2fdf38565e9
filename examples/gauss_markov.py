"""Least squares against another linear unbiased estimator, over 100,000 replications.

The rival joins the means of the lower and the upper half of the data.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxlm

x = np.linspace(0, 1, 20) ** 3
X, slope = jaxlm.add_intercept(x), 2.0
Y = jaxlm.simulate(jax.random.key(0), [1, slope], 1, X, draws=100_000)

estimates = {
    "least squares": jaxlm.fit(X, Y).coef[:, 1],
    "two halves": (Y[10:].mean(0) - Y[:10].mean(0)) / (x[10:].mean() - x[:10].mean()),
}

figure, axes = plt.subplots(layout="constrained")
for name, values in estimates.items():
    print(f"{name}: mean {values.mean():.2f}, standard deviation {values.std():.2f}")
    axes.hist(values, bins=120, range=(-2, 6), density=True, histtype="step", label=name)
axes.axvline(slope, color="grey", linestyle=":")
axes.set(
    xlabel="estimated slope", ylabel="density", title="Both unbiased, one more precise"
)
axes.legend()
figure.savefig("gauss_markov.png")
