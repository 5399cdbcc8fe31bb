"""Where each size of hugepage is mounted."""

import re

from numapin.host.tree import Tree
from numapin.model.quantity import MI

SHIFTS = {"K": 10, "M": 20, "G": 30}


def size_word(page_bytes: int) -> str:
    """As the kernel's arguments and mount options take it."""
    unit = next(unit for unit in "GMK" if page_bytes >> SHIFTS[unit])
    return f"{page_bytes >> SHIFTS[unit]}{unit}"


def mounts(tree: Tree) -> dict[int, str]:
    """By page size. Of several, one in /dev is the host's own, and others may be a program's."""
    line = r"(?m)^\S+ (/[\w./-]+) hugetlbfs \S*pagesize=(\d{1,6})([KMG])"
    found = re.findall(line, tree.read("proc/mounts") or "", re.ASCII)
    ours_last = sorted(found, key=lambda one: (one[0].startswith("/dev/"), -len(one[0])))
    return {int(size) << SHIFTS[unit]: path for path, size, unit in ours_last}


def place_for(page_bytes: int) -> str:
    """Where `prepare` mounts a size that has no mount."""
    return f"/dev/hugepages{size_word(page_bytes)}"


def folder_of(tree: Tree, page_bytes: int) -> str:
    """With no mount, the one to come, so that DPDK stops rather than take pages of another size."""
    is_unknown = tree.read("proc/mounts") is None
    usual = "/dev/hugepages" if is_unknown and page_bytes == 2 * MI else place_for(page_bytes)
    return mounts(tree).get(page_bytes, usual)
