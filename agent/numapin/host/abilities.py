"""What this host and this user can do, and the remedy for what they cannot."""

import os

from numapin.host import cgroups
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot


def has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def boot_id() -> str:
    return LIVE.read("proc/sys/kernel/random/boot_id") or ""


def lacks_root(action: str) -> HostCannot | None:
    return HostCannot(f"{action} needs root", "run it with sudo") if os.geteuid() else None


def lacks_cpusets() -> HostCannot | None:
    controllers = cgroups.read("/", "cgroup.controllers")
    if controllers is None:
        return HostCannot(
            "this host does not have cgroup v2 at /sys/fs/cgroup",
            "boot with systemd.unified_cgroup_hierarchy=1, or mount cgroup2 there; "
            "topology and plan work without it",
        )
    if "cpuset" not in controllers.split():
        return HostCannot(
            "cgroup v2 has no cpuset controller here",
            "take cgroup_disable=cpuset off the kernel's command line, or unmount the v1 cpuset",
        )
    return None


def require_enforcement() -> None:
    lacks = [lack for lack in (lacks_cpusets(), lacks_root("changing placements")) if lack]
    if lacks:
        raise HostCannot(
            ", and ".join(lack.message for lack in lacks), "; ".join(lack.hint for lack in lacks)
        )
