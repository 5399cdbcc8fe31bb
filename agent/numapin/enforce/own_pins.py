"""Carries the pins that a workload has given its own threads over to a changed grant."""

from collections.abc import Mapping
from typing import NamedTuple

from numapin.enforce import cgroupfs
from numapin.enforce.effect import Effect, Scene, Sight, record_of, with_record
from numapin.enforce.thread_masks import Pin
from numapin.host import cgroups, procfs
from numapin.host.units import unit_of
from numapin.model.claim import Claim
from numapin.model.idset import EMPTY, IdSet
from numapin.model.quantity import counted
from numapin.model.request import NOTHING
from numapin.plan.repinning import successors

EVERY_CPU = IdSet.parse("0-8191")
CPUS, MEMS = "cpuset.cpus", "cpuset.mems"


class PinsToSet(NamedTuple):
    """It lasts for one transition. Both of its grants have one, so either can be reached."""

    is_repinning: bool = False
    thread_pins: Mapping[str, Pin] = NOTHING  # by thread. Any other gets the whole grant
    inner_lists: Mapping[str, Mapping[str, str]] = NOTHING  # by cgroup inside its own, and file


def pins_of(sight: Sight, claim: Claim) -> dict[str, Pin]:
    """By thread: the masks that are narrower than its cpuset."""
    tree, cgroup = sight.host.tree, claim.cgroup or ""
    allowed = cgroups.effective(cgroup, "cpus", tree)
    threads = procfs.threads_of(cgroups.pids(cgroup, tree), tree)
    return {
        str(thread): Pin(procfs.started(thread, tree), mask)
        for mask, alike in procfs.threads_by_mask(threads, tree).items()
        if not allowed <= mask
        for thread in alike
    }


def _inner_lists(sight: Sight, claim: Claim) -> dict[str, dict[str, str]]:
    """Those that lie within its grant, such as a container's runtime writes."""
    tree, placement = sight.host.tree, claim.placement
    lists = {
        inner: {
            file: str(ids)
            for file, granted in ((CPUS, placement.cpus), (MEMS, placement.mems))
            if (ids := cgroups.ids(inner, file, tree)) and ids <= granted
        }
        for inner in list(cgroups.walk(claim.cgroup or "", tree))[1:]
    }
    return {inner: files for inner, files in lists.items() if files}


def _carried(sight: Sight, old: Claim, new: Claim, before: PinsToSet) -> PinsToSet:
    had, gets = old.placement, new.placement
    after = successors(sight.machine, had.cpus, gets.cpus)

    def carry(cpus: IdSet) -> IdSet:
        if cpus <= had.shared:
            return gets.shared
        return EMPTY if cpus == had.cpus else IdSet.of(after[cpu] for cpu in cpus if cpu in after)

    pins = {
        t: Pin(p.started, cpus) for t, p in before.thread_pins.items() if (cpus := carry(p.cpus))
    }
    lists = {
        inner: {
            file: str(gets.mems if file == MEMS else carry(IdSet.parse(ids)) or gets.cpus)
            for file, ids in files.items()
        }
        for inner, files in before.inner_lists.items()
    }
    return PinsToSet(True, pins, lists)


class OwnPins(Effect):
    record = PinsToSet

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return "is_repinning" in claim.undo

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        old = claim.replaces
        if not (old and claim.is_changing and scene.ownership(claim).cpuset):
            return claim
        before = PinsToSet(True, pins_of(scene, old), _inner_lists(scene, old))
        after = _carried(scene, old, claim, before)
        if lost := len(before.thread_pins) - len(after.thread_pins):
            threads = counted(lost, "pinned thread")
            claim = claim.warned(f"{threads} lost their CPUs, and may now use all that are left")
        return with_record(claim._replace(replaces=with_record(old, before)), after)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        host, tree, record = scene.host, scene.host.tree, record_of(claim, PinsToSet)
        for inner, lists in record.inner_lists.items():
            if cgroups.id_of(inner, tree):
                cgroupfs.configure(host, inner, unit_of(host, inner), lists)
        wanted = {
            thread: pin.cpus
            for thread, pin in record.thread_pins.items()
            if procfs.started(int(thread), tree) == pin.started
        }
        # Also where no pin shows: the kernel remembers one that lies outside the cpuset.
        for tid in procfs.threads_of(cgroups.pids(claim.cgroup or "", tree), tree):
            host.set_affinity(tid, wanted.get(str(tid), EVERY_CPU))
        return claim._replace(undo={k: v for k, v in claim.undo.items() if k not in record._fields})

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        """The pins are the workload's own. Going back sets those of the old grant's record."""
