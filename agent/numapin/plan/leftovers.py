"""What each node has left to grant."""

from collections.abc import Sequence

from numapin.model.idset import EMPTY
from numapin.model.placement import ORDINARY, Holding
from numapin.model.results import Free
from numapin.plan.inventory import Inventory
from numapin.plan.supply import Supply


def free_by_node(inventory: Inventory, holdings: Sequence[Holding]) -> list[Free]:
    """A drained node shows what it would have."""
    supply, machine = Supply(inventory, holdings), inventory.machine
    stocks = {name: stock.devices for name, stock in inventory.stocks.items()}
    if not stocks:
        stocks = {pf.name: tuple(vfs) for pf in machine.devices if (vfs := machine.vfs_of(pf))}
    counts = {
        name: supply.count_per_node(supply.free_devices(all_)) for name, all_ in stocks.items()
    }
    tiered = [
        Free(node, node in supply.drained, EMPTY, {ORDINARY: size}, {})
        for node, size in supply.tiered.items()
    ]
    with_cpus = [
        Free(
            node.id,
            node.id in supply.drained,
            node.cpus & inventory.grantable - supply.held_cpus,
            {
                page: sizes[at]
                for page, sizes in supply.memory.items()
                if inventory.memory[page][at]
            },
            {name: by_node[at] for name, by_node in counts.items() if by_node[at]},
        )
        for at, node in enumerate(machine.nodes)
        if node.cpus or any(sizes[at] for sizes in inventory.memory.values())
    ]
    return [*with_cpus, *tiered]
