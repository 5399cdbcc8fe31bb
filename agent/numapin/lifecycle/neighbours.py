"""What is in use on the host although no claim accounts for it. Everyone asks here."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from numapin.host import cgroups, device_use, memory_use, procfs
from numapin.integrations.kubernetes import kubelet
from numapin.integrations.oci import docker
from numapin.lifecycle.view import View
from numapin.model.claim import SHARED_HOMES, Claim, Target
from numapin.model.errors import BadInput, HostCannot
from numapin.model.placement import ORDINARY, Holding, MemoryGrant
from numapin.model.request import Request
from numapin.plan.inventory import Inventory, Stock

NAMED_USERS = 3  # of a node's memory
LARGE_SHARE = 32  # whoever has less of a node than one part in this many is not named


def pids_of(view: View, target: Target) -> list[int]:
    return cgroups.pids(target.cgroup, view.host.tree) if target.cgroup else list(target.pids)


def _stopped_containers(view: View, targets: Sequence[Target]) -> Iterator[Holding]:
    """Docker would start one on whatever is left of its CPUs, and say nothing."""
    tree = view.host.tree
    if not (pins := docker.pinned_containers(tree)):
        return
    claims = view.heavy_claims()
    ours = (*(claim.keep for claim in claims), *(target.keep for target in targets))
    running_or_ours = " ".join(filter(None, (*cgroups.walk("/", tree), *ours)))
    given = {claim.placement.cpus for claim in claims}  # as `env --format docker` prints them
    for container_id, cpus in pins.items():
        if not (container_id in running_or_ours or cpus in given or view.machine.cpus <= cpus):
            holder = f"Docker's stopped container {container_id[:12]}, pinned by hand"
            yield Holding(holder, cpus, ours=False)


def pinned_cpus(view: View, targets: Sequence[Target] = ()) -> list[Holding]:
    """The targets' own pins do not count."""
    tree, held = view.host.tree, []
    own = {
        thread
        for target in targets
        for thread in (*procfs.threads_of(target.pids, tree), target.launcher)
    }
    for pin in view.pins:
        others = tuple(thread for thread in pin.threads if thread not in own)
        inside = any(one.cgroup and cgroups.inside(pin.cgroup, one.cgroup) for one in targets)
        if not inside and (others or not pin.threads):
            held.append(pin._replace(threads=others).holding(view.machine))
    return [*held, *_stopped_containers(view, targets), *kubelet.static_cpus(tree)]


def used_hugepages(view: View, claims: Sequence[Claim]) -> Holding:
    """Pages that a workload was granted and has not touched yet hide no neighbour's."""
    taken = (
        grant
        for claim in claims
        if (pages := claim.placement.hugepages)
        for grant in memory_use.hugepages_taken(view.host.tree, view.cgroup_now(claim), pages)
    )
    return view.planner.hugepages_of_others(taken)


def _ordinary(grants: Iterable[MemoryGrant]) -> Counter[int]:
    sizes = Counter[int]()
    for node, page, size in grants:
        sizes[node] += size * (page == ORDINARY)
    return +sizes


def _used_within_grants(view: View, claims: Sequence[Claim], summed: Holding) -> Counter[int]:
    """What a workload uses beyond its grant is as good as a neighbour's."""
    tree, used = view.host.tree, Counter[int]()
    for claim in claims:
        if granted := _ordinary(claim.placement.memory):
            with suppress(HostCannot):  # systemd is out of reach
                cgroup = view.cgroup_now(claim)
                has = memory_use.charged(tree, cgroup) if cgroup else Counter()
                if cgroup and len(granted) == 1 and view.ownership(claim).cgroup:
                    has |= Counter(dict.fromkeys(granted, memory_use.largest_process(tree, cgroup)))
                used += has & granted
    for home in SHARED_HOMES if summed.memory else ():
        used += memory_use.charged(tree, home) & _ordinary(summed.memory)
    return used


def _memory_holder(view: View, node: int, skip: Collection[str]) -> str:
    least = view.machine.node(node).memory_bytes // LARGE_SHARE
    users = sorted(memory_use.large_users(view.host.tree, node, least, skip), reverse=True)
    names = ", ".join(cgroup[1:] for _, cgroup in users[:NAMED_USERS])
    return f"{names} and others" if names else "other processes and the kernel"


def used_memory(
    view: View, claims: Sequence[Claim], targets: Sequence[Target], summed: Holding
) -> Iterator[Holding]:
    """What cannot be reclaimed, beyond the node's part of the host's reservation."""
    tree, inventory = view.host.tree, view.planner.inventory
    beyond = {
        node.id: memory_use.unreclaimable(tree, node) - inventory.reserved_memory(node.id)
        for node in view.machine.nodes
        if node.id in view.machine.ram_nodes or node.id in inventory.tiered
    }
    if max(beyond.values(), default=0) <= 0:
        return
    own = {target.cgroup for target in targets if target.cgroup}
    known = _used_within_grants(view, [c for c in claims if c.cgroup not in own], summed)
    pids = (pid for target in targets if not target.launcher for pid in pids_of(view, target))
    known.update(procfs.private_bytes(m for pid in pids for m in procfs.mappings(pid, tree) or ()))
    for node, size in beyond.items():
        if size > known[node]:
            memory = (MemoryGrant(node, ORDINARY, (size - known[node]) >> 20 << 20),)
            yield Holding(_memory_holder(view, node, own), memory=memory, ours=False)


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
    return device_use.devices_in_use(view.host, list(candidates.values()), trusted, own_pids)


def held_by_neighbours(
    view: View,
    claims: Sequence[Claim],
    requests: Sequence[Request],
    targets: Sequence[Target] = (),
    summed: Holding | None = None,
) -> list[Holding]:
    """As far as it matters to these requests, which are for these targets.

    `summed` stands for light claims that are not among `claims`.
    """
    held = pinned_cpus(view, targets)
    if view.drained:
        held.append(Holding("the drain", ours=False, drained=view.drained))
    held += used_memory(view, claims, targets, summed or Holding(""))
    if any(part.hugepages or request.is_guest for request in requests for part in request.parts):
        held.append(used_hugepages(view, claims))
    return held + used_devices(view, claims, requests)


def all_neighbours(view: View) -> list[Holding]:
    """What `audit`, `doctor` and an export list."""
    planner, claims = view.planner, view.recorded_claims
    pfs = sorted({device.pf for device in planner.machine.devices if device.pf})
    every_device = Request("", vfs=dict.fromkeys((*planner.inventory.stocks, *pfs), 1))
    return [*held_by_neighbours(view, claims, [every_device]), used_hugepages(view, claims)]
