"""What collinear predictors do to the confidence ellipse of their coefficients."""

import matplotlib.pyplot as plt
import numpy as np

import jaxlm

rng = np.random.default_rng(0)
first, other, noise = rng.normal(size=(3, 50))
correlations = np.array([0, 0.8, 0.97])[:, None]
second = correlations * first + np.sqrt(1 - correlations**2) * other
X = jaxlm.add_intercept(np.stack(np.broadcast_arrays(first, second), -1))

fits = jaxlm.fit(X, (first + second) / 2 + noise)
regions = fits.conf_region([[0, 1, 0], [0, 0, 1]])

figure, axes = plt.subplots(layout="constrained")
for r, rim, vif in zip(correlations[:, 0], regions.boundary(), jaxlm.vif(X), strict=True):
    axes.plot(*rim.T, label=f"correlation {r:g}, VIF {vif[1]:.1f}")
axes.plot(0.5, 0.5, "k+", label="true coefficients")
axes.set(xlabel="first coefficient", ylabel="second coefficient", aspect="equal")
axes.set_title("95% confidence regions")
axes.legend()
figure.savefig("collinearity.png")

print("Each coefficient is poorly known, but their sum is not:")
print(fits.t_test([[0, 1, 0], [0, 1, 1]]))
