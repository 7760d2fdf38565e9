import gc

import jax
import numpy as np
import pytest

import jaxlm

# For the tests of sharding. The others use the first device, or a GPU if there is one.
jax.config.update("jax_num_cpu_devices", 4)

# Tracing makes many small objects, and each full collection walks all compiled programs.
gc.set_threshold(100_000)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace["jaxlm"] = jaxlm


@pytest.fixture
def x64():
    """Tests run with JAX as it comes, unless they ask for this."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """The names of the programs that XLA compiles during the test."""
    names = []

    def listen(event, seconds, fun_name=None, **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def _fit_in_plain_jax(X, y, *, weights=None, **options):
    # A program for export holds no callback, so it is the one that a GPU runs.
    def fit(X, y, weights):
        return jax.tree.leaves(jaxlm.fit(X, y, weights=weights, **options))

    structure = jax.tree.structure(jaxlm.fit(X, y, weights=weights, **options))
    with jax.enable_x64(True):
        fields = jax.export.export(jax.jit(fit))(X, y, weights).call(X, y, weights)
        return structure.unflatten(map(np.asarray, fields))


@pytest.fixture(params=["host", "plain JAX"])
def fit_by(request):
    """`jaxlm.fit` of NumPy arrays, by each back end."""
    return jaxlm.fit if request.param == "host" else _fit_in_plain_jax
