"""Chooses nodes. Turns the options and a real machine's oddities into calls of fit and merge."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import ORDINARY
from numapin.model.request import (
    ACROSS_CORES,
    ACROSS_NODES,
    BY_L3,
    BY_SOCKET,
    CLOSEST,
    FULL_CORES,
    Policy,
)
from numapin.plan.core import Amount, Fit, Hint, fit, merge
from numapin.plan.cpus import free_slots, is_ideal
from numapin.plan.supply import Demand, Supply, Terms, least_width

# A node's penalty: not where the workload was before, then without memory or filled by neighbours,
# then devices to spare, then CPUs that suit the options less well, then fullness.
ELSEWHERE, CROWDED, PER_SPARED_POOL, AWKWARD, FULLNESS_STEPS = 8 << 20, 4 << 20, 1 << 19, 512, 511
CROWDED_BELOW = 0.25  # of a node's memory. A request may name less than it uses, or none

Resources = Mapping[str, Sequence[Amount]]


class Alignment(NamedTuple):
    fit: Fit
    demands: Sequence[Demand]

    def nodes(self, resource: str) -> IdSet:
        return IdSet.of(self.fit.by_resource.get(resource, ()))


def rank(found: Fit) -> tuple[bool, bool, int]:
    return not found.admit, not found.preferred, len(found.nodes)


def _masked(resources: Resources, keep: Sequence[bool]) -> Resources:
    return {
        name: [a._replace(free=[f * k for f, k in zip(a.free, keep, strict=True)]) for a in amounts]
        for name, amounts in resources.items()
    }


class Aligner:
    def __init__(
        self, supply: Supply, terms: Terms, cpu_pool: IdSet, before: IdSet = EMPTY
    ) -> None:
        self.supply, self.machine, self.terms = supply, supply.machine, terms
        self.cpu_pool, self.before = cpu_pool, before
        self.ids = supply.inventory.node_ids
        self.penalties: list[int] = []

    def align(self, demands: Sequence[Demand]) -> Alignment:
        self.penalties = self._penalties(demands)
        constrained = [
            at
            for at, demand in enumerate(demands)
            if demand.kind == "device" and demand.stock and demand.stock.constrained
        ]
        if constrained:
            return self._choose_groups(list(demands), constrained)
        return Alignment(self._align(demands), demands)

    def _penalties(self, demands: Sequence[Demand]) -> list[int]:
        supply, inventory = self.supply, self.supply.inventory
        needed = {d.pci_address for dem in demands if dem.stock for d in dem.stock.devices}
        kinds = [stock.devices for stock in inventory.stocks.values()]
        kinds.append(tuple(device for device in self.machine.devices if device.pf))
        spared = [
            supply.count_per_node(supply.free_devices(devices))
            for devices in kinds
            if needed.isdisjoint(device.pci_address for device in devices)
        ]
        cpus, memory = demands[0].amount.free, supply.memory[ORDINARY]
        most_cpus = max(demands[0].amount.capacity) or 1
        most_memory = max(inventory.memory[ORDINARY]) or 1
        fussy = self.terms.options & {BY_L3, ACROSS_CORES}
        free, count = self.cpu_pool - supply.held_cpus, demands[0].amount.request
        penalties, theirs = [], supply.crowded()
        for at, node in enumerate(self.ids):
            whole = inventory.memory[ORDINARY][at]
            crowded = theirs[at] > 0 and memory[at] < CROWDED_BELOW * whole
            # Packing goes towards our own grants, never towards a neighbour's memory.
            ungranted = min(memory[at] + theirs[at], whole)
            room = (cpus[at] / most_cpus + ungranted / most_memory) / 2
            # Coarse, so that nodes which differ by a few firmware pages count as equal.
            steps = round(room * 64) * FULLNESS_STEPS // 64
            own = free & self.machine.nodes[at].cpus
            awkward = bool(fussy) and not is_ideal(
                self.machine.cores, own, count, self.terms.options
            )
            penalties.append(
                ELSEWHERE * (node not in self.before)
                + CROWDED * (crowded or not whole)
                + PER_SPARED_POOL * min(sum(bool(counts[at]) for counts in spared), 7)
                + AWKWARD * awkward
                + (steps if self.terms.strategy == "pack" else FULLNESS_STEPS - steps)
            )
        return penalties

    def _fit(self, resources: Resources, policy: Policy | None = None) -> Fit:
        return fit(
            self.ids,
            resources,
            policy=policy or self.terms.policy,
            rule=self.terms.rule,
            distances=self.machine.distances,
            prefer_closest=CLOSEST in self.terms.options,
            penalties=self.penalties,
        )

    def _align(self, demands: Sequence[Demand]) -> Fit:
        resources: dict[str, list[Amount]] = {}
        for demand in demands:
            resources.setdefault(demand.resource, []).append(demand.amount)
        resources["cpus"] += self._odd_core(demands[0].amount.request)
        best = self._fit(resources)
        if rank(best) != (False, False, 1):
            best = min([best, *self._with_borrowed_memory(resources)], key=rank)
            options = self.terms.options if self.terms.exclusive else frozenset()
            if ACROSS_NODES in options and (even := self._evenly(resources)):
                best = min(even, best, key=rank)
            if BY_SOCKET in options and self.terms.policy in ("best-effort", "restricted"):
                best = self._by_socket(resources, best)
        return best

    def _odd_core(self, count: int) -> list[Amount]:
        """Whole cores make an odd count only where some core is narrower than the rest."""
        if not self.terms.exclusive or FULL_CORES not in self.terms.options:
            return []
        threads = max(len(core.cpus) for core in self.machine.cores)
        free = self.cpu_pool - self.supply.held_cpus
        slots = free_slots(self.machine.cores, free, self.terms.options)
        narrow = self.supply.per_node(IdSet.union(s.free for s in slots if s.size < threads))
        has = [min(cpus, 1) for cpus in narrow]
        return [Amount([1] * len(has), has, 1)] if count % threads and any(has) else []

    def _evenly(self, resources: Resources) -> Fit | None:
        """Only nodes that can each take an equal share of the CPUs."""
        cpus, *others = resources["cpus"]
        width = least_width(cpus.capacity, cpus.request)
        share = cpus.request // width
        free = [min(count, share + 1) * (count >= share) for count in cpus.free]
        found = self._fit({**resources, "cpus": [cpus._replace(free=free), *others]})
        return found if found.preferred else None

    def _with_borrowed_memory(self, resources: Resources) -> Iterator[Fit]:
        """Tries each node without memory as the owner of the memory that it borrows."""
        machine = self.machine
        borrowers: dict[int, list[int]] = {}
        for node in machine.nodes:
            if node.cpus and node.id not in machine.ram_nodes and "memory" in resources:
                borrowers.setdefault(machine.nearest(node.id, machine.ram_nodes), []).append(
                    node.id
                )
        for turn in range(max(map(len, borrowers.values()), default=0)):
            swap = {lender: nodes[turn % len(nodes)] for lender, nodes in borrowers.items()}
            swap |= {borrower: lender for lender, borrower in swap.items()}
            order = [machine.position[swap.get(node, node)] for node in self.ids]
            moved = [
                Amount([a.capacity[at] for at in order], [a.free[at] for at in order], a.request)
                for a in resources["memory"]
            ]
            found = self._fit({**resources, "memory": moved})
            lenders = tuple(swap.get(node, node) for node in found.by_resource["memory"])
            yield found._replace(by_resource={**found.by_resource, "memory": lenders})

    def _by_socket(self, resources: Resources, best: Fit) -> Fit:
        """The fewest sockets count as preferred, however many of their nodes it takes."""
        socket_of = {core.node: core.socket for core in self.machine.cores}
        sockets = sorted(set(socket_of.values()))

        def summed(values: Sequence[int]) -> list[int]:
            pairs = list(zip(self.ids, values, strict=True))
            return [sum(v for node, v in pairs if socket_of.get(node) == s) for s in sockets]

        by_socket = {
            name: [Amount(summed(a.capacity), summed(a.free), a.request) for a in amounts]
            for name, amounts in resources.items()
        }
        coarse = fit(range(len(sockets)), by_socket, policy=self.terms.policy, rule=self.terms.rule)
        spanned = len({socket_of.get(node) for node in best.nodes})
        if not coarse.admit or (
            best.admit and best.preferred >= coarse.preferred and spanned <= len(coarse.nodes)
        ):
            return best
        chosen = {sockets[at] for at in coarse.nodes}
        inside = _masked(resources, [socket_of.get(node) in chosen for node in self.ids])
        return self._fit(inside, "best-effort")._replace(preferred=coarse.preferred)

    def _hints(self, demands: list[Demand], at: int) -> dict[Hint, Demand]:
        """One hint for each allowed group around which the rest of the request fits."""
        whole = demands[at]
        assert whole.stock
        count = whole.amount.request
        groups = [
            self.supply.device_demand(s, count, self.terms)
            for s in whole.stock.allowed(self.machine)
        ]
        least = min(least_width(group.amount.capacity, count) for group in groups)
        hints: dict[Hint, Demand] = {}
        # The fullest group first, so that a small request leaves whole groups whole.
        for group in sorted(groups, key=lambda group: sum(group.amount.free)):
            found = self._align([*demands[:at], group, *demands[at + 1 :]])
            nodes = IdSet.of(found.by_resource.get(group.resource, ()))
            if found.admit:
                hint = Hint(nodes.mask or None, found.preferred and len(nodes) <= least)
                hints.setdefault(hint, group)
        return hints

    def _choose_groups(self, demands: list[Demand], constrained: list[int]) -> Alignment:
        offers = {at: self._hints(demands, at) for at in constrained}
        merged = merge(
            self.ids,
            {str(at): list(hints) for at, hints in offers.items()},
            policy=self.terms.policy,
            rule=self.terms.rule,
            distances=self.machine.distances,
            prefer_closest=CLOSEST in self.terms.options,
        )
        if not merged.admit or not all(offers.values()):
            return Alignment(Fit(False, False, merged.optimal, (), {}), demands)
        common = merged.hint.mask or 0
        for at, hints in offers.items():
            hint = min(
                hints,
                key=lambda h: (
                    bool(common & ~(h.mask or 0)),
                    not h.preferred,
                    (h.mask or 0).bit_count(),
                ),
            )
            demands[at] = hints[hint]
        found = self._align(demands)
        # With several such pools, groups that were not tried together might have fitted.
        proven = found.optimal and merged.optimal and (found.preferred or len(offers) == 1)
        preferred = found.preferred and merged.hint.preferred
        return Alignment(found._replace(preferred=preferred, optimal=proven), demands)
