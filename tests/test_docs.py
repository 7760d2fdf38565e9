"""The examples and every snippet of the manual run as a user would run them."""

import re
import runpy
from pathlib import Path

import jax
import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def _as_a_script(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    before = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", before)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, capsys):
    exec("".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)), {})

    assert capsys.readouterr().out


def test_quickstart(capsys):
    runpy.run_path(str(ROOT / "examples/quickstart.py"))

    # R 4.2.2: summary(lm(dist ~ speed, cars))
    printed = capsys.readouterr().out
    assert "speed         3.9324     0.4155   9.464 1.49e-12 ***" in printed
    assert "100,000 fits" in printed


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        # Closed forms: 1 / sqrt(Sxx), and sqrt(0.2) over the gap between the halves.
        ("gauss_markov", r"squares: .* deviation 0\.73\n.*halves: .* deviation 0\.9[56]"),
        ("collinearity", r"estimate +stderr"),
        ("power_curves", r"z test: .* within 0\.0[01]\d\nt test: .* within 0\.0[01]"),
        # sandwich::vcovHC(lm(dist ~ speed, cars))
        ("bootstrap", r"bootstrap 0\.4\d, HC3 0\.43"),
        (
            "expression",
            r"moderated t: +\d+ of the 400 changed genes, with [0-4]\.\d% false",
        ),
        ("eqtl", r"found 8 of the 8 planted"),
        # lm(lifeExp ~ I(year - 1980), subset(gapminder, country == "Rwanda"))
        ("countries", r"Rwanda +0\.017"),
        # lm(diff(log(CAC)) ~ diff(log(DAX))) on the last 120 days of EuStockMarkets
        ("rolling", r"last window: beta 0\.7917"),
        # R 4.2.2: anova of the two models of log(mpg)
        ("fuel_economy", r"14\.63\d* +7\.50\d*e-07"),
    ],
)
def test_examples_print_their_finding_and_save_a_plot(name, finding, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))

    assert re.search(finding, capsys.readouterr().out)
    assert Path(f"{name}.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        (
            "optimal_design",
            r"^x = -1.0: mass 0.33\nx = 0.0: mass 0.33\nx = 1.0: mass 0.33\n$",
        ),
        # lm(arr_delay ~ dep_delay + distance, nycflights13::flights)
        ("parquet", r"dep_delay +1\.018e\+00 +7\.823e-04(?s:.*)on 327343 degrees"),
        ("learned_features", r"2\.0 and 5\.0"),
        # nlme::gls(dist ~ speed, cars, weights = varExp(form = ~speed), method = "ML")
        ("heteroscedastic", r"(?s)log_sigma: 0\.0615.*mean: 3\.522.*-203\.07"),
        # fixest::feols(Rate ~ treated | State + Quarter, organ_donations, cluster = ~State)
        ("difference_in_differences", r"treated +-0\.022459 +0\.006131"),
        ("online", r"every row: error 3\.\d+\nDiscounting by 0\.9\d: error 1\.[12]"),
        ("tune_penalty", r"Penalty [01]\.\d, .* says 1\nPenalty \d{2,3}\.\d, .* says 100"),
        # The binomial tree is an independent answer.
        (
            "american_option",
            r"price 4\.4[6-9], delta -0\.(69|70), vega 1[01]\.\d\n"
            r"Tree: price 4\.48, delta -0\.70, vega 10\.9",
        ),
        ("dose_response", r"100% of the active.*\nand 9[45]% of"),
    ],
)
def test_examples_reach_the_known_answer(name, finding, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))

    assert re.search(finding, capsys.readouterr().out)
