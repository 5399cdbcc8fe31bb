"""Looks for closer devices on other nodes, and holds a request to its `closeness`."""

from collections.abc import Callable, Sequence

from numapin.model.machine import Device, Machine
from numapin.model.pcie import LIMITS, MEANINGS, Distance, spread
from numapin.model.placement import Holding, Placement
from numapin.model.request import Request
from numapin.plan.closeness import Kind, without_partners
from numapin.plan.inventory import Inventory
from numapin.plan.supply import Miss, Supply, supply_for, terms_for

Placer = Callable[[Request], Placement | Miss]


def _kinds(supply: Supply, request: Request) -> list[Kind]:
    """Its pools' free devices, and then the devices that it is near."""
    inventory = supply.inventory
    pools = [Kind(supply.free_devices(s.devices), n) for s, n in inventory.stocks_for(request) if n]
    near = request.not_near(request.near_workloads).near
    return [*pools, *(Kind(inventory.anchors(word).devices, 1) for word in near)]


def _spread(machine: Machine, request: Request, placement: Placement) -> Distance:
    pools: dict[str, list[Device]] = {}
    for device in placement.devices:
        pools.setdefault(device.pool, []).append(machine.by_address[device.pci_address])
    near = (address for address in placement.near if address not in request.given)
    return spread([*pools.values(), *([machine.by_address[address]] for address in near)])


def _within(supply: Supply, request: Request, place: Placer, limit: Distance) -> Placement | None:
    """Nodes are chosen by counts. So far devices are hidden, and then the nodes that did not do."""
    machine, kinds = supply.machine, _kinds(supply, request)
    hidden = {device.pci_address for device in without_partners(kinds, limit)}
    while True:
        left = [[d for d in kind.candidates if d.pci_address not in hidden] for kind in kinds]
        if any(len(own) < kind.wanted for own, kind in zip(left, kinds, strict=True)):
            return None
        among = tuple(device.pci_address for own in left for device in own)
        found = place(request._replace(among=among))
        if isinstance(found, Miss) or _spread(machine, request, found) <= limit:
            return found if isinstance(found, Placement) else None
        tried = {grant.node for grant in found.devices}
        hidden |= {device.pci_address for own in left for device in own if device.node in tried}
        if not tried:
            return None


def with_close_devices(
    inventory: Inventory,
    request: Request,
    holdings: Sequence[Holding],
    place: Placer,
    has_some: bool,
) -> Placement | Miss:
    """Closer devices on other nodes are worth more than the strategy's choice of nodes.

    One that `has_some` from an earlier grant keeps them, unless it demands closer ones.
    """
    found = place(request)
    if (
        isinstance(found, Miss)
        or (far := _spread(inventory.machine, request, found)) <= Distance.PXB
    ):
        return found
    demanded = LIMITS.get(request.closeness or "", Distance.SYS)
    if has_some and far <= demanded:
        return found
    supply = supply_for(inventory, request, holdings)
    for limit in (
        one for one in LIMITS.values() if one < far and one <= demanded and inventory.has_tree
    ):
        closer = _within(supply, request, place, limit)
        if closer and (closer.preferred >= found.preferred or far > demanded):
            return closer
    if far <= demanded:
        return found
    cause = (
        f"its closest free devices are {far.name}, {MEANINGS[far]}"
        if inventory.has_tree
        else "this machine's PCIe tree is not known"
    )
    terms = terms_for(request, inventory.config)
    demands = supply.demands(request, terms, supply.cpu_pools(terms)[0])
    return Miss(
        request, terms, supply, demands, cause=f"closeness is {request.closeness}, and {cause}"
    )
