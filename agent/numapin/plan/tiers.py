"""Grants the fast or slow memory that belongs to a workload's CPUs."""

from numapin.model.config import Config
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import ORDINARY, MemoryGrant
from numapin.model.quantity import format_bytes
from numapin.model.request import Request
from numapin.plan.cpus import level
from numapin.plan.supply import Supply, Unfit


def weight_of(machine: Machine, config: Config, node: int) -> int | None:
    tier = "normal" if node in machine.ram_nodes else machine.node(node).tier
    return config.weights.get(str(node)) or config.weights.get(tier or "")


def tiered_memory(supply: Supply, request: Request, cpus: IdSet) -> tuple[list[MemoryGrant], IdSet]:
    """Its ordinary memory, and the nodes that its policy may take pages from."""
    machine, policy, wanted = supply.machine, request.memory_policy or "bind", request.memory_bytes
    tiered, local = machine.tiered_memory(cpus, request.memory_tier), machine.local_memory(cpus)
    if request.memory_tier and not tiered:
        raise Unfit(f"{machine.nodes_of(cpus).named('node')} has no {request.memory_tier} memory")
    nodes = tiered if policy in ("bind", "prefer") else tiered | local
    room = [supply.ordinary_left(node) for node in nodes]
    if policy in ("bind", "prefer"):
        shares = level(room, wanted)
        shares[0] += wanted - sum(shares)
    else:
        config = supply.inventory.config
        weights = [
            (policy == "weighted" and weight_of(machine, config, node)) or 1 for node in nodes
        ]
        shares = [wanted * weight // sum(weights) for weight in weights]
    for node, share, left in zip(nodes, shares, room, strict=True):
        if share > left:
            raise Unfit(
                f"{format_bytes(share)} would go to node {node}, with {format_bytes(left)} left"
            )
    grants = [MemoryGrant(node, ORDINARY, n) for node, n in zip(nodes, shares, strict=True) if n]
    return grants, tiered if policy == "bind" else tiered | local
