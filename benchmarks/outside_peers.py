"""Run by `outside` with another Python. Each function prepares a call to be timed."""

import importlib
import importlib.metadata
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def numba(X: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    """Parallel normal equations: not stable, but what people write for speed."""
    library = importlib.import_module("numba")
    prange = library.prange

    @library.njit(parallel=True, fastmath=True)
    def solve(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, n, p = X.shape
        coef, stderr = np.empty((count, p), X.dtype), np.empty((count, p), X.dtype)
        for k in prange(count):
            # Sweeping the cross-products of `[X, y]` leaves all the results in place.
            A = np.zeros((p + 1, p + 1), X.dtype)
            if n * p * p > 20_000:
                A[:p, :p], A[p, :p], A[p, p] = X[k].T @ X[k], y[k] @ X[k], y[k] @ y[k]
            else:
                for row in range(n):
                    for i in range(p):
                        for j in range(i + 1):
                            A[i, j] += X[k, row, i] * X[k, row, j]
                        A[p, i] += X[k, row, i] * y[k, row]
                    A[p, p] += y[k, row] ** 2
            for i in range(p + 1):
                for j in range(i):
                    A[j, i] = A[i, j]
            for j in range(p):
                inverse, A[j, j] = 1 / A[j, j], 1
                for c in range(p + 1):
                    A[j, c] *= inverse
                for i in range(p + 1):
                    if i != j:
                        multiple, A[i, j] = A[i, j], 0
                        for c in range(p + 1):
                            A[i, c] -= multiple * A[j, c]
            for j in range(p):
                coef[k, j], stderr[k, j] = A[j, p], np.sqrt(A[j, j] * A[p, p] / (n - p))
        return coef, stderr

    return lambda: solve(X, y)[1]


def pyfixest(formula: str, columns: dict[str, Any], vcov: Any = "iid") -> Callable[[], Any]:
    feols = importlib.import_module("pyfixest").feols
    data = importlib.import_module("pandas").DataFrame(columns)
    return lambda: feols(formula, data, vcov).tidy()["Std. Error"]


def main() -> None:
    if len(sys.argv) == 1:
        names = "numba", "pyfixest"
        print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in names))
        return
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    job, first = globals()[sys.argv[1]](*pickle.load(requests)), True
    while requests.readline():
        answer = job()
        pickle.dump(np.asarray(answer).tolist() if first else None, replies)
        replies.flush()
        first = False


if __name__ == "__main__":
    main()
