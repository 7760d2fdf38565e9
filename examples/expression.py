"""Differential expression: 10,000 simulated genes in 8 samples, with missing values."""

import matplotlib.pyplot as plt
import numpy as np

import jaxlm

rng = np.random.default_rng(0)
treated, batch = np.repeat([0, 1], 4), np.tile([0, 1], 4)
X = jaxlm.add_intercept(np.c_[treated, batch])

# Log expression. Each gene has its own level and variance, and 400 respond to treatment.
genes = 10_000
change = np.zeros(genes)
change[:400] = rng.choice([-1, 1], 400) * rng.uniform(0.5, 3, 400)
noise = rng.normal(size=(8, genes)) * 0.3 * np.sqrt(5 / rng.chisquare(5, genes))
Y = rng.normal(8, 2, genes) + np.outer(treated, change) + 0.4 * batch[:, None] + noise
Y[rng.random(Y.shape) < 0.05] = np.nan

plain = jaxlm.fit(X, Y, missing="drop")
test = jaxlm.moderate(plain).t_test([0, 1, 0])
found = jaxlm.adjust_pvalues(test.pvalue) <= 0.05
for name, hits in (
    ("ordinary t: ", jaxlm.adjust_pvalues(plain.t_test([0, 1, 0]).pvalue) <= 0.05),
    ("moderated t:", found),
):
    false = hits[400:].sum() / hits.sum()
    print(f"{name} {hits[:400].sum()} of the 400 changed genes, with {false:.1%} false")

figure, axes = plt.subplots(layout="constrained")
height = -test.log_pvalue / np.log(10)
for rows, colour, label in ((~found, "0.6", "other genes"), (found, "C3", "FDR 5%")):
    axes.scatter(test.estimate[rows], height[rows], 5, colour, linewidths=0, label=label)
axes.set(xlabel="log fold change", ylabel="-log10 p", title="Treated against control")
axes.legend()
figure.savefig("expression.png")
