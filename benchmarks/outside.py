"""Peers that live in an environment of their own, timed in turn with the others.

pyfixest has no current build for Python 3.15, and Numba holds NumPy back.
"""

import contextlib
import os
import pickle
import shutil
import subprocess
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import Job

PYTHON = Path(os.environ.get("PEERS_PYTHON", ".venv-peers/bin/python"))
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
_R_TIMING = """best <- Inf; spent <- 0
while (spent < 2) {
  t <- system.time(job())[[3]]; spent <- spent + t + 0.1; best <- min(best, t)
}
cat(best)"""
_SERVER = Path(__file__).with_name("outside_peers.py")


def versions() -> str:
    if not PYTHON.exists():
        return f"no Numba or pyfixest, since there is no {PYTHON}"
    return subprocess.check_output([PYTHON, _SERVER], text=True).strip()


@contextlib.contextmanager
def peer(name: str, *arguments: Any) -> Generator[dict[str, Job]]:
    """The job of that function in `outside_peers`, by its name; none if it is absent.

    The job's first call returns the peer's answer.
    """
    if not PYTHON.exists():
        yield {}
        return
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PYTHON, _SERVER, name], **pipes) as child:
        requests: Any = child.stdin
        replies: Any = child.stdout

        def job() -> Any:
            requests.write(b"\n")
            requests.flush()
            return pickle.load(replies)

        pickle.dump(arguments, requests)
        yield {name: job}


def r_seconds(peer: str, code: str, **data: Any) -> dict[str, float]:
    """The best of some runs of R's `job()`, which `code` defines; none if R cannot run it.

    Each of the `data` arrives as a vector of doubles, in R's order.
    """
    with tempfile.TemporaryDirectory() as folder:
        reads = ""
        for name, values in data.items():
            np.asarray(values, float).T.tofile(Path(folder, name))
            reads += f'{name} <- readBin("{name}", "double", {np.size(values)}); '
        if not shutil.which(RSCRIPT):
            return {}
        run = subprocess.run(
            [RSCRIPT, "-e", f"{reads}{code}\n{_R_TIMING}"], capture_output=True, cwd=folder
        )
    return {} if run.returncode else {peer: float(run.stdout.split()[-1])}
