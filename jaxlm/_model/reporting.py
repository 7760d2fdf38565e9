"""The numbers of a summary."""

import jax
import numpy as np

from jaxlm._display.summary import Overall, Table
from jaxlm._model import hypotheses, statistics
from jaxlm._model.estimates import Estimates
from jaxlm._runtime import calls


def report(fit: Estimates, tested: bool = True) -> tuple[Table, Overall | None]:
    """The table; and if `tested`, the overall test of a single fit without constraints."""
    tested = tested and not (fit.constraint or fit.response.rss.ndim)
    results = calls.run(_report, fit.response.coef.dtype, fit, tested=tested)
    table, overall = jax.tree.map(np.asarray, results)
    return table, jax.tree.map(float, overall)


def _report(fit: Estimates, *, tested: bool) -> tuple[Table, Overall | None]:
    computed = (getattr(statistics, name)(fit) for name in Table._fields[1:])
    table = Table(fit.response.coef, *computed)  # pyright: ignore[reportArgumentType]
    if not tested:
        return table, None
    test = hypotheses.joint_test(fit, None, None, None)
    return table, Overall(*(getattr(test, name) for name in Overall._fields))
