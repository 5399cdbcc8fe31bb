"""The one lock under which the ledger and the host change."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from numapin.host import procfs
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot
from numapin.model.results import Event, Listener

QUIET_SECONDS = 2.0
# Behind one holder: a queue that moves is waited out. It is less than a unit has to start in.
PATIENCE_SECONDS = 60.0


class LockHolder(NamedTuple):
    pid: int

    @property
    def is_stopped(self) -> bool:
        stat = procfs.stat(self.pid, LIVE)
        return stat is not None and stat.state in "Tt"

    def describe(self) -> str:
        """Without the command's arguments, which may be private."""
        if self.pid <= 0:
            return "a process of another PID namespace"
        words = [
            os.path.basename(w) for w in (LIVE.read(f"proc/{self.pid}/cmdline") or "").split("\0")
        ]
        command = words[words.index("numapin") :][:2] if "numapin" in words else words[:1]
        stopped = ", which is stopped" if self.is_stopped else ""
        return f"pid {self.pid} ({' '.join(command)}){stopped}"


def holder(state_dir: str) -> LockHolder | None:
    """From the kernel's list, so it is right about any program."""
    inode = LIVE.inode(os.path.abspath(f"{state_dir}/lock"))
    for line in (LIVE.read("proc/locks") or "").splitlines():
        match line.split():
            case [_, "FLOCK", _, _, pid, file, *_] if file.endswith(f":{inode}"):
                return LockHolder(int(pid))
    return None


def _wait_for(lock: int, state_dir: str, tell: Listener) -> None:
    """flock has no time limit, and polling for it would lose to those who do not poll."""
    import threading

    def take(copy: int) -> None:
        fcntl.flock(copy, fcntl.LOCK_EX)
        os.close(copy)  # which frees the lock again, if we have given up and closed ours

    waiter = threading.Thread(target=take, args=(os.dup(lock),), daemon=True)
    waiter.start()
    behind, since = None, time.monotonic()
    while True:
        waiter.join(QUIET_SECONDS)
        if not waiter.is_alive():
            return
        now = holder(state_dir) or LockHolder(0)
        if behind is None:
            message = f"waiting up to {PATIENCE_SECONDS:g}s for the ledger's lock"
            tell(Event("waiting", "", f"{message}, held by {now.describe()}"))
        elif now != behind:
            since = time.monotonic()
        behind = now
        if time.monotonic() - since >= PATIENCE_SECONDS:
            raise HostCannot(
                f"gave up after {PATIENCE_SECONDS:g}s: "
                f"{state_dir}/lock is held by {now.describe()}",
                f"let it go on with kill -CONT {now.pid}, or end it, and try again"
                if now.is_stopped
                else "it may be moving a large workload's memory; try again later",
            )


@contextmanager
def locked(state_dir: str, tell: Listener) -> Iterator[None]:
    try:
        os.makedirs(state_dir, exist_ok=True)
        lock = os.open(f"{state_dir}/lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise HostCannot(f"{state_dir}: {error.strerror}", "make it a writable folder") from error
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _wait_for(lock, state_dir, tell)
        yield
    finally:
        os.close(lock)
