import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "examples/several_hosts.py"


def test_two_processes_give_the_answer_of_one():
    read_rows = runpy.run_path(str(SCRIPT))["read_rows"]
    X, y = map(np.concatenate, zip(read_rows(0), read_rows(1), strict=True))
    inverse = np.linalg.pinv(X)
    coef, leverage = inverse @ y, (X * inverse.T).sum(1)
    stderr = np.linalg.norm(inverse * (y - X @ coef) / (1 - leverage), axis=1)

    result = subprocess.run(
        [sys.executable, SCRIPT],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert result.returncode == 0, result.stderr
    table = [
        line.split()[1:3] for line in result.stdout.splitlines() if line.startswith("x")
    ]
    np.testing.assert_allclose(np.array(table, float), np.c_[coef, stderr], atol=1e-6)
    assert "on 99997 degrees of freedom" in result.stdout
