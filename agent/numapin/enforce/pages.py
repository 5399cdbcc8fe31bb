"""Moves a running workload's memory."""

from numapin.enforce.effect import Effect, Scene, Sight
from numapin.enforce.hugepages import HugepagePools
from numapin.host import cgroups
from numapin.host.areas import read_areas
from numapin.host.seam import Host
from numapin.model.claim import Claim
from numapin.model.idset import IdSet


def bring_home(host: Host, cgroup: str, mems: IdSet) -> None:
    """Joining a cpuset should do this, but on Linux 6.12 a new scope's can leave every page.

    Pages shared with other processes move too, so nothing is done for code alone.
    """
    for pid in cgroups.pids(cgroup, host.tree):
        data = (area.mapping for area in read_areas(pid, host.tree) or () if not area.is_code)
        if away := IdSet.of(node for mapping in data for node in mapping.bytes_by_node) - mems:
            host.migrate_pages(pid, away, mems)


class Pages(Effect):
    """Writing cpuset.mems would move them too, but systemd would wait for that with all else."""

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        ownership = scene.ownership(claim)
        return claim.cgroup is not None and ownership.cpuset and ownership.memory_nodes

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        return claim

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        if successor and not claim.placement.mems <= successor.placement.mems:
            if successor.placement.hugepages:  # or the kernel would take pool pages along
                HugepagePools().apply(scene, successor)
            bring_home(scene.host, claim.cgroup or "", successor.placement.mems)
