"""A host as a tree of resource providers, in OpenStack Placement's terms."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numapin.model.hosts import HostState
from numapin.model.machine import Device
from numapin.model.placement import Holding, Placement
from numapin.model.quantity import MI, exact_bytes
from numapin.plan.inventory import Inventory
from numapin.plan.supply import Supply

NODE_TRAIT, SMT_TRAIT = "HW_NUMA_ROOT", "HW_CPU_HYPERTHREADING"
VF, OTHER_DEVICE = "SRIOV_NET_VF", "PCI_DEVICE"

Allocation = dict[str, Counter[str]]  # by provider's name, then by resource class


class Stocked(NamedTuple):
    total: int
    capacity: int  # less what the host reserves and what others hold
    used: int


class Provider(NamedTuple):
    name: str
    parent: str | None
    traits: frozenset[str]
    resources: Mapping[str, Stocked]
    node: int | None = None  # set on a node's provider
    devices: tuple[str, ...] = ()


def memory_class(page_bytes: int) -> str:
    """Ordinary memory is counted in MiB, and hugepages one by one."""
    return f"CUSTOM_HUGEPAGES_{exact_bytes(page_bytes).upper()}" if page_bytes else "MEMORY_MB"


def pool_trait(name: str) -> str:
    return "CUSTOM_POOL_" + re.sub("[^A-Z0-9]", "_", name.upper())[:200]


class ProviderTree:
    def __init__(self, host: HostState, inventory: Inventory) -> None:
        self.host, self.inventory, self.machine = host, inventory, inventory.machine
        self._parts = self._device_parts()
        self._homes = {
            device.pci_address: (name, VF if device.pf else OTHER_DEVICE)
            for name, (devices, _) in self._parts.items()
            for device in devices
        }
        self.allocations = {h.holder: self._held(h) for h in host.holdings if h.ours}
        used: Allocation = {}
        for allocation in self.allocations.values():
            for name, amounts in allocation.items():
                used.setdefault(name, Counter()).update(amounts)
        self.providers = list(self._providers(used))

    def node_name(self, node: int | None) -> str:
        return self.host.name if node is None else f"{self.host.name}:node{node}"

    def _device_parts(self) -> dict[str, tuple[list[Device], frozenset[str]]]:
        """Each device is in one provider, with all those that every request treats alike."""
        pools: dict[str, list[str]] = {}
        for stock in self.inventory.stocks.values():
            for device in stock.devices:
                pools.setdefault(device.pci_address, []).append(stock.name)
        alike: dict[tuple[str, ...], list[Device]] = {}
        for device in self.inventory.pooled_devices:
            above = device.pf or f"node{device.node}".replace("None", "-unknown")
            alike.setdefault((above, *sorted(pools.get(device.pci_address, ()))), []).append(device)
        parts = {}
        for (above, *names), devices in alike.items():
            words = [*names, *(p.resource for p in self.host.config.pools if p.name in names)]
            if pf := self.machine.by_address.get(above):
                words += [above, above.removeprefix("0000:"), *pf.netdevs]
            traits = frozenset(pool_trait(word) for word in words if word)
            parts[":".join((self.host.name, above, *names))] = devices, traits
        return parts

    def _held(self, holding: Holding) -> Allocation:
        """Memory is rounded down, here and in queries, so that what fits is always a candidate."""
        found: Allocation = {}

        def add(name: str, resource: str, amount: int) -> None:
            if amount:
                found.setdefault(name, Counter())[resource] += amount

        for node in self.machine.nodes if holding.cpus else ():
            add(self.node_name(node.id), "PCPU", len(node.cpus & holding.cpus))
        for home, page, size in holding.memory:
            if home in self.machine.position and page in self.inventory.memory:
                add(self.node_name(home), memory_class(page), size // (page or MI))
        for address in self._homes.keys() & set(holding.devices):
            add(*self._homes[address], 1)
        return found

    def allocation_for(self, placement: Placement) -> Allocation:
        """With a VCPU or more on each node that its shared CPUs are on."""
        found = self._held(holding := placement.holding())
        floating = {c.node: len(c.vcpus) - len(c.pins) for c in placement.cells}
        for node in (node for cpus in holding.shares for node in self.machine.nodes_of(cpus)):
            found.setdefault(self.node_name(node), Counter())["VCPU"] = floating.get(node) or 1
        return found

    def _providers(self, used: Allocation) -> Iterator[Provider]:
        inventory, machine, holdings = self.inventory, self.machine, self.host.holdings
        others = Supply(inventory, [holding for holding in holdings if not holding.ours])
        others.keep_off_drained()
        shared = inventory.shared - Supply(inventory, holdings).unshared

        def stocked(name: str, amounts: Mapping[str, Sequence[int]]) -> dict[str, Stocked]:
            """Placement refuses usage above capacity, which a degraded workload can have."""
            taken = used.get(name, Counter())
            return {
                resource: Stocked(
                    max(total, taken[resource]), max(left, taken[resource]), taken[resource]
                )
                for resource, (total, left) in amounts.items()
                if total or taken[resource]
            }

        smt = [SMT_TRAIT] * (len(machine.cores) < len(machine.cpus))
        yield Provider(self.host.name, None, frozenset((*self.host.config.host.traits, *smt)), {})
        for at, node in enumerate(machine.nodes):
            amounts = {
                "PCPU": (len(node.cpus), len(node.cpus & inventory.grantable - others.held_cpus)),
                "VCPU": (len(node.cpus & shared),) * 2,
                **{
                    memory_class(page): (
                        sizes[at] // (page or MI),
                        others.memory[page][at] // (page or MI),
                    )
                    for page, sizes in inventory.memory.items()
                },
            }
            name = self.node_name(node.id)
            if resources := stocked(name, amounts):
                yield Provider(name, self.host.name, frozenset([NODE_TRAIT]), resources, node.id)
        for name, (devices, traits) in self._parts.items():
            counts = len(devices), len(others.free_devices(devices))
            yield Provider(
                name,
                self.node_name(machine.home_of(devices[0])),
                traits,
                stocked(name, {VF if devices[0].pf else OTHER_DEVICE: counts}),
                devices=tuple(device.pci_address for device in devices),
            )
