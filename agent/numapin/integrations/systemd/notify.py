"""systemd's two datagram protocols: readiness with the watchdog, and the journal."""

import os
import socket
import sys
from contextlib import suppress

from numapin.model.results import Event

JOURNAL = "/run/systemd/journal/socket"
WARNING, INFO = 4, 6
TROUBLE = ("warning", "degraded", "failed", "refused")


def _send(address: str, data: bytes) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(1)
        sender.sendto(data, "\0" + address[1:] if address.startswith("@") else address)


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError):
            _send(address, state.encode())


def watchdog_seconds() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    return int(microseconds) / 1e6 if microseconds.isdecimal() else None


def log(event: Event) -> None:
    message = event.line
    fields = {
        "MESSAGE": message,
        "PRIORITY": str(WARNING if event.kind in TROUBLE else INFO),
        "SYSLOG_IDENTIFIER": "numapin",
        "NUMAPIN_EVENT": event.kind,
        "NUMAPIN_WORKLOAD": event.workload,
    }
    if "JOURNAL_STREAM" in os.environ:
        # Each value goes with its length, so a newline in it cannot begin another field.
        values = {key: text.encode(errors="replace")[:8192] for key, text in fields.items() if text}
        entry = (
            k.encode() + b"\n" + len(v).to_bytes(8, "little") + v + b"\n" for k, v in values.items()
        )
        with suppress(OSError):
            return _send(JOURNAL, b"".join(entry))
    return print(ascii(message)[1:-1], file=sys.stderr, flush=True)
