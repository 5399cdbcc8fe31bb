"""Everything that reaches the terminal passes through here."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from numapin.model.errors import NumapinError

WIDTH = 80


def _harmless(line: str) -> str:
    """Names come from files and from other users' processes; none may steer the terminal."""
    return (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    )


def write_lines(lines: Iterable[str], file: TextIO | None = None) -> None:
    file = file or sys.stdout
    text = "".join(f"{_harmless(line).rstrip()}\n" for line in lines)
    file.write(
        text.encode(file.encoding or "utf-8", "backslashreplace").decode(file.encoding or "utf-8")
    )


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


def show(
    view: dict[str, Any],
    as_json: bool,
    text: Callable[[dict[str, Any]], Iterable[str]],
    one_line: bool = False,
) -> None:
    if as_json:
        print(json.dumps(view, indent=None if one_line else 2))
    else:
        write_lines(text(view))


def remark(message: str) -> None:
    write_lines([f"numapin: {message}"], sys.stderr)


def failure(error: NumapinError, as_json: bool) -> None:
    view: dict[str, Any] = {"error": error.message, "hint": error.hint}
    remark(error.message)
    if refusal := getattr(error, "refusal", None):
        from numapin.cli.text import refusal_details
        from numapin.reports import views

        view |= views.refusal(refusal)
        write_lines(refusal_details(view), sys.stderr)
    elif error.hint:
        write_lines([f"hint: {error.hint}"], sys.stderr)
    if as_json:
        print(json.dumps(view, indent=2))
