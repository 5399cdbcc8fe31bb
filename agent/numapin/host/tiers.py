"""How fast each node's memory is, by the firmware's ratings or else by the kernel's tiers."""

from collections.abc import Sequence
from contextlib import suppress

from numapin.host.tree import Tree
from numapin.model.errors import BadInput
from numapin.model.idset import IdSet
from numapin.model.machine import Machine, Node, Tier

KERNEL_TIERS = "sys/devices/virtual/memory_tiering"
WEIGHTS = "sys/kernel/mm/mempolicy/weighted_interleave"
ALIKE = 1.1  # ratings within this factor of each other are no reason to call one faster


def _number(text: str | None) -> int:
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 10 else 0


def rated(tree: Tree, folder: str, node: Node) -> Node:
    """Class 1 counts only CPUs as initiators. Older kernels have class 0 alone."""
    for at in (f"{folder}/access{number}/initiators" for number in (1, 0)):
        if names := tree.names(at):
            ids = (name[4:] for name in names if name.startswith("node"))
            return node._replace(
                latency_ns=_number(tree.read(f"{at}/read_latency")),
                bandwidth_mib=_number(tree.read(f"{at}/read_bandwidth")),
                initiators=IdSet.of(int(one) for one in ids if one.isdecimal() and len(one) < 5),
            )
    return node


def _kernel_ranks(tree: Tree) -> dict[int, int]:
    """By node. A lower one is faster."""
    ranks: dict[int, int] = {}
    for name in tree.names(KERNEL_TIERS):
        with suppress(BadInput):
            nodes = IdSet.parse(tree.read(f"{KERNEL_TIERS}/{name}/nodelist") or "")
            ranks |= dict.fromkeys(nodes, _number(name.removeprefix("memory_tier")))
    return ranks


def _tier(far: Node, own: Node, ranks: dict[int, int]) -> Tier | None:
    """Bandwidth decides, since high-bandwidth memory has the longer latency."""
    for ours, theirs in ((far.bandwidth_mib, own.bandwidth_mib), (own.latency_ns, far.latency_ns)):
        if ours and theirs and max(ours, theirs) > ALIKE * min(ours, theirs):
            return "fast" if ours > theirs else "slow"
    if far.id in ranks and own.id in ranks and ranks[far.id] != ranks[own.id]:
        return "fast" if ranks[far.id] < ranks[own.id] else "slow"
    return "normal" if far.bandwidth_mib and own.bandwidth_mib else None


def with_tiers(tree: Tree, machine: Machine) -> Sequence[Node]:
    far = [
        node for node in machine.nodes if node.kind == "far" and node.id not in machine.ram_nodes
    ]
    if not far or not machine.nodes_of(machine.cpus):
        return machine.nodes
    ranks, tiers = _kernel_ranks(tree), {}
    for node in far:
        own = machine.nearest(machine.served_by(node).first, machine.ram_nodes)
        tiers[node.id] = _tier(node, machine.node(own), ranks)
    return [node._replace(tier=tiers.get(node.id)) for node in machine.nodes]
