"""The one answer to "may this run here, and where?", for plans, claims, schedulers and advice."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, NamedTuple

from numapin.model.claim import Claim
from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Holding, Placement, Refusal
from numapin.model.quantity import counted
from numapin.model.request import Request
from numapin.plan.conflicts import conflicts, relocated
from numapin.plan.holdings import Holdings
from numapin.plan.planner import Planner
from numapin.plan.single import NOWHERE
from numapin.plan.supply import Miss, terms_for

if TYPE_CHECKING:  # only a refusal or a change needs them
    from numapin.plan.making_room import Room
    from numapin.plan.resizing import Running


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
        obstacle: Callable[[str], str] = lambda name: "",
    ) -> None:
        """`obstacle` says why a workload cannot move, where only the host can tell."""
        self.planner, self._neighbours, self._obstacle = planner, neighbours, obstacle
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

    def holdings(self, near: Sequence[str] = ()) -> list[Holding]:
        return [*self._held.listed(near), *self._neighbours]

    @contextmanager
    def _without(self, *keys: Hashable) -> Iterator[None]:
        holdings = {key: holding for key in keys if (holding := self._held.pop(key))}
        try:
            yield
        finally:
            for key, holding in holdings.items():
                self._held.add(key, holding)

    def beside(self, name: str, near: Sequence[str] = ()) -> list[Holding]:
        """What everyone else holds."""
        with self._without(name):
            return self.holdings(near)

    @property
    def grants(self) -> dict[str, Grant]:
        return {key: grant for key, grant in self._grants.items() if isinstance(key, str)}

    def regrant(self, placement: Placement) -> None:
        """Makes later answers go on top of a move."""
        grant = self._grants[placement.name]._replace(placement=placement)
        self._put(placement.name, grant, placement.holding())

    def close(self, drain: Holding) -> None:
        self._neighbours = [*self._neighbours, drain]

    def obstacle(self, name: str) -> str:
        """Why a workload cannot move, or nothing."""
        request, placement, _ = self._grants[name]
        if not request.movable:
            return "its request says movable = false"
        if self.floats(name):
            return "it uses the whole shared pool, as the host's own services do"
        if of_the_host := self._obstacle(name):
            return of_the_host
        if devices := [*(device.pci_address for device in placement.devices), *request.given]:
            return f"it holds {', '.join(devices)}"
        if request.is_guest or request.containers:
            return "it is placed cell by cell, or container by container"
        return ""

    def floats(self, name: str) -> bool:
        request, placement, _ = self._grants[name]
        is_plain = not (placement.exclusive or request.is_guest)
        return is_plain and terms_for(request, self.planner.config).floats

    def movable(self, name: str) -> Request:
        """Its request, less nearness to workloads that have gone."""
        request = self._grants[name].request
        return request.not_near([one for one in request.near_workloads if one not in self._grants])

    def make_room(self, request: Request, running: "Running | None" = None) -> "Room | None":
        """For a new workload, or for one that is `running` and is to be resized.

        Another of this name holds its grant until the moves are over, and then moves itself.
        """
        from numapin.plan.making_room import Goal, RoomMaker, Tenant
        from numapin.plan.resizing import Resizer
        from numapin.plan.together import place_together

        planner, grants = self.planner, self.grants
        waiting = [one for one in self._waiting if one.name != request.name]
        anchors = {
            name
            for one in (request, *(g.request for g in grants.values()))
            for name in one.near_workloads
        }
        tenants = [
            Tenant(self.movable(name), grant.placement)
            for name, grant in grants.items()
            if name != request.name
            and name not in anchors
            and (grant.placement.exclusive or grant.placement.memory)
            and not self.obstacle(name)
        ]

        def attempt(held: Sequence[Holding]) -> Placement | None:
            first = place_together(planner, waiting, held).values()
            held = [*held, *(placement.holding() for placement in first)]
            found = (
                Resizer(planner, running, held).attempt(request)
                if running
                else planner.attempt(request, held)
            )
            return found if found and found.preferred else None

        own = grants[request.name].placement if request.name in grants else None
        stays = planner.machine.nodes_of(own.cpus) if running and own and own.exclusive else EMPTY
        with self._without(request.name, *(tenant.placement.name for tenant in tenants)):
            fixed = self.holdings(list(anchors))
        return RoomMaker(
            planner, tenants, fixed, Goal(request, attempt, own and own.holding(), stays)
        ).find()

    def _rebalancing(self, request: Request, running: "Running | None" = None) -> list[str]:
        if (
            self._planned
            or not self._grants
            or request.set_name
            or not (room := self.make_room(request, running))
        ):
            return []
        moves = counted(len(room.moves), "move")
        return [f"numapin rebalance, given this request, makes room with {moves}"]

    def resize(self, request: Request, running: "Running") -> Placement | Refusal:
        """Holds nothing."""
        from numapin.plan.resizing import Resizer

        resizer = Resizer(self.planner, running, self.beside(request.name))
        if found := resizer.attempt(request):
            return found
        refusal = resizer.refusal(request)
        return refusal._replace(
            suggestions=(*refusal.suggestions, *self._rebalancing(request, running))
        )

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
                    found = place_together(
                        self.planner, stale, self.holdings(request.near_workloads), before
                    )
                set_aside(found)
        near = [name for request in new for name in request.near_workloads]
        set_aside(place_together(self.planner, new, self.holdings(near)))

    def admit(
        self, request: Request, advise: bool = True, now: IdSet = EMPTY
    ) -> Placement | Refusal:
        """Holds nothing. A workload of this name keeps its grant, or as much of it as it can.

        Any other stays on the CPUs where it is `now`, or on their nodes, if that fits as well.
        """
        if request.name in self._grants:
            return self._again_or_anew(request, advise)
        if request.set_name and request in self._waiting:
            others = [one for one in self._waiting if one.set_name == request.set_name]
            if isinstance(answer := self._all_or_none(others)[0], Refusal):
                return answer._replace(name=request.name)
        if now or not advise:
            return self._place(request, advise, now)
        alike = repr(request._replace(name=""))
        if refusal := self._refusals.get(alike):
            return refusal._replace(name=request.name)
        if isinstance(answer := self._place(request, advise), Refusal):
            self._refusals[alike] = answer
        return answer

    def _all_or_none(self, members: Sequence[Request]) -> list[Placement] | list[Refusal]:
        trial, placements = self._copy(), list[Placement]()
        for member in members:
            answer = trial._again_or_anew(member, advise=False)
            if isinstance(answer, Refusal):
                count = len(placements)
                reason = (
                    f"only {count} of {len(members)} fit together; for the next, {answer.reason}"
                )
                advice = (f"ask for a count of {count}",) if count else ()
                return [
                    answer._replace(name=one.name, reason=reason, suggestions=advice)
                    for one in members
                ]
            trial.hold(member, answer)
            placements.append(answer)
        return placements

    def _copy(self) -> "Admissions":
        other = copy(self)
        other._grants, other._held, other._refusals = dict(self._grants), self._held.copy(), {}
        return other

    def _again_or_anew(self, request: Request, advise: bool) -> Placement | Refusal:
        with self._without(request.name):
            return self._still_good(request) or self._place(request, advise)

    def admit_and_hold(self, request: Request) -> Sequence[Placement | Refusal]:
        """An answer for each workload that it stands for. Several get theirs all or none."""
        if not request.copies:
            if isinstance(answer := self.admit(request), Placement):
                self.hold(request, answer)
            return [answer]
        answers = self._all_or_none(request.members)
        for member, found in zip(request.members, answers, strict=True):
            if isinstance(found, Placement):
                self.hold(member, found)
        return answers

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
                *(() if request.name in self._grants else self._rebalancing(request)),
                *suggest.undraining(self.planner, request, held),
            )

        held = self.holdings(request.near_workloads)
        before = Holding("", now) if now else self._before(request.name)
        return self.planner.place(request, held, before, advice if advise else None)
