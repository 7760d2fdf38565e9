"""Every traceable function is at home in a strict JAX program, and on a GPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlm

EAGER = {"anova", "fit_chunks", "fit_groups", "lm", "manova", "nls", "scan_hits", "step"}
# cuSOLVER and cuBLAS batch these factorisations; some only for the small matrices here.
BATCHED = ("potrf", "trsm", "geqrf", "syevd", "gesvd", "getrf", "lu_pivots")
COEF, ROW, KEY = np.ones(4, np.float32), np.eye(4, dtype=np.float32)[1], jax.random.key(0)

ROWS = np.arange(200)


def methods(X, Y):
    fit = jaxlm.fit(X, Y)
    public = (name for name in dir(fit) if not name.startswith(("_", "prior")))
    return (
        [value for name in public if not callable(value := getattr(fit, name))],
        (fit.t_test(ROW), fit.z_test(sigma=1), fit.f_test(), fit.lr_test(ROW)),
        (fit.conf_int(), fit.sigma_conf_int(), fit.conf_region(np.eye(4)[:2]).boundary()),
        (fit.predict_interval(X), fit.residuals(X, Y), fit.constrain(ROW).pvalue),
    )


def mean(coef, X):
    return jnp.exp((X * coef[None]).sum(-1))


CALLS = {
    "fit": methods,
    "fit, robust": lambda X, Y: [
        jaxlm.fit(X, Y[..., 0], weights=Y[..., 1], missing="drop", **options).f_test()
        for options in ({"cov": "HC3"}, {"clusters": np.arange(200) % 9})
    ],
    "fit, gradient": jax.grad(lambda X, Y: jaxlm.fit(X, Y[..., 0]).pvalue.sum(), (0, 1)),
    "fit, dependent": lambda X, Y: [
        jaxlm.fit(X, Y[..., 0], **options).pvalue
        for options in (
            {"cov": "HAC"},
            {"absorb": (ROWS % 9, ROWS // 20), "clusters": (ROWS % 9, ROWS % 7)},
            {"correlation": jaxlm.AR1(0.5)},
        )
    ],
    "fit_rolling": lambda X, Y: jaxlm.fit_rolling(X, Y[..., 0], 30).coef,
    "compress": lambda X, Y: (
        (jaxlm.compress(X, Y).discount(0.5) + jaxlm.compress(X, Y)).fit().pvalue
    ),
    "ridge": lambda X, Y: [
        jaxlm.ridge(A, Y[:, : A.shape[1], 0], 1.0) for A in (X, X[:, :3])
    ],
    "add_intercept": lambda X, Y: jaxlm.add_intercept(X),
    "influence": jaxlm.influence,
    "vif": lambda X, Y: jaxlm.vif(X),
    "power": lambda X, Y: jaxlm.power(COEF, 1.0, X, ROW),
    "simulate": lambda X, Y: jaxlm.simulate(KEY, COEF, 1.0, X, draws=5),
    "log_likelihood": lambda X, Y: jaxlm.log_likelihood(COEF, 1.0, X, Y[..., 0]),
    "score": lambda X, Y: jaxlm.score(COEF, 1.0, X, Y[..., 0]),
    "fisher_information": lambda X, Y: jaxlm.fisher_information(COEF, 1.0, X, Y[..., 0]),
    "cramer_rao_bound": lambda X, Y: jaxlm.cramer_rao_bound(COEF, 1.0, X),
    "fit_nonlinear": lambda X, Y: jaxlm.fit_nonlinear(mean, COEF, X, Y[..., 0]).pvalue,
    "maximize_likelihood": jax.vmap(
        lambda X, Y: jaxlm.maximize_likelihood(lambda b, X: -mean(b, X).sum(), COEF, X)
    ),
    "scan": lambda X, Y: jaxlm.scan(X, Y, Y * Y).pvalue,
    "permutation_test": lambda X, Y: jaxlm.permutation_test(KEY, X, Y, ROW),
    "adjust_pvalues": lambda X, Y: jaxlm.adjust_pvalues(Y, "by", axis=-1),
    "moderate": lambda X, Y: jaxlm.moderate(jaxlm.fit(X, Y), trend=Y.mean(-2)).pvalue,
}


def test_no_function_is_left_out():
    assert {name.split(",")[0] for name in CALLS} == set(
        filter(str.islower, jaxlm.__all__)
    ) - EAGER


@pytest.mark.parametrize("name", CALLS)
def test_no_callback_tf32_or_loop_over_the_batch(name):
    shapes = (jax.ShapeDtypeStruct((1000, 200, k), np.float32) for k in (4, 40))

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        text = jax.export.export(jax.jit(CALLS[name]), platforms=["cuda"])(
            *shapes
        ).mlir_module()

    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert [line for line in products if "HIGHEST" not in line] == []
    calls = set(re.findall(r"custom_call @(\w+)", text))
    if name == "ridge":
        # An ill-conditioned wide design needs Householder's Q, which cuSOLVER may loop for.
        calls.discard("cusolver_orgqr_ffi")
    assert {
        c for c in calls if not any(word in c for word in (*BATCHED, "threefry"))
    } == set()


def test_bare_calls_make_no_implicit_transfer_and_stay_on_their_device():
    device, rng = jax.devices("cpu")[1], np.random.default_rng(0)
    X, Y, c = jax.device_put(
        [rng.random(s, np.float32) for s in ((30, 4), (30, 5), 4)], device
    )
    y, weights, labels, key = jax.device_put(
        (Y[:, 0], Y[:, 1], np.arange(30) % 5, KEY), device
    )

    with jax.transfer_guard("disallow"):
        fit = jaxlm.fit(X, y, weights=weights)
        results = [
            (
                fit.conf_int(),
                fit.t_test(c),
                fit.f_test(c),
                fit.predict(X),
                jaxlm.add_intercept(X),
            ),
            (
                jaxlm.fit(X, Y, missing="drop", clusters=labels).pvalue,
                jaxlm.influence(X, y),
            ),
            (
                jaxlm.fit(X, y, absorb=labels).coef,
                jaxlm.fit_rolling(X, y, 9).coef,
                jaxlm.vif(X),
            ),
            (
                jaxlm.ridge(X, y, c),
                jaxlm.compress(X, y).fit().coef,
                jaxlm.scan(X, y, Y).pvalue,
            ),
            (
                jaxlm.moderate(jaxlm.fit(X, Y)).sigma,
                jaxlm.adjust_pvalues(y),
                jaxlm.power(c, 1, X, c),
            ),
            (jaxlm.score(c, 1, X, y), jaxlm.permutation_test(key, X, y, c, draws=9)),
            jaxlm.simulate(key, c, 1, X, draws=2),
        ]

    assert [a.devices() for a in jax.tree.leaves(results)] == [{device}] * len(
        jax.tree.leaves(results)
    )


@pytest.mark.parametrize("shape", ["3, n", "b, 20"])
def test_fit_exports_for_any_number_of_rows_or_datasets(shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3, 20, 3)).astype("f4"), rng.normal(size=(3, 20)).astype("f4")
    X[1, :, 2] = X[1, :, 0]
    rows = jax.export.symbolic_shape(shape)

    def table(X, y):
        fit = jaxlm.fit(X, y)
        return fit.coef, fit.pvalue

    shapes = (jax.ShapeDtypeStruct(s, np.float32) for s in ((*rows, 3), rows))
    exported = jax.export.export(jax.jit(table))(*shapes)

    np.testing.assert_allclose(exported.call(X, y), table(X, y), 1e-3)


def test_fits_of_many_responses_are_pytrees_like_any_other():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3, 20, 2)).astype("f4")
    Y = rng.normal(size=(3, 20, 5)).astype("f4")
    whole = jaxlm.fit(X, Y)

    stacked = jax.tree.map(lambda *a: jnp.stack(a), *map(jaxlm.fit, X, Y))
    _, scanned = jax.lax.scan(lambda _, data: (None, jaxlm.fit(*data)), None, (X, Y))

    for fit in (stacked, scanned):
        np.testing.assert_allclose(fit[1, 3].stderr, whole.stderr[1, 3], 1e-5)
        np.testing.assert_allclose(
            jax.vmap(jaxlm.Fit.predict)(fit, X), whole.predict(X), 1e-4, 1e-6
        )
