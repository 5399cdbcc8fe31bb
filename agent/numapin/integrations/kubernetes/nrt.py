"""A host as a NodeResourceTopology: its free resources, and for our extender its whole state."""

import base64
import json
import zlib
from collections.abc import Iterator

from numapin.inputs.host_state import read_state, state_view
from numapin.model.errors import BadInput
from numapin.model.hosts import HostState
from numapin.model.quantity import exact_bytes
from numapin.model.results import Json
from numapin.plan.inventory import Inventory
from numapin.plan.supply import Supply

STATE = "numapin.io/state"  # an annotation: the JSON of an export's state, deflated, in base64
MAX_STATE_BYTES = 16 << 20


def state_in(topology: Json) -> HostState | None:
    """None where another program has published it."""
    name, annotations = topology["metadata"]["name"], topology["metadata"].get("annotations", {})
    if STATE not in annotations:
        return None
    try:
        text = zlib.decompressobj().decompress(
            base64.b64decode(annotations[STATE]), MAX_STATE_BYTES
        )
        return read_state(json.loads(text), name)
    except (ValueError, RecursionError, zlib.error):
        raise BadInput(f"{name}: its {STATE} is damaged", "restart numapin there") from None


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
    state = base64.b64encode(zlib.compress(json.dumps(state_view(host)).encode())).decode()
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": host.name, "annotations": {STATE: state}},
        "attributes": [
            {"name": "topologyManagerPolicy", "value": host.config.policy},
            {"name": "topologyManagerScope", "value": host.config.scope},
        ],
        "zones": zones,
    }
