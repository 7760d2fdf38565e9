"""One regression with its summary, then 100,000 regressions in one call.

The data are the speeds (mph) and stopping distances (ft) of 50 cars, from M. Ezekiel,
Methods of Correlation Analysis (1930), as R's `cars` has them.
"""

import time
from pathlib import Path

import numpy as np

import jaxlm

speed, distance = np.loadtxt(
    Path(__file__).parent / "data" / "cars.csv", delimiter=",", skiprows=1, unpack=True
)
X = jaxlm.add_intercept(speed)
names = ["(Intercept)", "speed"]
print(jaxlm.fit(X, distance).summary(names))

# Would a study of only 10 cars have found the effect? Draw 100,000 such studies.
rows = np.random.default_rng(0).integers(len(speed), size=(100_000, 10))
designs, responses = X[rows], distance[rows]
fits = jaxlm.fit(designs, responses)
print(f"\n{fits.summary(names)}")

start = time.perf_counter()
pvalue = jaxlm.fit(designs, responses).pvalue
elapsed = time.perf_counter() - start
print(
    f"\n{np.mean(pvalue[:, 1] < 0.05):.0%} of the small studies find the effect of speed."
)
print(f"The 100,000 fits and their p-values take {1e3 * elapsed:.0f} ms.")
