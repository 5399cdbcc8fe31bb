"""Keeps the lists of CPUs that shared workloads have in step with the exclusive grants."""

from collections.abc import Sequence

from numapin.enforce import cgroupfs, held_lists
from numapin.enforce.effect import HostWideEffect, Scene, Sight
from numapin.enforce.label import relabel
from numapin.host import cgroups
from numapin.model.claim import Claim, cpus_in_force
from numapin.model.idset import IdSet

CPUS = "cpuset.cpus"


def _to_avoid(in_shared_home: bool, claims: Sequence[Claim]) -> IdSet:
    """The kernel takes partitions out of a list, but breaks one that a sibling's list overlaps.

    Our slice for shared workloads has no such siblings, so thousands of lists can stay as they are.
    """
    return cpus_in_force(
        claim
        for claim in claims
        if claim.fence == "none" or claim.in_shared_home or not in_shared_home
    )


def cpus_for(claim: Claim, claims: Sequence[Claim]) -> IdSet:
    """What belongs in its cpuset.cpus beside these claims."""
    return claim.placement.usable(_to_avoid(claim.in_shared_home, claims)) or claim.placement.cpus


def _relist(scene: Scene, claim: Claim, cpus: str) -> None:
    if cpus != claim.settings[CPUS]:
        claim = claim._replace(settings={**claim.settings, CPUS: cpus})
        if claim.cgroup and cgroups.id_of(claim.cgroup, scene.host.tree):
            cgroupfs.configure(scene.host, claim.cgroup, claim.unit, {CPUS: cpus})
        relabel(scene, claim)
        scene.ledger.put(claim)


def follow(scene: Scene, claims: Sequence[Claim]) -> None:
    light = scene.ledger.light_claims_to_relist(scene.machine.cpus, _to_avoid(True, claims))
    listed = [claim for claim in (*claims, *light) if claim.in_force and CPUS in claim.settings]
    for claim in listed:
        if claim.state == "active":
            _relist(scene, claim, str(cpus_for(claim, claims)))
    placed = {claim.cgroup for claim in listed}
    for claim in (one for one in listed if one.narrows):
        others = cgroups.beside(claim.cgroup or "", scene.host.tree)
        held_lists.take_over(scene, (cgroup for cgroup in others if cgroup not in placed))
    held_lists.follow_pool(scene, claims, placed)


class SharedLists(HostWideEffect):
    changes_cpusets = True

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        # A light claim may bring its slice into being, beside a workload that only lists fence.
        matters = not claim.is_light or held_lists.holds_any(scene.saved)
        return claim.cgroup is not None and matters

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        follow(scene, claims)
        return []
