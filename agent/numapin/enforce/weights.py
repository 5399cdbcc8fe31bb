"""The kernel's weights for interleaving. They are the host's, so only the config sets them."""

from collections.abc import Sequence

from numapin.enforce.effect import HostWideEffect, Scene, Sight
from numapin.host.tiers import WEIGHTS
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.plan.tiers import weight_of

SECTION = "weights"
AUTOMATIC = f"{WEIGHTS}/auto"  # from Linux 6.16 on. Writing any weight turns it off


class Weights(HostWideEffect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.cgroup is not None and claim.request.memory_policy == "weighted"

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        if self.concerns(scene, claim) and not scene.host.tree.names(WEIGHTS):
            cause = "this kernel has no weighted interleaving"
            raise HostCannot(f"cannot place {claim.name}: {cause}", "use Linux 6.9, or interleave")
        return claim

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        read, machine, originals = scene.host.tree.read, scene.machine, scene.saved.get(SECTION)
        nodes = (
            machine.memory_nodes
            if any(c.in_force and self.concerns(scene, c) for c in claims)
            else ()
        )
        weights = ((node, weight_of(machine, scene.config, node)) for node in nodes)
        wanted = {f"{WEIGHTS}/node{node}": str(weight) for node, weight in weights if weight}
        drifted = [file for file in wanted if file in originals and read(file) != wanted[file]]
        files = (*wanted, AUTOMATIC) if wanted else ()
        originals = {**{file: now for file in files if (now := read(file))}, **originals}
        scene.saved.put(SECTION, originals)
        back = {
            file: was for file, was in sorted(originals.items(), reverse=True) if file not in files
        }
        for file, value in (wanted | back).items():
            if read(file) != value:
                scene.host.write(file, value)
        scene.saved.put(SECTION, {file: was for file, was in originals.items() if file in files})
        return [f"/{file} was not {wanted[file]}" for file in drifted]
