"""Whole processes, from starting Python, with no cache on disk."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.contenders import Job
from benchmarks.problems import Shape
from benchmarks.timing import against_each, installed, race

_CARS = 'import pandas; d = pandas.read_csv("examples/data/cars.csv")\n'
_FRAME = """
import numpy as np, pandas
d = pandas.DataFrame(np.random.normal(size=(506, 13)), columns=list("yabcdefghijkl"))
formulas = ["y ~ " + " + ".join(d.columns[1:k]) for k in range(2, 14)]
"""
_SMALL = "import numpy as np; X, y = np.random.rand(100, 4), np.random.rand(100)\n"
_BATCH = """
import numpy as np
X, y = np.random.rand(100_000, 32, 4), np.random.rand(100_000, 32)
"""
# For each job: our program, the peer, and its program.
_PYTHON = {
    "a first summary": (
        _CARS + 'import jaxlm; print(jaxlm.lm("dist ~ speed", d).summary())',
        "statsmodels",
        f"""{_CARS}from statsmodels.formula.api import ols
print(ols("dist ~ speed", d).fit().summary())""",
    ),
    "twelve models, with diagnostics": (
        f"""{_FRAME}import jaxlm
for text in formulas:
    m = jaxlm.lm(text, d)
    m.summary(), jaxlm.anova(m), m.predict(d, interval="prediction"), m.influence()
    jaxlm.lm(text, d, cov="HC3").tidy()""",
        "statsmodels",
        f"""{_FRAME}from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
for text in formulas:
    m = ols(text, d).fit()
    str(m.summary()), anova_lm(m), m.get_prediction(d).summary_frame()
    m.get_influence().cooks_distance
    ols(text, d).fit(cov_type="HC3").summary2()""",
    ),
    "one small fit": (
        _SMALL + "import jaxlm; jaxlm.fit(X, y).pvalue",
        "statsmodels",
        f"""{_SMALL}from statsmodels.regression.linear_model import OLS
OLS(y, X).fit().pvalues""",
    ),
    "100,000 fits": (
        _BATCH + "import jaxlm; jaxlm.fit(X, y).pvalue",
        "jax",
        f"""{_BATCH}import jax, jax.numpy as jnp
jax.config.update("jax_enable_x64", True)
factor = jax.vmap(lambda X, y: jnp.linalg.qr(jnp.c_[X, y], mode="r"))
jax.jit(factor)(X, y).block_until_ready()""",
    ),
}
_EXPRESSION = """
import numpy as np, jaxlm
X, Y = jaxlm.add_intercept(np.random.rand(128, 3)), np.random.randn(128, 12_000)
fit = jaxlm.moderate(jaxlm.fit(X, Y), trend=Y.mean(0))
jaxlm.adjust_pvalues(fit.t_test([0, 1, -1, 0]).pvalue)
"""
_LIMMA = """library(limma)
X <- cbind(1, matrix(runif(384), 128)); Y <- matrix(rnorm(128 * 12000), 12000)
fit <- eBayes(contrasts.fit(lmFit(Y, X), c(0, 1, -1, 0)), trend = TRUE)
p <- p.adjust(fit$p.value, "BH")"""


def workloads(_: list[Shape], __: str) -> Iterator[dict[str, str]]:
    run = partial(subprocess.run, check=True, capture_output=True)
    for job, (ours, peer, theirs) in _PYTHON.items():
        if installed(peer) and installed("formulaic"):
            programs = {"jaxlm": ours, "vmap(qr)" if peer == "jax" else peer: theirs}
            jobs: dict[str, Job] = {
                name: partial(run, [sys.executable, "-c", code])
                for name, code in programs.items()
            }
            yield from against_each(job, race(jobs))
    if (
        shutil.which("Rscript")
        and not run(["Rscript", "-e", "library(limma)"], check=False).returncode
    ):
        commands = {
            "jaxlm": [sys.executable, "-c", _EXPRESSION],
            "limma": ["Rscript", "-e", _LIMMA],
        }
        yield from against_each(
            "an expression analysis",
            race({n: partial(run, c) for n, c in commands.items()}),
        )
