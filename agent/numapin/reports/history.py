"""The history's entries, as JSON and for the terminal."""

import time

from numapin.ledger.history import Entry
from numapin.model.results import Json


def as_json(entry: Entry) -> Json:
    return entry._asdict() | {
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry.time)),
        "workload": entry.workload or None,
    }


def line(entry: Entry) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.time))
    return f"{when}  {entry.workload or '-'}  {entry.message}  (by {entry.by})"
