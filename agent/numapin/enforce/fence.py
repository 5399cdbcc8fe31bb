"""Keeps every other process off exclusive CPUs, by the strongest means that the kernel grants.

That is a partition. Failing one, every other cgroup is narrowed to a list without those CPUs.
"""

import errno

from numapin.enforce import cgroupfs, held_lists, kernel_threads, shared_lists
from numapin.enforce.effect import Effect, Scene, Sight, claims_after, is_its_cgroup
from numapin.host import cgroups, procfs
from numapin.host.tree import Tree
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot, WriteFailed

PARTITION, EXCLUSIVE = "cpuset.cpus.partition", "cpuset.cpus.exclusive"
RETURN_SECONDS = 3
REFUSALS = (errno.EINVAL, errno.EBUSY)  # Linux 5.10 refuses what later ones mark invalid


def in_root_cgroup(tree: Tree) -> list[int]:
    """The processes that no list can narrow."""
    kernels = set(procfs.kernel_threads(tree))
    pids = [pid for pid in cgroups.members("/", "cgroup.procs", tree) if pid not in kernels]
    own = procfs.stat(procfs.own_pid(tree), tree)  # a unit's hook runs there
    return [pid for pid in pids if not own or pid not in (procfs.own_pid(tree), own.parent)]


def _obstacle(scene: Scene, claim: Claim) -> str | None:
    if claim.placement.borrowed:
        return "a workload that also uses shared CPUs cannot be a partition"
    if cgroups.ancestors(claim.cgroup or "") and not cgroups.has_remote_partitions(scene.host.tree):
        return (
            "this kernel has no remote partitions (Linux 6.8); "
            "declare the unit in workloads.d, or start it with numapin run"
        )
    return None


def _unless_demanded(claim: Claim, cause: str) -> None:
    if wanted := claim.request.partition:
        hint = "leave out partition, to get the strongest fence that there is"
        raise HostCannot(f"{claim.name} cannot have its {wanted} partition: {cause}", hint)


def _narrowing(scene: Scene, claim: Claim, cause: str) -> Claim:
    _unless_demanded(claim, cause)
    claim = claim._replace(fence="none", narrows=True)
    claim = claim.warned(f"the other cgroups are narrowed, in place of a partition: {cause}")
    if in_root_cgroup(scene.host.tree):
        cpus = claim.placement.cpus.named("CPU")
        claim = claim.warned(f"the processes of the root cgroup can still run on {cpus}")
    return claim


def _partition_drift(scene: Sight, claim: Claim) -> str:
    tree, cgroup, cpus = scene.host.tree, claim.cgroup or "", claim.placement.cpus
    if not cpus & scene.machine.cpus:  # all offline, so there is nothing to fence
        return ""
    if (state := cgroups.read(cgroup, PARTITION, tree)) != claim.fence:
        return f"its partition is {state or 'missing'}, not {claim.fence}"
    if (listed := cgroups.ids(cgroup, EXCLUSIVE, tree)) - cpus:
        return f"its partition holds {listed.named('CPU')}"
    if leaked := cpus & cgroups.effective("/", "cpus", tree):
        return f"its partition does not hold {leaked.named('CPU')}"
    return ""


def _ask(scene: Scene, claim: Claim) -> str:
    """Returns why the kernel made no partition. A remote one's CPUs each ancestor must list."""
    host, cgroup, cpus = scene.host, claim.cgroup or "", claim.placement.cpus
    try:
        if cgroups.read(cgroup, PARTITION, host.tree) != "member":
            # An invalid partition is only tried anew from here.
            cgroupfs.write(host, cgroup, PARTITION, "member")
        if above := cgroups.ancestors(cgroup):
            for level in above:
                if not cpus <= (listed := cgroups.ids(level, EXCLUSIVE, host.tree)):
                    cgroupfs.write(host, level, EXCLUSIVE, listed | cpus)
            cgroupfs.write(host, cgroup, EXCLUSIVE, cpus)
        cgroupfs.write(host, cgroup, PARTITION, claim.fence)
    except WriteFailed as error:
        if error.errno not in REFUSALS:
            raise
        return error.message
    return _partition_drift(scene, claim)


