"""`nls`: a curve written as a formula, fitted to a frame."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, final

import jax
import numpy as np

from jaxlm._analysis import expressions, printing, sample_fits
from jaxlm._analysis.model import BaseModel
from jaxlm._analysis.regression import Regression
from jaxlm._analysis.result_tables import Tables
from jaxlm._analysis.specification import Specification
from jaxlm._formula import syntax, terms
from jaxlm._formula.frames import Frame, suggest
from jaxlm._formula.sample import Sample
from jaxlm._formula.values import Factor
from jaxlm._likelihood.nonlinear import NonlinearFit, fit_nonlinear
from jaxlm._many import slices
from jaxlm._many.partition import PaddedGroups
from jaxlm._runtime import calls

# Each length of curve needs a program of its own. So curves whose lengths differ by up to
# this many doublings are padded to one length.
_OCTAVES = 3


@final
class CurveModel(BaseModel):
    """A curve fitted to a frame. Made by `nls`."""

    def glance(self) -> Any:
        """A row for each fit: whether it `converged`, and its statistics.

        Examples:
            >>> data = {"y": [8.1, 3.9, 2.1, 0.9], "t": [0, 1, 2, 3]}
            >>> model = jaxlm.nls("y ~ a * exp(-k * t)", data, {"a": 1, "k": 1})
            >>> model.glance()[["converged", "nobs"]]
               converged  nobs
            0       True     4
        """
        names = (
            "converged",
            "nobs",
            "df_resid",
            "sigma",
            "r_squared",
            "loglik",
            "aic",
            "bic",
        )
        return self._tables.per_fit(
            {n: np.asarray(getattr(self.fit, n))[..., None] for n in names}
        )


@dataclasses.dataclass(frozen=True)
class Curve:
    """The mean function. `b0`, `b1` and so on name the parameters, then the columns."""

    text: str

    def __call__(self, coef: Any, X: Any) -> Any:
        tree = syntax.expression(syntax.tokenize(self.text)).tree
        return expressions.evaluate([tree], [*coef, *X.T], coef.dtype)[0]


def fit(
    formula: str,
    data: Any,
    start: Any,
    bounds: Any,
    caller: Mapping[str, Any],
    **options: Any,
) -> CurveModel:
    terms.check_text(formula)
    if not isinstance(start, Mapping) or not start:
        raise TypeError(
            f'`start` is {start!r}. Pass a value for each parameter, as in {{"a": 1, "b": '
            "0.5}."
        )
    names, frame = list(start), Frame("data", data)
    response, curve, columns = _read(formula, names, frame, caller)
    given = Specification(frame, caller, options)
    sample = given.sample(
        given.parse(f"{response} ~ {' + '.join([*map(syntax.quote, columns), '0'])}")
    )
    _check_numbers(sample)
    X, init = sample.rows.matrix(), np.array(list(start.values()), float)
    limits, each = _read_bounds(bounds, names, init), []

    def step(block: PaddedGroups) -> Any:
        rows = (
            np.where(block.present[..., None], a, a[:, :1])
            for a in (block.gather(X), block.gather(sample.y[:, None]))
        )
        design, y = rows
        each.append(
            fit_nonlinear(
                curve,
                init,
                design,
                y[..., 0],
                weights=block.weights(sample.weights),
                bounds=limits,
            )
        )
        return each[-1]._estimates

    estimates = sample_fits.partition(sample, sample.weights > 0).per_group(
        step, 0, _OCTAVES
    )
    estimates = estimates if sample.grouping else slices.take(estimates, (0, ...))
    kind = each[0]._kind._replace(weighted=options["weights"] is not None)
    result = NonlinearFit(calls.deliver(estimates, np.float64), kind, each[0]._model)
    text = syntax.deparse(syntax.tokenize(formula))
    tables = Tables(frame.library, frame.index, sample.grouping, None)
    call = printing.call("nls", text, **options)
    return CurveModel(
        Regression(
            call,
            sample,
            jax.tree.map(np.asarray, estimates),
            kind,
            result,
            tables,
            None,
            names,
        )
    )


def _read(
    formula: str, parameters: list[str], frame: Frame, caller: Mapping[str, Any]
) -> tuple[str, Curve, list[str]]:
    """The response, the mean function, and the columns that it takes."""
    response, tilde, right = formula.partition("~")
    if not (tilde and response.strip() and right.strip()):
        raise ValueError(
            f"The formula {formula!r} needs a response, a `~` and a curve, as in 'y ~ a * "
            "x / (b + x)'."
        )
    tokens, words, columns = syntax.tokenize(right), [], {}
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        name = token.value
        if not token.is_name or (following and following.symbol == "("):
            words.append(name.removeprefix("np."))
        elif name in parameters:
            words.append(f"b{parameters.index(name)}")
        elif name in frame:
            words.append(f"b{len(parameters) + columns.setdefault(name, len(columns))}")
        elif isinstance(
            number := caller.get(name, np.pi if name == "pi" else None),
            int | float | np.number,
        ):
            words.append(f"({float(number)!r})")
        else:
            raise ValueError(
                f"`{name}` is neither in `start` nor a column. "
                f"{suggest(name, parameters + frame.names)}"
            )
    for i, name in enumerate(parameters):
        if f"b{i}" not in words:
            raise ValueError(
                f"`start` has `{name}`, which the formula does not use. Remove it."
            )
    if not columns:
        raise ValueError(
            f"The curve `{right.strip()}` reads no column. For a constant, use `lm`."
        )
    expressions.check_arithmetic(" ".join(words), right.strip())
    return response, Curve(" ".join(words)), list(columns)


def _check_numbers(sample: Sample) -> None:
    for name, column in sample.columns.items():
        if isinstance(column, Factor):
            raise TypeError(
                f"`{name}` holds text, categories or booleans, but a curve needs numbers. "
                "Convert it, or pass it as `by`."
            )
    if sample.responses:
        raise ValueError(
            "`nls` fits one response. Stack the others as rows, and pass `by`."
        )


def _read_bounds(bounds: Any, names: list[str], start: np.ndarray) -> Any:
    if bounds is None:
        return None
    pairs = isinstance(bounds, Mapping) and all(
        isinstance(a, tuple | list) and len(a) == 2 for a in bounds.values()
    )
    if not pairs:
        raise TypeError(
            f"`bounds` is {bounds!r}. Pass a pair for each bounded parameter, as in "
            '{"b": (0, None)}.'
        )
    for name in bounds.keys() - names:
        raise ValueError(
            f"`bounds` has `{name}`, which is not in `start`. {suggest(name, names)}"
        )
    ends = np.array([bounds.get(name, (None, None)) for name in names], float).T
    for j in np.flatnonzero((start < ends[0]) | (start > ends[1])):
        raise ValueError(
            f"`start` has {start[j]:g} for `{names[j]}`, outside its `bounds` "
            f"{bounds[names[j]]}. Start within them."
        )
    return tuple(np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends))
