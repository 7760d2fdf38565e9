"""Lines and tables, as text or as HTML."""

import html
import itertools
from collections.abc import Sequence
from typing import NamedTuple

_PAGE_WIDTH = 80


class Grid(NamedTuple):
    """Labels flush left, and columns flush right under their headers."""

    labels: Sequence[str] | None
    headers: Sequence[str]
    columns: Sequence[Sequence[str]]
    gap: int = 1

    def lines(self) -> list[str]:
        columns = []
        if self.labels is not None:
            width = max(map(len, self.labels), default=0)
            columns.append([label.ljust(width) for label in ("", *self.labels)])
        for header, cells in zip(self.headers, self.columns, strict=True):
            width = max(map(len, (header, *cells)))
            columns.append([cell.rjust(width) for cell in (header, *cells)])
        return [(" " * self.gap).join(row) for row in zip(*columns, strict=True)]

    def html(self) -> str:
        columns = [
            [_tag("th", header), *(_tag("td", cell) for cell in cells)]
            for header, cells in zip(self.headers, self.columns, strict=True)
        ]
        if self.labels is not None:
            columns.insert(0, [_tag("th", label) for label in ("", *self.labels)])
        rows = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


type Section = str | Grid


class Text(str):
    """A string that a prompt shows as it prints, and a notebook with tables."""

    blocks: Sequence[Section] = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = []
        for is_grid, blocks in itertools.groupby(
            self.blocks, lambda b: isinstance(b, Grid)
        ):
            if is_grid:
                parts += [block.html() for block in blocks if isinstance(block, Grid)]
            else:
                parts.append(_tag("pre", "\n".join(map(str, blocks))))
        return "".join(parts)


def document(blocks: Sequence[Section]) -> Text:
    lines = (line for b in blocks for line in ([b] if isinstance(b, str) else b.lines()))
    text = Text("\n".join(line.rstrip() for line in lines))
    text.blocks = blocks
    return text


def wrapped(names: Sequence[str], cells: Sequence[str], gap: int) -> list[Grid]:
    """A named vector as R prints it: columns of one width, as many as fit a line."""
    width = max(map(len, (*names, *cells)))
    count = max(_PAGE_WIDTH // (width + gap), 1)
    return [
        Grid(
            None,
            [n.rjust(width) for n in names[i : i + count]],
            [[c] for c in cells[i : i + count]],
            gap,
        )
        for i in range(0, len(names), count)
    ]


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text.strip())}</{name}>"
