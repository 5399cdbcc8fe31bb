"""Everything that reaches the terminal passes through here."""

import json
import sys
from collections.abc import Iterable
from typing import TextIO

from numapin.model.claim import Claim
from numapin.model.errors import NumapinError
from numapin.model.results import Event, Json, NotAdmitted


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


def show(as_json: bool, view: Json, lines: Iterable[str], one_line: bool = False) -> None:
    if as_json:
        print(json.dumps(view, indent=None if one_line else 2))
    else:
        write_lines(lines)


def remark(message: str) -> None:
    write_lines([f"numapin: {message}"], sys.stderr)


def tell(event: Event) -> None:
    if event.kind not in ("ended", "reserved"):
        remark(event.line)


def warn_of(claim: Claim) -> None:
    for warning in (*claim.placement.notes, *claim.warnings):
        remark(f"{claim.name}: {warning}")


def failure(error: NumapinError, as_json: bool) -> None:
    from numapin.reports import placements_json, placements_text

    remark(error.message)
    if isinstance(error, NotAdmitted):
        write_lines(placements_text.refusal_details(error.refusal), sys.stderr)
    elif error.hint:
        write_lines([f"hint: {error.hint}"], sys.stderr)
    if as_json:
        print(json.dumps(placements_json.error(error), indent=2))
