"""The kernel is machine code, so it is checked on every layout, processor and edge."""

import ctypes
import mmap
import os
import platform
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import jax
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import problem

import jaxlm
from jaxlm._linalg import gram_schmidt, host, householder, products
from jaxlm._linalg.lanes import running, simd
from jaxlm._linalg.triangle import Data
from jaxlm._runtime import threads

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's memory calls")
X86 = {
    "AVX2": simd.Target("x86_64-unknown-linux-gnu", "haswell", "", 32),
    "baseline": simd.Target("x86_64-unknown-linux-gnu", "x86-64", "", 16),
}


@pytest.fixture(autouse=True, scope="module")
def _optimised():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "_WORTH_OPTIMISING", -1)
        yield


def unaligned(a):
    out = np.ndarray(a.shape, a.dtype, np.empty(a.nbytes + 1, np.uint8), 1)
    out[...] = a
    out.flags.writeable = False
    return out


LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    unaligned,
    lambda a: a.mT.copy().mT,
    lambda a: np.repeat(a, 2, -1)[..., ::2],
    lambda a: np.repeat(a, 3, -2)[..., ::3, :],
    lambda a: a[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
]


@st.composite
def problems(draw):
    """Sizes on both sides of each block, panel and strip, with gaps and odd layouts."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    batch, p = draw(st.integers(1, 19)), draw(st.integers(1, 14))
    n = 3 * p + draw(st.sampled_from([6, 60, 90, 110, 235, 2040])) + draw(st.integers(0, 9))
    q = draw(st.sampled_from([1, 1, 2, 5, 33, 70]))
    X, Y = rng.normal(size=(batch, n, p)), rng.normal(size=(batch, n, q))
    if draw(st.booleans()):
        X, Y = X + rng.choice([0, 3], p), Y + 2
        X[..., rng.integers(p)] = 1
    weights = rng.choice([0.5, 1, 3], (batch, n, 1)) if draw(st.booleans()) else None
    drop = draw(st.booleans())
    if drop:
        X[:, rng.integers(n), -1] = Y[:, rng.integers(n)] = np.nan
    if weights is not None:
        weights[:, 1], X[:, 1] = 0, np.inf
    layout = st.sampled_from(LAYOUTS)
    return jax.tree.map(lambda a: draw(layout)(a.astype(dtype)), Data(X, Y, weights)), drop


def table(solution):
    design, response = solution
    return response.coef, design.unit_stderr, np.sqrt(response.rss) * response.scale


def by_mpmath(X, y, weights):
    rows = np.isfinite(X).all(1) & np.isfinite(y) & (weights > 0)
    with mpmath.workdps(50):
        Z = np.frompyfunc(mpmath.mpf, 1, 1)(np.c_[X, y][rows].astype(float))
        gram = mpmath.matrix(((Z.T * weights[rows].astype(float)) @ Z).tolist())
        inverse = gram[: X.shape[1], : X.shape[1]] ** -1
        pull = gram[: X.shape[1], X.shape[1]]
        coef = inverse * pull
        rss = gram[X.shape[1], X.shape[1]] - (pull.T * coef)[0]
        errors = [inverse[j, j] ** 0.5 for j in range(X.shape[1])]
        return np.array(list(coef), float), np.array(errors, float), float(rss**0.5)


def assert_close(actual, expected, dtype):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            a, b, 0, 300 * np.finfo(dtype).eps * (1 + np.abs(b).max())
        )


@seeded
@given(problems())
@np.errstate(all="ignore")
def test_agrees_with_the_other_methods_and_mpmath(case):
    data, drop = case
    (X, Y, weights), dtype = data, data.X.dtype

    ours = table(host.solve(data, drop))

    assert_close(ours, table(gram_schmidt.solve(householder.reduce(data, drop))), dtype)
    first = jax.tree.map(lambda a: a[0], data)
    quick, hard = products.solve(first, drop)(False)
    if not hard:
        assert_close([a[0] for a in ours], table(quick), dtype)
    if X.shape[1] < 110:
        w = np.ones(X.shape[1]) if weights is None else weights[-1, :, 0]
        last = ours[0][-1, -1], ours[1][-1], ours[2][-1, -1]
        assert_close(last, by_mpmath(X[-1], Y[-1, :, -1], w), dtype)


@pytest.mark.parametrize("angle", [1.5, 1.3, 1.1, 0.9])
def test_ill_conditioning_that_no_pivot_shows(angle):
    """Kahan's triangle has large pivots, but would lose its digits in cross-products."""
    rng, p = np.random.default_rng(0), 20
    upper = np.eye(p) - np.cos(angle) * np.triu(np.ones((p, p)), 1)
    noise = rng.normal(size=(60, p + 1))
    Q = np.linalg.qr(noise - noise.mean(0)).Q
    X = Q[:, :p] @ (np.sin(angle) ** np.arange(p)[:, None] * upper)
    y = X.sum(1) + Q[:, p]

    _, errors, _ = table(host.solve(Data(X, y[:, None]), False))

    expected = by_mpmath(X, y, np.ones(60))[1]
    np.testing.assert_allclose(errors, expected, 1e-14 + 1e-15 * np.linalg.cond(X))


