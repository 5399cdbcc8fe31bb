"""The two NUMA system calls that the C library does not wrap."""

import ctypes
import os

NUMBERS = {
    "migrate_pages": {"x86_64": 256, "aarch64": 238, "riscv64": 238, "ppc64le": 258, "s390x": 287},
    "move_pages": {"x86_64": 279, "aarch64": 239, "riscv64": 239, "ppc64le": 301, "s390x": 310},
}


def call(name: str, *arguments: object) -> bool:
    """Returns whether it succeeded."""
    number = NUMBERS[name].get(os.uname().machine)
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments))
    return number is not None and ctypes.CDLL(None).syscall(*words) >= 0
