"""Moves an adopted process's memory."""

import ctypes

from numapin.host import procfs, syscalls
from numapin.model.idset import IdSet

NODE_BITS = 1024


def bring_home(pid: int, mems: IdSet) -> None:
    """Joining a cpuset should do this, but on Linux 6.12 a new scope's can leave every page.

    Pages shared with other processes move too, so nothing is done for code alone.
    """
    data = (mapping for mapping in procfs.mappings(pid) or () if mapping.is_data)
    if away := IdSet.of(node for mapping in data for node in mapping.bytes_by_node) - mems:
        words = ctypes.c_uint64 * (NODE_BITS // 64)
        masks = (words(*(s.mask >> bit for bit in range(0, NODE_BITS, 64))) for s in (away, mems))
        syscalls.call("migrate_pages", pid, NODE_BITS + 1, *masks)
