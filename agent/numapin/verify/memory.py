"""Where is its memory, where do new pages come from, and does it keep moving them?"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from numapin.host.procfs import PAGE_BYTES
from numapin.model.config import Thresholds
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.quantity import KI, counted, format_bytes
from numapin.verify.check import Check, Coverage, Subject, percent
from numapin.verify.probes import Row, Sample
from numapin.verify.resident import CHARGES_LAG_BYTES, Piece, Resident, bytes_by_node

LEAST_REMOTE_BYTES = 256 * KI  # less than this stays in a core's own cache
LEAST_PAGES = 16
REMEDY = "give its CPUs' node to cpuset.mems and restart it, or place it where its memory fits"
CACHE_REMEDY = "drop those files from the page cache for it to read again; write tmpfs files anew"
SLOW_REMEDY = "take that node out of its cpuset or memory policy, or ask for memory-tier = slow"
DEMOTION_REMEDY = "free memory on its node, or write false to /sys/kernel/mm/numa/demotion_enabled"
SPANS_NODES = (
    "its threads run on several nodes, and nothing shows which of them uses which page",
    "keep each of its processes on one node, or rely on the access check",
)
DATA = ("anonymous", "file", "cache")


class Split(NamedTuple):
    local: int = 0
    remote: int = 0
    either: int = 0  # beside some of the threads that may use it, and not beside others

    def is_remote(self, limit: float) -> bool:
        return self.remote >= LEAST_REMOTE_BYTES and self.remote > limit * sum(self)


def split(pieces: Iterable[Piece]) -> Split:
    sizes = [0, 0, 0]
    for _, by_node, home in pieces:
        for node, size in by_node.items():
            sizes[1 if node not in home.nodes else 0 if home.is_one_node else 2] += size
    return Split(*sizes)


def by_node_text(pieces: Sequence[Piece]) -> str:
    sizes = sorted(bytes_by_node(pieces).items())
    return ", ".join(f"{format_bytes(size)} on node {node}" for node, size in sizes)


def _nodes_without_data(pieces: Sequence[Piece], limit: float) -> IdSet:
    """Threads that run where their process has next to nothing can only read remotely."""
    empty = IdSet()
    for home in {piece.home for piece in pieces if not piece.home.is_one_node}:
        sizes = bytes_by_node(piece for piece in pieces if piece.home == home)
        if sizes.total() >= LEAST_REMOTE_BYTES:
            empty |= IdSet.of(n for n in home.busy_on if sizes[n] < limit * sizes.total())
    return empty


def _on_slow_nodes(found: Resident, kinds: Sequence[str]) -> int:
    """Those that belong to its CPUs, and that it did not ask for."""
    pieces = found.of(*kinds) if found.slow else ()
    return sum(
        by_node.get(node, 0) for _, by_node, home in pieces for node in found.slow - home.nodes
    )


def _judged(name: str, found: Resident, kinds: Sequence[str], limit: float) -> Check:
    # Each kind also counts without those after it, or cold files could outweigh a remote heap.
    splits = [split(found.of(*kinds[: end + 1])) for end in range(len(kinds))]
    whole, guilty = splits[-1], [one for one in splits if one.is_remote(limit)]
    summary = f"{format_bytes(whole.local)} local, "
    summary += f"{format_bytes(whole.remote)} remote" if whole.remote else "none remote"
    if guilty and whole not in guilty:
        summary += f" ({percent(guilty[0].remote, sum(guilty[0]))} without its files)"
    elif whole.remote:
        summary += f" ({percent(whole.remote, sum(whole))})"
    cure = REMEDY
    if guilty and 2 * splits[0].remote < whole.remote:
        cure = CACHE_REMEDY
    if slow := _on_slow_nodes(found, kinds):
        remote = (
            f"{format_bytes(whole.remote - slow)} remote" if whole.remote > slow else "none remote"
        )
        summary = f"{format_bytes(whole.local)} local, {format_bytes(slow)} slow"
        summary += f" ({percent(slow, sum(whole))}), {remote}"
        summary += "; the kernel has demoted pages" * found.is_demoted
        if 2 * slow >= whole.remote:
            cure = DEMOTION_REMEDY if found.is_demoted else SLOW_REMEDY
    if not guilty and (empty := _nodes_without_data(found.of("huge", *DATA), limit)):
        summary = f"threads run on {empty.named('node')}, where it has next to none of its data"
        cure, guilty = "pin those threads beside the data", [whole]
    shown = (*kinds, "code") if name == "memory" else kinds
    check = Check.judged(
        name,
        found.coverage,
        guilty,
        summary,
        cure,
        [
            f"{kind}: {text}" + " (not judged)" * (kind == "code")
            for kind in shown
            if (text := by_node_text(found.of(kind)))
        ],
        local_bytes=whole.local,
        remote_bytes=whole.remote - slow,
        slow_bytes=slow,
        bytes_by_kind={
            kind: {str(n): size for n, size in bytes_by_node(found.of(kind)).items()}
            for kind in shown
        },
    )
    if any(one.either >= LEAST_REMOTE_BYTES and one.either > limit * sum(one) for one in splits):
        judged = Coverage(whole.local + whole.remote, sum(whole), "its memory beside one thread")
        check = check.also_covering(judged).unless_failed(*SPANS_NODES)
    return check.unless_failed(*found.obstacle) if found.obstacle else check


def residency(found: Resident, limits: Thresholds) -> Iterator[Check]:
    yield _judged("memory", found, DATA, limits.remote_memory)
    if bytes_by_node(found.of("huge")):
        yield _judged("hugepages", found, ("huge",), limits.remote_memory)


def remote_rows(rows: Sequence[Row], subject: Subject, machine: Machine) -> list[Row]:
    """Of rows whose detail is a page's node: those off their CPU's node, or off the workload's."""
    allowed = subject.local_nodes(machine)
    beside = {
        cpu: subject._replace(cpus=IdSet.of([cpu]), cells=()).local_nodes(machine)
        for cpu in {row.cpu for row in rows}
    }
    return [row for row in rows if row.detail not in beside[row.cpu] or row.detail not in allowed]


def allocations(
    subject: Subject, machine: Machine, rows: Sequence[Row], growth: int, limits: Thresholds
) -> Check:
    far = sum(row.events for row in remote_rows(rows, subject, machine))
    near = sum(row.events for row in rows) - far
    check = Check.judged(
        "allocations",
        Coverage((near + far) * PAGE_BYTES, growth, "its memory's growth", CHARGES_LAG_BYTES),
        far >= LEAST_PAGES and far > limits.remote_allocations * (near + far),
        f"{counted(near, 'new page')} local, {far} remote ({percent(far, near + far)})",
        REMEDY,
        local_pages=near,
        remote_pages=far,
    )
    if near < LEAST_PAGES or far > limits.remote_allocations * (near + far):
        return check.unless_failed(
            f"it allocated only {counted(near + far, 'page')}"
            if near + far
            else "it allocated nothing",
            "sample it while it starts or grows",
        )
    return check


def migrations(sample: Sample, owner: int, on_host: int, limits: Thresholds) -> Check:
    pages = sum(row.events for row in sample.of("migrated", owner))
    everyones = sum(row.events for row in sample.of("migrated"))
    allowed = limits.migrations_per_second * sample.seconds
    return Check.judged(
        "migrations",
        Coverage(everyones, on_host, "the host's migrations", max(allowed - pages, 0)),
        pages > allowed,
        f"it migrated {counted(pages, 'page')}",
        "keep its threads on one node, or turn off kernel.numa_balancing",
        pages=pages,
    )
