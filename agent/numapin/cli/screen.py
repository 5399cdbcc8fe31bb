"""The screen of `top`."""

import curses
import time
from collections.abc import Iterator

from numapin.cli.output import harmless
from numapin.model.errors import HostCannot
from numapin.reports import top
from numapin.verify.glance import Glance

KEYS = "q quits, arrows scroll. XPKT: cross-node packets/s. INTR: intruders' share"


def _draw(screen: "curses.window", found: Glance, first: int) -> int:
    """Returns the first workload that it showed."""
    height, width = screen.getmaxyx()
    above, rows = top.host_lines(found), top.workload_lines(found)
    room = max(height - len(above) - 1, 1)
    first = max(min(first, len(rows) - room), 0)
    screen.erase()
    for y, line in enumerate([*above, *rows[first : first + room]][: height - 1]):
        style = curses.A_REVERSE if y in (0, len(above) - 1) else curses.A_NORMAL
        text = harmless(line).encode("ascii", "replace").decode()
        screen.insstr(y, 0, text[:width].ljust(width), style)
    screen.insstr(height - 1, 0, KEYS[:width], curses.A_DIM)
    screen.refresh()
    return first


def _show(screen: "curses.window", glances: Iterator[Glance], interval: float) -> None:
    steps = {curses.KEY_UP: -1, curses.KEY_DOWN: 1, curses.KEY_PPAGE: -10, curses.KEY_NPAGE: 10}
    first = 0
    for found in glances:
        due = time.monotonic() + interval
        while (left := due - time.monotonic()) > 0:
            first = _draw(screen, found, first)
            screen.timeout(max(round(1000 * left), 1))
            if (key := screen.getch()) in (ord("q"), ord("Q")):
                return
            first += steps.get(key, 0)


def show(glances: Iterator[Glance], interval: float) -> None:
    try:
        curses.wrapper(_show, glances, interval)
    except curses.error as error:
        raise HostCannot(
            f"cannot draw on this terminal: {error}", "set TERM, or use --once"
        ) from None
