"""Keeps the other threads of a workload's cores idle, in a partition that has no process.

In the workload's own partition they would be its to use, whatever its list of CPUs said.
"""

from numapin.enforce import cgroupfs, kernel_threads, shared_lists
from numapin.enforce.effect import Effect, Scene, Sight, claims_after
from numapin.enforce.fence import PARTITION, make_way
from numapin.host import cgroups
from numapin.model.claim import Claim, idle_cgroup

CPUS = "cpuset.cpus"


class IdleSiblings(Effect):
    changes_cpusets = shows_in_cgroup = True

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        """Narrowing keeps others off them as it does off the rest."""
        return bool(claim.placement.idle) and claim.fence != "none"

    def _ask(self, scene: Scene, claim: Claim) -> None:
        cgroup = idle_cgroup(claim.name)
        scene.host.make_folder(cgroups.ROOT + cgroup)
        cgroupfs.configure(scene.host, cgroup, None, {CPUS: str(claim.placement.idle)})
        for state in ("member", claim.fence):
            cgroupfs.write(scene.host, cgroup, PARTITION, state)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        if self.drift(scene, claim):
            kernel_threads.remember(scene)
            shared_lists.follow(scene, claims_after(scene, claim, claim))
            make_way(scene, claim, idle_cgroup(claim.name))
            self._ask(scene, claim)
        return claim

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        tree, cgroup, idle = scene.host.tree, idle_cgroup(claim.name), claim.placement.idle
        is_held = (
            cgroups.read(cgroup, PARTITION, tree) == claim.fence
            and cgroups.ids(cgroup, CPUS, tree) == idle
        )
        if idle & scene.machine.cpus and not is_held:
            return [f"its idle {idle.named('CPU')} can be used by others"]
        return [f"processes run in {cgroup}"] if cgroups.populated(cgroup, tree) else []

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        host, cgroup = scene.host, idle_cgroup(claim.name)
        stays = successor and (successor.placement.idle, successor.fence) == (
            claim.placement.idle,
            claim.fence,
        )
        if not stays and cgroups.id_of(cgroup, host.tree):
            kernel_threads.remember(scene)
            cgroupfs.write_if_there(host, cgroup, PARTITION, "member")
            cgroupfs.write_if_there(host, cgroup, CPUS, "")  # a removed one's list lingers a moment
            host.remove_folder(cgroups.ROOT + cgroup)
