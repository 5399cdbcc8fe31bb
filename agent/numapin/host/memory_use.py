"""Who has how much of each node's memory. Amounts are bytes, by node."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from numapin.host import cgroups, procfs
from numapin.host.sysfs import NODES
from numapin.host.tree import Tree
from numapin.model.idset import IdSet
from numapin.model.machine import Node
from numapin.model.placement import MemoryGrant

# Shared memory and tmpfs are on the anonymous lists, and locked files on neither.
TO_BE_HAD = ("MemFree", "Active(file)", "Inactive(file)", "KReclaimable")
UNRECLAIMABLE = "active_anon|inactive_anon|unevictable"


def available(tree: Tree, node: int) -> int | None:
    """What is free, or can be reclaimed without swapping."""
    text = tree.read(f"{NODES}/node{node}/meminfo") or ""
    sizes = {key: int(kib) << 10 for key, kib in re.findall(r"(\S+):\s+(\d{1,18}) kB", text)}
    return sum(sizes.get(key, 0) for key in TO_BE_HAD) if "MemFree" in sizes else None


def unreclaimable(tree: Tree, node: Node) -> int:
    """Outside the hugepage pools."""
    if (left := available(tree, node.id)) is None:
        return 0
    pooled = sum(size * pool.total for size, pool in node.hugepages.items())
    return max(node.memory_bytes - pooled - left, 0)


def charged(tree: Tree, cgroup: str, kinds: str = UNRECLAIMABLE) -> Counter[int]:
    """What the kernel counts against a cgroup. `kinds` matches keys of its memory.numa_stat."""
    found = Counter[int]()
    text = cgroups.read(cgroup, "memory.numa_stat", tree) or ""
    for line in re.findall(rf"(?m)^(?:{kinds}) (.*)", text):
        found.update({int(n): int(size) for n, size in re.findall(r"N(\d+)=(\d{1,20})", line)})
    return found


def stranded_tmpfs(tree: Tree, cgroup: str | None, mems: IdSet) -> int:
    """The least that its tmpfs files have on other nodes, unmapped. Only mapped pages can move."""
    if not cgroup:
        return 0
    unmapped = charged(tree, cgroup, "shmem") - charged(tree, cgroup, "file_mapped")
    return sum(size for node, size in unmapped.items() if node not in mems)


def anonymous_bytes(tree: Tree, pid: int) -> int:
    found = re.search(r"RssAnon:\s*(\d{1,18})", tree.read(f"proc/{pid}/status") or "")
    return int(found[1]) << 10 if found else 0


def largest_process(tree: Tree, cgroup: str) -> int:
    """Its anonymous bytes. A process that changes cgroup leaves its charges behind."""
    return max((anonymous_bytes(tree, pid) for pid in cgroups.pids(cgroup, tree)), default=0)


def large_users(
    tree: Tree, node: int, least: int, skip: Collection[str], cgroup: str = "/"
) -> Iterator[tuple[int, str]]:
    """The units, or other innermost cgroups, that have at least this much, with their amounts."""
    for child in cgroups.children(cgroup, tree):
        if child not in skip and (size := charged(tree, child)[node]) >= least:
            inner = list(large_users(tree, node, least, skip, child))
            if child.endswith(".slice") or (inner and not child.endswith((".service", ".scope"))):
                yield from inner
            else:
                yield size, child


def hugepages_taken(
    tree: Tree, cgroup: str | None, granted: Sequence[MemoryGrant]
) -> Sequence[MemoryGrant]:
    """How much of its grant a workload has taken so far. A pool's other used pages are others'."""
    taken: Counter[tuple[int, int]] = Counter()
    for pid in cgroups.pids(cgroup, tree) if cgroup and granted else ():
        mappings = procfs.mappings(pid, tree)
        if mappings is None and procfs.stat(pid, tree):  # another user's, so only root can tell
            return granted
        for mapping in (one for one in mappings or () if one.kind == "huge"):
            for node, size in mapping.bytes_by_node.items():
                taken[node, mapping.page_bytes] += -(-size // mapping.sharers)
    return [
        MemoryGrant(node, page, min(size, taken[node, page] // page * page))
        for node, page, size in granted
    ]


def in_use(tree: Tree, cgroup: str) -> Counter[int]:
    """By page size, with 0 for ordinary memory: what a workload could not do without."""
    found = [one for pid in cgroups.pids(cgroup, tree) for one in procfs.mappings(pid, tree) or ()]
    used = Counter[int]()
    for mapping in (one for one in found if one.kind == "huge"):
        used[mapping.page_bytes] += sum(mapping.bytes_by_node.values()) // mapping.sharers
    kernels = cgroups.keyed(cgroup, "memory.stat", tree)
    own = kernels.get("kernel", 0) - kernels.get("slab_reclaimable", 0)
    used[0] = max(own, 0) + max(
        charged(tree, cgroup).total(), sum(procfs.private_bytes(found).values())
    )
    return used


def has_demoted(tree: Tree, cgroup: str) -> bool:
    """Whether the kernel has moved pages to a slower tier: of this cgroup, where it counts that."""
    own = cgroups.read(cgroup, "memory.stat", tree) or ""
    counts = own if "pgdemote" in own else tree.read("proc/vmstat") or ""
    return bool(re.search(r"pgdemote_\w+ [1-9]", counts))
