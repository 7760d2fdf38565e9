"""The package keeps the shape that `docs/architecture.md` describes."""

import inspect
import re
from pathlib import Path

import pytest

import jaxlm
from jaxlm._analysis.model import Model

ROOT = Path(__file__).parents[1]
LAYERS = re.findall(
    r"^\| `(_\w+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M
)
PUBLIC = {name: getattr(jaxlm, name) for name in jaxlm.__all__} | {
    f"{kind.__name__}.{name}": method
    for kind in (jaxlm.Fit, Model)
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if not name.startswith("_")
}


@pytest.mark.parametrize(
    "package", sorted(ROOT.glob("jaxlm/_[a-z]*")), ids=lambda p: p.name
)
def test_imports_run_one_way(package):
    # That file is only a name that old pickles look up.
    files = {*package.rglob("*.py")} - {ROOT / "jaxlm/_inputs/functions.py"}
    source = "".join(path.read_text("utf-8") for path in files)

    imported = set(re.findall(r"(?:from|import) jaxlm\.(\w+)", source))

    assert imported <= set(LAYERS[: LAYERS.index(package.name) + 1])


def test_every_public_name_has_an_example_and_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")

    assert [name for name, value in PUBLIC.items() if ">>>" not in value.__doc__] == []
    assert set(re.findall(r"::: jaxlm\.(\w+)\n", reference)) == set(jaxlm.__all__)
