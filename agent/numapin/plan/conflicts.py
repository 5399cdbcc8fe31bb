"""Whether a placement made earlier still holds on today's machine and config."""

from collections.abc import Sequence

from numapin.model.idset import IdSet
from numapin.model.placement import Holding, Placement
from numapin.model.quantity import format_bytes
from numapin.plan.inventory import Inventory
from numapin.plan.supply import Supply


def relocated(inventory: Inventory, placement: Placement) -> Placement:
    """A VF is its PF and its index: its own address may change when the VFs are made anew."""
    now = {(d.pf, d.vf_index): d.pci_address for d in inventory.machine.devices}
    now.pop((None, None), None)
    devices = (
        d._replace(pci_address=now.get((d.pf, d.vf_index), d.pci_address))
        for d in placement.devices
    )
    grants = tuple(devices)
    moved = {
        old.pci_address: new.pci_address for old, new in zip(placement.devices, grants, strict=True)
    }
    ranks = (
        r._replace(device=moved.get(r.device, r.device), nic=r.nic and moved.get(r.nic, r.nic))
        for r in placement.ranks
    )
    return placement._replace(devices=grants, ranks=tuple(ranks))


def conflicts(inventory: Inventory, placement: Placement, others: Sequence[Holding]) -> list[str]:
    machine, supply, found = inventory.machine, Supply(inventory, others), []
    cpus = placement.cpus
    if placement.exclusive:
        if gone := cpus - machine.cpus:
            found.append(f"{gone.named('CPU')}: offline")
        if reserved := placement.held & inventory.reserved:
            found.append(f"{reserved.named('CPU')}: now reserved by the config")
        found += [
            f"{(placement.held & h.cpus).named('CPU')}: also used by {h.holder}"
            for h in others
            if placement.held & h.cpus
        ]
    elif not (cpus & machine.cpus) - supply.unshared:
        found.append(f"none of its shared {cpus.named('CPU')} is left")
    is_local = placement.exclusive and not placement.mems & machine.tiered_memory(cpus)
    if far := machine.local_memory(cpus) - placement.mems if is_local else IdSet():
        found.append(f"its CPUs are now on {far.named('node')}, outside its memory nodes")
    for node, page, size in placement.memory:
        at = machine.position.get(node)
        left = 0 if at is None or page not in supply.memory else supply.memory[page][at]
        left = supply.tiered.get(node, left) if not page else left
        if left < size:
            what = f"{format_bytes(page)} hugepages" if page else "memory"
            found.append(
                f"node {node} has {format_bytes(left)} of {what} left for its {format_bytes(size)}"
            )
    for grant in placement.devices:
        device = machine.by_address.get(grant.pci_address)
        if device is None or (device.pf, device.vf_index) != (grant.pf, grant.vf_index):
            found.append(f"{'VF' if grant.pf else 'device'} {grant.pci_address} has vanished")
        elif device.node != grant.node:
            found.append(f"{grant.pci_address} has moved to node {device.node}")
        elif not supply.free_devices([device]):
            found.append(f"{grant.pci_address}, or its IOMMU group, is used by another")
    return found
