"""The real host behind the seam."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from numapin.host.seam import Network, Units
from numapin.host.tree import LIVE
from numapin.host.waiting import wait_until
from numapin.integrations.systemd.manager import Systemd
from numapin.ledger.files import remove_file, write_whole
from numapin.model.errors import WriteFailed
from numapin.model.idset import IdSet
from numapin.model.scheduling import Scheduling


@contextmanager
def _writing(path: str, value: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteFailed(path, value, error) from error


class LiveHost:
    """Most commands need few of these, so each imports what it uses."""

    tree = LIVE
    wait_until = staticmethod(wait_until)

    def __init__(self) -> None:
        self._manager = Systemd()

    @cached_property
    def systemd(self) -> Units | None:
        return self._manager if os.path.isdir("/run/systemd/system") else None

    @cached_property
    def network(self) -> Network:
        from numapin.host.netlink import Netlink

        return Netlink()

    @property
    def is_root(self) -> bool:
        return os.geteuid() == 0

    def write(self, path: str, value: object) -> None:
        with _writing(path, value):
            file = os.open(f"/{path}", os.O_WRONLY)
            try:
                os.write(file, f"{value}\n".encode())
            finally:
                os.close(file)

    def make_folder(self, path: str) -> None:
        with _writing(path, "a new folder"):
            os.makedirs(f"/{path}", exist_ok=True)

    def remove_folder(self, path: str) -> None:
        with _writing(path, "its removal"):
            os.rmdir(f"/{path}")

    def set_attribute(self, path: str, name: str, value: str | None) -> None:
        with _writing(path, name):
            if value is None:
                os.removexattr(f"/{path}", name)
            else:
                os.setxattr(f"/{path}", name, os.fsencode(value))

    def set_affinity(self, thread: int, cpus: IdSet) -> None:
        with suppress(OSError):
            os.sched_setaffinity(thread, cpus)

    def set_scheduling(self, thread: int, scheduling: Scheduling) -> None:
        with _writing(f"proc/{thread}'s scheduling", scheduling), suppress(ProcessLookupError):
            os.sched_setscheduler(thread, scheduling.policy, os.sched_param(scheduling.priority))

    def put_file(self, path: str, text: str | None) -> None:
        with _writing(path, "its new text"):
            if text is None:
                remove_file(f"/{path}")
            else:
                write_whole(f"/{path}", text, durable=True, public=True)

    def migrate_pages(self, pid: int, away: IdSet, to: IdSet) -> None:
        from numapin.host import syscalls

        masks = map(syscalls.node_mask, (away, to))
        syscalls.call("migrate_pages", pid, syscalls.NODE_BITS + 1, *masks)

    def run(self, *command: str) -> str | None:
        import subprocess

        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError:
            return None
        return done.stdout.strip()

    def ask_irqbalance(self, socket_path: str, command: str) -> str:
        import socket

        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            # It insists on credentials, which this option makes the kernel attach.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            connection.connect(socket_path)
            connection.sendall(command.encode())
            return connection.recv(1 << 20).decode(errors="replace")

    def disconnect(self) -> None:
        self._manager.close()
