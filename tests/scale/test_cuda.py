"""Every traceable function lowers for CUDA to a program that stays on the device."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlm

EAGER = {"Fit", "anova", "fit_chunks", "fit_groups", "lm", "scan_hits"}
# cuSOLVER and cuBLAS batch these factorisations; QR, because its matrices are short.
BATCHED = ("potrf", "trsm", "geqrf")
COEF, ROW, KEY = np.ones(4, np.float32), np.eye(4, dtype=np.float32)[1], jax.random.key(0)


def methods(X, Y):
    fit = jaxlm.fit(X, Y)
    public = (name for name in dir(fit) if name[0] != "_")
    return (
        [value for name in public if not callable(value := getattr(fit, name))],
        (fit.t_test(ROW), fit.z_test(sigma=1), fit.f_test(), fit.lr_test(ROW)),
        (fit.conf_int(), fit.sigma_conf_int(), fit.conf_region(np.eye(4)[:2]).boundary()),
        (fit.predict_interval(X), fit.residuals(X, Y), fit.constrain(ROW).pvalue),
    )


def mean(coef, X):
    return jnp.exp((X * coef).sum(-1))


CALLS = {
    "fit": methods,
    "fit, robust": lambda X, Y: [
        jaxlm.fit(X, Y[..., 0], weights=Y[..., 1], missing="drop", **options).f_test()
        for options in ({"cov": "HC3"}, {"clusters": np.arange(200) % 9})
    ],
    "fit, gradient": jax.grad(lambda X, Y: jaxlm.fit(X, Y[..., 0]).pvalue.sum(), (0, 1)),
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
    "moderate": lambda X, Y: jaxlm.moderate(jaxlm.fit(X, Y)).pvalue,
}


def test_no_function_is_left_out():
    assert {name.split(",")[0] for name in CALLS} == set(jaxlm.__all__) - EAGER


@pytest.mark.parametrize("name", CALLS)
def test_no_callback_tf32_or_loop_over_the_batch(name):
    shapes = (jax.ShapeDtypeStruct((1000, 200, k), np.float32) for k in (4, 40))

    text = jax.export.export(jax.jit(CALLS[name]), platforms=["cuda"])(
        *shapes
    ).mlir_module()

    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert [line for line in products if "HIGHEST" not in line] == []
    calls = set(re.findall(r"custom_call @(\w+)", text))
    assert {
        c for c in calls if not any(word in c for word in (*BATCHED, "threefry"))
    } == set()
