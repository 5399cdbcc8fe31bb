"""Says why a request does not fit: per node and resource, what is missing and who holds it."""

from numapin.model.placement import Shortage
from numapin.model.quantity import counted, format_bytes
from numapin.model.request import FULL_CORES, Request
from numapin.plan.supply import Demand, Miss, Supply, least_width

NODES_IN_REASON = 3


def spoken(demand: Demand, amount: int) -> str:
    if demand.kind == "cpus":
        return counted(amount, "CPU")
    if demand.page_bytes:
        return counted(amount // demand.page_bytes, f"{format_bytes(demand.page_bytes)} hugepage")
    if demand.stock is None:
        return f"{format_bytes(amount)} of {demand.label}" if amount > 1 else demand.label
    if demand.kind == "near":
        return demand.label
    return f"{counted(amount, demand.stock.noun)} of {demand.label}"


def _holders(supply: Supply, demand: Demand, node: int) -> tuple[str, ...]:
    machine = supply.machine
    cpus = machine.node(node).cpus
    devices = {
        member.pci_address
        for device in (demand.stock.devices if demand.stock else ())
        if machine.home_of(device) == node
        for member in supply.inventory.iommu_group(device)
    }
    names = ["the drain"] if node in supply.drained and demand.kind != "near" else []
    if demand.kind == "cpus" and (reserved := supply.inventory.reserved & cpus):
        names.append(f"the host's reservation ({reserved})")
    for holding in supply.holdings:
        amount = 0
        if demand.kind == "cpus":
            amount = len(holding.cpus & cpus)
        elif demand.kind == "device":
            amount = len(devices.intersection(holding.devices))
        elif demand.kind == "memory":
            amount = sum(m.size_bytes for m in holding.memory if m[:2] == (node, demand.page_bytes))
        if amount:
            size = format_bytes(amount) if demand.kind == "memory" else amount
            names.append(
                f"{holding.holder} ({holding.cpus & cpus if demand.kind == 'cpus' else size})"
            )
    return tuple(names)


def shortages(miss: Miss) -> tuple[Shortage, ...]:
    """What keeps each node from holding the request alone, the nearest miss first."""
    by_node = []
    for at, node in enumerate(miss.supply.machine.nodes):
        if not node.cpus and node.id not in miss.supply.machine.ram_nodes:
            continue
        lacking, distance = [], 0.0
        for demand in miss.demands:
            capacity, free, request = demand.amount
            if free[at] < request:
                holders = _holders(miss.supply, demand, node.id)
                text = spoken(demand, request - free[at])
                lacking.append(
                    Shortage(node.id, demand.label, request, free[at], capacity[at], holders, text)
                )
                distance += 1 - free[at] / request + (capacity[at] == 0)
        by_node.append((distance, lacking))
    return tuple(one for _, lacking in sorted(by_node, key=lambda pair: pair[0]) for one in lacking)


def _short_overall(miss: Miss, demand: Demand) -> str:
    capacity, free, request = demand.amount
    stock = demand.stock
    unknown = [d for d in stock.devices if d.node is None] if stock else []
    if unknown and not miss.terms.admit_unknown:
        return (
            f"the node of {unknown[0].name} is unknown (the firmware reports none), "
            f"and policy {miss.terms.policy} admits only proven alignment"
        )
    if demand.kind == "near" and stock and not sum(capacity):
        lack = "is not placed" if stock.noun == "workload" else "has no device"
        return f"it is to be near {stock.name}, which {lack}"
    wanted = f"needs {spoken(demand, request)}"
    if demand.kind == "cpus" and (miss.terms.core_kind or miss.terms.idles_siblings):
        cores = f"{miss.terms.core_kind or 'whole'} cores"
        there = f"{sum(demand.amount.free)} free" if sum(capacity) else "none"
        return f"{wanted} of {cores}, and there are {there}"
    if demand.page_bytes not in (sizes := miss.supply.inventory.memory):
        there = ", ".join(format_bytes(size) for size in sizes if size) or "none"
        return f"{wanted}, and this kernel has no such size (it has {there})"
    if not sum(capacity) and stock and not unknown:
        return f"{wanted}, and there are none" + (
            f" (create some: echo N > /sys/class/net/{stock.name}/device/sriov_numvfs)"
            if stock.noun == "VF"
            else " (no device matches all that its pool asks; see numapin topology --json)"
        )
    left = sum(free) + len(miss.supply.free_devices(unknown))
    shown = format_bytes(left) if demand.label == "memory" else left // (demand.page_bytes or 1)
    whole = " in whole cores" if demand.kind == "cpus" and FULL_CORES in miss.terms.options else ""
    return f"{wanted}, and the whole machine has {shown} free{whole}"


def _widths(miss: Miss) -> dict[str, int]:
    widths: dict[str, int] = {}
    for demand in miss.demands:
        if demand.amount.request:
            name = demand.kind if demand.kind == "memory" else demand.label
            width = least_width(demand.amount.capacity, demand.amount.request)
            widths[name] = max(widths.get(name, 0), width)
    return widths


def _misaligned(miss: Miss, lacking: tuple[Shortage, ...]) -> str:
    widths, policy = _widths(miss), miss.terms.policy
    spans = ", ".join(f"{name} on {counted(width, 'node')}" for name, width in widths.items())
    limited = [
        d.label for d in miss.demands if d.kind == "device" and d.stock and d.stock.constrained
    ]
    if limited:
        return f"no group that pool {limited[0]} allows is free, with the rest beside it"
    if max(widths.values()) > 1 and policy == "restricted":
        if miss.terms.rule == "kubelet" and len(set(widths.values())) > 1:
            return f"rule kubelet gives every resource the same nodes, but this takes {spans}"
        return f"policy restricted admits only the narrowest placement ({spans}), and none is free"
    by_node: dict[int, list[str]] = {}
    for shortage in lacking:
        by_node.setdefault(shortage.node, []).append(shortage.text)
    parts = [f"node {node} lacks {' and '.join(texts)}" for node, texts in by_node.items()]
    if len(parts) > NODES_IN_REASON:
        parts[NODES_IN_REASON:] = ["the others lack no less"]
    return f"policy {policy} needs it on one node, but {'; '.join(parts)}"


def own_pins(request: Request) -> str:
    """To follow a reason."""
    pins = (
        request.own_cpus and f"{request.own_cpus.named('CPU')} (CPUAffinity= or AllowedCPUs=)",
        request.own_mems and f"{request.own_mems.named('node')} (NUMAMask= or AllowedMemoryNodes=)",
    )
    listed = " and ".join(pin for pin in pins if pin)
    return f"; {request.unit or 'its unit'} itself is pinned to {listed}" if listed else ""


def reason(miss: Miss, lacking: tuple[Shortage, ...]) -> str:
    drained = miss.supply.drained
    return _reason(miss, lacking) + (f"; drained: {drained.named('node')}" if drained else "")


def _reason(miss: Miss, lacking: tuple[Shortage, ...]) -> str:
    if miss.cause:
        return miss.cause
    short = [d for d in miss.demands if sum(d.amount.free) < d.amount.request]
    if short:
        return "; ".join(_short_overall(miss, demand) for demand in short)
    if not miss.proven:
        return "no aligned placement was found before the search gave up; one may exist"
    return _misaligned(miss, lacking)
