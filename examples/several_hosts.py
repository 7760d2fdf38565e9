"""One fit of rows that are spread over several processes, each holding only its own.

Run alone, this starts two processes on this machine. Under Slurm, `srun` starts them.
"""

import os
import socket
import subprocess
import sys

import jax
import numpy as np

import jaxlm

ROWS_EACH = 50_000


def read_rows(process: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands for reading this process's file. Pad unequal ones with rows of weight 0."""
    rng = np.random.default_rng(process)
    X = np.asarray(jaxlm.add_intercept(rng.normal(size=(ROWS_EACH, 2))))
    return X, X @ [1, 2, -3] + rng.normal(size=ROWS_EACH) * (1 + X[:, 1] ** 2)


def work() -> None:
    jax.config.update("jax_enable_x64", True)
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    split = jax.NamedSharding(mesh, jax.P("rows"))
    X, y = (
        jax.make_array_from_process_local_data(split, part)
        for part in read_rows(jax.process_index())
    )
    # Every process makes the same calls, and gets the whole result.
    summary = jaxlm.fit(X, y, cov="HC3").summary()
    if jax.process_index() == 0:
        print(summary)


def start_two() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, __file__, address, i]) for i in "01"]
    sys.exit(max(abs(worker.wait()) for worker in workers))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        jax.config.update("jax_platforms", "cpu")
        jax.distributed.initialize(
            sys.argv[1],
            num_processes=2,
            process_id=int(sys.argv[2]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=sys.argv[1],
        )
    elif "SLURM_PROCID" in os.environ:
        jax.distributed.initialize()
    else:
        start_two()
    work()
