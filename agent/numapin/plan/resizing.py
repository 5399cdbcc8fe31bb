"""Gives a running workload other amounts, with as little else changed as can be."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Holding, Placement, Refusal
from numapin.model.request import ACROSS_CORES, FULL_CORES, Request
from numapin.plan import refusal, suggest
from numapin.plan.cpus import pick_cpus
from numapin.plan.planner import Planner
from numapin.plan.single import place_single, shunned
from numapin.plan.supply import Terms, supply_for, terms_for


class Running(NamedTuple):
    placement: Placement
    pinned: IdSet = EMPTY  # the CPUs that single threads of it are pinned to
    favourite: IdSet = EMPTY  # where a shared one would best get CPUs of its own


def _grows(old: Placement, request: Request) -> bool:
    had: dict[int, int] = {}
    for _, page, size in old.memory:
        had[page] = had.get(page, 0) + size
    wanted = {0: request.memory_bytes, **request.hugepages}
    more_cpus = request.millicpus // 1000 > (len(old.cpus) if old.exclusive else 0)
    return more_cpus or any(size > had.get(page, 0) for page, size in wanted.items())


class Resizer:
    """`holdings` are everyone else's."""

    def __init__(self, planner: Planner, running: Running, holdings: Sequence[Holding]) -> None:
        self.planner, self.machine = planner, planner.machine
        self.running, self.old, self.holdings = running, running.placement, holdings
        self.nodes = self.machine.nodes_of(self.old.cpus)

    def _pick(self, free: IdSet, count: int, terms: Terms) -> IdSet:
        return (count > 0 and pick_cpus(self.machine.cores, free, count, terms.options)) or EMPTY

    def _around(self, kept: IdSet, free: IdSet, count: int, terms: Terms) -> IdSet:
        """`kept` and more of `free`, the other threads of its own cores first."""
        if ACROSS_CORES not in terms.options:
            siblings = (self.machine.whole_cores(kept) & free) - kept
            kept |= IdSet.of(list(siblings)[: count - len(kept)])
        return kept | self._pick(free - kept, count - len(kept), terms)

    def _shrunk(self, own: IdSet, count: int, terms: Terms) -> Iterator[IdSet]:
        pinned = self.running.pinned & own
        if FULL_CORES in terms.options:
            pinned = self.machine.whole_cores(pinned) & own
        if len(pinned) >= count:
            yield self._pick(pinned, count, terms)
        elif pinned:
            beside = own & self.machine.cpus_of(self.machine.nodes_of(pinned))
            yield self._around(pinned, beside, count, terms)
            yield self._around(pinned, own, count, terms)
        yield own

    def _grown(self, own: IdSet, free: IdSet, count: int, terms: Terms) -> Iterator[IdSet]:
        machine = self.machine
        at_home = (own | free) & machine.cpus_of(self.nodes)
        yield self._around(own, at_home - shunned(self.planner.inventory, terms), count, terms)
        yield self._around(own, at_home, count, terms)
        yield at_home
        further = machine.nodes_of(free) - self.nodes if len(at_home) < count else EMPTY
        while further:
            node = IdSet.of([machine.nearest(self.nodes.first, further)])
            yield self._around(at_home, free & machine.cpus_of(node), count, terms)
            further -= node
        if len(at_home) < count:
            yield self._around(at_home, free, count, terms)

    def _kept_cpus(self, request: Request, holdings: Sequence[Holding]) -> Placement | None:
        """The CPUs are chosen here. The planner says whether the rest fits beside them."""
        terms, count = terms_for(request, self.planner.config), request.millicpus // 1000
        supply = supply_for(self.planner.inventory, request, holdings)
        pool = max(supply.cpu_pools(terms), key=lambda cpus: len(cpus & self.old.cpus))
        free = pool - supply.held_cpus
        own = self.old.cpus & free
        choices = (
            self._grown(own, free, count, terms)
            if count > len(own)
            else self._shrunk(own, count, terms)
        )
        for cpus in (one for one in choices if len(one) >= count):
            found = self.planner.attempt(
                request._replace(own_cpus=cpus), holdings, self.old.holding()
            )
            if found and (own <= found.cpus or found.cpus <= own):
                return found
        return None

    def _anew(self, request: Request, holdings: Sequence[Holding]) -> Placement | None:
        """Where either grant is shared, there are no CPUs to keep, but there may be nodes."""
        cpus = self.old.cpus if self.old.exclusive else self.running.favourite & self.old.cpus
        before = self.old.holding()._replace(cpus=cpus or self.old.cpus)
        return self.planner.attempt(request, holdings, before)

    def _as_planned(self, request: Request) -> tuple[Request, Sequence[Holding]]:
        """It keeps its devices. On a drained node it may shrink, but not grow."""
        request = request.not_near(request.near_workloads)._replace(
            among=tuple(device.pci_address for device in self.old.devices)
        )
        if _grows(self.old, request):
            return request, self.holdings
        return request, [h._replace(drained=h.drained - self.nodes) for h in self.holdings]

    def attempt(self, request: Request) -> Placement | None:
        is_exclusive = terms_for(request, self.planner.config).exclusive
        stays = request._replace(within=request.within or tuple(self.nodes | self.old.mems))
        if self.old.exclusive and is_exclusive:
            found = self._kept_cpus(*self._as_planned(request))
        else:
            found = self._anew(*self._as_planned(stays if request.near_workloads else request))
        if found and self.old.why and self.machine.nodes_of(found.cpus) == self.nodes:
            return found._replace(why=self.old.why) if is_exclusive == self.old.exclusive else found
        return found and found._replace(
            why=found.why if not self.old.exclusive else "an update changed its size"
        )

    def refusal(self, request: Request) -> Refusal:
        name, where = request.name, self.nodes.named("node")
        planned, holdings = self._as_planned(request)
        miss = place_single(
            self.planner.inventory, planned._replace(within=tuple(self.nodes)), holdings
        )
        if isinstance(miss, Placement):
            return Refusal(name, f"it fits {where} only on other CPUs", suggestions=("restart it",))
        lacking = tuple(one for one in refusal.shortages(miss) if one.node in self.nodes)
        reason = refusal.reason(miss, lacking)
        if lacking and len(self.nodes) == 1:
            reason = f"it stays on {where}, which lacks {' and '.join(one.text for one in lacking)}"
            reason += " and is drained" if self.nodes & miss.supply.drained else ""
        advice = suggest.other_requests(miss._replace(request=request), request, self.attempt)
        return Refusal(
            name, reason + refusal.own_pins(request), miss.proven, lacking, tuple(advice)
        )
