"""The page cache that a workload used during the window, and need neither map nor keep open."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from numapin.host.procfs import PAGE_BYTES
from numapin.model.machine import Machine
from numapin.verify.check import Subject
from numapin.verify.memory import remote_rows
from numapin.verify.probes import Row, Sample

# The parts of a fault's id, as bpf/pages.c packs them.
INODE, EXECUTABLE, SHARED, PAGES_SHIFT = (1 << 32) - 1, 1 << 32, 1 << 33, 34


class FileUse(NamedTuple):
    """In bytes."""

    total: int = 0
    remote: int = 0
    maybe_code: int = 0  # remote too, and mapped privately, as a program's tables are
    samples: int = 0


def _faulted(rows: Sequence[Row]) -> int:
    """No file counts for more than its size, or a small table that each program maps would."""
    by_file = Counter[int]()
    for row in rows:
        by_file[row.id] += row.sum
    return sum(min(size, (file >> PAGES_SHIFT) * PAGE_BYTES) for file, size in by_file.items())


def file_use(
    subject: Subject, machine: Machine, sample: Sample, owner: int, code: Collection[int]
) -> FileUse:
    """`code` are the inodes that are known to be programs or libraries."""
    copies = [*sample.of("file_read", owner), *sample.of("file_write", owner)]
    faults = sample.of("file_fault", owner)
    left_out = {row.id & INODE for row in faults if row.id & EXECUTABLE}
    left_out |= {inode & INODE for inode in code}
    faults = [row for row in faults if row.id & INODE not in left_out]
    far_faults = remote_rows(faults, subject, machine)
    return FileUse(
        sum(row.sum for row in copies) + _faulted(faults),
        sum(row.sum for row in remote_rows(copies, subject, machine))
        + _faulted([row for row in far_faults if row.id & SHARED]),
        _faulted([row for row in far_faults if not row.id & SHARED]),
        sum(row.events for row in (*copies, *faults)),
    )
