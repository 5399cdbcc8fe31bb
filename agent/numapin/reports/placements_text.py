"""Placements, refusals and claims for the terminal."""

from collections.abc import Iterator, Sequence

from numapin.model.claim import Claim
from numapin.model.idset import IdSet
from numapin.model.placement import Cell, Placement, Refusal
from numapin.model.quantity import counted, format_bytes, format_millicpus
from numapin.model.results import CpuPools, Free, Placed, Plan, Released, Status
from numapin.reports.layout import field, table, wrapped

NODES_SHOWN, HOLDERS_SHOWN = 8, 6


def _cpus(granted: Placement) -> str:
    quota = granted.quota_millicpus
    limit = f", at most {format_millicpus(quota)}" if quota else ""
    return f"{granted.cpus} ({'exclusive' if granted.exclusive else 'shared'}{limit})"


def _cell(cell: Cell) -> str:
    dedicated = ",".join(str(cpu) for _, cpu in cell.pins)
    shared = f"{cell.shared} (shared)" if cell.shared else ""
    cpus = " and ".join(filter(None, (dedicated, shared)))
    return f"vCPUs {cell.vcpus} on node {cell.node}, CPUs {cpus}"


def placement(granted: Placement) -> Iterator[str]:
    yield from field("cpus", _cpus(granted))
    if granted.idle:
        yield from field("idle", f"{granted.idle} (the other threads of its cores)")
    if granted.shared:
        yield from field("shared", str(granted.shared))
    yield from field("mems", str(granted.mems))
    for page in sorted({grant.page_bytes for grant in granted.memory}):
        grants = (grant for grant in granted.memory if grant.page_bytes == page)
        sizes = ", ".join(f"{format_bytes(g.size_bytes)} on node {g.node}" for g in grants)
        yield from field(f"{format_bytes(page)} pages" if page else "memory", sizes)
    if granted.devices:
        yield from field("devices", " ".join(device.pci_address for device in granted.devices))
    for number, rank in enumerate(granted.ranks if len(granted.ranks) > 1 else ()):
        nic = f", NIC {rank.nic}" if rank.nic else ""
        yield from field(
            f"rank {number}",
            f"{rank.device}: {rank.cpus.named('CPU')}, {rank.mems.named('node')}{nic}",
        )
    for part in granted.containers:
        yield from field("container", f"{part.name}: {_cpus(part)}")
    for index, cell in enumerate(granted.cells):
        yield from field(f"cell {index}", _cell(cell))
    if granted.cells:
        yield from field("emulator", str(granted.emulator))
    for note in granted.notes:
        yield from field("warning", note)


def _held_by(holders: Sequence[str]) -> str:
    more = f" and {len(holders) - HOLDERS_SHOWN} more" if len(holders) > HOLDERS_SHOWN else ""
    return f"; held by {', '.join(holders[:HOLDERS_SHOWN])}{more}" if holders else ""


def refusal_details(refused: Refusal) -> Iterator[str]:
    nodes = list(dict.fromkeys(shortage.node for shortage in refused.shortages))
    for node in sorted(nodes[:NODES_SHOWN]):
        label = f"node {node}"
        for shortage in (one for one in refused.shortages if one.node == node):
            yield from field(label, f"lacks {shortage.text}{_held_by(shortage.holders)}")
            label = ""
    if (more := len(nodes) - NODES_SHOWN) > 0:
        yield from field("", f"{more} other nodes lack no less; --json lists them")
    for index, suggestion in enumerate(refused.suggestions):
        yield from field("or" if index else "to fit", suggestion)


def _pools(pools: CpuPools) -> Iterator[str]:
    return wrapped("shared CPUs: ", f"{pools.shared or 'none'} (reserved: {pools.reserved})")


def plan(result: Plan) -> Iterator[str]:
    for outcome in result.outcomes:
        request, answer = outcome.request, outcome.answer
        if isinstance(answer, Refusal):
            yield f"{answer.name}: refused"
            yield from field("reason", answer.reason)
            yield from refusal_details(answer)
            continue
        yield f"{answer.name}: fits, {'' if answer.preferred else 'not '}preferred"
        yield from placement(answer)
        yield from field("qos", f"{request.qos}: {request.qos_reason}")
        if now := outcome.moves_from:
            yield from field("moves", f"from CPUs {now.cpus}, mems {now.mems}, when next placed")
    yield from _pools(result.pools)


def claim(held: Claim, remark: str = "") -> Iterator[str]:
    yield f"{held.name}: {held.shown_state}{remark}"
    if held.degraded:
        yield from field("reason", held.degraded)
    if where := held.cgroup or held.request.unit:
        yield from field("in", where)
    yield from placement(held.placement)
    if held.placement.why:
        yield from field("why", held.placement.why)
    if held.placement.exclusive and held.in_force:
        yield from field("fence", held.fence_text)
    request = held.request
    latency = None if request.wake_latency_us is None else f"{request.wake_latency_us}us"
    for label, value in (
        ("wakes in", latency),
        ("governor", request.governor),
        ("scheduler", request.scheduler),
    ):
        if value and held.placement.exclusive:
            yield from field(label, value)
    for warning in held.warnings:
        yield from field("warning", warning)
    if held.unmovable_irqs:
        yield from field("irqs", f"tied to its CPUs by the kernel: {IdSet.of(held.unmovable_irqs)}")


def placed(result: Placed) -> Iterator[str]:
    return claim(result.claim, "" if result.changed else " (unchanged)")


def _line(held: Claim) -> list[str]:
    granted = held.placement
    size = sum(grant.size_bytes for grant in granted.memory)
    cpus = str(granted.cpus) if granted.exclusive else f"({granted.cpus})"
    devices = str(len(granted.devices) or "-")
    return [
        held.name,
        held.shown_state,
        held.kind,
        cpus,
        str(granted.mems),
        format_bytes(size) if size else "-",
        devices,
    ]


def _free(free: Free) -> Iterator[str]:
    memory = (
        format_bytes(size) + (f" of {format_bytes(page)} pages" if page else " of memory")
        for page, size in free.memory.items()
    )
    devices = (f"{count} of {pool}" for pool, count in free.devices.items())
    cpus = counted(len(free.cpus), "CPU") + (f" ({free.cpus})" if free.cpus else "")
    label = f"node {free.node}{', drained,' * free.is_drained} has free: "
    return wrapped(label, ", ".join((cpus, *memory, *devices)))


def status(result: Status) -> Iterator[str]:
    """Shared CPUs stand in parentheses."""
    if result.claims:
        heading = ["NAME", "STATE", "KIND", "CPUS", "NODES", "MEMORY", "DEVICES"]
        yield from table([heading, *map(_line, result.claims)])
    else:
        yield "nothing is placed"
    yield ""
    for held in (one for one in result.claims if one.degraded):
        yield from wrapped(f"{held.name} is degraded: ", held.degraded)
    for free in result.free:
        yield from _free(free)
    yield from _pools(result.pools)


def status_of_one(result: Status) -> Iterator[str]:
    for held in result.claims:
        yield from claim(held)
    yield from _pools(result.pools)


def released(*results: Released) -> Iterator[str]:
    for name, changed, kept_by in results:
        yield f"{name}: {'released' if changed else 'not placed (unchanged)'}"
        if kept_by:
            yield from field("note", f"its grant stays reserved while {kept_by} exists")
