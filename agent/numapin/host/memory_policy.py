"""A process's own memory policy, which nobody else can set and which outlasts an exec."""

import ctypes
import os

from numapin.host import syscalls
from numapin.model.idset import IdSet

MODES = {"bind": 2, "interleave": 3, "prefer": 5, "weighted": 6}
PREFER_ONE = 1  # before Linux 5.15, only one node can be preferred


def set_own(text: str) -> None:
    """Takes "bind:0-1". Raises OSError."""
    word, _, listed = text.partition(":")
    nodes = IdSet.parse(listed)
    mode = PREFER_ONE if word == "prefer" and len(nodes) == 1 else MODES[word]
    if syscalls.call("set_mempolicy", mode, syscalls.node_mask(nodes), syscalls.NODE_BITS + 1):
        error = ctypes.get_errno()
        raise OSError(error, f"the memory policy {text}: {os.strerror(error)}")
