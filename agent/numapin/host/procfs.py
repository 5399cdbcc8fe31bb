"""Threads and their memory, from /proc."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from numapin.host.tree import LIVE, Tree
from numapin.model.idset import IdSet
from numapin.model.scheduling import Scheduling

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
KERNEL_THREAD = 0x00200000  # PF_KTHREAD
IO_WORKER = 0x00000010  # PF_IO_WORKER
FIXED_MASK = 0x04000000  # PF_NO_SETAFFINITY
KTHREADD = 2

# Resident bytes by kind ("anonymous", "file" or "huge"), then by node.
Residency = dict[str, dict[int, int]]


class Stat(NamedTuple):
    name: str
    state: str
    flags: int
    ticks: int
    last_cpu: int
    started: int  # in ticks since the boot
    parent: int = 0


class Mapping(NamedTuple):
    start: int
    kind: str
    page_bytes: int
    bytes_by_node: dict[int, int]
    policy: str = "default"
    sharers: int = 1  # the most processes that map any one of its pages


def stat(thread: int, tree: Tree) -> Stat | None:
    head, _, rest = (tree.read(f"proc/{thread}/task/{thread}/stat") or "").rpartition(")")
    fields = rest.split()
    try:
        ticks = int(fields[11]) + int(fields[12])
        name, flags = head.partition("(")[2], int(fields[6])
        return Stat(name, fields[0], flags, ticks, int(fields[36]), int(fields[19]), int(fields[1]))
    except (IndexError, ValueError):
        return None


def descendants(pid: int, tree: Tree) -> list[int]:
    """Finding them reads every process of the host, so first ask whether there are any.

    The kernel's lists of children may skip some, but are empty only when there is none.
    """
    threads = tree.names(f"proc/{pid}/task")
    if all(tree.read(f"proc/{pid}/task/{thread}/children") == "" for thread in threads):
        return []
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def listed_affinity(thread: int, tree: Tree) -> IdSet:
    """Slower than `affinity`, but with the CPUs that are offline."""
    status = tree.read(f"proc/{thread}/status") or ""
    return IdSet.parse(status.partition("Cpus_allowed_list:")[2].partition("\n")[0].strip())


def affinity(thread: int, tree: Tree) -> IdSet:
    """Empty for a thread that has ended."""
    if tree is not LIVE:
        return listed_affinity(thread, tree)
    try:
        return IdSet.of(os.sched_getaffinity(thread))
    except OSError:
        return IdSet()


def threads_by_mask(threads: Iterable[int], tree: Tree) -> dict[IdSet, list[int]]:
    """A host has thousands of threads and few masks, so each mask is converted only once."""
    found: dict[frozenset[int], list[int]] = {}
    for thread in threads:
        try:
            cpus = os.sched_getaffinity(thread) if tree is LIVE else affinity(thread, tree)
        except OSError:
            continue
        found.setdefault(frozenset(cpus), []).append(thread)
    return {IdSet.of(cpus): alike for cpus, alike in found.items() if cpus}


def own_pid(tree: Tree) -> int:
    """0 on any host but the one that this process runs on."""
    return os.getpid() if tree is LIVE else 0


def threads_of(pids: Iterable[int], tree: Tree) -> list[int]:
    names = (name for pid in pids for name in tree.names(f"proc/{pid}/task"))
    return [int(name) for name in names if name.isdecimal()]


def kernel_threads(tree: Tree) -> list[int]:
    """kthreadd and its children. Inside a PID namespace there are none."""
    if not (own := stat(KTHREADD, tree)) or not own.flags & KERNEL_THREAD:
        return []
    return [KTHREADD, *children(KTHREADD, tree)]


def children(thread: int, tree: Tree) -> list[int]:
    """The processes that this one thread has started."""
    listed = tree.read(f"proc/{thread}/task/{thread}/children") or ""
    return [int(word) for word in listed.split() if word.isdecimal()]


def _mapping(line: str) -> Mapping:
    start, _, rest = line.partition(" ")
    # Two policies have a space in their names.
    policy, *words = re.sub(r"^(prefer|weighted) (?=\(many|interleave)", r"\1-", rest).split()
    values = dict(word.partition("=")[::2] for word in words)
    page = int(values.get("kernelpagesize_kB") or 4) * 1024
    nodes = {int(k[1:]): int(n) * page for k, n in values.items() if k[:1] == "N"}
    if not all(0 <= node < 1024 and 0 <= size < 1 << 64 for node, size in nodes.items()):
        raise ValueError(line)
    path = values.get("file", "")
    # Shared memory is the workload's own data, though the kernel lists it as a file.
    # What has neither a file nor anonymous pages is the kernel's, as the vDSO's data is.
    is_shared_memory = path.startswith(("/dev/shm/", "/memfd:", "/SYSV", "/dev/zero"))
    own = is_shared_memory or (not path and "anon" in values)
    copied = int(values.get("anon") or 0) * page >= 0.99 * sum(nodes.values())
    kind = "huge" if "huge" in values else "anonymous" if own or copied else "file"
    return Mapping(
        int(start, 16), kind, page, nodes, policy, max(int(values.get("mapmax") or 1), 1)
    )


def mappings(pid: int, tree: Tree) -> list[Mapping] | None:
    """Those that have pages, or are bound to nodes. None where they cannot be read."""
    if (text := tree.read(f"proc/{pid}/numa_maps")) is None:
        return None
    try:
        return [_mapping(line) for line in text.split("\n") if " N" in line or " bind" in line]
    except ValueError:
        return None


def residency(found: Iterable[Mapping]) -> Residency:
    total: Residency = {"anonymous": {}, "file": {}, "huge": {}}
    for mapping in found:
        for node, size in mapping.bytes_by_node.items():
            total[mapping.kind][node] = total[mapping.kind].get(node, 0) + size
    return total


def private_bytes(found: Iterable[Mapping]) -> dict[int, int]:
    """By node: the anonymous memory, with a process's part of what it shares."""
    total: dict[int, int] = {}
    for mapping in (one for one in found if one.kind == "anonymous"):
        for node, size in mapping.bytes_by_node.items():
            total[node] = total.get(node, 0) + size // mapping.sharers
    return total


def started(thread: int, tree: Tree) -> int:
    """With its id, this tells a thread from any later one. -1 once it has ended."""
    return own.started if (own := stat(thread, tree)) and own.state != "Z" else -1


def scheduling(thread: int, tree: Tree) -> Scheduling | None:
    """None once it has ended."""
    fields = (tree.read(f"proc/{thread}/task/{thread}/stat") or "").rpartition(")")[2].split()
    return Scheduling(int(fields[38]), int(fields[37])) if len(fields) > 38 else None


def kernel_version(tree: Tree) -> tuple[int, ...]:
    """Empty where it is not known."""
    found = re.match(r"(\d{1,3})\.(\d{1,3})", tree.read("proc/sys/kernel/osrelease") or "")
    return tuple(map(int, found.groups())) if found else ()
