"""A host's free resources as a NodeResourceTopology, for the topology-aware scheduler."""

from collections.abc import Iterator

from numapin.model.hosts import HostState
from numapin.model.quantity import exact_bytes
from numapin.model.results import Json
from numapin.plan.inventory import Inventory
from numapin.plan.supply import Supply


def _resources(supply: Supply, at: int) -> Iterator[tuple[str, int, int, int]]:
    """Each one's name, capacity, allocatable and available amount."""
    inventory, node = supply.inventory, supply.machine.nodes[at]
    grantable = node.cpus & inventory.grantable
    yield "cpu", len(node.cpus), len(grantable), len(grantable - supply.held_cpus)
    for page, amounts in inventory.memory.items():
        name = f"hugepages-{exact_bytes(page)}" if page else "memory"
        yield name, amounts[at] if page else node.memory_bytes, amounts[at], supply.memory[page][at]
    for stock in inventory.stocks.values():
        if stock.pool and stock.pool.resource:
            total = supply.count_per_node(stock.devices)[at]
            free = supply.count_per_node(supply.free_devices(stock.devices))[at]
            yield stock.pool.resource, total, total, free


def topology(host: HostState) -> Json:
    supply = Supply(Inventory(host.machine, host.config), host.holdings)
    supply.keep_off_drained()
    machine = supply.machine
    shown = [(at, n) for at, n in enumerate(machine.nodes) if n.cpus or n.id in machine.ram_nodes]
    zones = [
        {
            "name": f"node-{node.id}",
            "type": "Node",
            "costs": [
                {"name": f"node-{other.id}", "value": machine.distances[at][to]}
                for to, other in shown
                if machine.distances
            ],
            "resources": [
                {
                    "name": name,
                    "capacity": str(all_),
                    "allocatable": str(most),
                    "available": str(left),
                }
                for name, all_, most, left in _resources(supply, at)
                if all_
            ],
        }
        for at, node in shown
    ]
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": host.name},
        "attributes": [
            {"name": "topologyManagerPolicy", "value": host.config.policy},
            {"name": "topologyManagerScope", "value": host.config.scope},
        ],
        "zones": zones,
    }
