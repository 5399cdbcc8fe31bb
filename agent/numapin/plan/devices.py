"""Chooses a request's devices, once its nodes are settled."""

from collections.abc import Sequence
from typing import NamedTuple

from numapin.model.idset import IdSet
from numapin.model.machine import Device
from numapin.model.pcie import Distance, places
from numapin.model.placement import Holding
from numapin.model.request import Request
from numapin.plan.align import Alignment
from numapin.plan.closeness import Kind, closest
from numapin.plan.cpus import exact_sum
from numapin.plan.supply import Demand, Supply, Unfit


class Chosen(NamedTuple):
    by_pool: dict[str, list[Device]]
    anchors: list[Device]  # those that it is near. Of a pool, that is one on the chosen nodes

    @property
    def kinds(self) -> list[list[Device]]:
        return [
            *(own for own in self.by_pool.values() if own),
            *([anchor] for anchor in self.anchors),
        ]


def whole_groups(groups: Sequence[list[Device]], count: int) -> list[Device]:
    """Exactly `count` devices if any IOMMU groups make that, else a few more, else none."""
    for total in range(count, sum(map(len, groups)) + 1):
        if chosen := exact_sum(groups, len, total):
            return [device for group in chosen for device in group]
    return []


def _in_whole_groups(
    supply: Supply, demand: Demand, count: int, nodes: IdSet, taken: set[str], before: Holding
) -> list[Device]:
    assert demand.stock
    machine, inventory, usable = supply.machine, supply.inventory, []
    for device in supply.free_devices(demand.stock.devices):
        home = machine.home_of(device)
        in_reach = count > demand.amount.request if home is None else home in nodes
        if in_reach and taken.isdisjoint(d.pci_address for d in inventory.iommu_group(device)):
            usable.append(device)
    per_node = supply.count_per_node(usable)

    def order(group: list[Device]) -> tuple[bool, int, bool]:
        home = machine.home_of(group[0])
        beside = 0 if home is None else per_node[machine.position[home]]
        return home is None, -min(beside, count), group[0].pci_address not in before.devices

    if chosen := whole_groups(sorted(inventory.by_iommu_group(usable), key=order), count):
        return chosen
    raise Unfit(f"{demand.label} shares its free devices with another pool of this request")


def _on_nodes(supply: Supply, demand: Demand, nodes: IdSet) -> list[Device]:
    devices, wanted = demand.stock.devices if demand.stock else (), list(nodes)
    usable = devices if demand.kind == "near" else supply.free_devices(devices)
    return [device for device in usable if supply.machine.home_of(device) in wanted]


def _by_the_tree(
    supply: Supply, kinds: Sequence[Kind], before: Holding
) -> list[list[Device]] | None:
    """None where devices come in IOMMU groups, or are in two pools, or the tree is not known."""
    everyone = [device for kind in kinds for device in kind.candidates]
    is_known = all(device.pcie_root for device in everyone)
    if not is_known or len(supply.inventory.by_iommu_group(everyone)) < len(everyone):
        return None
    taken = (
        supply.machine.by_address.get(address)
        for holding in supply.holdings
        for address in holding.devices
    )
    return closest(
        kinds, {places(device)[Distance.PXB] for device in taken if device}, before.devices
    )


def choose_devices(supply: Supply, request: Request, found: Alignment, before: Holding) -> Chosen:
    counts = {stock.name: count for stock, count in supply.inventory.stocks_for(request)}
    pools = [demand for demand in found.demands if demand.kind == "device"]
    near = [demand for demand in found.demands if demand.kind == "near"][: len(request.near)]
    near = [demand for demand in near if demand.stock and demand.stock.devices]
    if supply.inventory.has_tree and pools:
        # One node may have all the VFs that it needs, and yet each GPU wants one beside it.
        nodes = IdSet.union(found.nodes(demand.resource) for demand in (*pools, *near))
        wanted = [
            demand for demand in (*pools, *near) if demand.kind == "near" or counts[demand.label]
        ]
        kinds = [
            Kind(_on_nodes(supply, d, nodes), 1 if d.kind == "near" else counts[d.label])
            for d in wanted
        ]
        if kinds and (lists := _by_the_tree(supply, kinds, before)):
            pairs = list(zip(wanted, lists, strict=True))
            return Chosen(
                {d.label: own for d, own in pairs if d.kind == "device"},
                [own[0] for d, own in pairs if d.kind == "near"],
            )
    by_pool: dict[str, list[Device]] = {}
    for demand in pools:
        taken = {device.pci_address for own in by_pool.values() for device in own}
        nodes = found.nodes(demand.resource)
        by_pool[demand.label] = _in_whole_groups(
            supply, demand, counts[demand.label], nodes, taken, before
        )
    anchors = [
        (_on_nodes(supply, d, found.nodes(d.resource)) or d.stock.devices)[0]
        for d in near
        if d.stock
    ]
    return Chosen(by_pool, anchors)
