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


def owning_unit(cgroup: str) -> str | None:
    """The service or scope that this cgroup is, or lies in."""
    unit = next((name for name in cgroup.split("/")[1:] if not name.endswith(".slice")), "")
    is_unit = unit.endswith((".service", ".scope")) and unit != "init.scope"
    return unit.removeprefix("_") if is_unit else None
