"""A guest's devices: what they ask of its nodes under each affinity policy, and which it gets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from numapin.model.errors import BadInput
from numapin.model.machine import Device
from numapin.model.placement import DeviceGrant, Holding
from numapin.model.request import PCI_POLICY, Request
from numapin.plan.devices import whole_groups
from numapin.plan.inventory import Stock
from numapin.plan.matching import Need
from numapin.plan.supply import Supply, Terms, Unfit

# How far from the cells each policy lets a device be, in the order in which that is tried.
REACHES = {
    "required": ("node",),
    "socket": ("node", "socket"),
    "legacy": ("node", "unknown"),
    "preferred": ("node", "socket", "unknown", "any"),
}


class Want(NamedTuple):
    stock: Stock
    amount: int
    free: Sequence[Device]
    granted: bool = True  # False: it only has to be near


class Option(NamedTuple):
    reach: str
    wants: Sequence[Want]
    needs: Sequence[Need]
    zone_of: Sequence[int]


def pci_policy(request: Request, terms: Terms) -> str:
    return request.spec.get(PCI_POLICY) or ("preferred" if terms.admit_unknown else "required")


def _need(supply: Supply, want: Want, reach: str, zone_of: Sequence[int]) -> Need:
    machine = supply.machine
    homes = [machine.home_of(device) for device in want.free]
    if reach == "any":
        return Need(want.amount - len(homes), {})
    by_zone = Counter(zone_of[machine.position[home]] for home in homes if home is not None)
    return Need(want.amount - homes.count(None) * (reach == "unknown"), by_zone)


def options(supply: Supply, request: Request, terms: Terms) -> Iterator[Option]:
    """From the most local. A pool that lists its groups is tried with each of them."""
    inventory, machine = supply.inventory, supply.machine
    if request.near_workloads or any(inventory.anchors(word).pool for word in request.near):
        raise BadInput(
            "near: a guest can be near a device only", "name an interface or a PCI address"
        )
    anchors = [inventory.anchor(name) for name in (*request.near, *request.given)]
    near = [Want(Stock(d.name, "device", (d,)), 1, (d,), granted=False) for d in anchors]
    choices = [
        [Want(one, count, supply.free_devices(one.devices)) for one in stock.allowed(machine)]
        for stock, count in inventory.stocks_for(request)
    ]
    for reach in REACHES[pci_policy(request, terms)]:
        zone_of: Sequence[int] = range(len(machine.nodes))
        if reach == "socket":
            zone_of = [cores[0].socket if cores else -1 for cores in machine.cores_by_position]
        for picked in product(*choices):
            wants = [*picked, *near]
            yield Option(reach, wants, [_need(supply, w, reach, zone_of) for w in wants], zone_of)


def _spread(
    supply: Supply, want: Want, option: Option, nodes: Sequence[int], before: Holding
) -> list[list[Device]]:
    """The IOMMU groups within reach: one from each cell's node in turn, and remote ones last."""
    machine = supply.machine
    free = sorted(want.free, key=lambda device: device.pci_address not in before.devices)
    zones, turns, ranked = {option.zone_of[at] for at in nodes}, Counter[int | None](), []
    for group in supply.inventory.by_iommu_group(free):
        home = machine.home_of(group[0])
        at = None if home is None else machine.position[home]
        turns[at] += 1
        if at is None:
            usable = option.reach in ("unknown", "any")
        else:
            usable = option.zone_of[at] in zones or option.reach == "any"
        if usable:
            ranked.append(((at not in nodes, turns[at], at or 0), group))
    return [group for _, group in sorted(ranked, key=lambda pair: pair[0])]


def choose(
    supply: Supply, option: Option, nodes: Sequence[int], before: Holding
) -> tuple[DeviceGrant, ...]:
    grants: list[DeviceGrant] = []
    for want in (want for want in option.wants if want.granted):
        taken = {
            member.pci_address
            for grant in grants
            for member in supply.inventory.iommu_group(supply.machine.by_address[grant.pci_address])
        }
        want = want._replace(free=[d for d in want.free if d.pci_address not in taken])
        if not (chosen := whole_groups(_spread(supply, want, option, nodes, before), want.amount)):
            raise Unfit(f"{want.stock.name} shares its free devices with another pool asked for")
        grants += [DeviceGrant.of(d, want.stock.name) for d in chosen]
    return tuple(grants)
