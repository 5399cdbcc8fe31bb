"""Places one request beside a list of holdings. admission.py knows what those are."""

from collections.abc import Callable, Iterable, Sequence

from numapin.model.config import Config
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Holding, MemoryGrant, Placement, Refusal
from numapin.model.request import STRICT_RESERVATION, Request
from numapin.plan.inventory import Inventory
from numapin.plan.single import NOWHERE, place_single
from numapin.plan.supply import Miss


class Planner:
    def __init__(self, machine: Machine, config: Config) -> None:
        self.inventory = Inventory(machine, config)
        self.machine, self.config = self.inventory.machine, config

    def hugepages_of_others(self, taken: Iterable[MemoryGrant] = ()) -> Holding:
        """The pages in use, less those that placed workloads have `taken`."""
        used = {
            (node.id, size): (pool.total - pool.free) * size
            for node in self.machine.nodes
            for size, pool in node.hugepages.items()
        }
        for node, size, amount in taken:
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

            found = place_pod(self.inventory, request, holdings)
        else:
            found = place_single(self.inventory, request, holdings, before)
        if request.unplanned and isinstance(found, Placement):
            notes = (f"{one} is not planned, so it may be remote" for one in request.unplanned)
            return found._replace(notes=(*notes, *found.notes))
        return found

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
        advise: Callable[[Miss], tuple[str, ...]] | None = None,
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
        from numapin.plan import refusal

        lacking = refusal.shortages(outcome)
        where = (
            "" if outcome.request.name == request.name else f"container {outcome.request.name}: "
        )
        return Refusal(
            request.name,
            where + refusal.reason(outcome, lacking) + refusal.own_pins(request),
            outcome.proven,
            lacking,
            advise(outcome) if advise else (),
        )

    def shared_cpus(self, exclusive: IdSet) -> IdSet:
        pool = self.inventory.shared - exclusive
        return (
            pool - self.inventory.reserved if self.config.options.get(STRICT_RESERVATION) else pool
        )
