"""Indices in the functions that users supply."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def check_indices(usage: str, function: Callable[..., Any], arguments: list[Any]) -> None:
    """Refuse an index past the end of an argument, for which JAX would take its last entry.

    NumPy raises instead, so each of the traced `arguments` is in turn replaced by zeros.
    """

    def probe(position: int) -> None:
        zeros = jax.tree.map(
            lambda a: np.broadcast_to(np.zeros((), a.dtype), a.shape), arguments[position]
        )
        try:
            with np.errstate(all="ignore"):
                function(*arguments[:position], zeros, *arguments[position + 1 :])
        except Exception as error:
            # Any other fault may be the stand-in's, and shows in the real call if not.
            if isinstance(error, IndexError) and "out of bounds" in str(error):
                raise ValueError(
                    f"`{usage}` reads past the end of an argument: {error}. Give a value "
                    "for every coefficient and column that it uses, and count from 0."
                ) from None

    jax.eval_shape(lambda: [probe(i) for i in range(len(arguments))])
