"""What is still free, and a request's needs set against it node by node."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from numapin.model.config import Config
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device
from numapin.model.placement import ORDINARY, Holding
from numapin.model.quantity import format_bytes
from numapin.model.request import (
    FULL_CORES,
    IDLE_SIBLINGS,
    PCI_POLICY,
    STRICT_RESERVATION,
    WORKLOAD,
    CoreKind,
    Policy,
    Request,
    Rule,
    Strategy,
)
from numapin.plan.core import Amount
from numapin.plan.cpus import free_slots
from numapin.plan.inventory import Inventory, Stock


class Terms(NamedTuple):
    """A request's settings over the host's."""

    policy: Policy
    rule: Rule
    strategy: Strategy
    options: frozenset[str]
    exclusive: bool
    admit_unknown: bool
    floats: bool  # shared, with nothing to be near: it may use the whole shared pool
    core_kind: CoreKind | None = None

    @property
    def idles_siblings(self) -> bool:
        """It is then planned as if each core had only its first thread."""
        return self.exclusive and IDLE_SIBLINGS in self.options


def terms_for(request: Request, config: Config) -> Terms:
    policy = request.policy or config.policy
    options = {**config.options, **request.options}
    if request.is_guest:
        options[IDLE_SIBLINGS] = False
    if options.get(IDLE_SIBLINGS):
        options[FULL_CORES] = False
    exclusive = (
        (request.cpu_policy or config.cpu_policy) == "static"
        and request.qos == "Guaranteed"
        and request.millicpus > 0
        and request.millicpus % 1000 == 0
    )
    confined = request.is_tied or request.within or request.policy == "single-numa-node"
    return Terms(
        policy=policy,
        rule=request.rule or config.rule,
        strategy=request.strategy or config.strategy,
        options=frozenset(name for name, on in options.items() if on),
        exclusive=exclusive,
        admit_unknown=request.spec.get(PCI_POLICY) == "legacy" or policy in ("none", "best-effort"),
        floats=not (exclusive or confined),
        core_kind=request.core_kind,
    )


class Unfit(Exception):
    """The amounts add up, but no choice of particular CPUs or devices does."""


class Demand(NamedTuple):
    kind: Literal["cpus", "memory", "device", "near"]
    label: str
    amount: Amount
    page_bytes: int = ORDINARY
    stock: Stock | None = None

    @property
    def resource(self) -> str:
        """All kinds of memory share one node set."""
        return self.kind if self.kind in ("cpus", "memory") else f"{self.kind} {self.label}"


def least_width(capacity: Sequence[int], request: int) -> int:
    for width, amount in enumerate(sorted(capacity, reverse=True), 1):
        if (request := request - amount) <= 0:
            return width
    return len(capacity) + 1


class Supply:
    def __init__(
        self,
        inventory: Inventory,
        holdings: Sequence[Holding],
        within: Collection[int] = (),
        among: Collection[str] = (),
    ) -> None:
        """With `within`, nothing on any other node is free. With `among`, no other device is."""
        self.inventory, self.machine, self.holdings = inventory, inventory.machine, holdings
        self.held_cpus = IdSet.union(holding.cpus for holding in holdings)
        self.unshared = IdSet.union(holding.cpus for holding in holdings if not holding.sharable)
        self.held_devices = {address for holding in holdings for address in holding.devices}
        self.memory = {size: list(amounts) for size, amounts in inventory.memory.items()}
        self.tiered = dict(inventory.tiered)
        for node, size, amount in (grant for holding in holdings for grant in holding.memory):
            node = self.machine.part_of.get(node, node) if size == ORDINARY else node
            if node in self.tiered and size == ORDINARY:
                self.tiered[node] = max(self.tiered[node] - amount, 0)
            elif size in self.memory and (at := self.machine.position.get(node)) is not None:
                self.memory[size][at] = max(self.memory[size][at] - amount, 0)
        self.outside, self.drained = EMPTY, IdSet.union(holding.drained for holding in holdings)
        if within:
            self._keep_to(within)
        if within or among:
            self.held_devices |= {
                device.pci_address
                for device in self.machine.devices
                if (
                    all(mate.pci_address not in among for mate in inventory.iommu_group(device))
                    if among
                    else self.machine.home_of(device) not in (None, *within)
                )
            }

    def keep_to_own_pins(self, request: Request) -> None:
        machine = self.machine
        if mems := request.own_mems:
            served = (n.id for n in machine.nodes if machine.local_memory(n.cpus) <= mems)
            self._keep_to([node for node in served if node in mems or machine.node(node).cpus])
        if request.own_cpus:
            self.outside |= machine.cpus - request.own_cpus
            self.held_cpus |= self.outside

    def keep_off_drained(self, floats: bool = False) -> None:
        """One that floats uses every shared CPU, as the host's own services do."""
        machine = self.machine
        if not self.drained:
            return
        self.tiered |= {node: 0 for node in self.tiered if node in self.drained}
        if not floats:
            self.outside |= machine.cpus_of(self.drained)
            self.held_cpus |= self.outside
        for amounts in self.memory.values():
            amounts[:] = (
                0 if n.id in self.drained else a
                for a, n in zip(amounts, machine.nodes, strict=True)
            )
        self.held_devices |= {
            d.pci_address for d in machine.devices if d.node is not None and d.node in self.drained
        }

    def ordinary_left(self, node: int) -> int:
        return (
            self.tiered[node]
            if node in self.tiered
            else self.memory[ORDINARY][self.machine.position[node]]
        )

    def tier_demand(self, request: Request) -> Demand:
        """It counts for the nodes whose CPUs that memory belongs to."""
        machine, is_mixed = self.machine, request.memory_policy in ("interleave", "weighted")
        capacity, free = [], []
        for at, node in enumerate(machine.nodes):
            own = machine.tiered_memory(node.cpus - self.outside, request.memory_tier)
            beside = is_mixed and bool(own or not request.memory_tier)
            capacity.append(
                sum(self.inventory.tiered[n] for n in own)
                + beside * self.inventory.memory[ORDINARY][at]
            )
            free.append(sum(self.tiered[n] for n in own) + beside * self.memory[ORDINARY][at])
        label = f"{request.memory_tier} memory" if request.memory_tier else "memory"
        return Demand("memory", label, Amount(capacity, free, request.memory_bytes or 1))

    def crowded(self) -> list[int]:
        """By node: the ordinary memory that neighbours have."""
        sizes = [0] * len(self.machine.nodes)
        for node, page, size in (g for h in self.holdings if not h.ours for g in h.memory):
            if page == ORDINARY and node in self.machine.position:
                sizes[self.machine.position[node]] += size
        return sizes

    def _keep_to(self, nodes: Collection[int]) -> None:
        machine = self.machine
        self.outside |= machine.cpus - machine.cpus_of(IdSet.of(nodes))
        self.held_cpus |= self.outside
        for amounts in self.memory.values():
            amounts[:] = (a * (n.id in nodes) for a, n in zip(amounts, machine.nodes, strict=True))

    def shared_ceiling(self, terms: Terms, with_outside: bool = False) -> IdSet:
        """What a shared workload may use once every exclusive grant has ended."""
        others = (h.cpus for h in self.holdings if not h.ours and not h.sharable)
        cpus = (
            self.inventory.shared - IdSet.union(others) - (EMPTY if with_outside else self.outside)
        )
        return cpus - self.inventory.reserved if STRICT_RESERVATION in terms.options else cpus

    def cpu_pools(self, terms: Terms) -> list[IdSet]:
        """Where a grant's CPUs come from. One grant never mixes boot-tuned CPUs with others."""
        if not terms.exclusive:
            return [self.shared_ceiling(terms)]
        machine, grantable, tuned = self.machine, self.inventory.grantable, self.inventory.tuned
        if terms.core_kind:
            fast = IdSet.union(core.cpus for core in machine.cores if not core.kind)
            grantable = grantable & fast if terms.core_kind == "performance" else grantable - fast
        if terms.idles_siblings:
            grantable = machine.first_threads - machine.whole_cores(machine.cpus - grantable)
        return [pool for pool in (grantable & tuned, grantable - tuned) if pool] or [grantable]

    def per_node(self, cpus: IdSet) -> list[int]:
        return [len(node.cpus & cpus) for node in self.machine.nodes]

    def cpu_demand(self, request: Request, terms: Terms, pool: IdSet) -> Demand:
        free = (
            (pool & self.machine.cpus) - self.held_cpus if terms.exclusive else pool - self.unshared
        )
        if terms.exclusive and FULL_CORES in terms.options:
            slots = free_slots(self.machine.cores, free, terms.options)
            free = IdSet.union(slot.free for slot in slots)
        pools = [self.machine.cpus] if terms.rule == "kubelet" else self.cpu_pools(terms)
        capacity = [max(column) for column in zip(*map(self.per_node, pools), strict=True)]
        count = max(-(-request.millicpus // 1000), 1)
        return Demand("cpus", "cpus", Amount(capacity, self.per_node(free), count))

    def memory_demands(self, ordinary: int, hugepages: Mapping[int, int]) -> list[Demand]:
        none = [0] * len(self.machine.nodes)
        return [
            Demand(
                "memory",
                f"hugepages-{format_bytes(size)}" if size else "memory",
                Amount(self.inventory.memory.get(size, none), self.memory.get(size, none), amount),
                size,
            )
            for size, amount in ((ORDINARY, ordinary), *sorted(hugepages.items()))
            if amount
        ]

    def free_devices(self, devices: Iterable[Device]) -> list[Device]:
        """A device is free only when its whole IOMMU group is."""
        return [
            device
            for device in devices
            if self.held_devices.isdisjoint(
                d.pci_address for d in self.inventory.iommu_group(device)
            )
        ]

    def count_per_node(self, devices: Iterable[Device]) -> list[int]:
        counts = [0] * len(self.machine.nodes)
        for device in devices:
            if (node := self.machine.home_of(device)) is not None:
                counts[self.machine.position[node]] += 1
        return counts

    def device_demand(self, stock: Stock, count: int, terms: Terms) -> Demand:
        """Devices of unknown locality, where admitted, make up for a lack of the others."""
        free = self.free_devices(stock.devices)
        located = self.count_per_node(free)
        if terms.admit_unknown and sum(located) < count <= len(free):
            count = sum(located)
        amount = Amount(self.count_per_node(stock.devices), located, count)
        return Demand("device", stock.name, amount, stock=stock)

    def _near_workload(self, word: str) -> Demand:
        name = word.removeprefix(WORKLOAD)
        held = (holding for holding in self.holdings if holding.ours and holding.holder == name)
        cpus = IdSet.union(cpus for holding in held for cpus in (holding.cpus, *holding.shares))
        here = [min(count, 1) for count in self.per_node(cpus)]
        return Demand("near", word, Amount(here, here, 1), stock=Stock(name, "workload", ()))

    def near_demand(self, word: str, terms: Terms) -> Demand:
        if word.startswith(WORKLOAD):
            return self._near_workload(word)
        stock = self.inventory.anchors(word)
        here = [min(count, 1) for count in self.count_per_node(stock.devices)]
        waived = bool(stock.devices) and not any(here) and terms.admit_unknown
        return Demand("near", stock.name, Amount(here, here, 0 if waived else 1), stock=stock)

    def given_demands(self, request: Request) -> list[Demand]:
        """These cannot be chosen anew, so they are one resource, as wide as it happens to be."""
        devices = tuple(map(self.inventory.anchor, request.given))
        here = self.count_per_node(devices)
        stock = Stock("its devices", "device", devices)
        demand = Demand("near", stock.name, Amount(here, here, sum(here)), stock=stock)
        return [demand] if any(here) else []

    def device_demands(self, request: Request, terms: Terms) -> list[Demand]:
        return [
            *(self.device_demand(s, n, terms) for s, n in self.inventory.stocks_for(request)),
            *(self.near_demand(word, terms) for word in request.near),
            *self.given_demands(request),
        ]

    def demands(self, request: Request, terms: Terms, cpu_pool: IdSet) -> list[Demand]:
        return [
            self.cpu_demand(request, terms, cpu_pool),
            *([self.tier_demand(request)] if request.is_tiered else ()),
            *self.memory_demands(
                0 if request.is_tiered else request.memory_bytes, request.hugepages
            ),
            *self.device_demands(request, terms),
        ]


def supply_for(inventory: Inventory, request: Request, holdings: Sequence[Holding]) -> Supply:
    supply = Supply(inventory, holdings, request.within, request.among)
    terms = terms_for(request, inventory.config)
    if terms.idles_siblings:
        supply.held_cpus |= inventory.machine.whole_cores(supply.held_cpus)
    supply.keep_to_own_pins(request)
    supply.keep_off_drained(terms.floats)
    return supply


class Miss(NamedTuple):
    """A failed attempt, with what it takes to explain it."""

    request: Request
    terms: Terms
    supply: Supply
    demands: Sequence[Demand]
    proven: bool = True
    cause: str = ""  # where the amounts alone do not tell
