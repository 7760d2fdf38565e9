"""An eQTL scan: 500 simulated genes against 50,000 variants in an int8 file."""

import matplotlib.pyplot as plt
import numpy as np

import jaxlm

rng = np.random.default_rng(0)
people, variants, genes = 400, 50_000, 500
frequencies = rng.uniform(0.1, 0.5, variants)
np.save("genotypes.npy", rng.binomial(2, frequencies, (people, variants)).astype(np.int8))
G = np.load("genotypes.npy", mmap_mode="r")

X = jaxlm.add_intercept(rng.normal(size=(people, 5)))  # Such as age and ancestry.
Y = np.asarray(X) @ rng.normal(size=(6, genes)) + rng.normal(size=(people, genes))
planted = [(gene, int(rng.integers(variants))) for gene in (0, 0, 0, 1, 2, 3, 4, 5)]
for gene, variant in planted:
    Y[:, gene] += 0.9 * G[:, variant]

# Of 25 million pairs, only the small p-values are kept. `n` counts the rest as tests.
hits = jaxlm.scan_hits(X, Y, G, max_pvalue=1e-5)
kept = jaxlm.adjust_pvalues(hits.pvalue, n=genes * variants) <= 0.05
pairs = set(zip(hits.response[kept].tolist(), hits.candidate[kept].tolist(), strict=True))
print(f"{len(pairs)} discoveries; found {len(pairs & set(planted))} of the 8 planted")

# For one gene, every p-value fits in memory.
height = -jaxlm.scan(X, Y[:, 0], G).log_pvalue / np.log(10)
figure, (manhattan, quantiles) = plt.subplots(
    1, 2, figsize=(11, 4), width_ratios=(5, 2), layout="constrained"
)
for chromosome, at in enumerate(np.array_split(np.arange(variants), 10)):
    manhattan.scatter(at, height[at], 6, f"C{7 * (chromosome % 2)}", linewidths=0)
manhattan.axhline(-np.log10(0.05 / variants), color="C3", linestyle="--", linewidth=1)
manhattan.set(xlabel="variant", ylabel="-log10 p", title="The first gene")
expected = -np.log10((np.arange(variants, 0, -1) - 0.5) / variants)
quantiles.scatter(expected, np.sort(height), 8, linewidths=0)
quantiles.axline((0, 0), slope=1, color="0.6", linewidth=1)
quantiles.set(xlabel="expected -log10 p", ylabel="observed", title="Q-Q")
figure.savefig("eqtl.png")