def make_way(scene: Scene, claim: Claim, cgroup: str) -> bool:
    """Returns whether there was anything to change.

    A sibling's list of every CPU, as a kubelet gives its pods, overlaps a partition. And Linux 6.8
    to 6.10 cut a remote one's CPUs down to each ancestor's list, even to an empty one.
    """
    tree = scene.host.tree
    listing = (
        one for one in cgroups.beside(cgroup, tree) if cgroups.read(one, "cpuset.cpus", tree)
    )
    if not held_lists.take_over(scene, (*cgroups.ancestors(cgroup), *listing)):
        return False
    cgroupfs.write_if_there(scene.host, cgroup, PARTITION, "member")
    shared_lists.follow(scene, claims_after(scene, claim, claim))
    return True


def _identity(claim: Claim) -> tuple[object, ...]:
    return claim.cgroup_id, claim.fence, claim.placement.cpus


class Fence(Effect):
    changes_cpusets = shows_in_cgroup = True

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.fenced_by != "none"

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        cpus, wanted = claim.placement.cpus, claim.request.partition or scene.config.partition
        if not (claim.placement.exclusive and scene.ownership(claim).cpuset):
            return claim
        if wanted == "none":
            cause = "the config turns partitions off"
            return claim.warned(f"other processes can still run on {cpus.named('CPU')}: {cause}")
        if obstacle := _obstacle(scene, claim):
            return _narrowing(scene, claim, obstacle)
        return claim._replace(fence="isolated" if cpus & scene.machine.isolated else wanted)

    def _partition(self, scene: Scene, claim: Claim) -> Claim:
        kernel_threads.remember(scene)
        refusal = _ask(scene, claim)
        if refusal and make_way(scene, claim, claim.cgroup or ""):
            refusal = _ask(scene, claim)
        if not refusal or claim.state == "active":  # a repair never settles for less
            return claim
        _unless_demanded(claim, refusal)
        if claim.fence == "isolated" and not _ask(scene, weaker := claim._replace(fence="root")):
            return weaker.warned("this kernel has no isolated partitions, so it has a root one")
        self.restore(scene, claim, None)
        return _narrowing(scene, claim, refusal)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        if not claim.narrows and _partition_drift(scene, claim):
            claim = self._partition(scene, claim)
        if claim.narrows:
            shared_lists.follow(scene, claims_after(scene, claim, claim))
        return claim

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        if not claim.narrows:
            return list(filter(None, [_partition_drift(scene, claim)]))
        others = cgroups.sharing(claim.cgroup or "", claim.placement.cpus, scene.host.tree)
        return [f"{', '.join(one[1:] for one in others)} can run on its CPUs"] if others else []

    def was_overtaken(self, scene: Sight, claim: Claim) -> bool:
        """systemd makes new cgroups, and clears the lists of empty ones, in its own time."""
        return claim.narrows and bool(self.drift(scene, claim))

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        host, cgroup, cpus = scene.host, claim.cgroup or "", claim.placement.cpus
        if claim.narrows or (successor and _identity(successor) == _identity(claim)):
            return  # the lists follow the shared pool by themselves
        if is_its_cgroup(scene, claim):
            kernel_threads.remember(scene)
            cgroupfs.write_if_there(host, cgroup, PARTITION, "member")
            cgroupfs.write_if_there(host, cgroup, EXCLUSIVE, "")
        # A removed cgroup gives its CPUs back a moment later, from a kernel worker.
        online = cpus & scene.machine.cpus
        host.wait_until(lambda: online <= cgroups.effective("/", "cpus", host.tree), RETURN_SECONDS)
        for level in reversed(cgroups.ancestors(cgroup)):
            if (listed := cgroups.ids(level, EXCLUSIVE, host.tree)) & cpus:
                cgroupfs.write_if_there(host, level, EXCLUSIVE, listed - cpus)
