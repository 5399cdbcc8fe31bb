"""Looks for closer devices on other nodes, and holds a request to its `closeness`."""

from collections.abc import Callable, Hashable, Sequence

from numapin.model.machine import Device, Machine
from numapin.model.pcie import LIMITS, MEANINGS, Distance, places, spread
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


def _waste(there: Sequence[Sequence[Device]], wanted: Sequence[int]) -> tuple[int, int]:
    """Under one root port: the pairs that this choice ends, and the accelerators left unpaired."""
    left = [len(own) - count for own, count in zip(there, wanted, strict=True)]
    unpaired = (n - min(left) for own, n in zip(there, left, strict=True) if own[0].is_accelerator)
    return min(map(len, there)) - min(left), sum(unpaired)


def _thriftiest(
    inventory: Inventory,
    request: Request,
    holdings: Sequence[Holding],
    place: Placer,
    found: Placement,
) -> Placement:
    """Of the root ports that can serve it alone, one that leaves the most pairs for later ones."""
    machine = inventory.machine
    ports = {places(machine.by_address[d.pci_address])[Distance.PXB] for d in found.devices}
    if request.near or len(ports) != 1 or len({grant.pool for grant in found.devices}) < 2:
        return found
    kinds = _kinds(supply_for(inventory, request, holdings), request)
    by_port: dict[Hashable, list[list[Device]]] = {}
    for n, kind in enumerate(kinds):
        for device in kind.candidates:
            by_port.setdefault(places(device)[Distance.PXB], [[] for _ in kinds])[n].append(device)
    wanted = [kind.wanted for kind in kinds]
    waste = {
        port: _waste(there, wanted)
        for port, there in by_port.items()
        if all(len(own) >= count for own, count in zip(there, wanted, strict=True))
    }
    own_waste = waste.get(ports.pop(), (0, 0))
    for port in sorted((one for one in waste if waste[one] < own_waste), key=waste.__getitem__):
        other = place(
            request._replace(among=tuple(d.pci_address for o in by_port[port] for d in o))
        )
        if (
            isinstance(other, Placement)
            and other.preferred >= found.preferred
            and _spread(machine, request, other) <= _spread(machine, request, found)
        ):
            return other
    return found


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
    if isinstance(found, Miss):
        return found
    if (far := _spread(inventory.machine, request, found)) <= Distance.PXB:
        return found if has_some else _thriftiest(inventory, request, holdings, place, found)
    demanded = LIMITS.get(request.closeness or "", Distance.SYS)
    if has_some and far <= demanded:
        return found
    supply = supply_for(inventory, request, holdings)
    for limit in (
        one for one in LIMITS.values() if one < far and one <= demanded and inventory.has_tree
    ):
        closer = _within(supply, request, place, limit)
        if closer and (closer.preferred >= found.preferred or far > demanded):
            return _thriftiest(inventory, request, holdings, place, closer)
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
