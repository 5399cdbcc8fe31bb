"""Which cgroups are systemd's."""

from numapin.host import cgroups
from numapin.host.seam import Host


def unit_of(host: Host, cgroup: str) -> str | None:
    """The unit whose own cgroup this is. One in a delegated subtree only looks like it."""
    unit = cgroup.rpartition("/")[2].removeprefix("_")
    if host.systemd and unit.endswith((".service", ".scope", ".slice")):
        in_slices = all(level.endswith(".slice") for level in cgroups.ancestors(cgroup))
        if in_slices and host.systemd.cgroup_of(unit) == cgroup:
            return unit
    return None
