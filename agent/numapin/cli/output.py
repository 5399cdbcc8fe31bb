"""Everything that reaches the terminal passes through here."""

import json
import sys
from collections.abc import Iterable
from typing import TextIO

from numapin.model.claim import Claim
from numapin.model.errors import NumapinError
from numapin.model.results import Event, Json, NotAdmitted


def harmless(line: str) -> str:
    """Names come from files and from other users' processes; none may steer the terminal."""
    return (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    )


def write_lines(lines: Iterable[str], file: TextIO | None = None) -> None:
    file = file or sys.stdout
    text = "".join(f"{harmless(line).rstrip()}\n" for line in lines)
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


def lines_for(event: Event) -> list[str]:
    """What happens to other workloads along the way is for the journal only."""
    return [] if event.kind in ("ended", "reserved") else [f"numapin: {event.line}"]


def tell(event: Event) -> None:
    write_lines(lines_for(event), sys.stderr)


def warnings_of(claim: Claim) -> list[str]:
    return [f"numapin: {claim.name}: {one}" for one in (*claim.placement.notes, *claim.warnings)]


def failure_lines(error: NumapinError) -> list[str]:
    from numapin.reports.placements_text import refusal_details

    if isinstance(error, NotAdmitted):
        return [f"numapin: {error.message}", *refusal_details(error.refusal)]
    return [f"numapin: {error.message}", *([f"hint: {error.hint}"] if error.hint else [])]


def failure(error: NumapinError, as_json: bool) -> None:
    from numapin.reports import placements_json

    write_lines(failure_lines(error), sys.stderr)
    if as_json:
        print(json.dumps(placements_json.error(error), indent=2))
