"""Compile jaxlm for an H100 without one, and count what each program would do.

This needs `pip install "jax[cuda13]"` and `JAX_PLATFORMS=cpu`. The figures are counts, not
times. They are for easy data: the cheaper branch is taken, and an open loop runs once.
"""

import argparse
import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

import jaxlm
from benchmarks.contenders import table
from benchmarks.problems import label
from benchmarks.timing import show

_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 79 << 30,
    "memory_bandwidth": 3_352_000_000_000,
    "cuda_compute_capability": "{major: 9}",
}
_NO_WORK = re.compile(r"parameter|constant|.*tuple.*|bitcast|opt-barrier|after-all|.*-done")
_SHAPES = [(10**6, 32, 4), (200_000, 100, 8), (40_000, 250, 16), (1, 10**7, 16)]
_OTHERS: dict[str, Callable[[Any, Any], Any]] = {
    "p-values": lambda X, y: jaxlm.fit(X, y).pvalue,
    "`conf_int`": lambda X, y: jaxlm.fit(X, y).conf_int(),
    "gradient": jax.grad(lambda X, y: jaxlm.fit(X, y).coef.sum(), (0, 1)),
    "HC3": functools.partial(table, cov="HC3"),
    "`scan`": lambda X, y: jaxlm.scan(X[0], y[:8].T, y.T).tvalue,
    "`permutation_test`": lambda X, y: jaxlm.permutation_test(
        jax.random.key(0), X[0], y.T, np.eye(X.shape[-1])[1], draws=99
    ),
    "`fit_nonlinear`": lambda X, y: (
        jaxlm.fit_nonlinear(lambda b, X: b[0] * jnp.exp(b[1] * X[:, 1]), [1, 0], X, y).coef
    ),
}


class Instruction(NamedTuple):
    """A line of XLA's compiled program."""

    kind: str
    size: int
    operands: list[str]
    rest: str


type Program = dict[str, dict[str, Instruction]]


def parse(text: str) -> Program:
    """The instructions of each computation. The entry is the last."""
    program: Program = {}
    for name, body in re.findall(
        r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S
    ):
        lines = re.findall(r"%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)", body)
        program[name] = {
            own: Instruction(kind, _bytes(types), re.findall(r"%([\w.-]+)", operands), rest)
            for own, types, kind, operands, rest in lines
        }
    return program


def _bytes(types: str) -> int:
    arrays = re.findall(r"[a-z](\d*)\[([\d,]*)\]", types)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape)))
        for bits, shape in arrays
    )


def cost(program: Program, name: str) -> np.ndarray:
    """Bytes moved, kernels, waits of the host and open loops, in one computation."""
    total, body = np.zeros(4, int), program[name]
    for op in body.values():
        called = [c for c in re.findall(r"%([\w.-]+)", op.rest) if c in program]
        if op.kind == "conditional":
            total += min((cost(program, c) for c in called), key=lambda c: c[0])
            total += [0, 0, 1, 0]
        elif op.kind in ("while", "call"):
            turns = re.search(r"known_trip_count\D+(\d+)", op.rest)
            total += sum(cost(program, c) for c in called) * (int(turns[1]) if turns else 1)
            total += [0, 0, 2, 1] if op.kind == "while" and not turns else 0
        elif not _NO_WORK.fullmatch(op.kind):
            read = sum(body[operand].size for operand in op.operands)
            read = _read(program[called[0]]) if op.kind == "fusion" else read
            total += [op.size + read, 1, 0, 0]
    return total


def _read(fusion: dict[str, Instruction]) -> int:
    """The bytes that a fused kernel reads: less than an operand, if it only slices that."""

    def used(name: str) -> int:
        sizes = [
            used(own)
            if op.kind == "bitcast"
            else op.size
            if re.search("^(dynamic-)?slice|gather", op.kind)
            else math.inf
            for own, op in fusion.items()
            if name in op.operands
        ]
        return int(min(sum(sizes), fusion[name].size))

    return sum(used(name) for name, op in fusion.items() if op.kind == "parameter")


def count(
    function: Callable[..., Any], shape: tuple[int, ...], dtype: str
) -> dict[str, str]:
    jax.devices()  # This loads the CUDA plug-in.
    card = " ".join(f"{key}: {value}" for key, value in _CARD.items())
    target = (
        f'gpu_device_info {{{card}}} platform_name: "CUDA" '
        "dnn_version_info {major: 9} runtime_version {major: 13}"
    )
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=target, topology="1x1x1"
    )
    device = jax.sharding.SingleDeviceSharding(topology.devices[0])
    arguments = (
        jax.ShapeDtypeStruct(s, dtype, sharding=device) for s in (shape, shape[:-1])
    )
    compiled: Any = jax.jit(function).lower(*arguments).compile()
    program, memory = parse(compiled.as_text()), compiled.memory_analysis()
    moved, kernels, waits, loops = cost(program, [*program][-1])
    data = memory.argument_size_in_bytes
    return {
        "datasets, n, p": label(shape),
        **{"kernels": str(kernels), "waits": str(waits), "open loops": str(loops)},
        "passes": f"{moved / data:.1f}",
        "scratch": f"{memory.temp_size_in_bytes / data:.1f}",
    }


def rows(dtype: str, others: bool) -> Iterator[dict[str, str]]:
    for shape in _SHAPES:
        yield {"call": "`fit`", **count(table, shape, dtype)}
    for name, function in _OTHERS.items() if others else ():
        yield {"call": name, **count(function, _SHAPES[0], dtype)}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.counts", description=__doc__
    )
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    parser.add_argument("--only-fit", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    show(
        f"jax {jax.__version__}, {options.dtype}", rows(options.dtype, not options.only_fit)
    )


if __name__ == "__main__":
    main()
