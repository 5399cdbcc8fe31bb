"""Shows how far a move of pages has come, by the kernel's count of migrations."""

import re
import sys
import threading

from numapin.cli import output
from numapin.host.procfs import PAGE_BYTES
from numapin.host.tree import Tree
from numapin.model.results import Event

BAR_WIDTH = 20
REDRAW_SECONDS, LINE_SECONDS = 0.2, 2.0  # on a terminal, and anywhere else


class Progress:
    """A listener. A move lasts from its event until the next one, or until `close`."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._done = tree, threading.Event()
        self._thread: threading.Thread | None = None

    def _migrated(self) -> int:
        found = re.search(r"pgmigrate_success (\d+)", self._tree.read("proc/vmstat") or "")
        return int(found[1]) * PAGE_BYTES if found else 0

    def _show(self, event: Event, before: int) -> None:
        on_terminal = sys.stderr.isatty()
        while not self._done.wait(REDRAW_SECONDS if on_terminal else LINE_SECONDS):
            share = min((self._migrated() - before) / event.size_bytes, 1)
            if on_terminal:
                bar = "#" * round(BAR_WIDTH * share)
                print(f"\r[{bar:<{BAR_WIDTH}}] {share:4.0%}", end="", file=sys.stderr, flush=True)
            else:
                output.remark(f"{event.workload}: {share:.0%} of its pages have moved")
        if on_terminal:
            print(f"\r{'':{BAR_WIDTH + 7}}\r", end="", file=sys.stderr, flush=True)

    def __call__(self, event: Event) -> None:
        self.close()
        output.tell(event)
        if event.size_bytes:
            self._done.clear()
            self._thread = threading.Thread(target=self._show, args=(event, self._migrated()))
            self._thread.start()

    def close(self) -> None:
        self._done.set()
        if self._thread:
            self._thread.join()
