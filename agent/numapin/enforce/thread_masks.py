"""Keeps other processes' own CPU pinning through a change of cpusets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from numapin.host import cgroups
from numapin.host.procfs import affinity


@contextmanager
def pinning_kept(changing: str | None) -> Iterator[None]:
    """Before Linux commit da019032819a (6.2), any cpuset change resets every thread's mask."""
    pinned = {}
    if not cgroups.has_remote_partitions():  # which are younger than that commit
        for cgroup in cgroups.walk("/", skip=(changing or "",)):
            allowed = cgroups.effective(cgroup, "cpus")
            for thread in cgroups.members(cgroup, "cgroup.threads"):
                if (mask := affinity(thread)) and not allowed <= mask:
                    pinned[thread] = mask
    try:
        yield
    finally:
        for thread, mask in pinned.items():
            if affinity(thread) != mask:
                with suppress(OSError):  # it has ended, or none of its CPUs is left to it
                    os.sched_setaffinity(thread, mask)
