import matplotlib
import numpy as np
import pandas as pd
import pytest

matplotlib.use("agg")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(1, 9, 40), np.tile(["b", "a"], 20)
    y = 1 + x + (g == "b") + rng.normal(size=40)
    return pd.DataFrame({"y": y, "x": x, "z": rng.integers(1, 9, 40), "g": g})


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
