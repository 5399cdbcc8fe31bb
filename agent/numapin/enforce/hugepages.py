"""Grows a node's hugepage pool to what is granted, and shrinks it back."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from numapin.enforce import files
from numapin.host.sysfs import NODES
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot
from numapin.model.quantity import format_bytes

Pages = Counter[tuple[int, int]]  # by node and page size


def resize(
    running: Pages,
    starting: Pages,
    may_grow: Collection[int],
    saved: dict[str, Any],
    save: Callable[[dict[str, Any]], None],
) -> HostCannot | None:
    """Returns the failure, if a pool stayed short.

    `saved` has each grown pool's original size, and the pages of it that others were seen to use.
    Those are remembered because a running workload's grant may hide them until it takes its own.
    """
    failure, granted = None, running + starting
    pools = {pool for pool in granted if pool[1] in may_grow}
    pools |= {(int(key.split()[0]), int(key.split()[1])) for key in saved}
    for node, size in sorted(pools):
        at, key = f"{NODES}/node{node}/hugepages/hugepages-{size >> 10}kB", f"{node} {size}"
        total, free = (int(LIVE.read(f"{at}/{n}_hugepages") or 0) for n in ("nr", "free"))
        original, others = saved.get(key, (total, 0))
        others = min(max(others, total - free - running[node, size]), total - free)
        needed = others + granted[node, size]
        if max(original, needed) != total:
            save(saved := {**saved, key: [original, others]})
            files.write(f"/{at}/nr_hugepages", max(original, needed))
        if needed <= original:
            save(saved := {k: pages for k, pages in saved.items() if k != key})
        if (reached := int(LIVE.read(f"{at}/nr_hugepages") or 0)) < needed and starting[node, size]:
            failure = HostCannot(
                f"node {node} could give only {reached} of {needed} {format_bytes(size)} hugepages",
                "its memory is full or fragmented; set the pages aside at boot",
            )
    return failure
