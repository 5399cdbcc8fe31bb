"""Where a workload's memory is, piece by piece, and which nodes each piece ought to be on."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from numapin.host import memory_use, open_files, procfs
from numapin.host.areas import Area, read_areas
from numapin.host.tree import LIVE, Tree
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine
from numapin.model.quantity import MI
from numapin.verify.check import Coverage, Subject

MOST_FILES = 1000
CHARGES_LAG_BYTES = 8 * MI  # each CPU keeps a few of a cgroup's counts to itself

Areas = Mapping[int, Sequence[Area] | None]  # by pid; None where unreadable


class Home(NamedTuple):
    """Of one process."""

    nodes: IdSet  # memory anywhere else is remote
    is_one_node: bool  # if not, a page on these nodes may still be remote for its reader
    busy_on: IdSet = EMPTY  # the nodes beside those of its threads that ran


class Piece(NamedTuple):
    kind: str  # "anonymous", "file", "huge", "cache" for what is not mapped, or "code"
    bytes_by_node: Mapping[int, int]
    home: Home


class Resident(NamedTuple):
    pieces: Sequence[Piece]
    coverage: Coverage
    obstacle: tuple[str, str] | None = None
    slow: IdSet = EMPTY  # the nodes of slow memory that belong to its CPUs
    is_demoted: bool = False  # the kernel moves cold pages there

    def of(self, *kinds: str) -> list[Piece]:
        return [piece for piece in self.pieces if piece.kind in kinds]


def whole_home(subject: Subject, machine: Machine) -> Home:
    """A VM's cells have a check of their own."""
    return Home(subject.local_nodes(machine), subject.on_one_node(machine) or bool(subject.cells))


def homes_of(
    subject: Subject,
    machine: Machine,
    masks: Mapping[int, IdSet],
    ran_on: Mapping[int, IdSet] | None,
) -> dict[int, Home]:
    """By process. A thread that may use several nodes counts for where it ran, if that is known."""
    whole, homes = whole_home(subject, machine), {}
    is_wide = {mask: len(machine.local_memory(mask)) > 1 for mask in set(masks.values())}
    if subject.cells or (whole.is_one_node and not any(is_wide.values())):
        return {}
    for pid in subject.pids(LIVE):
        threads = [thread for thread in procfs.threads_of([pid], LIVE) if thread in masks]
        busy = IdSet.union((ran_on or {}).get(thread, EMPTY) for thread in threads)
        cpus = busy | IdSet.union(
            masks[thread] for thread in threads if ran_on is None or not is_wide[masks[thread]]
        )
        if cpus:
            nodes = subject._replace(cpus=cpus).local_nodes(machine)
            is_one = len(machine.local_memory(cpus)) == 1 and nodes <= whole.nodes
            homes[pid] = Home(
                nodes & whole.nodes or whole.nodes, is_one, machine.local_memory(busy)
            )
    return homes


def areas_of(subject: Subject, tree: Tree) -> Areas:
    found = {pid: read_areas(pid, tree) for pid in subject.pids(tree)}
    return {pid: own for pid, own in found.items() if own is not None or procfs.stat(pid, tree)}


def _mapped(areas: Areas, homes: Mapping[int, Home]) -> dict[tuple[int, int, Home], Piece]:
    """By inode and offset, so that what several processes map counts once."""
    pieces: dict[tuple[int, int, Home], Piece] = {}
    for pid, own in areas.items():
        for mapping, is_code, _, inode, offset in own or ():
            is_private = not inode or (mapping.kind == "anonymous" and mapping.sharers == 1)
            key = (-pid, mapping.start, homes[pid]) if is_private else (inode, offset, homes[pid])
            sizes = Counter(mapping.bytes_by_node)
            if key in pieces:
                sizes |= Counter(pieces[key].bytes_by_node)
            pieces[key] = Piece("code" if is_code else mapping.kind, sizes, homes[pid])
    return pieces


def bytes_by_node(pieces: Iterable[Piece]) -> Counter[int]:
    total = Counter[int]()
    for piece in pieces:
        total.update(piece.bytes_by_node)
    return +total


def _open_files(areas: Areas, homes: Mapping[int, Home]) -> tuple[list[Piece], set[str]]:
    """Their pages in the cache, whoever put them there, less those that are mapped."""
    files, unseen = dict[tuple[int, Home], open_files.OpenFile](), set[str]()
    mapped: dict[int, dict[int, Area]] = {}
    for pid, own in areas.items():
        readable, others = open_files.readable_files(pid)
        files |= {(file.inode, homes[pid]): file for file in readable}
        unseen |= others
        for area in own or ():
            mapped.setdefault(area.inode, {})[area.offset] = area
    if files and os.geteuid() != 0:
        return [], {"a view that only root has"}
    if len(files) > MOST_FILES:
        unseen.add(f"the limit of {MOST_FILES} files")
    pieces = []
    for inode, home in sorted(files, key=lambda key: -files[key].size)[:MOST_FILES]:
        its_areas = mapped.get(inode, {}).values()
        if any(area.is_code for area in its_areas):
            continue
        if (cached := open_files.cached_bytes(files[inode, home])) is None:
            unseen.add("a file that cannot be mapped")
        sizes = Counter(cached)
        for area in its_areas:
            sizes -= Counter(area.mapping.bytes_by_node)
        pieces.append(Piece("cache", sizes, home))
    return pieces, unseen


def _coverage(subject: Subject, areas: Areas, tree: Tree) -> Coverage:
    seen = Counter[int]()
    for area in (one for own in areas.values() for one in own or () if one.mapping.kind != "huge"):
        seen.update(area.mapping.bytes_by_node)
    if charged := Counter() if subject.only else memory_use.charged(tree, subject.cgroup, "anon"):
        whose = "its memory, by its cgroup's count for each node"
        return Coverage((seen & charged).total(), charged.total(), whose, CHARGES_LAG_BYTES)
    counted = sum(memory_use.anonymous_bytes(tree, pid) for pid in areas)
    return Coverage(seen.total(), counted, "its memory, by its processes' count", CHARGES_LAG_BYTES)


def resident(
    subject: Subject,
    machine: Machine,
    areas: Areas,
    tree: Tree,
    homes: Mapping[int, Home] | None = None,
) -> Resident:
    """Without `homes`, only what a snapshot can hold is read: no open file is looked into."""
    whole = whole_home(subject, machine)
    of_each = {pid: (homes or {}).get(pid, whole) for pid in areas}
    pieces, unseen = list(_mapped(areas, of_each).values()), set[str]()
    if homes is not None:
        cached, unseen = _open_files(areas, of_each)
        pieces += cached
    if not subject.only:
        charged = memory_use.charged(tree, subject.cgroup, "file")
        charged -= memory_use.charged(tree, subject.cgroup, "file_mapped")
        charged -= bytes_by_node(piece for piece in pieces if piece.kind == "cache")
        shared = set(of_each.values())
        pieces.append(Piece("cache", charged, shared.pop() if len(shared) == 1 else whole))
    obstacle = None
    if unseen:
        reason = f"the pages of some of its open files are hidden by {', '.join(sorted(unseen))}"
        obstacle = reason, "run as root, or keep its data on a local file system"
    if None in areas.values() or not any(areas.values()):
        obstacle = "its numa_maps cannot be read", "run as root, on a NUMA kernel"
    slow = machine.tiered_memory(subject.cpus, "slow")
    is_demoted = bool(slow) and memory_use.has_demoted(tree, subject.cgroup)
    return Resident(pieces, _coverage(subject, areas, tree), obstacle, slow, is_demoted)
