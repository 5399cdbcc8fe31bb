"""Who did what, as lines of JSON. A full file is put aside, in place of the one before it."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from numapin.host.tree import LIVE, Tree
from numapin.ledger.records import typed
from numapin.model.results import Event

CURRENT, EARLIER = "events.jsonl", "events.1.jsonl"
MOST_BYTES = 1 << 20  # of each
LONGEST_MESSAGE = 1000


class Entry(NamedTuple):
    time: float
    kind: str
    workload: str
    message: str
    by: str


def append(state_dir: str, event: Event, by: str) -> None:
    """Only under the ledger's lock. A full disk loses the entry, and stops nothing."""
    entry = Entry(time.time(), event.kind, event.workload, event.message[:LONGEST_MESSAGE], by)
    path = f"{state_dir}/{CURRENT}"
    with suppress(OSError):
        with open(path, "ab") as file:
            os.fchmod(file.fileno(), 0o644)
            # The line break comes first, so that a line that a crash cut short spoils no other.
            file.write(b"\n" + json.dumps(entry._asdict()).encode())
            file.flush()
            os.fdatasync(file.fileno())
            is_full = file.tell() > MOST_BYTES
        if is_full:
            os.rename(path, f"{state_dir}/{EARLIER}")


def read(tree: Tree, state_dir: str, workload: str | None = None) -> list[Entry]:
    """Oldest first."""
    newer = tree.read(f"{state_dir.lstrip('/')}/{CURRENT}") or ""
    older = tree.read(f"{state_dir.lstrip('/')}/{EARLIER}") or ""
    entries = []
    for line in dict.fromkeys(f"{older}\n{newer}".split("\n")):  # it may just have been put aside
        with suppress(ValueError, TypeError, RecursionError):
            entry = typed(Entry, json.loads(line))
            if 0 <= entry.time < 1 << 36 and workload in (None, entry.workload):
                entries.append(Entry(entry.time, *map(str, entry[1:])))
    return entries


def _stamp(state_dir: str) -> tuple[int, int]:
    try:
        size = os.stat(f"{state_dir}/{CURRENT}").st_size
    except OSError:
        size = 0
    return size, LIVE.inode(f"{state_dir}/{EARLIER}")


def follow(state_dir: str, workload: str | None, pause: float) -> Iterator[Entry]:
    """All that there are, and then each new one, for ever."""
    seen, stamp = set[Entry](), None
    while True:
        if stamp != (stamp := _stamp(state_dir)):
            entries = read(LIVE, state_dir, workload)
            yield from (entry for entry in entries if entry not in seen)
            seen = set(entries)
        time.sleep(pause)
