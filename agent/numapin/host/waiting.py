"""Waits for what follows from a write."""

import time
from collections.abc import Callable


def wait_until(done: Callable[[], object], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.001
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return True
