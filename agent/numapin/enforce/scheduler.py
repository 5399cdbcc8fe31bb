"""The scheduling policy of a workload's threads. What they start inherits it."""

from collections.abc import Mapping
from typing import NamedTuple

from numapin.enforce.effect import Effect, Scene, Sight, is_its_cgroup, record_of, with_record
from numapin.host import cgroups, procfs
from numapin.host.tree import Tree
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.request import NOTHING
from numapin.model.scheduling import Scheduling, parse_scheduling

THROTTLE = "proc/sys/kernel/sched_rt_runtime_us"
MAX_ROUNDS = 10  # of finding threads that began meanwhile


class Before(NamedTuple):
    started: int
    scheduling: Scheduling


class SchedulingBefore(NamedTuple):
    """Both by thread."""

    own_scheduling: Mapping[str, Before] = NOTHING  # where that was not the ordinary one
    raised_kernel_threads: Mapping[str, Before] = NOTHING


def _wanted(claim: Claim) -> Scheduling:
    return parse_scheduling(claim.request.scheduler or "other")


def _threads(tree: Tree, claim: Claim) -> list[int]:
    """The oldest process's first."""
    pids = [*claim.pids, *cgroups.pids(claim.cgroup or "", tree)]
    return [
        t
        for pid in sorted(set(pids), key=lambda pid: (procfs.started(pid, tree), pid))
        for t in sorted(procfs.threads_of([pid], tree), key=lambda t: t != pid)
    ]


def _state(tree: Tree, threads: list[int]) -> dict[str, Before]:
    return {
        str(thread): Before(procfs.started(thread, tree), now)
        for thread in threads
        if (now := procfs.scheduling(thread, tree)) is not None
    }


def _outranked(sight: Sight, claim: Claim) -> list[int]:
    """The kernel's real-time threads that can run only on its CPUs, and that it would starve."""
    tree, wanted = sight.host.tree, _wanted(claim)
    by_mask = procfs.threads_by_mask(
        procfs.kernel_threads(tree) if wanted.is_real_time else (), tree
    )
    return [
        thread
        for mask, threads in by_mask.items()
        if mask <= claim.placement.cpus
        for thread in threads
        if (now := procfs.scheduling(thread, tree))
        and now.is_real_time
        and now.priority <= wanted.priority
    ]


def _check(scene: Scene, claim: Claim) -> None:
    cannot, tree = (
        f"{claim.name} cannot have the scheduler {claim.request.scheduler}",
        scene.host.tree,
    )
    if claim.fenced_by == "none":
        hint = "do not set cpu.partition to none"
        raise HostCannot(f"{cannot}: other processes can run on its CPUs, and would starve", hint)
    if tree.read(THROTTLE) == "-1" and procfs.kernel_version(tree) < (6, 12):
        cause = "with no real-time throttling, the kernel's workers on its CPUs would starve"
        raise HostCannot(f"{cannot}: {cause}", "set kernel.sched_rt_runtime_us back to 950000")


def _put_back(scene: Scene, before: Mapping[str, Before]) -> None:
    for thread, (started, scheduling) in before.items():
        if procfs.started(int(thread), scene.host.tree) == started:
            scene.host.set_scheduling(int(thread), scheduling)


class Scheduler(Effect):
    record = SchedulingBefore

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return bool(claim.cgroup and claim.placement.exclusive and claim.request.scheduler)

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        if not self.concerns(scene, claim):
            return claim
        if _wanted(claim).is_real_time:
            _check(scene, claim)
        tree, old = scene.host.tree, claim.replaces
        own, raised = record_of(old, SchedulingBefore)
        if not (old and self.concerns(scene, old)):
            found = _state(tree, _threads(tree, claim))
            own = {t: one for t, one in found.items() if one.scheduling != Scheduling()}
        cpus = claim.placement.cpus
        still = {t: one for t, one in raised.items() if procfs.affinity(int(t), tree) <= cpus}
        return with_record(
            claim, SchedulingBefore(own, _state(tree, _outranked(scene, claim)) | still)
        )

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        host, wanted, done = scene.host, _wanted(claim), set[int]()
        raised = record_of(claim, SchedulingBefore).raised_kernel_threads
        for thread in (one for one in _outranked(scene, claim) if str(one) in raised):
            host.set_scheduling(
                thread, raised[str(thread)].scheduling._replace(priority=wanted.priority + 1)
            )
        for _ in range(MAX_ROUNDS):
            if not (new := [t for t in _threads(host.tree, claim) if t not in done]):
                break
            for thread in new:
                host.set_scheduling(thread, wanted)
            done.update(new)
        return claim

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        """A program may give its later threads another policy, so only its first one counts."""
        tree = scene.host.tree
        first = (procfs.scheduling(thread, tree) for thread in _threads(tree, claim)[:1])
        return [
            f"its scheduler is {now}, not {_wanted(claim)}"
            for now in first
            if now not in (None, _wanted(claim))
        ]

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        """Even with a successor, since the fence is down between two grants."""
        tree, (own, raised) = scene.host.tree, record_of(claim, SchedulingBefore)
        ours = _state(tree, _threads(tree, claim)) if is_its_cgroup(scene, claim) else {}
        for thread, (started, now) in ours.items():
            if now == _wanted(claim):
                had = own.get(thread)
                scene.host.set_scheduling(
                    int(thread), had.scheduling if had and had.started == started else Scheduling()
                )
        _put_back(scene, raised)
