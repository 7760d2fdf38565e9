import gc

import jax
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
