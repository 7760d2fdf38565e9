"""Draw the first table of `docs/speed.md`: `python -m benchmarks.chart`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

_DOCS = Path(__file__).parents[1] / "docs"
_SHOWN = {
    "jaxlm": "C3",
    "vmap(qr)": "C0",
    "lineax": "C9",
    "NumPy QR": "C7",
    "one read": "k",
}


def main() -> None:
    text = (_DOCS / "speed.md").read_text("utf-8")
    lines = text[text.index("| datasets") : text.index("| geometric mean")].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:]] for line in lines)
    figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    for name, colour in _SHOWN.items():
        times = [float(row[header.index(name)]) for row in rows]
        marker = "|" if name == "one read" else "o"
        axes.plot(times, np.arange(len(rows)), marker, color=colour, ms=9, label=name)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set(xscale="log", xlabel="milliseconds, float64", ylabel=header[0])
    axes.invert_yaxis()
    axes.grid(color="0.92")
    figure.legend(loc="outside upper center", ncols=len(_SHOWN), frameon=False)
    figure.savefig(_DOCS / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
