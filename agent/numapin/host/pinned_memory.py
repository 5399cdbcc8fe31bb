"""Memory that a device may be reading or writing, and that therefore cannot move."""

import re
from collections.abc import Iterable

from numapin.host.device_use import DEVICE_FILES, open_files
from numapin.host.tree import Tree

DMA_FILES = (*DEVICE_FILES, "/dev/iommu", "/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel/")


def dma_user(tree: Tree, pids: Iterable[int]) -> str:
    """Which of these processes has such memory, and how that shows. Empty if none."""
    for pid in pids:
        for file in open_files(tree, [pid]):
            if file.startswith((*DMA_FILES, "/dev/kvm")):
                return f"pid {pid} has {file} open"
        if re.search(r"VmPin:\s*[1-9]", tree.read(f"proc/{pid}/status") or ""):
            return f"pid {pid} has pinned memory for I/O"
        if " socket:[" in (tree.read(f"proc/{pid}/maps") or ""):
            return f"pid {pid} shares a ring of packets with the kernel"
    return ""
