"""Ways to fit a batch. Each takes NumPy data, and returns the call to be timed."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from jax.scipy.linalg import solve_triangular

import jaxlm

Job = Callable[[], Any]
Contender = Callable[[Any, Any], Job]

_LOOP_SAMPLE = 500


def table(X: Array, y: Array, **options: Any) -> tuple[Array, Array]:
    fit = jaxlm.fit(X, y, **options)
    return fit.coef, fit.stderr


def _qr(X: Array, y: Array) -> tuple[Array, Array]:
    n, p = X.shape
    R = jnp.linalg.qr(jnp.column_stack([X, y]), mode="r")
    inverse = solve_triangular(R[:p, :p], jnp.eye(p, dtype=X.dtype))
    sigma = jnp.abs(R[p, p]) / (n - p) ** 0.5
    return (inverse * R[:p, p]).sum(1), sigma * jnp.linalg.norm(inverse, axis=1)


def _normal_equations(X: Array, y: Array) -> tuple[Array, Array]:
    n, p = X.shape
    dot = partial(jnp.matmul, precision="highest")
    lower = jnp.linalg.cholesky(dot(X.T, X))
    inverse = solve_triangular(lower, jnp.eye(p, dtype=X.dtype), lower=True)
    effects = dot(inverse, dot(y, X))
    sigma = jnp.sqrt((dot(y, y) - dot(effects, effects)) / (n - p))
    return dot(effects, inverse), sigma * jnp.linalg.norm(inverse, axis=0)


def _lineax(X: Array, y: Array) -> Array:
    lx = importlib.import_module("lineax")
    return lx.linear_solve(lx.MatrixLinearOperator(X), y, lx.QR(), throw=False).value


def compiled(function: Callable[..., Any], *arguments: Any) -> Job:
    function, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(function(*arguments))


def _jitted(function: Callable[[Array, Array], Any]) -> Contender:
    return partial(compiled, function)


def _on_host(function: Callable[[np.ndarray, np.ndarray], Any]) -> Contender:
    return lambda X, y: partial(function, X, y)


def _numpy_qr(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n, p = X.shape[1:]
    R = np.linalg.qr(np.concatenate([X, y[..., None]], -1), mode="r")
    inverse = np.linalg.inv(R[:, :p, :p])
    sigma = np.abs(R[:, p, p:]) / (n - p) ** 0.5
    return (inverse @ R[:, :p, p:])[..., 0], sigma * np.linalg.norm(inverse, axis=-1)


def _numpy_pvalues(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    coef, stderr = _numpy_qr(X, y)
    return 2 * scipy.special.stdtr(X.shape[1] - X.shape[2], -np.abs(coef / stderr))


def bare_table(X: Any, y: Any) -> tuple[Array, Array]:
    with jax.enable_x64(False):
        return table(X, y)


def _bare_pvalues(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    with jax.enable_x64(False):
        return np.asarray(jaxlm.fit(X, y).pvalue)


def _torch(X: Any, y: Any, *, by_qr: bool = False) -> Job:
    torch = importlib.import_module("torch")
    rows = torch.from_dlpack(jnp.dstack([X, y]))
    A, b = rows[..., :-1].contiguous(), rows[..., -1:].contiguous()
    # Reading one number waits for the device.
    if by_qr:
        return lambda: torch.linalg.qr(rows, mode="r").R[0, 0, 0].item()
    return lambda: torch.linalg.lstsq(A, b, driver="gels").solution[0, 0, 0].item()


def _cupy(X: Any, y: Any) -> Job:
    cupy = importlib.import_module("cupy")
    rows = cupy.from_dlpack(jnp.dstack([X, y]))
    return lambda: cupy.linalg.qr(rows, mode="r")[0, 0, 0].item()


def _statsmodels(X: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    OLS = importlib.import_module("statsmodels.regression.linear_model").OLS
    return [OLS(b, A).fit().bse for A, b in zip(X[:_LOOP_SAMPLE], y, strict=False)]


def check(result: tuple[Any, Any], X: Any, y: Any) -> None:
    """Refuse to time a wrong answer: compare datasets from across the batch with LAPACK."""
    coefs, stderrs = map(np.asarray, result)
    eps, p = np.finfo(X.dtype).eps, X.shape[-1]
    # The benchmark's problems have at most one dependent column in each dataset.
    if not np.isfinite(coefs).all() or (~np.isfinite(stderrs)).sum(-1).max() > 1:
        raise AssertionError("Some coefficients or standard errors are not finite.")
    for i in sorted({0, len(X) // 3, len(X) // 2, len(X) - 1}):
        A, b = (np.asarray(a[i], float) for a in (X, y))
        kept = np.isfinite(stderrs[i])
        coef, stderr = (a[0] for a in _numpy_qr(A[None, :, kept], b[None]))
        # Rounding the terms of the fit moves a coefficient by this many standard errors.
        terms = np.linalg.norm(np.abs(A[:, kept]) @ np.abs(coef))
        rounding = eps * terms / (b - A[:, kept] @ coef).std()
        tolerance = 10 * eps**0.5 + p * rounding
        np.testing.assert_allclose(stderrs[i, kept], stderr, rtol=tolerance)
        np.testing.assert_array_less(np.abs(coefs[i, kept] - coef), 10 * tolerance * stderr)


def share_timed(name: str, datasets: int) -> float:
    """The loop is timed on some of the datasets, and scaled up."""
    return min(_LOOP_SAMPLE / datasets, 1) if name == "statsmodels" else 1


OURS = {"jaxlm": _jitted(table), "vmap(jaxlm)": _jitted(jax.vmap(table))}
_OPTIONAL = {
    "lineax": _jitted(jax.vmap(_lineax)),
    "torch lstsq": _torch,
    "torch qr": partial(_torch, by_qr=True),
    "cupy qr": _cupy,
    "statsmodels": _on_host(_statsmodels),
}
PEERS = {
    "vmap(qr)": _jitted(jax.vmap(_qr)),
    "vmap(lstsq)": _jitted(jax.vmap(lambda X, y: jnp.linalg.lstsq(X, y)[0])),
    "NumPy QR": _on_host(_numpy_qr),
    **{
        name: peer
        for name, peer in _OPTIONAL.items()
        if importlib.util.find_spec(name.split()[0])
    },
}
LIMITS = {
    "normal equations": _jitted(jax.vmap(_normal_equations)),
    "one read": _jitted(lambda X, y: X.sum() + y.sum()),
}
BARE = {"jaxlm": _on_host(_bare_pvalues), "NumPy QR + stdtr": _on_host(_numpy_pvalues)}
DIFFERENTIABLE = {"vmap(qr)": lambda X, y: _qr(X, y)[0]}
if "lineax" in PEERS:
    DIFFERENTIABLE["lineax"] = _lineax
