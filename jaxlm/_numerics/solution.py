"""The solutions in the pickles of jaxlm 0.2.1, which had no pivoted choice of columns."""

from typing import Any

from jaxlm._linalg import solution


class DesignSolution:
    def __new__(cls, basis: Any, unit_stderr: Any, aliased: Any, *rest: Any) -> Any:
        return solution.DesignSolution._make(
            [basis, unit_stderr, aliased, *rest, basis, aliased]
        )


class ResponseSolution:
    def __new__(cls, coef: Any, *rest: Any) -> Any:
        return solution.ResponseSolution._make([coef, *rest, coef])
