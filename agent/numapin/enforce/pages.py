"""Moves an adopted workload's memory."""

from numapin.host import cgroups
from numapin.host.areas import read_areas
from numapin.host.seam import Host
from numapin.model.idset import IdSet


def bring_home(host: Host, cgroup: str, mems: IdSet) -> None:
    """Joining a cpuset should do this, but on Linux 6.12 a new scope's can leave every page.

    Pages shared with other processes move too, so nothing is done for code alone.
    """
    for pid in cgroups.pids(cgroup, host.tree):
        data = (area.mapping for area in read_areas(pid, host.tree) or () if not area.is_code)
        if away := IdSet.of(node for mapping in data for node in mapping.bytes_by_node) - mems:
            host.migrate_pages(pid, away, mems)
