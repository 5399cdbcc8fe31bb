"""Does it touch remote memory? No hook sees a load, so this takes the best source there is."""

from collections.abc import Collection
from typing import NamedTuple

from numapin.host.procfs import PAGE_BYTES
from numapin.model.config import Thresholds
from numapin.model.machine import Machine
from numapin.model.quantity import MI, counted, format_bytes
from numapin.verify import memory
from numapin.verify.accessed import Touched
from numapin.verify.check import UNSEEN, Check, Coverage, Subject, percent, unmeasured
from numapin.verify.counters import Counters
from numapin.verify.file_use import file_use
from numapin.verify.probes import Sample
from numapin.verify.resident import Resident

LEAST_SAMPLES = 50
LEAST_READ_BYTES = MI
MAPPED = ("anonymous", "file", "huge")


class Evidence(NamedTuple):
    resident: Resident
    touched: Touched | str | None  # or why accessed bits could not be read; None if none were
    sample: Sample
    owner: int
    counters: Counters | None = None
    bytes_read: int = 0  # by the kernel's count
    code: Collection[int] = ()  # the inodes of the programs and libraries that it maps


def _share(
    source: str, coverage: Coverage, samples: int, near: float, far: float, limits: Thresholds
) -> Check:
    return Check.judged(
        "access",
        coverage,
        far > limits.remote_access * (near + far),
        f"{percent(far, near + far)} remote, by {source} ({counted(samples, 'sample')})",
        memory.REMEDY,
        source=source,
        samples=samples,
        remote_share=round(far / (near + far), 4) if near + far else 0,
    )


def _by_counters(found: Evidence, limits: Thresholds) -> Check | None:
    sample, counters = found.sample, found.counters
    loads, remote = (
        sum(row.events for row in sample.of(kind, found.owner))
        for kind in ("loads", "remote_loads")
    )
    if not counters or sample.lacks("counters") or loads + remote < LEAST_SAMPLES:
        return None
    coverage = Coverage(sample.counted[0], sample.counted[1], "the window, with the counters")
    local = counters.local(loads, remote)
    check = _share("node-load-misses", coverage, loads + remote, local, remote, limits)
    return check if check.is_faulty or (counters.can_acquit and check.verdict == "ok") else None


def _by_accessed_bits(found: Evidence, limits: Thresholds) -> Check | None:
    touched = found.touched
    if not isinstance(touched, Touched) or touched.hits < LEAST_SAMPLES:
        return None
    remote = memory.split(found.resident.of(*MAPPED)).remote
    whose = "its remote memory, through a sample of pages"
    coverage = Coverage(touched.remote_bytes_sampled, remote, whose, memory.LEAST_REMOTE_BYTES)
    check = _share(
        "accessed bits", coverage, touched.samples, touched.local, touched.remote, limits
    )
    if touched.remote_hugepages:
        reason = "a remote hugepage can be read from the TLB without setting its accessed bit"
        return check.unless_failed(reason)
    return check


def _by_residency(found: Evidence) -> Check | None:
    local, remote, either = memory.split(found.resident.of(*MAPPED))
    if remote + either >= memory.LEAST_REMOTE_BYTES or remote + either >= local:
        return None
    pages = local // PAGE_BYTES
    summary = f"none remote, by residency: all {counted(pages, 'data page')} are local"
    if remote + either:
        summary = f"by residency: all but {format_bytes(remote + either)} of its data is local"
    evidence = {"source": "residency", "samples": pages, "remote_share": 0}
    return Check("access", found.resident.coverage, False, summary, evidence=evidence)


def _by_hint_faults(
    subject: Subject, machine: Machine, found: Evidence, limits: Thresholds
) -> Check:
    """They skip what is pinned or huge, so they can only convict."""
    touched, one_node = found.touched, subject.on_one_node(machine)
    reason = "it touched too few of the sampled pages" if isinstance(touched, Touched) else touched
    reason = reason or (
        "none of its remote pages was watched"
        if one_node
        else "it spans nodes, and accessed bits do not say which CPU touched a page"
    )
    rows = found.sample.of("hint_faults", found.owner)
    faults = sum(row.events for row in rows)
    far = sum(row.events for row in memory.remote_rows(rows, subject, machine))
    if faults >= LEAST_SAMPLES:
        return _share("hint faults", UNSEEN, faults, faults - far, far, limits).unless_failed(
            reason
        )
    remedy = "sample it under load, as root, on a CPU with counters"
    return unmeasured("access", reason, remedy + " or a kernel with DAMON" * one_node)


def file_reads(subject: Subject, machine: Machine, found: Evidence, limits: Thresholds) -> Check:
    sample = found.sample
    total, far, maybe_code, samples = file_use(subject, machine, sample, found.owner, found.code)
    read = (row for kind in ("file_read", "socket_read") for row in sample.of(kind, found.owner))
    seen = sum(row.sum for row in read)
    mapped = sum(memory.split(found.resident.of(*MAPPED)))
    suspect = far + maybe_code
    summary = f"it used {format_bytes(suspect)} of remote page cache ({percent(suspect, total)})"
    check = Check.judged(
        "access",
        Coverage(seen, found.bytes_read, "the bytes that it read", LEAST_READ_BYTES),
        far >= LEAST_READ_BYTES and far > limits.remote_access * (total + mapped),
        summary,
        memory.CACHE_REMEDY,
        source="file reads",
        samples=samples,
        remote_share=round(suspect / total, 4) if total else 0,
    )
    if suspect >= LEAST_READ_BYTES and suspect > limits.remote_access * total:
        doubt = "which may be code" if maybe_code > far else "beside far more that it maps"
        return check.unless_failed(f"{summary}, {doubt}", memory.CACHE_REMEDY)
    return check


def access(subject: Subject, machine: Machine, found: Evidence, limits: Thresholds) -> Check:
    if by_counters := _by_counters(found, limits):
        return by_counters
    reads = file_reads(subject, machine, found, limits)
    if reads.is_faulty:
        return reads
    check = (
        _by_accessed_bits(found, limits)
        or _by_residency(found)
        or _by_hint_faults(subject, machine, found, limits)
    )
    if check.verdict != "ok":
        return check
    if obstacle := reads.obstacle or found.resident.obstacle:
        return check.unless_failed(*obstacle)
    return check.also_covering(reads.coverage)
