"""Everything that reads the live host on the planner's behalf, and changes nothing."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from numapin.host import abilities, cgroups, neighbours
from numapin.ledger.saved import Saved
from numapin.model.claim import Claim
from numapin.model.errors import BadInput, HostCannot
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Holding
from numapin.model.request import Request
from numapin.plan.planner import Planner
from numapin.usecases.site import Site


def recorded_claims(site: Site) -> list[Claim]:
    if not os.path.isdir(site.state_dir) and not os.path.isdir(site.run_dir):
        return []
    from numapin.ledger.store import read_claims

    return read_claims(site.state_dir, site.run_dir)


def is_running(claim: Claim) -> bool:
    """Its cgroup is the one that was placed, and something is in it."""
    return bool(
        claim.cgroup
        and claim.boot_id == abilities.boot_id()
        and claim.cgroup_id == cgroups.id_of(claim.cgroup)
        and cgroups.populated(claim.cgroup)
    )


def standing_claims(site: Site) -> list[Claim]:
    """The recorded claims, less those that the next reconcile is sure to free."""
    return [
        claim
        for claim in recorded_claims(site)
        if os.path.exists(claim.keep or "")
        or is_running(claim)
        or (
            claim.kind == "adopted"
            and claim.boot_id == abilities.boot_id()
            and cgroups.id_of(claim.cgroup or "/")
        )
    ]


def exclusive_cpus(claims: Iterable[Claim]) -> IdSet:
    return IdSet.union(claim.placement.cpus for claim in claims if claim.placement.exclusive)


def held_by_others(
    site: Site,
    planner: Planner,
    claims: Sequence[Claim],
    requests: Iterable[Request],
    skip: Collection[str] = (),
) -> list[Holding]:
    """What no claim accounts for. Only devices that the requests might get are looked at."""
    inventory = planner.inventory
    ours = [*(claim.cgroup for claim in claims if claim.cgroup), *skip]
    held = neighbours.pinned_cpus(planner.machine, ours, Saved(site.run_dir).get("released"))
    held.append(planner.hugepages_in_use([c.placement.holding() for c in claims if c.in_force]))
    granted = {
        device.pci_address
        for claim in claims
        if claim.in_force
        for device in claim.placement.devices
    }
    stocks = []
    for part in (part for request in requests for part in request.containers or (request,)):
        with suppress(BadInput):  # the planner says so, if it gets that far
            stocks += [stock for stock, _ in inventory.stocks_for(part)]
    candidates = {
        member.pci_address: member
        for stock in stocks
        for device in stock.devices
        for member in inventory.iommu_group(device)
        if member.pci_address not in granted
    }
    trusted = {d.pci_address for s in stocks if s.pool and s.pool.preconfigured for d in s.devices}
    if candidates:
        held += neighbours.devices_in_use(list(candidates.values()), trusted)
    return held


def link_states(machine: Machine) -> dict[str, dict[str, Any]]:
    """By PCI address. Empty where netlink is not to be had, as in some sandboxes."""
    from numapin.host.netlink import read_links, read_vfs, route_socket

    states: dict[str, dict[str, Any]] = {}
    nics = [device for device in machine.devices if device.netdevs]
    with suppress(HostCannot), route_socket() as route:
        links = read_links(route) if nics else {}
        for device in (device for device in nics if device.name in links):
            link = links[device.name]
            states.setdefault(device.pci_address, {}).update(link=link.state, mac=link.mac)
            vfs = machine.vfs_of(device)
            listed = read_vfs(route, link) if vfs else {}
            for vf in (vf for vf in vfs if vf.vf_index in listed):
                state = listed[vf.vf_index or 0]
                states[vf.pci_address] = state._asdict() | states.get(vf.pci_address, {})
    return states
