"""The system calls that the C library does not wrap."""

import ctypes
import os

from numapin.model.idset import IdSet

MACHINES = ("x86_64", "aarch64", "riscv64", "ppc64le", "s390x")
NUMBERS = {
    "get_mempolicy": (239, 236, 236, 260, 269),
    "migrate_pages": (256, 238, 238, 258, 287),
    "move_pages": (279, 239, 239, 301, 310),
    "perf_event_open": (298, 241, 241, 319, 331),
    "set_mempolicy": (238, 237, 237, 261, 270),
}
LIBC = ctypes.CDLL(None, use_errno=True)
NODE_BITS = 1024


def node_mask(nodes: IdSet) -> object:
    words = ctypes.c_uint64 * (NODE_BITS // 64)
    return words(*(nodes.mask >> bit for bit in range(0, NODE_BITS, 64)))


def call(name: str, *arguments: object) -> int:
    """Negative where it failed."""
    number = dict(zip(MACHINES, NUMBERS[name], strict=True)).get(os.uname().machine)
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments))
    return -1 if number is None else int(LIBC.syscall(*words))
