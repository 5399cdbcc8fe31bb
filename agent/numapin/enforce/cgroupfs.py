"""Writes cgroup files: for what systemd does not own, and for partitions, which it ignores."""

import errno
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from numapin.enforce import files
from numapin.enforce.files import WriteFailed
from numapin.host import cgroups
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet

DEFAULTS = {"cpu.max": "max", "cpu.weight": "100", "memory.max": "max"}
PARTITION, EXCLUSIVE = "cpuset.cpus.partition", "cpuset.cpus.exclusive"


def write(cgroup: str, file: str, value: object) -> None:
    files.write(f"/{cgroups.ROOT}{cgroup.rstrip('/')}/{file}", value)


def write_if_there(cgroup: str, file: str, value: object) -> None:
    """systemd may remove an emptied cgroup, or its controller, at any moment."""
    try:
        write(cgroup, file, value)
    except WriteFailed as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):
            raise


def enable(cgroup: str, controller: str) -> None:
    for level in ("/", *cgroups.ancestors(cgroup)):
        if controller not in (cgroups.read(level, "cgroup.subtree_control") or "").split():
            write(level, "cgroup.subtree_control", f"+{controller}")


def create(cgroup: str) -> None:
    try:
        os.makedirs(f"/{cgroups.ROOT}{cgroup}", exist_ok=True)
    except OSError as error:
        raise HostCannot(f"cannot create cgroup {cgroup}: {error.strerror}") from error


def remove_if_empty(cgroup: str) -> None:
    for one in reversed(list(cgroups.walk(cgroup))):
        with suppress(OSError):
            os.rmdir(f"/{cgroups.ROOT}{one}")


def move(pids: Iterable[int], cgroup: str) -> None:
    for pid in pids:
        try:
            write(cgroup, "cgroup.procs", pid)
        except WriteFailed as error:
            if error.errno != errno.ESRCH:
                raise


def settings(cgroup: str, names: Iterable[str]) -> dict[str, str]:
    return {name: cgroups.read(cgroup, name) or "" for name in names}


def apply(cgroup: str, wanted: Mapping[str, str]) -> None:
    for file, value in wanted.items():
        if value:
            enable(cgroup, file.partition(".")[0])
        try:
            write_if_there(cgroup, file, value or DEFAULTS.get(file, ""))
        except WriteFailed as error:
            # Until Linux commit 272bd8183376, a populated cpuset cannot be emptied.
            if value or error.errno != errno.ENOSPC:
                raise


def fence(cgroup: str, cpus: IdSet, kind: str) -> None:
    """Makes a partition. Below the top level it is a remote one, which each ancestor must list."""
    if cgroups.read(cgroup, PARTITION) != "member":
        write(cgroup, PARTITION, "member")  # an invalid partition is only tried anew from here
    if above := cgroups.ancestors(cgroup):
        for level in above:
            if not cpus <= (listed := cgroups.ids(level, EXCLUSIVE)):
                write(level, EXCLUSIVE, listed | cpus)
        write(cgroup, EXCLUSIVE, cpus)
    write(cgroup, PARTITION, kind)


def unfence(cgroup: str) -> None:
    write_if_there(cgroup, PARTITION, "member")
    write_if_there(cgroup, EXCLUSIVE, "")


def unlist(cgroup: str, cpus: IdSet, online: IdSet) -> None:
    """Takes an ended partition's CPUs off its ancestors' lists."""
    # A removed cgroup gives its CPUs back a moment later, from a kernel worker.
    files.wait_until(lambda: cpus & online <= cgroups.effective("/", "cpus"), 3)
    for level in reversed(cgroups.ancestors(cgroup)):
        if (listed := cgroups.ids(level, EXCLUSIVE)) & cpus:
            write_if_there(level, EXCLUSIVE, listed - cpus)
