"""Where is its memory, where do new pages come from, and does it touch remote ones?"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from numapin.host import procfs
from numapin.model.config import Thresholds
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.quantity import KI, counted, format_bytes
from numapin.verify.accessed import Touched
from numapin.verify.check import Check, Subject, percent, unmeasured
from numapin.verify.probes import Row, Sample

LEAST_REMOTE_BYTES = 256 * KI
LEAST_PAGES = 16
LEAST_SAMPLES = 50
REMEDY = "give its CPUs' node to cpuset.mems and restart it, or place it where its memory fits"

Mappings = Mapping[int, Sequence[procfs.Mapping] | None]  # by pid; None where unreadable


def _split(by_node: Mapping[int, int], local: IdSet) -> tuple[int, int]:
    remote = sum(size for node, size in by_node.items() if node not in local)
    return sum(by_node.values()) - remote, remote


def data_mappings(mappings: Mappings) -> list[procfs.Mapping]:
    return [mapping for found in mappings.values() for mapping in found or () if mapping.is_data]


def residency(
    subject: Subject, machine: Machine, mappings: Mappings, limits: Thresholds
) -> Iterator[Check]:
    local = subject.local_nodes(machine)
    everything = procfs.residency(m for found in mappings.values() for m in found or ())
    data = procfs.residency(data_mappings(mappings))
    for name, kinds in (("memory", ("anonymous", "file")), ("hugepages", ("huge",))):
        near, far = (sum(_split(data[kind], local)[side] for kind in kinds) for side in (0, 1))
        details = [
            f"{kind}: "
            + ", ".join(
                f"{format_bytes(size)} on node {node}"
                for node, size in sorted(everything[kind].items())
            )
            for kind in kinds
            if everything[kind]
        ]
        check = Check.judged(
            name,
            far >= LEAST_REMOTE_BYTES and far > limits.remote_memory * (near + far),
            f"{format_bytes(near)} local, {format_bytes(far) if far else 'none'} remote"
            + f" ({percent(far, near + far)})" * bool(far),
            REMEDY,
            details,
            local_bytes=near,
            remote_bytes=far,
            bytes_by_kind={
                kind: {str(n): size for n, size in everything[kind].items()} for kind in kinds
            },
        )
        if name == "hugepages" and not near + far:
            continue
        if None in mappings.values() or not near + far:
            check = check.unless_failed(
                "its numa_maps cannot be read", "run as root, on a NUMA kernel"
            )
        yield check


def _by_locality(rows: Iterable[Row], subject: Subject, machine: Machine) -> tuple[int, int]:
    """Rows whose detail is a page's node, against the node of the CPU that they were on."""
    counts = [0, 0]
    for row in rows:
        there = subject._replace(cpus=IdSet.of([row.cpu]), cells=())
        counts[row.detail not in there.local_nodes(machine)] += row.events
    return counts[0], counts[1]


def allocations(
    subject: Subject, machine: Machine, rows: Sequence[Row], limits: Thresholds
) -> Check:
    near, far = _by_locality(rows, subject, machine)
    check = Check.judged(
        "allocations",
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


def migrations(rows: Sequence[Row], seconds: float, limits: Thresholds) -> Check:
    pages = sum(row.events for row in rows)
    return Check.judged(
        "migrations",
        pages > limits.migrations_per_second * seconds,
        f"it migrated {counted(pages, 'page')}",
        "keep its threads on one node, or turn off kernel.numa_balancing",
        pages=pages,
    )


def _share(source: str, samples: int, near: float, far: float, limits: Thresholds) -> Check:
    return Check.judged(
        "access",
        far > limits.remote_access * (near + far),
        f"{percent(far, near + far)} remote, by {source} ({counted(samples, 'sample')})",
        REMEDY,
        source=source,
        samples=samples,
        remote_share=round(far / (near + far), 4) if near + far else 0,
    )


def access(
    subject: Subject,
    machine: Machine,
    mappings: Mappings,
    sample: Sample | None,
    owner: int,
    touched: Touched | str | None,
    limits: Thresholds,
) -> Check:
    """`touched` may be why accessed bits could not be read, or None if none were watched."""
    if sample and "counters" not in sample.missing and not sample.dropped:
        loads, remote = (
            sum(row.events for row in sample.of(kind, owner)) for kind in ("loads", "remote_loads")
        )
        if loads + remote >= LEAST_SAMPLES:
            return _share(
                "node-load-misses", loads + remote, max(loads - remote, 0), remote, limits
            )
    if isinstance(touched, Touched) and touched.hits >= LEAST_SAMPLES:
        check = _share("accessed bits", touched.samples, touched.local, touched.remote, limits)
        if touched.remote_hugepages:
            return check.unless_failed(
                "a remote hugepage can be read from the TLB without setting its accessed bit"
            )
        return check
    data = data_mappings(mappings)
    resident = sum(size for mapping in data for size in mapping.bytes_by_node.values())
    remote = sum(_split(mapping.bytes_by_node, subject.local_nodes(machine))[1] for mapping in data)
    one_node = subject.on_one_node(machine)
    if touched is None and one_node and resident and not remote and None not in mappings.values():
        pages = resident // procfs.PAGE_BYTES
        summary = f"none remote, by residency: all {counted(pages, 'data page')} are local"
        return Check(
            "access",
            "ok",
            summary,
            evidence={"source": "residency", "samples": pages, "remote_share": 0},
        )
    reason = "it touched too few of the sampled pages" if isinstance(touched, Touched) else touched
    reason = reason or (
        "none of its remote pages was watched"
        if one_node
        else "it spans nodes, and accessed bits do not say which CPU touched a page"
    )
    near, far = _by_locality(sample.of("hint_faults", owner) if sample else (), subject, machine)
    if near + far >= LEAST_SAMPLES:  # they skip what is pinned or huge, so they can only convict
        return _share("hint faults", near + far, near, far, limits).unless_failed(reason)
    return unmeasured(
        "access",
        reason,
        "sample it under load, as root, on a CPU with counters"
        + " or a kernel with DAMON" * one_node,
    )
