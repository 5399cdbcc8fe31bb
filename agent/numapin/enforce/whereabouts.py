"""Where an adopted workload was. Joining a cpuset moves it, and leaving one moves nothing back."""

from collections.abc import Mapping
from typing import NamedTuple

from numapin.enforce.effect import Effect, Scene, Sight, record_of, with_record
from numapin.enforce.thread_masks import Pin
from numapin.host import cgroups, procfs, whereabouts
from numapin.model.claim import Claim
from numapin.model.idset import EMPTY, IdSet
from numapin.model.request import NOTHING


class Whereabouts(NamedTuple):
    own_masks: Mapping[str, Pin] = NOTHING  # by thread
    unit_cpus: IdSet = EMPTY  # what its unit would have pinned it to, had we not started it wide
    bound_to: IdSet = EMPTY
    home: IdSet = EMPTY  # the nodes that it was pinned to
    processes: Mapping[str, int] = NOTHING  # with a home: when each started, by pid
    was_repinned: bool = False  # for a changed grant, so that no kernel remembers its own masks


def _own_masks(scene: Scene, found: whereabouts.Found, pid: int) -> dict[str, Pin]:
    tree = scene.host.tree
    allowed = cgroups.effective(cgroups.of_pid(pid, tree) or "/", "cpus", tree)
    return {
        str(thread): Pin(procfs.started(thread, tree), mask)
        for mask, threads in found.masks.items()
        if not allowed <= mask
        for thread in threads
    }


def _warnings(claim: Claim, found: whereabouts.Found) -> list[str]:
    if found.has_policy and found.bound_to != claim.placement.mems:
        return ["the kernel rewrites its own memory policy, and a release cannot put that back"]
    return []


def _pin_wide_threads(scene: Scene, cgroup: str, cpus: IdSet) -> None:
    tree = scene.host.tree
    allowed, pids = cgroups.effective(cgroup, "cpus", tree), cgroups.pids(cgroup, tree)
    for mask, threads in procfs.threads_by_mask(procfs.threads_of(pids, tree), tree).items():
        for thread in threads if allowed <= mask and not allowed <= cpus else ():
            scene.host.set_affinity(thread, cpus)


class Return(Effect):
    record = Whereabouts

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.cgroup is not None and record_of(claim, Whereabouts) != Whereabouts()

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        tree, machine, ownership = scene.host.tree, scene.machine, scene.ownership(claim)
        if claim.replaces and claim.replaces.in_force:
            earlier = record_of(claim.replaces, Whereabouts)
            repinned = earlier.was_repinned or bool(claim.is_changing and earlier.own_masks)
            record = earlier._replace(unit_cpus=claim.request.own_cpus, was_repinned=repinned)
            return with_record(claim, record)
        if claim.is_new or not (ownership.cpuset and ownership.memory_nodes):
            return claim
        pids = cgroups.pids(claim.cgroup, tree) if claim.cgroup else list(claim.pids)
        if claim.process or not pids:  # it has yet to start
            return with_record(claim, Whereabouts(unit_cpus=claim.request.own_cpus))
        found = whereabouts.find(tree, machine, pids)
        record = Whereabouts(_own_masks(scene, found, pids[0]), bound_to=found.bound_to)
        if home := found.bound_to or machine.local_memory(found.cpus):
            processes = {str(pid): procfs.started(pid, tree) for pid in pids}
            record = record._replace(home=home, processes=processes)
        return with_record(claim.warned(*_warnings(claim, found)), record)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        return claim

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        if successor:
            return
        host, record = scene.host, record_of(claim, Whereabouts)
        if record.unit_cpus:
            _pin_wide_threads(scene, claim.cgroup or "", record.unit_cpus)
        # See thread_masks.py for the kernels that forget them.
        are_lost = record.was_repinned or not cgroups.has_remote_partitions(host.tree)
        for thread, own in record.own_masks.items() if are_lost else ():
            if procfs.started(int(thread), host.tree) == own.started:
                host.set_affinity(int(thread), own.cpus)
        away = claim.placement.mems - record.home
        for pid, started in record.processes.items() if away else ():
            if procfs.started(int(pid), host.tree) == started:
                host.migrate_pages(int(pid), away, record.home)
