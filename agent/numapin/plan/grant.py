"""Turns chosen nodes into the CPUs, memory and devices of a placement."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.model.placement import DeviceGrant, Holding, MemoryGrant, Placement
from numapin.model.quantity import counted, format_bytes
from numapin.model.request import FULL_CORES, Request
from numapin.plan.align import Alignment
from numapin.plan.cpus import exact_sum, level, pick_cpus
from numapin.plan.supply import Demand, Supply, Terms


class Unfit(Exception):
    """The amounts add up, but no choice of particular CPUs or devices does."""


def cpu_weight(millicpus: int) -> int:
    """Kubernetes' shares, converted as runc does: one CPU is the kernel's default of 100."""
    log = math.log2(min(max(millicpus * 1024 // 1000, 2), 262144))
    return math.ceil(round(10 ** ((log * log + 125 * log) / 612 - 7 / 34), 6))


def choose_cpus(machine: Machine, tiers: Sequence[IdSet], count: int, terms: Terms) -> IdSet:
    """From the first tier that can serve the whole count."""
    for free in tiers:
        if len(free) >= count and (cpus := pick_cpus(machine.cores, free, count, terms.options)):
            return cpus
    threads = max(len(core.cpus) for core in machine.cores)
    raise Unfit(
        f"{FULL_CORES}: no set of free whole cores makes exactly {counted(count, 'CPU')}; "
        f"a core has {counted(threads, 'thread')}"
    )


def whole_groups(groups: Sequence[list[Device]], count: int) -> list[Device]:
    """Exactly `count` devices if any IOMMU groups make that, else a few more, else none."""
    for total in range(count, sum(map(len, groups)) + 1):
        if chosen := exact_sum(groups, len, total):
            return [device for group in chosen for device in group]
    return []


def _choose_devices(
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


def split_memory(supply: Supply, demand: Demand, tiers: Sequence[IdSet]) -> list[MemoryGrant]:
    """Evenly over the first tier of nodes; what that cannot hold, over the next."""
    step = demand.page_bytes or 1
    missing, grants, used = demand.amount.request // step, [], EMPTY
    for tier in tiers:
        nodes = list(tier - used)
        room = [demand.amount.free[supply.machine.position[node]] // step for node in nodes]
        for node, share in zip(nodes, level(room, missing), strict=True):
            if share:
                grants.append(MemoryGrant(node, demand.page_bytes, share * step))
                missing -= share
        used |= tier
    return sorted(grants)


def device_memory(machine: Machine, devices: Iterable[Device]) -> IdSet:
    """The nodes that are these GPUs' own memory."""
    nodes = (device.memory_node for device in devices)
    return IdSet.of(node for node in nodes if node is not None and node in machine.position)


def surplus(asked: Mapping[str, int], devices: Iterable[DeviceGrant]) -> list[str]:
    return [
        f"{pool}: {count} granted for {asked[pool]}, to keep an IOMMU group whole"
        for pool, count in Counter(device.pool for device in devices).items()
        if count > asked[pool]
    ]


def remarks(machine: Machine, placement: Placement, anchors: Sequence[Device]) -> list[str]:
    """Everything about the grant that is remote, unknown or otherwise worth a warning."""
    cpus = IdSet.union((placement.cpus, *(cell.shared for cell in placement.cells)))
    cpu_nodes, local = machine.nodes_of(cpus), machine.local_memory(cpus)
    remote = f"remote from the CPUs on {cpu_nodes.named('node')}"
    notes = [
        f"{format_bytes(size)} of {f'{format_bytes(page)} hugepages' if page else 'memory'} "
        f"is on node {node}, {remote}"
        for node, page, size in placement.memory
        if node not in local
    ]
    for device in (*(machine.by_address[d.pci_address] for d in placement.devices), *anchors):
        if (home := machine.home_of(device)) is None:
            notes.append(f"the node of {device.name} is unknown, so it may be remote")
        elif home not in cpu_nodes:
            notes.append(f"{device.name} is on node {device.node}, {remote}")
    if placement.exclusive:
        if len({core.kind for core in machine.cores if core.cpus & placement.cpus}) > 1:
            notes.append("the CPUs are of mixed kinds, some slower than others")
        if placement.cpus & machine.isolated and len(placement.cpus) > 1 and not placement.cells:
            notes.append("these CPUs are isolated at boot: the workload must pin its own threads")
    if not placement.optimal:
        notes.append("the search stopped at its step bound; a closer placement may exist")
    return notes


