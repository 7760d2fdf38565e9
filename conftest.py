import jax
import pytest

import jaxlm


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace["jaxlm"] = jaxlm


@pytest.fixture
def x64():
    """Tests run with JAX as it comes, unless they ask for this."""
    with jax.enable_x64(True):
        yield
