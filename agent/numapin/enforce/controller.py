"""Has systemd keep the cpuset controller on, for a cgroup that it does not manage.

If we turned the controller on ourselves, systemd would turn it off at its next reload. That ends
the placement, and before Linux 6.2 it resets every thread's mask, long after the release too.
"""

from numapin.enforce.effect import Effect, Scene, Sight
from numapin.host import cgroups
from numapin.model.claim import Claim, own_slice

PREFIX = "/" + own_slice("keep", "").removesuffix(".slice")
DEFAULTS = {"cpu.max": "max 100000", "cpu.weight": "100", "io.max": "", "io.weight": "default 100"}


def _has_limits_by_hand(scene: Sight) -> bool:
    """Our slice would end them, as systemd then turns off each controller that no unit wants."""
    tree = scene.host.tree
    return any(
        (cgroups.read(cgroup, file, tree) or default) != default
        for cgroup in cgroups.children("/", tree)
        if not cgroup.endswith((".slice", ".scope", ".service"))
        for file, default in DEFAULTS.items()
    )


def _is_on_for_others(scene: Sight) -> bool:
    """Then it is left to them: the end of our slice would take it from cpusets made by hand."""
    tree = scene.host.tree
    is_on = "cpuset" in (cgroups.read("/", "cgroup.subtree_control", tree) or "").split()
    return is_on and not any(one.startswith(PREFIX) for one in cgroups.children("/", tree))


class Controller(Effect):
    changes_cpusets = True

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        is_unmanaged = claim.cgroup and not claim.unit and scene.ownership(claim).cpuset
        return bool(scene.host.systemd and is_unmanaged)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        systemd, name = scene.host.systemd, own_slice("keep", claim.name)
        could_disturb = _is_on_for_others(scene) or _has_limits_by_hand(scene)
        if systemd and not could_disturb and not systemd.is_busy(name):
            systemd.start_slice(name, {"cpuset.mems": str(scene.machine.memory_nodes)})
        return claim

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        if scene.host.systemd and not successor:
            scene.host.systemd.stop(own_slice("keep", claim.name))
