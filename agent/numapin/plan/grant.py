"""Turns chosen nodes into the CPUs, memory and devices of a placement."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.model.placement import DeviceGrant, Holding, MemoryGrant, Placement
from numapin.model.quantity import counted, format_bytes
from numapin.model.request import ACROSS_NODES, FULL_CORES, Request
from numapin.plan.align import Alignment
from numapin.plan.cpus import level, pick_cpus
from numapin.plan.devices import choose_devices
from numapin.plan.ranks import with_ranks
from numapin.plan.supply import Demand, Supply, Terms, Unfit
from numapin.plan.tiers import tiered_memory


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
        if node not in local | machine.tiered_memory(cpus)
    ]
    notes += [
        f"node {node} has no memory, so its CPUs use that of another node"
        for node in cpu_nodes - machine.ram_nodes
    ]
    for device in (*(machine.by_address[d.pci_address] for d in placement.devices), *anchors):
        if (home := machine.home_of(device)) is None:
            notes.append(f"the node of {device.name} is unknown, so it may be remote")
        elif home not in cpu_nodes:
            notes.append(f"{device.name} is on node {device.node}, {remote}")
    if placement.exclusive:
        if len({core.kind for core in machine.cores if core.cpus.mask & placement.cpus.mask}) > 1:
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


def _exclusive_cpus(
    supply: Supply, request: Request, terms: Terms, free: IdSet, beside: IdSet, before: Holding
) -> IdSet:
    machine, count = supply.machine, request.millicpus // 1000
    cpus = choose_cpus(machine, [free & before.cpus, free & beside, free], count, terms)
    if (again := free & before.cpus) and len(again) < count and FULL_CORES not in terms.options:
        return again | choose_cpus(machine, [free - again], count - len(again), terms)
    return cpus


def _on_each_node(
    machine: Machine, terms: Terms, free: IdSet, nodes: IdSet, count: int, before: Holding
) -> IdSet | None:
    """Evenly. None if some node would be left with none."""
    step = max(len(core.cpus) for core in machine.cores) if FULL_CORES in terms.options else 1
    pools = [free & machine.node(node).cpus for node in nodes]
    shares = [step * n for n in level([len(pool) // step for pool in pools], count // step)]
    if sum(shares) < count or not all(shares):
        return None
    with suppress(Unfit):
        return IdSet.union(
            choose_cpus(machine, [pool & before.cpus, pool], share, terms)
            for pool, share in zip(pools, shares, strict=True)
        )
    return None


def _cpus(
    supply: Supply,
    request: Request,
    terms: Terms,
    pool: IdSet,
    nodes: IdSet,
    homes: IdSet,
    before: Holding,
) -> IdSet:
    """`homes` are the nodes of its devices."""
    machine = supply.machine
    if not terms.exclusive:
        nodes |= homes if ACROSS_NODES in terms.options else EMPTY
        return pool if terms.floats or terms.policy == "none" else pool & machine.cpus_of(nodes)
    free, count = pool - supply.held_cpus, request.millicpus // 1000
    follows = ACROSS_NODES in terms.options and len(homes) > 1
    if follows and (even := _on_each_node(machine, terms, free, nodes | homes, count, before)):
        return even
    return _exclusive_cpus(
        supply, request, terms, free & machine.cpus_of(nodes), machine.cpus_of(homes), before
    )


def _memory(
    supply: Supply, request: Request, terms: Terms, found: Alignment, cpus: IdSet
) -> tuple[list[MemoryGrant], IdSet]:
    """With the nodes that it may take pages from."""
    machine, local = supply.machine, supply.machine.local_memory(cpus)
    choices = [local, found.nodes("memory"), machine.ram_nodes]
    demands = [
        d for d in found.demands if d.kind == "memory" and (d.page_bytes or not request.is_tiered)
    ]
    memory = [part for demand in demands for part in split_memory(supply, demand, choices)]
    mems = machine.ram_nodes if terms.policy == "none" or not local else local
    mems = (mems & request.own_mems) or mems
    if request.is_tiered:
        tiered, mems = tiered_memory(supply, request, cpus)
        memory = [*tiered, *memory]
    return memory, mems | IdSet.of(part.node for part in memory)


def grant(
    supply: Supply, request: Request, terms: Terms, pool: IdSet, found: Alignment, before: Holding
) -> Placement:
    machine, chosen = supply.machine, choose_devices(supply, request, found, before)
    devices = [DeviceGrant.of(d, label) for label, own in chosen.by_pool.items() for d in own]
    held = [device for own in chosen.by_pool.values() for device in own]
    given = [supply.inventory.anchor(address) for address in request.given]
    anchors = [*chosen.anchors, *given]
    homes = [machine.home_of(device) for device in (*held, *anchors)]
    known = IdSet.of(home for home in homes if home is not None)
    cpus = _cpus(supply, request, terms, pool, found.nodes("cpus"), known, before)
    memory, mems = _memory(supply, request, terms, found, cpus)
    placement = Placement(
        name=request.name,
        exclusive=terms.exclusive,
        cpus=cpus,
        mems=mems | device_memory(machine, (*held, *given)),
        memory=tuple(memory),
        devices=tuple(devices),
        near=tuple(device.pci_address for device in anchors),
        preferred=found.fit.preferred and None not in homes,
        optimal=found.fit.optimal,
    )
    counts = {stock.name: count for stock, count in supply.inventory.stocks_for(request)}
    notes = (*surplus(counts, devices), *remarks(machine, placement, anchors))
    if terms.exclusive:
        placement = _with_its_company(supply, request, terms, placement)
    elif request.tuning:
        notes += (f"only exclusive CPUs get {', '.join(request.tuning)}, and it has none",)
    return with_ranks(machine, with_quota(placement, request)._replace(notes=notes))