def with_quota(placement: Placement, request: Request) -> Placement:
    if placement.exclusive:
        return placement
    weight = cpu_weight(request.millicpus) if request.millicpus else 0
    return placement._replace(quota_millicpus=request.limit_millicpus, weight=weight)


def _anchors(machine: Machine, request: Request, found: Alignment) -> Iterator[Device]:
    """The devices that it is near. Of a pool, that is one on the chosen nodes."""
    near = [demand for demand in found.demands if demand.kind == "near"]
    for demand in near[: len(request.near)]:
        nodes, devices = (
            list(found.nodes(demand.resource)),
            demand.stock.devices if demand.stock else (),
        )
        yield from sorted(devices, key=lambda device: machine.home_of(device) not in nodes)[:1]


def _with_its_company(
    supply: Supply, request: Request, terms: Terms, placement: Placement
) -> Placement:
    """The idle siblings of its exclusive CPUs, and the shared CPUs beside them."""
    machine, cpus = supply.machine, placement.cpus
    if terms.idles_siblings:
        placement = placement._replace(idle=machine.whole_cores(cpus) - cpus)
    if request.shared_cpus:
        nodes = machine.nodes_of(cpus)
        # The other threads of its own cores would slow the threads that it polls with.
        shared = supply.shared_ceiling(terms, with_outside=True) & machine.cpus_of(
            nodes
        ) - machine.whole_cores(cpus)
        if not shared - supply.unshared:
            raise Unfit(f"shared-cpus: {nodes.named('node')} would have no shared CPU left for it")
        placement = placement._replace(shared=shared)
    return placement


def grant(
    supply: Supply, request: Request, terms: Terms, pool: IdSet, found: Alignment, before: Holding
) -> Placement:
    machine = supply.machine
    counts = {stock.name: count for stock, count in supply.inventory.stocks_for(request)}
    chosen: list[Device] = []
    devices: list[DeviceGrant] = []
    for demand in (demand for demand in found.demands if demand.kind == "device"):
        count, taken = counts[demand.label], {device.pci_address for device in chosen}
        more = _choose_devices(supply, demand, count, found.nodes(demand.resource), taken, before)
        chosen += more
        devices += [DeviceGrant.of(d, demand.label) for d in more]
    given = [supply.inventory.anchor(address) for address in request.given]
    anchors = [*_anchors(machine, request, found), *given]
    homes = [machine.home_of(device) for device in (*chosen, *anchors)]

    cpus = pool if terms.floats else pool & machine.cpus_of(found.nodes("cpus"))
    if terms.exclusive:
        free = cpus - supply.held_cpus
        beside = machine.cpus_of(IdSet.of(home for home in homes if home is not None))
        tiers = [free & before.cpus, free & beside, free]
        count = request.millicpus // 1000
        cpus = choose_cpus(machine, tiers, count, terms)
        if (again := free & before.cpus) and len(again) < count and FULL_CORES not in terms.options:
            cpus = again | choose_cpus(machine, [free - again], count - len(again), terms)
    elif terms.policy == "none":
        cpus = pool

    local = machine.local_memory(cpus)
    memory = [
        part
        for demand in found.demands
        if demand.kind == "memory"
        for part in split_memory(supply, demand, [local, found.nodes("memory"), machine.ram_nodes])
    ]
    mems = machine.ram_nodes if terms.policy == "none" or not local else local
    mems = (mems & request.own_mems) or mems
    mems |= IdSet.of(part.node for part in memory)
    mems |= device_memory(machine, (*chosen, *given))
    placement = Placement(
        name=request.name,
        exclusive=terms.exclusive,
        cpus=cpus,
        mems=mems,
        memory=tuple(memory),
        devices=tuple(devices),
        near=tuple(device.pci_address for device in anchors),
        preferred=found.fit.preferred and None not in homes,
        optimal=found.fit.optimal,
    )
    notes = (*surplus(counts, devices), *remarks(machine, placement, anchors))
    if terms.exclusive:
        placement = _with_its_company(supply, request, terms, placement)
    elif request.tuning:
        notes += (f"only exclusive CPUs get {', '.join(request.tuning)}, and it has none",)
    return with_quota(placement, request)._replace(notes=notes)
