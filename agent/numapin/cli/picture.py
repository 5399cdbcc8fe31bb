"""The machine for the terminal, written from its JSON."""

from collections.abc import Iterator
from itertools import groupby

from numapin.cli.output import WIDTH, wrapped
from numapin.cli.text import field
from numapin.model.idset import IdSet
from numapin.model.quantity import counted, format_bytes
from numapin.reports.views import Json

KINDS = {
    "gpu": "GPU memory",
    "far": "memory without CPUs (CXL, HBM or persistent)",
    "empty": "empty",
}
# By PCI class. Bridges and the like are left out.
CLASSES = {"02": "nic", "0c06": "nic", "03": "gpu", "0108": "nvme", "0b40": "accel", "12": "accel"}


def _devices(view: Json, node: int | None) -> Iterator[str]:
    for device in view["devices"]:
        kind = CLASSES.get(device["class"][:4]) or CLASSES.get(device["class"][:2])
        if device["node"] != node or device["pf"] or not kind:
            continue
        facts = [*device["netdevs"], device["pci_address"], device["driver"], device["link"]]
        if device["total_vfs"]:
            vfs = sum(other["pf"] == device["pci_address"] for other in view["devices"])
            facts.append(f"{vfs} of {device['total_vfs']} VFs")
        if device["memory_node"] is not None:
            facts.append(f"memory on node {device['memory_node']}")
        yield from field(kind, "  ".join(filter(None, facts)))


def _node(view: Json, node: Json) -> Iterator[str]:
    cores = [core for core in view["cores"] if core["node"] == node["id"]]
    memory = format_bytes(node["memory_bytes"]) if node["memory_bytes"] else "no memory"
    facts = [IdSet.of(core["socket"] for core in cores).named("socket"), memory]
    facts.append(counted(len(cores), "core"))
    if caches := {core["l3"] for core in cores} - {None}:
        facts.append(counted(len(caches), "L3 cache"))
    yield f"node {node['id']}: {', '.join(facts)}"
    yield from field("cpus", node["cpus"])
    for kind in sorted({core["kind"] for core in cores} - {0}):
        cpus = IdSet.union(IdSet.parse(core["cpus"]) for core in cores if core["kind"] == kind)
        yield from field("slower", str(cpus))
    for pool in (pool for pool in node["hugepages"] if pool["total"]):
        yield from field(
            f"{format_bytes(pool['page_bytes'])} pages", f"{pool['free']} of {pool['total']} free"
        )


def _distances(nodes: list[Json]) -> Iterator[str]:
    if len(nodes) < 2 or not nodes[0]["distances"]:
        return
    if 4 * len(nodes) + 10 > WIDTH:
        remote = [
            d for at, n in enumerate(nodes) for to, d in enumerate(n["distances"]) if to != at
        ]
        yield f"distances: {min(remote)} to {max(remote)} between nodes; --json has the table"
        return
    yield "distances " + "".join(f"{node['id']:>4}" for node in nodes)
    for node in nodes:
        yield f"{node['id']:>9} " + "".join(f"{distance:>4}" for distance in node["distances"])


def picture(view: Json) -> Iterator[str]:
    nodes, cpus = view["nodes"], IdSet.parse(view["cpus"])
    counts = (
        counted(len(nodes), "node"),
        counted(len({core["socket"] for core in view["cores"]}), "socket"),
        counted(len(view["cores"]), "core"),
        counted(len(cpus), "CPU"),
    )
    yield ", ".join(counts)
    homeless = cpus - IdSet.union(IdSet.parse(node["cpus"]) for node in nodes)
    for label in ("offline", "isolated", "nohz_full"):
        if view[f"{label}_cpus"]:
            yield from field(label, view[f"{label}_cpus"])
    if homeless:
        yield from field("no node", f"{homeless} (never granted exclusively)")
    for (kind, size), group in groupby(nodes, lambda node: (node["kind"], node["memory_bytes"])):
        alike = list(group)
        if kind in KINDS:
            each = f", {format_bytes(size)}{' each' * (len(alike) > 1)}" if size else ""
            yield from wrapped(
                "", f"{IdSet.of(n['id'] for n in alike).named('node')}: {KINDS[kind]}{each}"
            )
        for node in alike:
            yield from () if kind in KINDS else _node(view, node)
            yield from _devices(view, node["id"])
    if unknown := list(_devices(view, None)):
        yield "node unknown:"
        yield from unknown
    yield from _distances(nodes)
