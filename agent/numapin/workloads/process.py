"""Processes, which get a cgroup of ours: a command under `run`, or one adopted by its pid."""

import re

from numapin.enforce.effect import Ownership
from numapin.host import cgroups, procfs
from numapin.host.seam import Host
from numapin.host.units import unit_of
from numapin.model.claim import Target
from numapin.model.errors import BadInput
from numapin.workloads.kind import Kind


class Process(Kind):
    name = "process"
    ownership = Ownership(cgroup=True)


def of_child(pid: int, launcher: int) -> Target:
    """One that waits to become the command."""
    return Target(Process.name, (pid,), launcher=launcher)


def family(host: Host, pid: int) -> tuple[int, ...]:
    """The process, with those of its descendants that share its cgroup."""
    tree, cgroup = host.tree, cgroups.of_pid(pid, host.tree)
    below = (child for child in procfs.descendants(pid, tree) if child != procfs.own_pid(tree))
    return pid, *(child for child in below if cgroups.of_pid(child, tree) == cgroup)


def cgroup_of(host: Host, pid: int) -> str:
    cgroup, stat = cgroups.of_pid(pid, host.tree), procfs.stat(pid, host.tree)
    if cgroup is None or not stat or stat.state == "Z":
        raise BadInput(f"no process has pid {pid}", "check it with ps")
    if pid == 1 or stat.flags & procfs.KERNEL_THREAD:
        raise BadInput(f"pid {pid} is init or a kernel thread", "those cannot be placed")
    return cgroup


def of_pid(host: Host, pid: int) -> Target:
    cgroup = cgroup_of(host, pid)
    if re.search(cgroups.CONTAINED, cgroup):
        raise BadInput(
            f"pid {pid} is in a container, whose limits it would leave", f"use --cgroup {cgroup}"
        )
    unit = unit_of(host, cgroup) if cgroup.endswith(".service") else None
    if host.systemd and unit and host.systemd.main_pid(unit) == pid:
        raise BadInput(
            f"pid {pid} is the main process of {unit}, and systemd would lose hold of it",
            f"use --unit {unit}",
        )
    return Target(Process.name, family(host, pid))
