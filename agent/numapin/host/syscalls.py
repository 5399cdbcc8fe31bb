"""The system calls that the C library does not wrap."""

import ctypes
import os

MACHINES = ("x86_64", "aarch64", "riscv64", "ppc64le", "s390x")
NUMBERS = {
    "get_mempolicy": (239, 236, 236, 260, 269),
    "migrate_pages": (256, 238, 238, 258, 287),
    "move_pages": (279, 239, 239, 301, 310),
    "perf_event_open": (298, 241, 241, 319, 331),
}
LIBC = ctypes.CDLL(None)


def call(name: str, *arguments: object) -> int:
    """Negative where it failed."""
    number = dict(zip(MACHINES, NUMBERS[name], strict=True)).get(os.uname().machine)
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments))
    return -1 if number is None else int(LIBC.syscall(*words))
