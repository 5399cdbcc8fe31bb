"""Keeps the lists of CPUs that shared workloads have in step with the exclusive grants."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from numapin.enforce import cgroupfs
from numapin.enforce.effect import HostWideEffect, Scene
from numapin.enforce.label import relabel
from numapin.host import cgroups
from numapin.host.tree import LiveTree
from numapin.ledger.saved import Saved
from numapin.model.claim import Claim, cpus_in_force
from numapin.model.idset import IdSet

SECTION, CPUS = "released", "cpuset.cpus"


class Leftover(NamedTuple):
    """A list that a release could not empty, and so left equal to the shared pool."""

    cgroup_id: int
    cpus: str


def leftovers(tree: LiveTree, saved: Saved) -> dict[str, Leftover]:
    """By cgroup. One stops being ours when its cgroup ends, or someone else changes the list."""
    return {
        cgroup: Leftover(cgroup_id, now)
        for cgroup, (cgroup_id, *written) in saved.get(SECTION).items()
        if cgroups.id_of(cgroup, tree) == cgroup_id
        and (now := cgroups.read(cgroup, CPUS, tree) or "") in written
    }


def leave_behind(scene: Scene, cgroup: str, pool: IdSet) -> None:
    entry = [cgroups.id_of(cgroup, scene.host.tree), str(pool)]
    scene.saved.put(SECTION, scene.saved.get(SECTION) | {cgroup: entry})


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


def _follow_pool(scene: Scene, pool: str, placed_again: Collection[str | None]) -> None:
    found = leftovers(scene.host.tree, scene.saved)
    left = {cgroup: one for cgroup, one in found.items() if cgroup not in placed_again}
    if stale := [cgroup for cgroup, one in left.items() if one.cpus != pool]:
        # With the old list and the new one, it is known as ours whether or not the write happens.
        scene.saved.put(SECTION, {c: [one.cgroup_id, pool, one.cpus] for c, one in left.items()})
        for cgroup in stale:
            cgroupfs.write_if_there(scene.host, cgroup, CPUS, pool)
    scene.saved.put(SECTION, {c: [one.cgroup_id, pool] for c, one in left.items()})


class SharedLists(HostWideEffect):
    changes_cpusets = True

    def concerns(self, scene: Scene, claim: Claim) -> bool:
        return claim.cgroup is not None and not claim.is_light

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        light = scene.ledger.light_claims_to_relist(scene.machine.cpus, _to_avoid(True, claims))
        listed = [claim for claim in (*claims, *light) if claim.in_force and CPUS in claim.settings]
        for claim in listed:
            if claim.state == "active":
                _relist(scene, claim, str(cpus_for(claim, claims)))
        pool = scene.machine.cpus - cpus_in_force(claims)
        _follow_pool(scene, str(pool), placed_again={claim.cgroup for claim in listed})
        return []
