"""From the arguments of `lm` to a fitted `Regression`."""

import dataclasses
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlm._analysis import printing, sample_fits
from jaxlm._analysis.regression import Regression
from jaxlm._analysis.result_tables import Tables
from jaxlm._formula import syntax, terms
from jaxlm._formula.frames import Frame
from jaxlm._formula.panel import Panel
from jaxlm._formula.sample import Sample
from jaxlm._inputs.labels import read_time
from jaxlm._model import whitening
from jaxlm._model.job import read_covariance
from jaxlm._model.kinds import Kind
from jaxlm._model.layout import Plan
from jaxlm._model.result import Fit
from jaxlm._runtime import calls


@dataclasses.dataclass(frozen=True, eq=False)
class Specification:
    """All of a call of `lm` but its formula, so that another formula can be fitted.

    Attributes:
        frame: The data.
        names: What the caller's names stand for.
        options: The keyword arguments.
        dropped: Rows to leave out, beyond those that the formula lacks.
    """

    frame: Frame
    names: Mapping[str, Any]
    options: dict[str, Any]
    dropped: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model holds no unused column, and none of the caller's variables."""
        return type(None), ()

    def with_names(self, caller: Mapping[str, Any]) -> "Specification":
        return dataclasses.replace(self, names=ChainMap(dict(self.names), caller))  # pyright: ignore[reportArgumentType]

    def parse(self, formula: str) -> terms.Terms:
        terms.check_text(formula)
        by = column_names("by", self.options.get("by"))
        return terms.parse(formula, [name for name in self.frame.names if name not in by])

    def sample(self, formula: terms.Terms, apart: bool = False) -> Sample:
        frame, get = self.frame, self.options.get
        by, time = column_names("by", get("by")), column_names("time", get("time"))
        units = column_names("unit", get("unit"))
        if len(time) > 1 or (units and not time):
            raise ValueError(
                f"`time` is {get('time')!r}. Name one column; `unit` needs it too."
            )
        frame.panel, frame.excused = Panel(frame, time[0], by + units) if time else None, {}
        gaps = {} if self.dropped is None else {"a term of the scope": self.dropped}
        if frame.panel and (get("cov") == "HAC" or self._is_serial):
            gaps[time[0]] = frame.panel.time < 0
        if frame.panel and self._is_serial:
            gaps["unit"] = frame.panel.unit < 0
        clusters = _read_clusters(get("clusters"), frame)
        return Sample.of(
            formula, frame, self.names, get("weights"), by, clusters, gaps, apart
        )

    def fit(self, formula: str) -> Regression:
        frame, get, parsed = self.frame, self.options.get, self.parse(formula)
        ways, correlation = len(_read_clusters(get("clusters"), frame)), get("correlation")
        covariance = read_covariance(
            get("cov"), ways, get("lags"), bool(parsed.absorbed), correlation
        )
        if get("by") and (parsed.absorbed or correlation is not None):
            raise ValueError(
                "`by` cannot be combined with absorbed effects or `correlation`. Fit "
                "each group alone, or write the effects as `factor(g)`."
            )
        sample, time, order = self.sample(parsed), None, None
        if frame.panel and get("cov") == "HAC":
            time = read_time(frame.panel.time.clip(0), (frame.nrows,), get("lags"))
        if correlation is not None:
            frame.check_rows("correlation", correlation, (frame.nrows,))
            correlation = calls.to_host(whitening.read(correlation, (frame.nrows,)))
        if frame.panel and isinstance(correlation, whitening.Autoregression):
            order = frame.panel.order
            correlation = correlation._replace(
                time=frame.panel.time[order], unit=frame.panel.unit[order]
            )
        plan = Plan(np.dtype(np.float64), covariance=covariance)
        estimates = sample_fits.estimate(sample, plan, time, correlation, order)
        names, responses = tuple(sample.rows.design.names), sample.responses or ()
        weighted, name = get("weights") is not None, covariance.name if covariance else None
        kind = Kind(
            bool(responses), weighted, name, names, responses, correlation is not None
        )
        return Regression(
            printing.call("lm", parsed.text, **self.options),
            sample,
            estimates,
            kind,
            Fit(calls.deliver(estimates, np.float64), kind),
            Tables(frame.library, frame.index, sample.grouping, sample.responses),
            self._remembering(formula),
        )

    @property
    def _is_serial(self) -> bool:
        return isinstance(self.options.get("correlation"), whitening.AR1)

    def _remembering(self, formula: str) -> "Specification":
        """With only the names that the `formula` uses, and its own copy of any arrays."""
        used = {
            token.value.partition(".")[0]
            for token in syntax.tokenize(formula)
            if token.is_name
        }
        names = {name: self.names[name] for name in used if name in self.names}
        options = {
            k: a.copy() if isinstance(a, np.ndarray) else a for k, a in self.options.items()
        }
        return dataclasses.replace(self, names=names, options=options)


def with_effects(formula: str, absorb: Any) -> str:
    """The `formula`, with the columns of `absorb` after a `|`."""
    terms.check_text(formula)
    if not (names := column_names("absorb", absorb)):
        return formula
    joint = " + " if terms.parse(formula, []).absorbed else " | "
    return formula + joint + " + ".join(map(syntax.quote, names))


def column_names(option: str, value: Any) -> list[str]:
    names = (
        list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
    )
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f"`{option}` holds a {type(name).__name__}. Pass the name of a column, or "
                "a list of names."
            )
    return names


def _read_clusters(clusters: Any, frame: Frame) -> list[Any]:
    """For each way of clustering, the name of a column or the labels themselves."""
    if clusters is None:
        return []
    if isinstance(clusters, list | tuple):
        named = all(isinstance(a, str) and a in frame for a in clusters)
        if named or (
            len(clusters) != frame.nrows
            and all(isinstance(a, str) or np.ndim(a) for a in clusters)
        ):
            return list(clusters)
    return [clusters]