@pytest.mark.parametrize("weight", [1e-30, 1, 3.999, 1e30])
def test_the_product_of_a_block_of_weights_stays_in_range(weight):
    X, y = (np.float32(a) for a in problem(n=700))

    design, _ = host.solve(Data(X, y[:, None], np.full((700, 1), weight, "f4")), False)

    np.testing.assert_allclose(design.log_weight, 700 * np.log(weight), 1e-6)


@pytest.mark.parametrize("exact", [False, True])
@seeded
@given(problems())
def test_an_answer_depends_on_neither_neighbours_nor_layout(exact, case):
    data, drop = case
    if exact:
        data = data._replace(Y=data.Y.copy())
        data.Y[-1, :200] = data.X[-1, :200, -1:]
    alone = host.solve(jax.tree.map(lambda a: a[-1].copy(), data), drop)
    X = data.X.copy()
    X[:-1:3, 2], X[1:-1:3], X[2:-1:3, :, -1] = np.nan, 1e30, X[2:-1:3, :, 0]

    for batch in (data, data._replace(X=X)):
        together = jax.tree.map(lambda a: a[-1], host.solve(batch, drop))
        jax.tree.map(np.testing.assert_array_equal, together, alone)


@seeded
@given(problems())
def test_optimising_changes_no_bit(case):
    expected = host.solve(*case)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "_WORTH_OPTIMISING", np.inf)
        jax.tree.map(np.testing.assert_array_equal, host.solve(*case), expected)


@pytest.mark.parametrize("shape", [(3000, 40, 5), (1, 300_000, 7)])
def test_an_answer_does_not_depend_on_the_threads(monkeypatch, shape):
    X, y = problem(shape[:1], *shape[1:])
    expected = jaxlm.fit(X, y)

    for cores in (1, 7):
        monkeypatch.setattr(threads, "cores", lambda cores=cores: cores)
        with ThreadPoolExecutor(4) as pool:
            for fit in pool.map(jaxlm.fit, [X] * 4, [y] * 4):
                jax.tree.map(np.testing.assert_array_equal, fit, expected)


@pytest.mark.parametrize(
    "shape", [(0, 5, 2, 1), (3, 0, 2, 1), (3, 5, 0, 2), (3, 5, 2, 0), (2, 0, 0, 0)]
)
def test_empty_axes(fit_by, shape):
    batch, n, p, q = shape

    fit = fit_by(np.ones((batch, n, p)), np.full((batch, n, q), 2.0))

    np.testing.assert_array_equal(fit.coef, np.zeros((batch, q, p)), strict=True)
    np.testing.assert_allclose(fit.rss, np.full((batch, q), 4.0 * n), strict=True)


