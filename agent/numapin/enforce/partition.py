"""The cpuset partition that keeps every other process off exclusive CPUs."""

from numapin.enforce import cgroupfs
from numapin.enforce.effect import Effect, Scene, is_its_cgroup
from numapin.host import cgroups
from numapin.model.claim import Claim

PARTITION, EXCLUSIVE = "cpuset.cpus.partition", "cpuset.cpus.exclusive"
RETURN_SECONDS = 3


def _obstacle(scene: Scene, claim: Claim) -> str | None:
    if claim.placement.borrowed:
        return "a VM that also uses shared CPUs cannot be a partition"
    if scene.config.partition == "none":
        return "the config turns partitions off"
    if cgroups.ancestors(claim.cgroup or "") and not cgroups.has_remote_partitions(scene.host.tree):
        return (
            "this kernel has no remote partitions (Linux 6.8); "
            "declare the unit in workloads.d, or start it with numapin run"
        )
    return None


def _identity(claim: Claim) -> tuple[object, ...]:
    return claim.cgroup_id, claim.fence, claim.placement.cpus


class Partition(Effect):
    changes_cpusets = shows_in_cgroup = True

    def concerns(self, scene: Scene, claim: Claim) -> bool:
        return claim.fence != "none"

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        cpus = claim.placement.cpus
        if not claim.placement.exclusive:
            return claim
        if obstacle := _obstacle(scene, claim):
            warning = f"other processes can still run on {cpus.named('CPU')}: {obstacle}"
            return claim._replace(warnings=(*claim.warnings, warning))
        return claim._replace(
            fence="isolated" if cpus & scene.machine.isolated else scene.config.partition
        )

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        """Below the top level it is a remote partition, whose CPUs each ancestor must list."""
        host, cgroup, cpus = scene.host, claim.cgroup or "", claim.placement.cpus
        if not self.drift(scene, claim):
            return claim
        if cgroups.read(cgroup, PARTITION, host.tree) != "member":
            # An invalid partition is only tried anew from here.
            cgroupfs.write(host, cgroup, PARTITION, "member")
        if above := cgroups.ancestors(cgroup):
            for level in above:
                if not cpus <= (listed := cgroups.ids(level, EXCLUSIVE, host.tree)):
                    cgroupfs.write(host, level, EXCLUSIVE, listed | cpus)
            cgroupfs.write(host, cgroup, EXCLUSIVE, cpus)
        cgroupfs.write(host, cgroup, PARTITION, claim.fence)
        return claim

    def drift(self, scene: Scene, claim: Claim) -> list[str]:
        tree, cgroup, cpus = scene.host.tree, claim.cgroup or "", claim.placement.cpus
        if not cpus & scene.machine.cpus:  # all offline, so there is nothing to fence
            return []
        if (state := cgroups.read(cgroup, PARTITION, tree)) != claim.fence:
            return [f"its partition is {state or 'missing'}, not {claim.fence}"]
        if (listed := cgroups.ids(cgroup, EXCLUSIVE, tree)) - cpus:
            return [f"its partition holds {listed.named('CPU')}"]
        if leaked := cpus & cgroups.effective("/", "cpus", tree):
            return [f"its partition does not hold {leaked.named('CPU')}"]
        return []

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        host, cgroup, cpus = scene.host, claim.cgroup or "", claim.placement.cpus
        if successor and _identity(successor) == _identity(claim):
            return
        if is_its_cgroup(scene, claim):
            cgroupfs.write_if_there(host, cgroup, PARTITION, "member")
            cgroupfs.write_if_there(host, cgroup, EXCLUSIVE, "")
        # A removed cgroup gives its CPUs back a moment later, from a kernel worker.
        online = cpus & scene.machine.cpus
        host.wait_until(lambda: online <= cgroups.effective("/", "cpus", host.tree), RETURN_SECONDS)
        for level in reversed(cgroups.ancestors(cgroup)):
            if (listed := cgroups.ids(level, EXCLUSIVE, host.tree)) & cpus:
                cgroupfs.write_if_there(host, level, EXCLUSIVE, listed - cpus)
