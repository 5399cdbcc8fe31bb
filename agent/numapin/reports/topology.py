"""The machine for the terminal. Its JSON is in inputs/machine_json.py, since exports store it."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from numapin.model.idset import IdSet
from numapin.model.machine import LinkState, Machine, Node
from numapin.model.quantity import counted, format_bytes
from numapin.reports import pcie
from numapin.reports.layout import WIDTH, field, wrapped

WITHOUT_CPUS = {
    "gpu": "GPU memory",
    "far": "memory without CPUs (CXL, HBM or persistent)",
    "empty": "empty",
}
# By PCI class. Bridges and the like are left out.
CLASSES = {"02": "nic", "0c06": "nic", "03": "gpu", "0108": "nvme", "0b40": "accel", "12": "accel"}


def _devices(machine: Machine, states: Mapping[str, LinkState], node: int | None) -> Iterator[str]:
    for device in machine.devices:
        pci_class = f"{device.pci_class:06x}"
        label = CLASSES.get(pci_class[:4]) or CLASSES.get(pci_class[:2])
        if device.node != node or device.pf or not label:
            continue
        link = states.get(device.pci_address, LinkState()).link
        facts = [*device.netdevs, device.pci_address, device.driver, link]
        if device.total_vfs:
            facts.append(f"{len(machine.vfs_of(device))} of {device.total_vfs} VFs")
        if device.memory_node is not None:
            facts.append(f"memory on node {device.memory_node}")
        yield from field(label, "  ".join(filter(None, facts)))


def _tier(machine: Machine, node: Node) -> str:
    """Nothing for ordinary memory that has no rating."""
    ratings = [f"{node.latency_ns} ns"] * bool(node.latency_ns)
    ratings += [f"{format_bytes(node.bandwidth_mib << 20)}/s"] * bool(node.bandwidth_mib)
    rated = f"; rated {' and '.join(ratings)}" if ratings else ""
    if node.kind == "far" and node.id not in machine.ram_nodes and machine.nodes_of(machine.cpus):
        served = machine.served_by(node).named("node")
        return f"{node.tier or 'unknown'}, for the CPUs of {served}{rated}"
    return rated and f"normal{rated}" if node.kind != "gpu" else ""


def _node(machine: Machine, node: Node) -> Iterator[str]:
    cores = machine.cores_by_position[machine.position[node.id]]
    memory = format_bytes(node.memory_bytes) if node.memory_bytes else "no memory"
    facts = [IdSet.of(core.socket for core in cores).named("socket"), memory]
    facts.append(counted(len(cores), "core"))
    if caches := {core.l3 for core in cores if core.l3 >= 0}:
        facts.append(counted(len(caches), "L3 cache"))
    yield f"node {node.id}: {', '.join(facts)}"
    yield from field("cpus", str(node.cpus))
    for kind in sorted({core.kind for core in cores} - {0}):
        yield from field("slower", str(IdSet.union(c.cpus for c in cores if c.kind == kind)))
    if tier := _tier(machine, node):
        yield from field("tier", tier)
    for page, pool in node.hugepages.items():
        if pool.total:
            yield from field(f"{format_bytes(page)} pages", f"{pool.free} of {pool.total} free")


def _distances(machine: Machine) -> Iterator[str]:
    nodes, rows = machine.nodes, machine.distances
    if len(nodes) < 2 or not rows:
        return
    if 4 * len(nodes) + 10 > WIDTH:
        remote = [d for at, row in enumerate(rows) for to, d in enumerate(row) if to != at]
        yield f"distances: {min(remote)} to {max(remote)} between nodes; --json has the table"
        return
    yield "distances " + "".join(f"{node.id:>4}" for node in nodes)
    for node, row in zip(nodes, rows, strict=True):
        yield f"{node.id:>9} " + "".join(f"{distance:>4}" for distance in row)


def text(machine: Machine, states: Mapping[str, LinkState]) -> Iterator[str]:
    counts = (
        counted(len(machine.nodes), "node"),
        counted(len({core.socket for core in machine.cores}), "socket"),
        counted(len(machine.cores), "core"),
        counted(len(machine.cpus), "CPU"),
    )
    yield ", ".join(counts)
    for label in ("offline", "isolated", "nohz_full"):
        if cpus := getattr(machine, label):
            yield from field(label, str(cpus))
    if homeless := machine.cpus - IdSet.union(node.cpus for node in machine.nodes):
        yield from field("no node", f"{homeless} (never granted exclusively)")
    for (kind, size, tier), group in groupby(
        machine.nodes, lambda node: (node.kind, node.memory_bytes, _tier(machine, node))
    ):
        alike = list(group)
        if kind in WITHOUT_CPUS:
            each = " each" if len(alike) > 1 else ""
            amount = f", {format_bytes(size)}{each}" if size else ""
            ids = IdSet.of(node.id for node in alike)
            yield from wrapped("", f"{ids.named('node')}: {WITHOUT_CPUS[kind]}{amount}")
            yield from field("tier", tier) if tier else ()
        for node in alike:
            if kind not in WITHOUT_CPUS:
                yield from _node(machine, node)
            yield from _devices(machine, states, node.id)
    if unknown := list(_devices(machine, states, None)):
        yield "node unknown:"
        yield from unknown
    yield from _distances(machine)
    yield from pcie.tree(machine)
    yield from pcie.matrix(machine)
