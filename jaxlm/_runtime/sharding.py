"""Arguments that are sharded over several devices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array, P
from jax.sharding import NamedSharding

from jaxlm._runtime.namespace import is_traced

# No name, a mesh axis, or several.
type Axes = Any

# With no more rows than this for each response, it is the responses that are split.
_WIDE = 8


class Placement(NamedTuple):
    """The mesh axes over which each axis of a fit's data is split."""

    mesh: Any
    batch: tuple[Axes, ...]
    rows: Axes
    responses: Axes

    @classmethod
    def of(cls, X: Any, *others: Any) -> "Placement | None":
        """`others` are laid out like `y`. The first array to split an axis decides."""
        axes: list[Axes] = [None] * X.ndim
        mesh, used = None, set[Any]()
        for i, array in enumerate((X, *others)):
            if sharding := sharding_of(array):
                mesh = mesh or sharding.mesh
                # The columns of `X` are gathered: every product needs them all.
                for axis, names in enumerate(tuple(sharding.spec)[: X.ndim - (i == 0)]):
                    if names and not axes[axis] and used.isdisjoint(names_in(names)):
                        axes[axis] = names
                        used.update(names_in(names))
        if mesh and is_traced(X, others) and not mesh.explicit_axes:
            axes = _guess(mesh, X.shape, others[0].shape)
        return cls(mesh, tuple(axes[:-2]), *axes[-2:]) if any(axes) else None

    def like_y(self, array: Array) -> P:
        return P(*(*self.batch, self.rows, self.responses)[: array.ndim])

    def put(self, array: Array, spec: P) -> Array:
        """`shard_map` moves an argument by itself only along automatic axes."""
        explicit = _only(spec, self.mesh.explicit_axes)
        if not self.mesh.explicit_axes:
            return array
        return jax.sharding.reshard(array, NamedSharding(self.mesh.abstract_mesh, explicit))


def _guess(mesh: Any, X: tuple[int, ...], y: tuple[int, ...]) -> list[Axes]:
    """A trace does not show how automatic axes are used, so this takes the usual way.

    Data that lie otherwise are exchanged, which costs less than gathering them would.
    """
    rows = len(X) - 2
    wide = len(y) == len(X) and _WIDE * y[-1] >= y[-2]
    order = [*range(rows), *[rows + 1] * wide, rows]
    chosen = next((axis for axis in order if y[axis] and y[axis] % mesh.size == 0), None)
    return [mesh.axis_names if axis == chosen else None for axis in range(len(X))]


def names_in(axes: Axes) -> tuple[Any, ...]:
    return axes if isinstance(axes, tuple) else () if axes is None else (axes,)


def sharding_of(array: Any) -> NamedSharding | None:
    """How an array is spread over devices. A traced one shows only its explicit axes."""
    if not isinstance(array, Array):
        return None
    sharding = jax.typeof(array).sharding if is_traced(array) else array.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.manual_axes:
        return None
    return sharding if sharding.mesh.explicit_axes or sharding.mesh.size > 1 else None


def check_axis_name(axis_name: Axes, linked: bool) -> tuple[Any, ...]:
    names = names_in(tuple(axis_name) if isinstance(axis_name, list) else axis_name)
    manual = jax.sharding.get_abstract_mesh().manual_axes
    if names and linked:
        raise ValueError(
            "`clusters`, HAC, `absorb` and `correlation` link rows that may span "
            "devices, so they cannot go with `axis_name`. Fit outside `shard_map`."
        )
    if not set(names) <= set(manual):
        raise ValueError(
            f"`axis_name` is {axis_name!r}, but the axes of `shard_map` here are {manual}. "
            "Name one of them; outside `shard_map`, sharded arrays need no `axis_name`."
        )
    return names


class Explicit(NamedTuple):
    """How some arguments are split over the explicit axes of a mesh."""

    mesh: Any
    specs: tuple[tuple[tuple[int, ...], P], ...]

    def automatic[T](self, function: Callable[..., T], args: Any) -> T:
        """`function(*args)`, with the axes left to the compiler."""

        def placed(shardings: Any) -> Any:
            return jax.sharding.auto_axes(function, out_sharding=shardings)

        whole = jax.eval_shape(placed(NamedSharding(self.mesh, P())), *args)
        return placed(jax.tree.map(self._place, whole))(*args)

    def _place(self, result: Array) -> NamedSharding:
        """A result's leading axes are split like those of the argument it matches best."""

        def matching(shape: tuple[int, ...], spec: P) -> list[Axes]:
            axes = []
            for ours, theirs, names in zip(result.shape, shape, spec, strict=False):
                if ours != theirs:
                    break
                axes.append(names)
            return axes

        best = max(
            (matching(*each) for each in self.specs), key=lambda axes: sum(map(bool, axes))
        )
        return NamedSharding(self.mesh, _only(P(*best), self.mesh.explicit_axes))


def explicit(arrays: list[Any]) -> Explicit | None:
    found = [(a.shape, s) for a in arrays if (s := sharding_of(a)) and s.mesh.explicit_axes]
    if not found:
        return None
    specs = tuple(dict.fromkeys((shape, s.spec) for shape, s in found))
    return Explicit(found[0][1].mesh.abstract_mesh, specs)


def gathered(tree: Any) -> Any:
    """Whole on every device of an explicit mesh, where JAX will not index a split axis."""

    def whole(array: Any) -> Any:
        sharding = sharding_of(array)
        if not sharding or not sharding.mesh.explicit_axes:
            return array
        return jax.sharding.reshard(array, NamedSharding(sharding.mesh, P()))

    return jax.tree.map(whole, tree)


def _only(spec: P, kept: tuple[Any, ...]) -> P:
    return P(*(tuple(n for n in names_in(axes) if n in kept) or None for axes in spec))
