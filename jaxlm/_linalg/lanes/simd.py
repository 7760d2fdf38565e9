"""Compiling a Python function to machine code that works on one dataset per SIMD lane.

The function runs once, on `Value`s that record each operation as LLVM instructions. A
value is an integer that all lanes share, or a vector with one entry for each lane. Sizes
and strides stay variables, so one compilation serves every shape.
"""

import atexit
import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from jaxlm._runtime.precision import aligned

_INDEX, _BYTE, _POINTER = ir.IntType(64), ir.IntType(8), ir.PointerType()


class Target(NamedTuple):
    """A processor, as LLVM names it, and how many bytes its vectors hold."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features()
    size = 64 if features.get("avx512f") else 32 if features.get("avx2") else 16
    triple = llvm.get_process_triple()
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), size)


def _operator(on_integers: str, on_floats: str = "", reflected: bool = False) -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        a, b = self.code.alike(self, other)[:: -1 if reflected else 1]
        code = self.code
        if not _is_float(a):
            return Value(code, getattr(code, on_integers)(a, b))
        left, right = (
            getattr(v, "factors", None) for v in (self, other)[:: -1 if reflected else 1]
        )
        # A product and a sum are fused here, and not as LLVM sees fit, so that the results
        # do not depend on how far it optimises.
        if on_floats in ("fadd", "fsub") and (left or right):
            (x, y), z = (right, a) if right else (left, b)  # pyright: ignore[reportGeneralTypeIssues]
            if on_floats == "fsub":
                x, z = (code.fneg(x), z) if right else (x, code.fneg(z))
            return code.intrinsic("fmuladd", *(Value(code, raw) for raw in (x, y, z)))
        result = Value(code, getattr(code, on_floats)(a, b))
        result.factors = (a, b) if on_floats == "fmul" else None
        return result

    return apply


def _comparison(relation: str) -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        code, (a, b) = self.code, self.code.alike(self, other)
        # As in NumPy, only `!=` holds for NaN.
        floats = code.fcmp_unordered if relation == "!=" else code.fcmp_ordered
        return Value(code, (floats if _is_float(a) else code.icmp_signed)(relation, a, b))

    return apply


def _is_float(raw: Any) -> bool:
    return not isinstance(getattr(raw.type, "element", raw.type), ir.IntType)


class Value:
    """A number, or a number in each lane, with NumPy's operators."""

    factors: tuple[Any, Any] | None = None

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self._raw = code, raw

    @property
    def raw(self) -> Any:
        return self._raw

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", True)
    __floordiv__, __mod__, __xor__ = _operator("sdiv"), _operator("srem"), _operator("xor")
    __and__, __or__, __rshift__ = _operator("and_"), _operator("or_"), _operator("lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))

    def __eq__(self, other: Any) -> Any:
        return _comparison("==")(self, other)

    def __ne__(self, other: Any) -> Any:
        return _comparison("!=")(self, other)

    def __invert__(self) -> "Value":
        return self ^ True

    def __abs__(self) -> "Value":
        return self.code.intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("A value is unknown until the kernel runs. Use `code.when`.")

    def view(self, dtype: Any) -> "Value":
        """The same bits, as another type of the same size."""
        return Value(self.code, self.code.bitcast(self.raw, self.code.vector_of(dtype)))


class Variable(Value):
    """A value that a loop can change."""

    def __init__(self, start: Value) -> None:
        self.code, first = start.code, start.raw
        with self.code.goto_entry_block():
            self._raw = self.code.alloca(first.type)
        self.code.store(first, self._raw)

    @property
    def raw(self) -> Any:
        return self.code.load(self._raw)

    def set(self, value: Value) -> None:
        self.code.store(value.raw, self._raw)

    def add(self, value: Any) -> None:
        self.set(self + value)


class Buffer:
    """An array in memory, of vectors or of single numbers. Its strides are in bytes."""

    def __init__(self, code: "Code", start: Any, strides: Any, kind: Any) -> None:
        self.code, self.start, self.strides, self.kind = code, start, strides, kind

    def address(self, *index: Any) -> Any:
        return sum((i * s for i, s in zip(index, self.strides, strict=False)), self.start)

    def _pointer(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        return self.code.inttoptr(self.address(*index).raw, _POINTER)

    def __getitem__(self, index: Any) -> Value:
        return Value(
            self.code, self.code.load(self._pointer(index), align=1, typ=self.kind)
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        raw = value.raw if isinstance(value, Value) else self.kind(value)
        if raw.type != self.kind:
            raw = (self.code.fptosi if _is_float(raw) else self.code.sitofp)(raw, self.kind)
        self.code.store(raw, self._pointer(index), align=1)

    def row(self, i: Any) -> "Buffer":
        return Buffer(self.code, self.address(i), self.strides[1:], self.kind)

    def rows_from(self, i: Any) -> "Buffer":
        return self.at(self.address(i))

    def at(self, address: Value) -> "Buffer":
        return Buffer(self.code, address, self.strides, self.kind)

    def lane(self, lane: Value) -> "Buffer":
        """One lane of an array of vectors."""
        start = self.start + lane * self.code.dtype.itemsize
        return Buffer(self.code, start, self.strides, self.kind.element)


class Code(ir.IRBuilder):
    """The kernel being written. It also stands in for `numpy` in elementwise formulas."""

    def __init__(self, dtype: np.dtype, lanes: int) -> None:
        signature = ir.FunctionType(_INDEX, [_POINTER, _INDEX, _INDEX])
        super().__init__(ir.Function(ir.Module(), signature, "kernel").append_basic_block())
        self.dtype, self.lanes = dtype, lanes
        self.position_at_end(self._jump(self.append_basic_block()))

    def _jump(self, block: Any) -> Any:
        self.branch(block)
        return block

    def vector_of(self, dtype: Any) -> Any:
        dtype = np.dtype(dtype)
        floats = ir.DoubleType() if dtype.itemsize == 8 else ir.FloatType()
        item = floats if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
        return ir.VectorType(item, self.lanes)

    def alike(self, *values: Any) -> list[Any]:
        """The operands of one instruction. A Python number takes the others' type."""
        raws = [v.raw if isinstance(v, Value) else None for v in values]
        kind = next((r.type for r in raws if r is not None), self.vector_of(self.dtype))
        return [kind(v) if r is None else r for v, r in zip(values, raws, strict=True)]

    def full(self, number: Any, dtype: Any = None) -> Value:
        return Value(self, self.vector_of(dtype or self.dtype)(number))

    def index(self, number: Any) -> Value:
        return number if isinstance(number, Value) else Value(self, _INDEX(number))

    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        """Write a loop: the body of a `for` over this is traced once."""
        i, stop = Variable(self.index(start)), self.index(stop) + 0
        head, body, after = (self.append_basic_block() for _ in range(3))
        self.position_at_end(self._jump(head))
        self.cbranch((i < stop).raw, body, after)
        self.position_at_end(body)
        yield i + 0
        i.add(step)
        self.branch(head)
        self.position_at_end(after)

    def variable(self, start: Any) -> Variable:
        return Variable(start if isinstance(start, Value) else self.full(start))

    def when(self, condition: Value) -> contextlib.AbstractContextManager[Any]:
        return self.if_then(condition.raw)

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        return Value(self, self.select(condition.raw, *self.alike(yes, no)))

    def maximum(self, a: Value, b: Any) -> Value:
        """The larger, or `b` if either is NaN."""
        return self.where(a > b, a, b)

    def minimum(self, a: Value, b: Any) -> Value:
        return self.where(a < b, a, b)

    def sqrt(self, a: Value) -> Value:
        return self.intrinsic("sqrt", a)

    def log(self, a: Value) -> Value:
        return self.intrinsic("log", a)

    def rint(self, a: Value) -> Value:
        """For `a >= 0`. Floats as large as this sum have no fraction, so it is rounded."""
        large = 1 / float(np.finfo(self.dtype).eps)
        return (a + large) - large

    def isfinite(self, a: Value) -> Value:
        return abs(a) < np.inf

    def any(self, flags: Value) -> Value:
        return Value(self, self.bitcast(flags.raw, ir.IntType(self.lanes))) != 0

    def intrinsic(self, name: str, *values: Value) -> Value:
        raws = [a.raw for a in values]
        name = f"llvm.{name}.v{self.lanes}f{8 * self.dtype.itemsize}"
        function = self.module.globals.get(name) or ir.Function(
            self.module, ir.FunctionType(raws[0].type, [a.type for a in raws]), name
        )
        return Value(self, self.call(function, raws))

    def floats(self, integers: Value) -> Value:
        return Value(self, self.sitofp(integers.raw, self.vector_of(self.dtype)))

    def stack(self, integers: Iterable[Value]) -> Value:
        """One integer for each lane, as floats."""
        item = self.vector_of(self.dtype).element
        return self._stack([self.sitofp(a.raw, item) for a in integers])

    def integers(self, value: Value) -> list[Value]:
        """The whole number in each lane."""
        raws = (self.extract_element(value.raw, _INDEX(i)) for i in range(self.lanes))
        return [Value(self, self.fptosi(raw, _INDEX)) for raw in raws]

    def gather(self, addresses: Iterable[Value]) -> Value:
        """One float for each lane."""
        item = self.vector_of(self.dtype).element
        return self._stack([Buffer(self, a, (), item)[()].raw for a in addresses])

    def transposed(self, addresses: Iterable[Value]) -> list[Value]:
        """The `lanes` adjacent floats at each lane's address, as that many vectors."""
        kind, count = self.vector_of(self.dtype), self.lanes
        rows = [Buffer(self, a, (), kind)[()].raw for a in addresses]
        masks, step = ir.VectorType(ir.IntType(32), count), count // 2
        # Each round exchanges the two off-diagonal quarters of ever smaller squares.
        while step:
            low = masks([j + count - step if j & step else j for j in range(count)])
            high = masks([j + count if j & step else j + step for j in range(count)])
            for i in (i for i in range(count) if not i & step):
                a, b = rows[i], rows[i + step]
                rows[i], rows[i + step] = (
                    self.shuffle_vector(a, b, m) for m in (low, high)
                )
            step //= 2
        return [Value(self, row) for row in rows]

    def prefetch(self, address: Value) -> None:
        """Start to bring a line into the second cache. Any address is safe."""
        word = ir.IntType(32)
        function = self.module.globals.get("llvm.prefetch.p0") or ir.Function(
            self.module,
            ir.FunctionType(ir.VoidType(), [_POINTER, word, word, word]),
            "llvm.prefetch.p0",
        )
        self.call(function, [self.inttoptr(address.raw, _POINTER), *map(word, (0, 2, 1))])

    def scratch(self, *shapes: tuple[Any, ...]) -> list[Buffer]:
        """Arrays of vectors, with one axis or two. Call this once, before any work."""
        start, room = (Value(self, raw) for raw in self.function.args[1:])
        size, used, buffers = self.lanes * self.dtype.itemsize, self.index(0), []
        for *outer, inner in shapes:
            # With an odd number of vectors between them, rows do not compete for the cache.
            pitch = (self.index(inner) | 1) * size
            strides = (*[pitch] * len(outer), size)
            buffers.append(Buffer(self, start + used, strides, self.vector_of(self.dtype)))
            used += pitch * outer[0] if outer else pitch
        with self.when(used > room):
            self.ret(used.raw)
        return buffers

    def array(self, start: Value, dtype: Any = np.int64) -> Buffer:
        """Adjacent numbers in the caller's memory."""
        return Buffer(
            self, start, (np.dtype(dtype).itemsize,), self.vector_of(dtype).element
        )

    def _stack(self, items: list[Any]) -> Value:
        raw = self.vector_of(self.dtype)(None)
        for lane, item in enumerate(items):
            raw = self.insert_element(raw, item, _INDEX(lane))
        return Value(self, raw)


def assemble(
    function: Callable[..., None],
    dtype: np.dtype,
    target: Target,
    optimised: bool,
    arguments: Any,
) -> tuple[Any, Any]:
    """`function(code, *arguments)` as a module, and its target machine."""
    code = Code(dtype, target.vector_bytes // dtype.itemsize)
    words = code.array(Value(code, code.ptrtoint(code.function.args[0], _INDEX)))
    tree = jax.tree.structure(arguments, lambda a: a is None)
    function(code, *tree.unflatten([words[i] for i in range(tree.num_leaves)]))
    code.ret(_INDEX(0))

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, 2 * optimised
    )
    module = llvm.parse_assembly(str(code.module), llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=int(optimised))
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module, machine


_compiled: dict[tuple[Any, ...], Any] = {}
_compiling = threading.RLock()
# LLVM tears itself down at exit, so from then on no daemon thread may be compiling.
atexit.register(_compiling.acquire)
_NO_SCRATCH = 0, 0, None
_threads = threading.local()


def call(
    function: Callable[..., None], dtype: np.dtype, optimised: bool, *arguments: Any
) -> None:
    """Run `function` as machine code, without Python's lock.

    It gets each integer in the `arguments` as it is, and each array as its address,
    and `None` as 0. Unless it is `optimised`, it compiles sooner and runs slower, but gives
    the same bits.
    """
    key = function, dtype, host(), optimised
    if key not in _compiled:
        with _compiling:
            if key not in _compiled:
                _compiled[key] = _load(*assemble(*key, arguments))
    words = _words(arguments, [])
    packed = (ctypes.c_int64 * len(words))(*words)
    # Python frees a daemon thread's own data as it exits, so this frame holds them too.
    scratch = getattr(_threads, "scratch", _NO_SCRATCH)
    # A kernel that lacks scratch memory does nothing but say how much it needs.
    while need := _compiled[key](packed, *scratch[:2]):
        memory = allocate(need)
        _threads.scratch = scratch = memory.ctypes.data, need, memory


def _words(arguments: tuple[Any, ...], words: list[int]) -> list[int]:
    for a in arguments:
        if isinstance(a, tuple):
            _words(a, words)
        else:
            words.append(a.ctypes.data if isinstance(a, np.ndarray) else a or 0)
    return words


def allocate(size: int) -> np.ndarray:
    return aligned((size,), np.uint8)


def _load(module: Any, machine: Any) -> Any:
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * 2)
    address = engine.get_function_address("kernel")
    # A thread may still run the code while Python exits, so it is never freed.
    engine.detach()
    return signature(address)
