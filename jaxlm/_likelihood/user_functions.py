"""Functions that users supply: a mean, or a log-likelihood."""

import dataclasses
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from jaxlm._inputs.arrays import real_array
from jaxlm._runtime.namespace import is_traced

_LIBRARIES = ("jax", "math", "numpy")


@dataclasses.dataclass(frozen=True, eq=False)
class Static:
    """Any object as a static argument: if it has no hash, it equals only itself."""

    value: Any

    def __hash__(self) -> int:
        try:
            return hash((type(self.value), self.value))
        except TypeError:
            return id(self.value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or hash(self) != hash(other):
            return False
        return self.value is other.value or self.value == other.value


def traced_call(usage: str, function: Callable[..., Any], *args: Any) -> Array:
    """Call the user's `function`, which must be written in JAX and called as `usage`."""
    try:
        result = function(*args)
    except (
        jax.errors.TracerArrayConversionError,
        jax.errors.ConcretizationTypeError,
    ) as error:
        raise TypeError(
            f"`{usage}` uses NumPy, `math` or a Python `if` on its arguments, so it cannot "
            "be differentiated. Write it with `jax.numpy`, and its `where` for branches."
        ) from error
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(
            f"`{usage}` failed on arguments of shapes {jax.tree.map(np.shape, args)}: "
            f"{str(error).rstrip('.')}. Write it to take these, in this order, as JAX "
            "arrays."
        ) from error
    return jnp.asarray(real_array(usage, result))


@dataclasses.dataclass(frozen=True)
class Versioned[T]:
    """A static argument that holds a user's function, compared by what that computes now.

    So a changed outer variable compiles again, where `jit` would keep the value that it
    first saw, and a new `lambda` with the same body does not.

    Attributes:
        value: What holds the function.
        version: Equal only for functions that compute the same.
        traced: Whether the function closes over traced values.
    """

    value: T = dataclasses.field(compare=False)
    version: Hashable = None
    traced: bool = False


def versioned[T](
    value: T, sources: Sequence[Any], call: Callable[..., Any], *shapes: Any
) -> Versioned[T]:
    """`value`, known by this `call` of the user's `sources`: functions and objects."""
    if all(map(_stands_alone, sources)):
        return Versioned(value, tuple((f.__code__, *_globals(f)) for f in sources))
    program = jax.make_jaxpr(lambda *args: call(*args))(*shapes)
    text, constants = re.sub(" at 0x\\w+", "", str(program)), list(_constants(program))
    # The text only names a callback or a custom derivative.
    opaque = map(Static, sources) if re.search("custom_|callback", text) else ()
    return Versioned(
        value, (text, *map(_contents, constants), *opaque), is_traced(constants)
    )


def _stands_alone(function: Any) -> bool:
    """Whether it is a plain function that reads only its arguments and libraries."""
    if not isinstance(function, FunctionType):
        return False
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return False
    return not any(isinstance(a, CodeType) for a in function.__code__.co_consts) and all(
        isinstance(a, ModuleType) and a.__name__.partition(".")[0] in _LIBRARIES
        for a in _globals(function)
    )


def _globals(function: FunctionType) -> list[Any]:
    outer = function.__globals__
    return [outer[name] for name in function.__code__.co_names if name in outer]


def _constants(program: Any) -> Iterator[Any]:
    """The arrays in a program, and in the `jit`s and loops within it."""
    yield from getattr(program, "consts", ())
    for step in getattr(program, "eqns", ()):
        yield from (a.val for a in step.invars if isinstance(a, Literal))
        for inner in jax.tree.leaves(step.params):
            yield from _constants(inner)


def _contents(constant: Any) -> Hashable:
    if is_traced(constant):
        return id(constant)
    if isinstance(constant, Array) and jnp.issubdtype(constant.dtype, jax.dtypes.prng_key):
        constant = jax.random.key_data(constant)
    spread = isinstance(constant, Array) and not constant.is_fully_addressable
    return id(constant) if spread else hash(np.asarray(constant).tobytes())
