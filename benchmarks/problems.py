"""The datasets that every contender is given."""

import numpy as np

Shape = tuple[int, int, int]
Problem = tuple[np.ndarray, np.ndarray]

HEADLINE: list[Shape] = [
    (100_000, 32, 4),
    (20_000, 100, 8),
    (4_000, 250, 16),
    (500, 1_000, 32),
    (1, 2_000_000, 16),
    (1, 100_000, 200),
]
ODD: list[Shape] = [(61_003, 47, 5), (9_001, 149, 11), (1_009, 613, 23), (7, 40_009, 53)]


def label(shape: tuple[int, ...]) -> str:
    return ", ".join(map(str, shape))


def normal(shape: Shape) -> Problem:
    """An intercept and independent standard normal columns."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    X[..., 0] = 1
    return X, X @ rng.standard_normal(shape[-1]) + rng.standard_normal(shape[:-1])


def ordinary(shape: Shape) -> Problem:
    """Columns correlated at 0.5, with means of up to 100 deviations, in mixed units."""
    rng = np.random.default_rng(1)
    X, y = normal(shape)
    X += rng.standard_normal((*shape[:-1], 1)) + rng.uniform(0, 140, shape[-1])
    X *= 10 ** rng.uniform(-3, 3, shape[-1])
    X[..., 0] = 1
    return X, y + 50


def deficient(shape: Shape) -> Problem:
    """Like `normal`, but each dataset's last column is the sum of two others."""
    X, y = normal(shape)
    X[..., -1] = X[..., 0] + X[..., -2]
    return X, y


def close(shape: Shape) -> Problem:
    """Like `ordinary`, with a response that the columns explain almost wholly."""
    X, y = ordinary(shape)
    return X, y + X.sum(-1)


def hard(shape: Shape) -> Problem:
    """Like `normal`, but in every dataset two columns agree to 4 digits."""
    X, y = normal(shape)
    X[..., -1] = X[..., -2] + 1e-4 * X[..., -1]
    return X, y
