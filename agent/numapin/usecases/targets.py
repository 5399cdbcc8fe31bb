"""Finds the cgroup behind what the user pointed at, and refuses what must not be placed."""

import os
import posixpath
import re

from numapin.host import cgroups, procfs
from numapin.model.claim import Target, own_slice
from numapin.model.errors import BadInput, HostCannot, quoted
from numapin.usecases.session import Session


def _unit_of(session: Session, cgroup: str) -> str | None:
    """The unit whose own cgroup this is. One in a delegated subtree only looks like it."""
    unit = cgroup.rpartition("/")[2].removeprefix("_")
    if session.manager and unit.endswith((".service", ".scope", ".slice")):
        in_slices = all(level.endswith(".slice") for level in cgroups.ancestors(cgroup))
        if in_slices and session.manager.get(unit, "ControlGroup") == cgroup:
            return unit
    return None


def of_pid(session: Session, pid: int) -> Target:
    """The process, with those of its descendants that share its cgroup."""
    cgroup, stat = cgroups.of_pid(pid), procfs.stat(pid)
    if cgroup is None or not stat or stat.state == "Z":
        raise BadInput(f"no process has pid {pid}", "check it with ps")
    if pid == 1 or stat.flags & procfs.KERNEL_THREAD:
        raise BadInput(f"pid {pid} is init or a kernel thread", "those cannot be placed")
    if re.search(cgroups.CONTAINED, cgroup):
        raise BadInput(
            f"pid {pid} is in a container, whose limits it would leave", f"use --cgroup {cgroup}"
        )
    unit = _unit_of(session, cgroup)
    if (
        session.manager
        and unit
        and unit.endswith(".service")
        and session.manager.get(unit, "MainPID") == pid
    ):
        raise BadInput(
            f"pid {pid} is the main process of {unit}, and systemd would lose hold of it",
            f"use --unit {unit}",
        )
    family = procfs.descendants(pid)
    kin = (child for child in family if child != os.getpid() and cgroups.of_pid(child) == cgroup)
    return Target("process", (pid, *kin))


def of_cgroup(session: Session, path: str) -> Target:
    cgroup = posixpath.normpath("/" + path.removeprefix(f"/{cgroups.ROOT}").lstrip("/"))
    if cgroup in ("/", "/init.scope"):
        raise BadInput(f"cgroup {cgroup} cannot be placed", "name the workload's own cgroup")
    if "\0" in cgroup or cgroups.read(cgroup, "cgroup.type") is None:
        raise BadInput(f"no cgroup {quoted(cgroup)}", "give the path that /proc/PID/cgroup shows")
    return Target("adopted", unit=_unit_of(session, cgroup), cgroup=cgroup)


def of_unit(session: Session, unit: str) -> Target:
    if not session.manager:
        raise HostCannot("this host does not run systemd", "use --cgroup or --pid")
    if session.manager.get(unit, "LoadState") == "not-found":
        raise BadInput(f"no unit {unit}", "systemctl list-units shows them")
    if not (cgroup := session.manager.get(unit, "ControlGroup")):
        raise BadInput(
            f"{unit} is not running",
            f'start it, or put its request in {session.site.workloads_dir} with unit = "{unit}"',
        )
    if cgroup.startswith(f"/{own_slice('unit', unit)}/"):
        cgroup = f"/{own_slice('unit', unit)}"
    return of_cgroup(session, cgroup)
