"""Selecting members of a batched solution."""

from typing import Any

import jax
import numpy as np

from jaxlm._model.estimates import Estimates
from jaxlm._model.kinds import Kind
from jaxlm._runtime import sharding
from jaxlm._runtime.namespace import Tracer, is_traced


def select(fit: Estimates, kind: Kind, key: Any) -> tuple[Estimates, Kind]:
    """Index the leading axes as NumPy would. A design stays shared where it can.

    Returns:
        The selection, and its kind, which says which responses are left.
    """
    fit, shape = sharding.gathered(fit), fit.response.rss.shape
    key = _one_entry_per_axis(key if isinstance(key, tuple) else (key,), shape)
    if is_traced(key):
        fit = jax.tree.map(jax.numpy.asarray, fit)
    *datasets, last = key or (None,)
    lone_array = last is not None and np.ndim(last) == 1 and not any(map(np.ndim, datasets))
    # NumPy moves an indexed axis to the front if a slice parts it from an integer.
    lone_array &= len({isinstance(k, slice) for k in datasets}) < 2
    many = kind.many and (isinstance(last, slice) or lone_array)
    named = many and len(kind.responses) == shape[-1] and not is_traced(last)
    responses = tuple(np.array(kind.responses, object)[last]) if named else ()

    shared, shared_key = (fit.design, fit.constraint), key
    if fit.design.nobs.shape != shape:
        if many:
            shared_key = (*datasets, slice(None))
        else:
            shared = jax.tree.map(lambda a: _repeat(a, shape), shared)
    design, constraint = jax.tree.map(lambda a: a[(*shared_key, ...)], shared)
    response, sandwich, *rest = jax.tree.map(
        lambda a: a[(*key, ...)], (fit.response, fit.sandwich, fit.posterior, fit.absorbed)
    )
    selection = Estimates(design, response, sandwich, constraint, *rest)
    return selection, kind._replace(many=many, responses=responses)


def _repeat(array: Any, shape: tuple[int, ...]) -> Any:
    xp = np if isinstance(array, np.ndarray) else jax.numpy
    return xp.broadcast_to(array, shape + array.shape[len(shape) :])


def _one_entry_per_axis(key: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Check `key` against `shape`, and spell out its masks and the axes it leaves out."""
    if not shape:
        raise IndexError("This is a single fit, with no batch to index.")
    plain = (int, slice, type(None), type(...), Tracer)
    key = tuple(k if isinstance(k, plain) else np.asarray(k) for k in key)
    try:
        # JAX would clamp an index that is out of range.
        np.broadcast_to(False, shape)[tuple(0 if is_traced(k) else k for k in key)]
    except IndexError as error:
        raise IndexError(f"Cannot index fits of batch shape {shape}: {error}.") from None
    entries: list[Any] = []
    for k in key:
        is_mask = isinstance(k, np.ndarray) and k.dtype == bool
        entries += k.nonzero() if is_mask else [k]
    rest = [slice(None)] * (
        len(shape) - sum(k is not None and k is not ... for k in entries)
    )
    at = next((i for i, k in enumerate(entries) if k is ...), len(entries))
    return (*entries[:at], *rest, *entries[at + 1 :])
