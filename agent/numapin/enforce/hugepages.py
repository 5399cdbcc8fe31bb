"""Grows a node's hugepage pool to what is granted, and shrinks it back."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from numapin.enforce import files
from numapin.host.sysfs import NODES
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot
from numapin.model.quantity import format_bytes


def resize(
    granted: Mapping[tuple[int, int], int],
    may_grow: Collection[int],
    saved: dict[str, Any],
    save: Callable[[dict[str, Any]], None],
) -> HostCannot | None:
    """`granted` is pages by node and page size. Returns the failure, if a pool stayed short."""
    failure = None
    pools = {pool for pool in granted if pool[1] in may_grow}
    pools |= {(int(key.split()[0]), int(key.split()[1])) for key in saved}
    for node, size in sorted(pools):
        at, key = f"{NODES}/node{node}/hugepages/hugepages-{size >> 10}kB", f"{node} {size}"
        total, free = (int(LIVE.read(f"{at}/{n}_hugepages") or 0) for n in ("nr", "free"))
        original, needed = saved.get(key, total), granted.get((node, size), 0)
        wanted = max(original, needed, total - free)
        if wanted != total:
            save(saved := {**saved, key: original})
            files.write(f"/{at}/nr_hugepages", wanted)
        if wanted == original:
            save(saved := {k: pages for k, pages in saved.items() if k != key})
        if (reached := int(LIVE.read(f"{at}/nr_hugepages") or 0)) < needed:
            failure = HostCannot(
                f"node {node} could give only {reached} of {needed} {format_bytes(size)} hugepages",
                "its memory is full or fragmented; set the pages aside at boot",
            )
    return failure
