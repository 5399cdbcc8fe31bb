"""What this host and this user can do, and the remedy for what they cannot."""

from numapin.host import cgroups
from numapin.host.seam import Host
from numapin.host.tree import Tree
from numapin.model.errors import HostCannot


def boot_id(tree: Tree) -> str:
    return tree.read("proc/sys/kernel/random/boot_id") or ""


def needs_root(action: str) -> HostCannot:
    return HostCannot(f"{action} needs root", "run it with sudo")


def lacks_cpusets(tree: Tree) -> HostCannot | None:
    controllers = cgroups.read("/", "cgroup.controllers", tree)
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


def require_enforcement(host: Host) -> None:
    no_root = None if host.is_root else needs_root("changing placements")
    if lacks := [lack for lack in (lacks_cpusets(host.tree), no_root) if lack]:
        raise HostCannot(
            ", and ".join(lack.message for lack in lacks), "; ".join(lack.hint for lack in lacks)
        )
