"""What is in use on the host although no claim accounts for it."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from numapin.enforce.shared_lists import leftovers
from numapin.host import neighbours
from numapin.integrations.kubernetes import kubelet
from numapin.lifecycle.view import View
from numapin.model.claim import Claim
from numapin.model.errors import BadInput
from numapin.model.placement import Holding
from numapin.model.request import Request
from numapin.plan.inventory import Inventory, Stock


def pinned_cpus(view: View, ours: Collection[str]) -> list[Holding]:
    """`ours` are cgroups whose pins do not count."""
    tree = view.host.tree
    by_hand = neighbours.pinned_cpus(tree, view.machine, ours, leftovers(tree, view.saved))
    return [*by_hand, *kubelet.static_cpus(tree)]


def used_hugepages(view: View, claims: Sequence[Claim]) -> Holding:
    """Pages that a workload was granted and has not touched yet hide no neighbour's."""
    taken = (
        grant
        for claim in claims
        if (pages := claim.placement.hugepages)
        for grant in neighbours.hugepages_taken(view.host.tree, view.cgroup_now(claim), pages)
    )
    return view.planner.hugepages_of_others(taken)


def _stocks(inventory: Inventory, requests: Iterable[Request]) -> list[Stock]:
    stocks: dict[str, Stock] = {}
    for part in (part for request in requests for part in request.parts):
        with suppress(BadInput):  # the planner says so, if it gets that far
            stocks |= {stock.name: stock for stock, _ in inventory.stocks_for(part)}
    return list(stocks.values())


def used_devices(
    view: View, claims: Sequence[Claim], requests: Iterable[Request], own_pids: Collection[int] = ()
) -> list[Holding]:
    """Only those are looked at that the requests might get, and that no enforced claim has."""
    inventory = view.planner.inventory
    stocks = _stocks(inventory, requests)
    granted = {d.pci_address for c in claims if c.state != "idle" for d in c.placement.devices}
    candidates = {
        member.pci_address: member
        for stock in stocks
        for device in stock.devices
        for member in inventory.iommu_group(device)
        if member.pci_address not in granted
    }
    trusted = {d.pci_address for s in stocks if s.pool and s.pool.preconfigured for d in s.devices}
    return neighbours.devices_in_use(view.host, list(candidates.values()), trusted, own_pids)


def held_by_neighbours(
    view: View, claims: Sequence[Claim], requests: Sequence[Request], targets: Collection[str] = ()
) -> list[Holding]:
    """As far as it matters to these requests. `targets` are the cgroups that they are for."""
    held = pinned_cpus(view, {*(claim.cgroup for claim in claims if claim.cgroup), *targets})
    if any(part.hugepages or request.is_guest for request in requests for part in request.parts):
        held.append(used_hugepages(view, claims))
    return held + used_devices(view, claims, requests)
