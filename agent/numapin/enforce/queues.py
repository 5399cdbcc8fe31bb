"""Takes exclusive CPUs out of the RPS and XPS masks of others' network queues."""

from collections.abc import Sequence

from numapin.enforce.effect import HostWideEffect, Scene, Sight
from numapin.enforce.steering import Goal, SavedMasks, goal_for, steering
from numapin.host import irqs
from numapin.host.sysfs import netdevs_of
from numapin.model.claim import Claim, exclusive_cpus

SECTION = "queues"


def _goal_of(scene: Scene, goal: Goal, claims: Sequence[Claim], file: str) -> Goal:
    """A workload's own device may use its CPUs. So may the XPS of one that it sends through."""
    link, tree = irqs.link_of_queue(file), scene.host.tree

    def is_its(claim: Claim) -> bool:
        addresses = [grant.pci_address for grant in claim.placement.devices]
        addresses += claim.placement.near if file.endswith("xps_cpus") else ()
        return any(link in netdevs_of(tree, address) for address in addresses)

    return goal._replace(exclusive=goal.exclusive - exclusive_cpus(filter(is_its, claims)))


class Queues(HostWideEffect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.steers_irqs

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        host, saved = scene.host, SavedMasks(scene.saved, SECTION)
        if not steering(claims) and not saved.earlier:
            return []
        current, goal = irqs.queue_masks(host.tree), goal_for(scene, claims, steering(claims))
        originals = {file: saved.original(file, mask) for file, mask in current.items()}
        wanted = {
            file: _goal_of(scene, goal, claims, file).mask_for(mask)
            if mask & goal.exclusive
            else mask
            for file, mask in originals.items()
        }
        drifted = saved.drifted(current, wanted)
        saved.bring(current, originals, wanted, lambda file, cpus: host.write(file, cpus.to_hex()))
        return [f"/{file} had changed" for file in drifted]
