"""The planner's front door."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numapin.model.config import Config
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Holding, MemoryGrant, Placement, Refusal
from numapin.model.request import NOTHING, STRICT_RESERVATION, Request
from numapin.plan.inventory import Inventory
from numapin.plan.single import NOWHERE, place_single
from numapin.plan.supply import Miss


class Plan(NamedTuple):
    outcomes: tuple[tuple[Request, Placement | Refusal], ...]
    exclusive_cpus: IdSet  # earlier grants included
    shared_cpus: IdSet


class Planner:
    def __init__(self, machine: Machine, config: Config) -> None:
        self.inventory = Inventory(machine, config)
        self.machine, self.config = self.inventory.machine, config

    def hugepages_in_use(self, holdings: Sequence[Holding]) -> Holding:
        """Pages that are in use although no grant accounts for them."""
        used = {
            (node.id, size): (pool.total - pool.free) * size
            for node in self.machine.nodes
            for size, pool in node.hugepages.items()
        }
        for node, size, amount in (grant for holding in holdings for grant in holding.memory):
            used[node, size] = used.get((node, size), 0) - amount
        memory = tuple(MemoryGrant(*key, amount) for key, amount in used.items() if amount > 0)
        return Holding("other processes", memory=memory, ours=False)

    def _over_cap(self) -> bool:
        return len(self.machine.nodes) > (self.config.max_nodes or len(self.machine.nodes))

    def _place(
        self, request: Request, holdings: Sequence[Holding], before: Holding
    ) -> Placement | Miss:
        if request.containers and not request.is_guest:
            from numapin.plan.pods import place_pod

            return place_pod(self.inventory, request, holdings)
        return place_single(self.inventory, request, holdings, before)

    def attempt(
        self, request: Request, holdings: Sequence[Holding], before: Holding = NOWHERE
    ) -> Placement | None:
        """The placement alone, without the work of explaining a refusal."""
        outcome = None if self._over_cap() else self._place(request, holdings, before)
        return outcome if isinstance(outcome, Placement) else None

    def place(
        self,
        request: Request,
        holdings: Sequence[Holding],
        before: Holding = NOWHERE,
        advise: bool = True,
    ) -> Placement | Refusal:
        if self._over_cap():
            count = len(self.machine.nodes)
            return Refusal(
                request.name,
                f"this machine has {count} nodes, "
                f"above max-allowable-numa-nodes ({self.config.max_nodes})",
                suggestions=(f"raise max-allowable-numa-nodes to {count}, or remove it",),
            )
        outcome = self._place(request, holdings, before)
        if isinstance(outcome, Placement):
            return outcome
        from numapin.plan import refusal, suggest

        lacking = refusal.shortages(outcome)
        where = f"container {outcome.request.name}: " * (outcome.request.name != request.name)
        return Refusal(
            request.name,
            where + refusal.reason(outcome, lacking),
            outcome.proven,
            lacking,
            suggest.suggestions(outcome, request, holdings, self.attempt) if advise else (),
        )

    def shared_cpus(self, exclusive: IdSet) -> IdSet:
        pool = self.inventory.shared - exclusive
        return (
            pool - self.inventory.reserved if self.config.options.get(STRICT_RESERVATION) else pool
        )

    def plan(
        self,
        requests: Sequence[Request],
        holdings: Sequence[Holding],
        before: Mapping[str, Holding] = NOTHING,
    ) -> Plan:
        """Each request in turn, on top of those before it."""
        held, outcomes = list(holdings), []
        for request in requests:
            outcome = self.place(request, held, before.get(request.name, NOWHERE))
            outcomes.append((request, outcome))
            if isinstance(outcome, Placement):
                held.append(outcome.holding())
        exclusive = IdSet.union(holding.cpus for holding in held if not holding.sharable)
        return Plan(tuple(outcomes), exclusive, self.shared_cpus(exclusive))
