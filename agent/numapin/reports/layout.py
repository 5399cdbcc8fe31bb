"""Lines for a terminal."""

from collections.abc import Iterator, Sequence

WIDTH = 80


def wrapped(first: str, text: str) -> Iterator[str]:
    """Lines of at most WIDTH columns, each indented under the end of `first`."""
    line = first
    for word in text.split(" "):
        if len(line) + len(word) > WIDTH and len(line) > len(first):
            yield line
            line = " " * len(first)
        while len(line) + len(word) > WIDTH and (cut := word.rfind(",", 0, WIDTH - len(line)) + 1):
            yield line + word[:cut]
            line, word = " " * len(first), word[cut:]
        line += word + " "
    yield line


def field(label: str, text: str) -> Iterator[str]:
    return wrapped(f"  {label:<9} ", text)


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
