"""The format of a pickled result. Pickles name this module's `restore`, so it never moves.

A format is a dictionary of NumPy arrays, numbers and text. Those of a fit are grouped under
the names of the parts of `Estimates`.
"""

import importlib
from collections.abc import Generator
from typing import Any

import jax
import numpy as np

from jaxlm._linalg.solution import DesignSolution, ResponseSolution
from jaxlm._model.estimates import Absorbed, Constraint, Estimates, Posterior, Sandwich
from jaxlm._model.kinds import Kind
from jaxlm._runtime import calls

FORMAT = 1

_PARTS = {
    "design": DesignSolution,
    "response": ResponseSolution,
    "sandwich": Sandwich,
    "constraint": Constraint,
    "posterior": Posterior,
    "absorbed": Absorbed,
}
# Where each type of result is defined. These modules import this one.
_TYPES = {
    "linear": ("jaxlm._model.result", "Fit"),
    "nonlinear": ("jaxlm._likelihood.nonlinear", "NonlinearFit"),
    "compressed": ("jaxlm._model.compressed", "Compressed"),
}


def store(
    name: str, estimates: Estimates | None = None, kind: Kind | None = None, **more: Any
) -> tuple[Any, ...]:
    """What `__reduce__` returns for the type with this `name`, and `more` of its own."""
    content: dict[str, Any] = {"type": name, "more": more}
    if estimates and kind:
        arrays = jax.tree.map(np.asarray, estimates)._asdict()
        parts = {key: part._asdict() for key, part in arrays.items() if part}
        content |= {"estimates": parts, "kind": kind._asdict()}
    return restore, (FORMAT, content)


def restore(format: int, content: dict[str, Any]) -> Any:
    """Called by `pickle`."""
    if format > FORMAT or content["type"] not in _TYPES:
        raise ValueError(
            f"This result was stored by a later jaxlm, in format {format}; this one reads "
            f"up to format {FORMAT}. Upgrade jaxlm to load it."
        )
    module, name = _TYPES[content["type"]]
    result = getattr(importlib.import_module(module), name)
    if "estimates" not in content:
        return result._restored(**content["more"])
    parts = {key: _PARTS[key](**part) for key, part in content["estimates"].items()}
    estimates = _as_results(Estimates(**parts))
    return result._restored(estimates, Kind(**content["kind"]), **content["more"])


def _as_results(estimates: Estimates) -> Estimates:
    return calls.deliver(jax.tree.map(np.asarray, estimates), estimates.dtype)


class Unnumbered:
    """Lets a `Fit` load the pickles of jaxlm 0.2.1, which hold its attributes as they were.

    Some hold JAX arrays, which JAX rounds to float32 as it loads them. `pickle` makes the
    blank `Fit` before those and fills it after, so 64-bit types are on in between.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        if not args and not kwargs:
            vars(self)["_loading"] = scope = _with_64_bits()
            next(scope)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).pop("_loading").close()
        kind = state["_kind"]._replace(columns=state.get("_names", ()))
        vars(self).update(_estimates=_as_results(state["_estimates"]), _kind=kind)
        if "_model" in state:
            vars(self)["_model"] = state["_model"]


def _with_64_bits() -> Generator[None]:
    """A generator, so the scope also ends if loading fails and the `Fit` is dropped."""
    with jax.enable_x64(True):
        yield
