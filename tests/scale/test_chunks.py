import json
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from references import assert_matches, digits, problem, shared, textbook

import jaxlm
from jaxlm._runtime import pipeline


def cut(*arrays, at):
    return list(zip(*(np.split(a, at) for a in arrays), strict=True))


def test_chunks_of_any_size_give_the_fit_of_all_the_rows():
    X, y = problem(n=150_000)
    X[:500, 2] = X[:500, 1]
    weights = np.random.default_rng(0).uniform(0, 2, len(y))
    weights[:2], weights[7], X[7] = 1, 0, np.nan
    chunks = cut(X, y, weights, at=[0, 2, 2, 500, 140_000])
    chunks[1] = chunks[1][:2]

    assert_matches(jaxlm.fit_chunks(iter(chunks)), textbook(X, y, weights))


@pytest.mark.parametrize("kind", ["dependent", "exact", "close", "huge", "drifting"])
def test_hard_streams(kind):
    X, y = problem(n=200_000)
    expected = textbook(X, y)
    if kind == "dependent":
        X[:, 1], X[:, 2] = X[:, 1] > 0, X[:, 1] <= 0
    elif kind == "drifting":
        X[:, 1] = np.arange(len(y))
        expected = textbook(X, y)
        X[:, 1] += 1.7e12
    elif kind == "huge":
        X, y = X * [1, 1e170, 1e-170], y * 1e100
    else:
        y = X @ [1, 2, 3] + (kind == "close") * 1e-6 * y

    fit = jaxlm.fit_chunks(cut(X, y, at=7 * np.arange(1, 20) ** 3))

    assert fit.aliased.tolist() == [False, False, kind == "dependent"]
    if kind == "exact":
        assert fit.sigma == 0
    elif kind == "close":
        assert fit.sigma == pytest.approx(1e-6 * expected.sigma, rel=1e-9)
    elif kind != "dependent":
        np.testing.assert_allclose(fit.tvalue[1:], expected.tvalue[1:], rtol=1e-10)


@pytest.mark.parametrize(("name", "least"), [("Longley", 13), ("Filip", 7)])
def test_nist(name, least):
    case = json.loads(shared("nist_linear.json").read_text())[name]
    X, y = np.array(case["x"], float), np.array(case["y"], float)
    if case["degree"]:
        X = np.vander(X[:, 0], case["degree"] + 1, increasing=True)[:, 1:]

    fit = jaxlm.fit_chunks(cut(jaxlm.add_intercept(X), y, at=[1, 4, 9]))

    for field in ("coef", "stderr"):
        assert digits(getattr(fit, field), np.array(case[field], float)) >= least


@pytest.mark.parametrize(("q", "each"), [(2, False), (70, False), (2, True)])
def test_several_responses(q, each):
    X, Y = problem(n=100, q=q)
    W = np.random.default_rng(0).integers(0, 4, Y.shape)

    fit = jaxlm.fit_chunks(cut(X, Y, W if each else W[:, -1], at=[30]))

    assert_matches(fit, textbook(X, Y[:, -1], W[:, -1] * 1.0), -1)


def test_float32_in_float32_out():
    X, y = (a.astype(np.float32) for a in problem(n=100))

    fit = jaxlm.fit_chunks(cut(X, y, at=[30]))

    assert fit.coef.dtype == np.float32
    np.testing.assert_allclose(
        fit.tvalue, textbook(X.astype(float), y.astype(float)).tvalue, 1e-5
    )


def test_memory_is_constant_and_the_stream_may_reuse_its_arrays():
    X, y = problem(n=50_000)

    def stream(count):
        response = np.empty_like(y)
        for i in range(count):
            yield X, np.add(y, i, out=response)

    jaxlm.fit_chunks(stream(3))
    tracemalloc.start()
    fit = jaxlm.fit_chunks(stream(300))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    np.testing.assert_allclose(fit.coef, textbook(X, y + 149.5).coef, rtol=1e-10)
    assert peak < 40 * X.nbytes * 2


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (lambda X, y: (X[:, :2], y), r"chunk 2 .* shapes \(30, 2\)"),
        (
            lambda X, y: (X, np.where(np.arange(30) == 4, np.inf, y)),
            "chunk 2 .*`y` .* row 4",
        ),
        (lambda X, y: (X * np.nan, y, np.arange(30)), "chunk 2 .*`X` .* row 1"),
        (lambda X, y: (X, y, y * np.nan), "chunk 2 .*`weights` .* row 0"),
        (lambda X, y: (X, y, -y), "chunk 2 .*negative"),
        (lambda X, y: X, "chunk 2 .*tuple"),
    ],
)
def test_a_bad_chunk_is_named(chunk, message):
    good = problem()
    with pytest.raises((ValueError, TypeError), match=message):
        jaxlm.fit_chunks([good, good, chunk(*good), good])


def test_frames_must_keep_the_order_of_their_columns():
    X, y = problem()
    frame = pd.DataFrame(X, columns=list("iab"))
    with pytest.raises(ValueError, match=r"chunk 1 .*same order"):
        jaxlm.fit_chunks([(frame, y), (frame[list("iba")], y)])


def test_a_spent_stream_is_refused():
    with pytest.raises(ValueError, match="only once"):
        jaxlm.fit_chunks(iter([]))


def test_an_interrupt_stops_the_stream_and_its_threads():
    def stream():
        yield from [problem(n=70_000)] * 5
        raise KeyboardInterrupt

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        jaxlm.fit_chunks(stream())

    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_call_shows_progress_only_on_a_terminal(monkeypatch, capsys, terminal):
    monkeypatch.setattr(pipeline, "_QUIET_SECONDS", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)

    assert jaxlm.fit_chunks([problem()] * 3).nobs == 90

    assert ("chunks:" in capsys.readouterr().err) == terminal
