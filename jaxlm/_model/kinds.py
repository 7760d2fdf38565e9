"""How a model was fitted, and what that rules out."""

from typing import NamedTuple


class Kind(NamedTuple):
    """The static part of a `Fit`.

    Attributes:
        many: Whether the last batch axis runs over responses.
        weighted: Whether there were weights.
        covariance: The name of the robust covariance, if there is one.
        columns: The names of the columns of `X`, if it was a frame.
        responses: Likewise those of `y`.
        correlated: Whether the errors have a known correlation.
    """

    many: bool
    weighted: bool
    covariance: str | None = None
    columns: tuple[str, ...] = ()
    responses: tuple[str, ...] = ()
    correlated: bool = False

    def need_equal_variances(self, what: str, remedy: str) -> None:
        if self.covariance:
            raise ValueError(
                f"{what} needs equal variances, but this fit has {self.covariance} "
                f"errors. {remedy}, or fit again without `cov` and `clusters`."
            )

    def need_noise(self, weights: object, instead: str) -> None:
        """For a prediction interval, at rows with these `weights`."""
        self.need_equal_variances("A prediction interval", f"Pass {instead}")
        if self.correlated:
            raise ValueError(
                "A prediction interval needs the correlation of the new errors with the "
                f"fitted ones, which is unknown. Pass {instead} for the mean."
            )
        if self.weighted and weights is None:
            raise ValueError(
                "This fit is weighted, so the variance of a new response is unknown. Pass "
                f"the new rows' `weights`, or {instead} for their mean."
            )