def guarded(size, at_end):
    """Bytes that touch a page which cannot be read or written, on one side."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (size // page + 3) * page), np.uint8)
    for start in (0, len(memory) - page):
        assert not ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(memory.ctypes.data + start), page, 0
        )
    return memory[-page - size : -page] if at_end else memory[page : page + size]


@on_linux
@pytest.mark.parametrize("at_end", [False, True])
@seeded
@given(problems())
def test_touches_nothing_outside_its_buffers(at_end, case):
    data, drop = case
    expected = host.solve(data, drop), host.reduce(data, drop)

    def empty(shape, dtype=float):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, guarded(size, at_end))

    def moved(a):
        flipped = a.strides[-2] < a.strides[-1]
        out = empty(a.mT.shape, a.dtype).mT if flipped else empty(a.shape, a.dtype)
        out[...] = a
        return out

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simd, "_threads", type("Fresh", (), {})())
        patch.setattr(simd, "allocate", lambda size: guarded(size, at_end))
        patch.setattr(host, "aligned", empty)
        patch.setattr(np, "empty", empty)
        patch.setattr(threads, "cores", lambda: 1)
        data = jax.tree.map(moved, data)
        actual = host.solve(data, drop), host.reduce(data, drop)

    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@on_linux
@pytest.mark.parametrize("axis", range(3))
def test_offsets_past_32_bits(axis):
    X, y = problem((3,), 9, 3)
    strides = list(X.strides)
    strides[axis] = 2**33 // (X.shape[axis] - 1)
    # With this flag, only the pages that are written take any memory.
    memory = mmap.mmap(-1, 2**33 + X.nbytes, mmap.MAP_SHARED | 0x4000)
    far = np.ndarray(X.shape, X.dtype, memory, 0, strides)
    far[...] = X

    np.testing.assert_array_equal(jaxlm.fit(far, y).coef, jaxlm.fit(X, y).coef)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize("name", X86)
@settings(seeded, max_examples=25)
@given(problems())
def test_older_processors(name, case):
    if X86[name].vector_bytes > simd.host().vector_bytes:
        pytest.skip(f"this processor lacks {name}")
    data, drop = case
    expected = table(host.solve(data, drop))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simd, "host", lambda: X86[name])
        assert_close(table(host.solve(data, drop)), expected, data.X.dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_compiles_for_arm(monkeypatch, dtype):
    arm, texts = simd.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 16), []

    def compile_only(function, dtype, _, *arguments):
        module, machine = simd.assemble(function, dtype, arm, True, arguments)
        texts.append(machine.emit_assembly(module))

    monkeypatch.setattr(simd, "call", compile_only)
    host.reduce(Data(np.ones((4, 2), dtype), np.ones((4, 1), dtype)), False)

    assert "fmla" in texts[0]


def start(program):
    setup = "import threading, numpy as np, jaxlm\n"
    setup += "X = np.broadcast_to(np.random.rand(2000, 30), (500_000, 2000, 30))\n"
    setup += "want = jaxlm.fit(X[0], X[0, :, 0] ** 2).coef\n"
    command = [sys.executable, "-uc", setup + textwrap.dedent(program)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@on_linux
def test_ctrl_c_stops_a_long_fit_and_leaves_the_kernel_usable():
    with start(f"""
        import os, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.3, os.kill, [os.getpid(), {signal.SIGINT.value}]).start()
            jaxlm.fit(X, X[..., 0])
        except KeyboardInterrupt:
            print((jaxlm.fit(X[0], X[0, :, 0] ** 2).coef == want).all())
    """) as child:
        assert child.communicate(timeout=60)[0] == "True\n"


def test_python_can_exit_while_a_thread_fits():
    with start("""
        import atexit, time
        atexit.register(lambda: print(len(jaxlm.fit(X[:99], X[:99, :, 0]))))
        def fit_for_ever():
            while True:
                jaxlm.fit(X[:99], X[:99, :, 0])
        threading.Thread(target=fit_for_ever, daemon=True).start()
        time.sleep(0.2)
    """) as child:
        assert child.communicate(timeout=60)[0] == "99\n"
    assert child.returncode == os.EX_OK


def test_python_can_exit_while_a_thread_compiles():
    with start("""
        import time
        data = X[:3000], X[:3000, :, 0]
        threading.Thread(target=jaxlm.fit, args=data, daemon=True).start()
        time.sleep(0.3)
    """) as child:
        child.communicate(timeout=60)
    assert child.returncode == os.EX_OK
