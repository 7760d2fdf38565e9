"""A pickled fit loads with all its digits, from every release and under any setting."""

import copy
import json
import pickle
import pickletools
from pathlib import Path

import jax
import numpy as np
import pytest
from references import as_fit, problem, shared

import jaxlm
from jaxlm import stored

STORED = Path(__file__).parents[1] / "data/stored"


@pytest.fixture(params=[False, True], ids=["x64 off", "x64 on"])
def either_setting(request):
    with jax.enable_x64(request.param):
        yield
        assert jax.enable_x64.value == request.param


def assert_answers(fit, answers):
    fit = as_fit(fit)
    rtol = 1e-5 if fit.coef.dtype == np.float32 else 1e-12
    for field, expected in answers.items():
        np.testing.assert_allclose(getattr(fit, field), expected, rtol, err_msg=field)


@pytest.mark.parametrize("name", ["unnumbered", "format_1"])
def test_every_format_answers_as_it_did(either_setting, name):
    fits = pickle.loads((STORED / f"{name}.pickle").read_bytes())

    for case, answers in json.loads((STORED / f"{name}.json").read_text()).items():
        assert_answers(fits[case], answers)
        assert_answers(pickle.loads(pickle.dumps(fits[case])), answers)
    assert fits["timestamps"].coef.dtype == np.float64
    assert "one" in fits["named"].summary()
    np.testing.assert_allclose(fits["nonlinear"].predict([0.0]), fits["nonlinear"].coef[2:])


def test_samples_from_0_2_1(either_setting):
    folder = shared("stored_0.2.1")
    for name, answers in json.loads((folder / "answers.json").read_text()).items():
        fit = pickle.loads((folder / f"{name}.pickle").read_bytes())
        t = answers.pop("t_of_0_1_1")
        assert_answers(fit, answers)
        np.testing.assert_allclose(fit.t_test([0, 1, 1]).statistic, t, 1e-5)


def test_a_broken_old_pickle_leaves_jax_as_it_was():
    with pytest.raises(pickle.UnpicklingError):
        pickle.loads((STORED / "unnumbered.pickle").read_bytes()[:700])

    assert not jax.enable_x64.value


def test_a_pickle_names_nothing_private(x64):
    data = pickle.dumps(jaxlm.fit(*problem(), cov="HC3"))

    texts = [a for _, a, _ in pickletools.genops(data) if isinstance(a, str)]
    assert [text for text in texts if text.startswith("jax")] == ["jaxlm.stored"]


def test_a_later_format_says_so(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(stored, "FORMAT", 99)
        data = pickle.dumps(jaxlm.fit(*problem()))

    with pytest.raises(ValueError, match=r"format 99.*Upgrade jaxlm"):
        pickle.loads(data)


def test_a_traced_fit_can_be_copied():
    X, y = (a.astype("f4") for a in problem())

    coef = jax.jit(lambda y: copy.deepcopy(jaxlm.fit(X, y)).coef)(y)

    np.testing.assert_allclose(coef, np.linalg.lstsq(X, y)[0], 1e-4)
