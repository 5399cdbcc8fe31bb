"""Lists of CPUs that we keep equal to the shared pool, in cgroups that we did not place.

A release leaves one, since a populated cpuset cannot be emptied. A fence takes some over.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from numapin.enforce import cgroupfs
from numapin.enforce.effect import Scene
from numapin.host import cgroups
from numapin.host.tree import LiveTree
from numapin.ledger.saved import Saved
from numapin.model.claim import Claim, cpus_in_force
from numapin.model.idset import IdSet

SECTION, FULL_LISTS, CPUS = "released", "full lists", "cpuset.cpus"


class HeldList(NamedTuple):
    cgroup_id: int
    cpus: str


def held_lists(tree: LiveTree, saved: Saved) -> dict[str, HeldList]:
    """By cgroup. One stops being ours when its cgroup ends, or someone else changes the list."""
    return {
        cgroup: HeldList(cgroup_id, now)
        for cgroup, (cgroup_id, *written) in saved.get(SECTION).items()
        if cgroups.id_of(cgroup, tree) == cgroup_id
        and (now := cgroups.read(cgroup, CPUS, tree) or "") in written
    }


def holds_any(saved: Saved) -> bool:
    return bool(saved.get(SECTION))


def pool_of(scene: Scene, cgroup: str, claims: Sequence[Claim]) -> IdSet:
    """The shared pool, and the CPUs of the workloads that are inside this cgroup."""
    movable = (claim for claim in claims if scene.ownership(claim).cpuset)
    outside = (claim for claim in movable if not cgroups.inside(claim.cgroup or "/", cgroup))
    return scene.machine.cpus - cpus_in_force(outside)


def leave_behind(scene: Scene, cgroup: str, pool: IdSet) -> None:
    entry = [cgroups.id_of(cgroup, scene.host.tree), str(pool)]
    scene.saved.put(SECTION, scene.saved.get(SECTION) | {cgroup: entry})


def take_over(scene: Scene, candidates: Iterable[str]) -> list[str]:
    """Those whose list is empty, or has every CPU. `follow_pool` then writes them."""
    tree, saved = scene.host.tree, scene.saved
    held, taken = held_lists(tree, saved), {}
    for cgroup in (one for one in candidates if one not in held):
        listed = cgroups.read(cgroup, CPUS, tree)
        if listed == "" or scene.machine.cpus <= IdSet.parse(listed or ""):
            taken[cgroup] = [cgroups.id_of(cgroup, tree), listed]
    saved.put(FULL_LISTS, saved.get(FULL_LISTS) | {c: one for c, one in taken.items() if one[1]})
    saved.put(SECTION, saved.get(SECTION) | taken)
    return list(taken)


def follow_pool(scene: Scene, claims: Sequence[Claim], placed: Collection[str | None]) -> None:
    """With no CPU exclusive, each gets back the list that it had, if the kernel takes that."""
    host, saved = scene.host, scene.saved
    held = {c: one for c, one in held_lists(host.tree, saved).items() if c not in placed}
    full = {
        cgroup: entry
        for cgroup, entry in saved.get(FULL_LISTS).items()
        if cgroup in held and entry[0] == held[cgroup].cgroup_id
    }
    is_over = not cpus_in_force(claim for claim in claims if scene.ownership(claim).cpuset)
    wanted = {cgroup: str(pool_of(scene, cgroup, claims)) for cgroup in held}
    if is_over:
        wanted |= {cgroup: listed for cgroup, (_, listed) in full.items()}
    if stale := [cgroup for cgroup, one in held.items() if one.cpus != wanted[cgroup]]:
        # With the old list and the new one, it is known as ours whether or not the write happens.
        saved.put(SECTION, {c: [one.cgroup_id, wanted[c], one.cpus] for c, one in held.items()})
    for cgroup in stale:
        cgroupfs.write_if_there(host, cgroup, CPUS, wanted[cgroup])
        if is_over and cgroup not in full:
            cgroupfs.unset(host, cgroup, CPUS)
    ours = {c: one for c, one in held.items() if not (is_over and c in full)}
    saved.put(SECTION, {c: [one.cgroup_id, wanted[c]] for c, one in ours.items()})
    saved.put(FULL_LISTS, {} if is_over else full)
