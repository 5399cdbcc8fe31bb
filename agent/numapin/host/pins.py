"""CPUs that something is pinned to, by a cpuset or by the masks of its threads."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from numapin.host import cgroups, procfs
from numapin.host.tree import Tree
from numapin.model.claim import SHARED_HOMES
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Holding

HOST_CGROUPS = ("/init.scope", "/system.slice", "/user.slice")


def is_narrow(mask: IdSet, machine: Machine, unpinned: IdSet) -> bool:
    """The kernel shows a mask without what is fenced, so one across nodes may have been wider."""
    whole = unpinned if mask <= unpinned and len(machine.nodes_of(mask)) > 1 else machine.cpus
    return 2 * len(mask) <= len(whole)


class Pin(NamedTuple):
    cgroup: str
    cpus: IdSet
    threads: tuple[int, ...] = ()  # those that have this mask. None do where a cpuset pins
    program: str = ""  # the first of them
    is_partition: bool = False
    unpinned: IdSet = EMPTY  # the mask that its threads would have otherwise

    @property
    def holder(self) -> str:
        if not self.threads:
            by = "Kubernetes" if "kubepods" in self.cgroup else "hand"
            return f"{self.cgroup[1:]}, pinned by {by}"
        more = f" and {len(self.threads) - 1} more" if len(self.threads) > 1 else ""
        place = f" in {self.cgroup[1:]}" if self.cgroup != "/" else ""
        return f"{self.program} (pid {self.threads[0]}{more}){place}, pinned by hand"

    def holding(self, machine: Machine) -> Holding:
        """A wide mask confines a thread more than it sets CPUs apart for it."""
        if not self.threads:
            sharable = self.cgroup in HOST_CGROUPS and not self.is_partition
        elif not is_narrow(self.cpus, machine, self.unpinned):
            # Also what a program is left with that saves and restores its mask during a claim.
            return Holding(self.holder, shares=(self.cpus,), ours=False)
        else:
            sharable = any(node.cpus and node.cpus <= self.cpus for node in machine.nodes)
        return Holding(self.holder, self.cpus, ours=False, sharable=sharable)


def _by_cpuset(tree: Tree, machine: Machine, cgroup: str, is_held: bool) -> Pin | None:
    if (listed := cgroups.read(cgroup, "cpuset.cpus", tree)) is None:
        return None
    cpus = IdSet.parse(listed)
    if machine.cpus <= cpus or is_held:  # a list of everything pins nothing
        cpus = EMPTY
    if is_partition := cgroups.read(cgroup, "cpuset.cpus.partition", tree) not in (None, "member"):
        cpus |= cgroups.ids(cgroup, "cpuset.cpus.exclusive", tree)
    return Pin(cgroup, cpus, is_partition=is_partition) if cpus else None


def unpinned_mask(tree: Tree, machine: Machine) -> IdSet:
    """What PID 1 hands down."""
    return (procfs.affinity(1, tree) or cgroups.effective("/", "cpus", tree)) - machine.isolated


def by_masks(tree: Tree, cgroup: str, unpinned: IdSet, skip: Collection[int] = ()) -> Iterator[Pin]:
    """Of the cgroup's own threads, but for those that the kernel pins."""
    threads = [t for t in cgroups.members(cgroup, "cgroup.threads", tree) if t not in skip]
    for mask, alike in procfs.threads_by_mask(threads, tree).items():
        if unpinned <= mask or cgroups.effective(cgroup, "cpus", tree) <= mask:
            continue
        stats = ((thread, procfs.stat(thread, tree)) for thread in alike)
        for thread, stat in stats:
            if not stat or not stat.flags & (procfs.KERNEL_THREAD | procfs.IO_WORKER):
                name = stat.name if stat else "a thread"
                yield Pin(
                    cgroup, mask, tuple(alike[alike.index(thread) :]), name, unpinned=unpinned
                )
                break


def read_pins(
    tree: Tree,
    machine: Machine,
    ours: Collection[str],
    our_threads: Collection[int],
    held: Collection[str],
) -> list[Pin]:
    """`ours` are passed over with all inside them. `held` have a list that we keep."""
    if cgroups.read("/", "cgroup.controllers", tree) is None:
        return []
    unpinned, pins = unpinned_mask(tree, machine), []
    skip = {*our_threads, *procfs.kernel_threads(tree), procfs.own_pid(tree)}
    for cgroup in cgroups.walk("/", tree, skip=(*ours, *SHARED_HOMES)):
        if pin := _by_cpuset(tree, machine, cgroup, cgroup in held):
            pins.append(pin)
        pins += by_masks(tree, cgroup, unpinned, skip)
    return pins
