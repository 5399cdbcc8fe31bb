"""Finds the fewest moves after which a request fits. Each answer is tried with the planner."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import NamedTuple

from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Holding, Move, Placement
from numapin.model.request import Request
from numapin.plan.evictions import Evictions, Item, Steps, Vector, plus
from numapin.plan.planner import Planner
from numapin.plan.supply import Supply, terms_for

MAX_MOVES = 16
MAX_NODE_SETS = 64  # of one width, for a request that no single node can hold
STEPS_PER_TRY, MAX_STEPS, MAX_TRIALS = 300, 12_000, 48


class Tenant(NamedTuple):
    """A workload that may be moved."""

    request: Request
    placement: Placement


class Goal(NamedTuple):
    request: Request
    attempt: Callable[[Sequence[Holding]], Placement | None]  # beside everyone else's holdings
    own: Holding | None = None  # what it holds until the moves are over
    nodes: IdSet = EMPTY  # where it must stay


class Room(NamedTuple):
    moves: Sequence[Move]  # in an order in which each one fits
    placement: Placement
    proven: bool  # that no fewer would do


def place_on(
    planner: Planner, tenant: Tenant, nodes: IdSet, holdings: Sequence[Holding]
) -> Placement | None:
    """Aligned, and on no other nodes."""
    request = tenant.request
    if within := tuple(node for node in nodes if not request.within or node in request.within):
        with suppress(BadInput):  # a device that it is near has gone
            found = planner.attempt(request._replace(within=within), holdings)
            return found if found and found.preferred else None
    return None


class RoomMaker:
    def __init__(
        self, planner: Planner, tenants: Sequence[Tenant], fixed: Sequence[Holding], goal: Goal
    ) -> None:
        self.planner, self.machine = planner, planner.machine
        self.tenants, self.fixed, self.goal = tenants, fixed, goal
        self.pages = list(planner.inventory.memory)
        self.own = [goal.own] if goal.own else []
        self.held = [tenant.placement.holding() for tenant in tenants]
        supply = Supply(planner.inventory, [*fixed, *self.own, *self.held])
        supply.keep_off_drained()
        cpus = supply.per_node(planner.inventory.grantable - supply.held_cpus)
        self.free = {
            node.id: (cpus[at], *(supply.memory[page][at] for page in self.pages))
            for at, node in enumerate(self.machine.nodes)
        }
        self.open = tuple(self.machine.nodes_of(self.machine.cpus) - supply.drained)
        self.items = [
            Item(self._uses(held), self._nodes_for(t))
            for t, held in zip(tenants, self.held, strict=True)
        ]

    def _vector(self, cpus: int, memory: dict[int, int]) -> Vector:
        return cpus, *(memory.get(page, 0) for page in self.pages)

    def _uses(self, holding: Holding) -> dict[int, Vector]:
        nodes = self.machine.nodes_of(holding.cpus) | IdSet.of(g.node for g in holding.memory)
        return {
            node: self._vector(
                len(holding.cpus & self.machine.node(node).cpus),
                {page: size for on, page, size in holding.memory if on == node},
            )
            for node in nodes
            if node in self.free
        }

    def _nodes_for(self, tenant: Tenant) -> tuple[int, ...]:
        request = tenant.request
        if not (request.near or request.within or request.own_cpus or request.own_mems):
            return self.open
        return tuple(
            n for n in self.open if place_on(self.planner, tenant, IdSet.of([n]), self.fixed)
        )

    def _node_sets(self) -> list[tuple[int, ...]]:
        """The narrowest on which the request would fit, were all that can move gone."""
        goal = self.goal
        if goal.nodes:
            return [tuple(goal.nodes)]
        asking = Tenant(goal.request, Placement("", False, EMPTY, EMPTY))
        emptiest = sorted(self.open, key=self.free.__getitem__, reverse=True)
        for width in range(1, len(emptiest) + 1):
            sets = islice(combinations(emptiest, width), MAX_NODE_SETS if width > 1 else None)
            if found := [
                s for s in sets if place_on(self.planner, asking, IdSet.of(s), self.fixed)
            ]:
                return found
        return []

    def _search_for(self, nodes: tuple[int, ...]) -> Evictions:
        """Several nodes count as one bin, which then takes nothing in."""
        request, (first, *rest) = self.goal.request, nodes
        terms = terms_for(request, self.planner.config)
        cpus = request.millicpus // 1000 if terms.exclusive else 0
        if terms.idles_siblings:
            cpus *= min(len(core.cpus) for core in self.machine.cores)
        need = self._vector(cpus, {0: request.memory_bytes, **request.hugepages})

        def merged(by_node: dict[int, Vector]) -> dict[int, Vector]:
            for amounts in [by_node.pop(node) for node in rest if node in by_node]:
                by_node[first] = plus(by_node[first], amounts) if first in by_node else amounts
            return by_node

        free, items = merged(dict(self.free)), self.items
        if own := merged(self._uses(self.goal.own)).get(first) if self.goal.own else None:
            need = tuple(max(amount, 0) for amount in plus(need, own, -1))
        free[first] = plus(free[first], need, -1)
        if rest:
            items = [
                Item(merged(dict(i.uses)), [b for b in i.bins if b not in nodes]) for i in items
            ]
        return Evictions(items, free, first)

    def _tried(self, steps: Steps) -> Room | None:
        """The last one found makes way for the one before it, so they are taken from the end."""
        held, moves, pending = list(self.held), [], list(reversed(steps))
        while pending:
            for index, node in pending:
                tenant = self.tenants[index]
                others = [*self.fixed, *self.own, *held[:index], *held[index + 1 :]]
                if found := place_on(self.planner, tenant, IdSet.of([node]), others):
                    found = found._replace(
                        why=f"rebalance moved it, to make room for {self.goal.request.name}"
                    )
                    moves.append(Move(tenant.placement, found))
                    held[index] = found.holding()
                    pending.remove((index, node))
                    break
            else:
                return None
        placement = self.goal.attempt([*self.fixed, *held])
        return Room(moves, placement, True) if placement else None

    def _tries(self) -> Iterator[tuple[Evictions, int, bool]]:
        searches = [one for one in map(self._search_for, self._node_sets()) if not one.is_hopeless]
        for moves in range(1, min(MAX_MOVES, len(self.tenants)) + 1):
            for with_chains in (False, True) if moves > 1 else (False,):
                yield from ((search, moves, with_chains) for search in searches)

    def find(self) -> Room | None:
        if found := self._tried(()):
            return found
        if not self.goal.attempt(self.fixed):
            return None
        steps_left, trials_left, unproven_from = MAX_STEPS, MAX_TRIALS, MAX_MOVES + 1
        for search, moves, with_chains in self._tries():
            if with_chains and steps_left <= 0:
                unproven_from = min(unproven_from, moves)
                continue
            for steps in search.answers(moves, with_chains, STEPS_PER_TRY):
                if found := self._tried(steps):
                    return found._replace(proven=moves <= unproven_from)
                if not (trials_left := trials_left - 1):
                    return None
            steps_left -= STEPS_PER_TRY - search.steps_left
            if not search.steps_left:
                unproven_from = min(unproven_from, moves)
        return None
