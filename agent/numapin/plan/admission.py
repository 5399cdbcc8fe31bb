"""The one answer to "may this run here, and where?", for plans, claims, schedulers and advice."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from numapin.model.claim import Claim
from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Holding, Placement, Refusal
from numapin.model.request import Request
from numapin.plan.conflicts import conflicts, relocated
from numapin.plan.holdings import Holdings
from numapin.plan.planner import Planner
from numapin.plan.single import NOWHERE
from numapin.plan.supply import Miss


class Grant(NamedTuple):
    request: Request
    placement: Placement
    is_idle: bool


class Admissions:
    """A host's grants at one moment.

    Each declared workload that is not running has its grant set aside first, so that the order
    in which things start decides nothing.
    """

    def __init__(
        self,
        planner: Planner,
        claims: Sequence[Claim] = (),
        neighbours: Sequence[Holding] = (),
        declared: Sequence[Request] = (),
    ) -> None:
        self.planner, self._neighbours = planner, neighbours
        self._grants: dict[Hashable, Grant] = {}  # by name, or by number for those of this plan
        self._held = Holdings()
        self._refusals: dict[str, Refusal] = {}  # by request, since the last change
        for claim in claims:
            grant = Grant(claim.request, claim.placement, claim.state == "idle")
            self._put(claim.name, grant, claim.holding())
        self._declared = {request.name: request for request in declared}
        self.newly_set_aside: dict[str, Placement] = {}
        self._set_aside_declared()
        self._waiting = [request for request in declared if request.name not in self._grants]
        self._planned = 0

    def _put(self, key: Hashable, grant: Grant, holding: Holding) -> None:
        self._held.pop(key)
        self._held.add(key, holding)
        self._grants[key] = grant
        self._refusals.clear()

    def holdings(self) -> list[Holding]:
        return [*self._held.listed(), *self._neighbours]

    @contextmanager
    def _without(self, key: Hashable) -> Iterator[None]:
        holding = self._held.pop(key)
        try:
            yield
        finally:
            if holding:
                self._held.add(key, holding)

    def _still_good(self, request: Request) -> Placement | None:
        """Its earlier grant, if that was for this request and the host still allows it."""
        earlier, inventory = self._grants.get(request.name), self.planner.inventory
        if not earlier or earlier.request != request:
            return None
        placement = relocated(inventory, earlier.placement)
        return None if conflicts(inventory, placement, self.holdings()) else placement

    def _before(self, name: str) -> Holding:
        if earlier := self._grants.get(name):
            return relocated(self.planner.inventory, earlier.placement).holding()
        return NOWHERE

    def _set_aside_declared(self) -> None:
        """An idle grant that no longer fits is replaced only when a new one is found."""
        if not self._declared:
            return
        from numapin.plan.together import place_together

        def set_aside(placements: dict[str, Placement]) -> None:
            self.newly_set_aside |= placements
            for name, placement in placements.items():
                self._put(name, Grant(self._declared[name], placement, True), placement.holding())

        new = [request for name, request in self._declared.items() if name not in self._grants]
        for name, request in self._declared.items():
            earlier = self._grants.get(name)
            if earlier and earlier.is_idle and earlier.request.unit:
                with self._without(name):
                    stale = [] if self._still_good(request) else [request]
                    before = {name: self._before(name)}
                    found = place_together(self.planner, stale, self.holdings(), before)
                set_aside(found)
        set_aside(place_together(self.planner, new, self.holdings()))

    def admit(
        self, request: Request, advise: bool = True, now: IdSet = EMPTY
    ) -> Placement | Refusal:
        """Holds nothing. A workload of this name keeps its grant, or as much of it as it can.

        Any other stays on the CPUs where it is `now`, or on their nodes, if that fits as well.
        """
        if request.name in self._grants:
            with self._without(request.name):
                return self._still_good(request) or self._place(request, advise)
        if now or not advise:
            return self._place(request, advise, now)
        alike = repr(request._replace(name=""))
        if refusal := self._refusals.get(alike):
            return refusal._replace(name=request.name)
        if isinstance(answer := self._place(request, advise), Refusal):
            self._refusals[alike] = answer
        return answer

    def hold(self, request: Request, placement: Placement) -> None:
        """Makes later requests go on top of this one."""
        self._held.pop(request.name)
        self._grants.pop(request.name, None)
        self._planned += 1  # two requests of a plan may have one name
        self._put(self._planned, Grant(request, placement, False), placement.holding())

    def nodes_for_pod(self, request: Request, pod_millicpus: int) -> tuple[int, ...]:
        """See plan/pods.py. Empty if not even the request itself fits."""
        from numapin.plan.pods import nodes_for_pod

        return nodes_for_pod(self.planner.inventory, request, pod_millicpus, self.holdings())

    def cpus_in_force(self) -> IdSet:
        """What shared workloads are kept off. They may use an idle grant's CPUs meanwhile."""
        ours = (h.cpus for key, h in self._held.named.items() if not self._grants[key].is_idle)
        return IdSet.union((*ours, *(h.cpus for h in self._neighbours if not h.sharable)))

    def _place(self, request: Request, advise: bool, now: IdSet = EMPTY) -> Placement | Refusal:
        def advice(miss: Miss) -> tuple[str, ...]:
            from numapin.plan import suggest

            holders = [
                suggest.Holder(grant.request, holding, grant.request.name in self._declared)
                for key, holding in self._held.named.items()
                for grant in [self._grants[key]]
            ]
            return (
                *suggest.other_requests(
                    miss, request, lambda r: self.planner.attempt(r, held, before)
                ),
                *suggest.making_room(self.planner, request, held, holders, self._waiting),
            )

        held, before = self.holdings(), Holding("", now) if now else self._before(request.name)
        return self.planner.place(request, held, before, advice if advise else None)
