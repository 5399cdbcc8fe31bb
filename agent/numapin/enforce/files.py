"""Writes to the kernel's files, and waits for what follows from a write."""

import os
import time
from collections.abc import Callable

from numapin.model.errors import HostCannot


class WriteFailed(HostCannot):
    def __init__(self, path: str, value: str, error: OSError) -> None:
        super().__init__(
            f"cannot write {value!r} to {path}: {error.strerror}", "numapin doctor may tell more"
        )
        self.errno = error.errno


def write(path: str, value: object) -> None:
    try:
        file = os.open(path, os.O_WRONLY)
        try:
            os.write(file, f"{value}\n".encode())
        finally:
            os.close(file)
    except OSError as error:
        raise WriteFailed(path, str(value), error) from error


def wait_until(done: Callable[[], object], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.001
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return True
