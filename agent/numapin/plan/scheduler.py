"""Chooses among hosts: candidates, then filters, then weighers. No host is kept once judged."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from numapin.model.errors import BadInput
from numapin.model.hosts import HostState
from numapin.model.idset import IdSet
from numapin.model.placement import Placement, Refusal
from numapin.model.request import Request
from numapin.plan.admission import Admissions
from numapin.plan.candidates import Candidates, Query, query_for
from numapin.plan.planner import Planner
from numapin.plan.providers import ProviderTree
from numapin.plan.supply import Supply

Step = Literal["candidates", "anti-affinity", "affinity", "numa"]
STEPS: tuple[Step, ...] = ("candidates", "anti-affinity", "affinity", "numa")


class Out(NamedTuple):
    host: str
    step: Step
    reason: str


class Weighed(NamedTuple):
    host: str
    preferred: bool
    fullness: float  # the mean of its granted shares of CPUs and of memory


class Choice(NamedTuple):
    tree: ProviderTree
    placement: Placement

    @property
    def as_it_runs(self) -> Placement:
        taken = (holding.cpus for holding in self.tree.host.holdings if not holding.sharable)
        return self.placement.without(IdSet.union(taken))


class Schedule(NamedTuple):
    request: Request
    query: Query
    out: list[Out]
    ranked: list[Weighed]
    choice: Choice | None

    def steps(self) -> Iterator[tuple[Step, int, list[Out]]]:
        """Each step, how many hosts it was given, and those that it left out."""
        given = len(self.out) + len(self.ranked)
        for step in STEPS:
            yield step, given, (out := [one for one in self.out if one.step == step])
            given -= len(out)


def fullness(planner: Planner, host: HostState) -> float:
    inventory, supply = planner.inventory, Supply(planner.inventory, host.holdings)
    cpus = len(inventory.grantable & supply.held_cpus) / (len(inventory.grantable) or 1)
    left, total = (sum(map(sum, m.values())) for m in (supply.memory, inventory.memory))
    return round((cpus + 1 - left / (total or 1)) / 2, 4)


def _judge(host: HostState, request: Request, query: Query) -> Out | tuple[Weighed, Choice]:
    if host.error:
        return Out(host.name, "candidates", f"what it holds is unknown: {host.error}")
    planner = Planner(host.machine, host.config)
    tree = ProviderTree(host, planner.inventory)
    if lack := Candidates(tree.providers, query).lack():
        return Out(host.name, "candidates", lack)
    if members := host.groups.get(request.anti_affinity or ""):
        return Out(host.name, "anti-affinity", f"it has {members[0]} of {request.anti_affinity}")
    if request.name in tree.allocations:
        return Out(host.name, "numa", f"it has a workload named {request.name} already")
    try:
        outcome = Admissions(planner, neighbours=host.holdings).admit(request, advise=False)
    except BadInput as error:  # it lacks a NIC or a pool that other hosts may have
        return Out(host.name, "numa", error.message)
    if isinstance(outcome, Refusal):
        return Out(host.name, "numa", outcome.reason)
    return Weighed(host.name, outcome.preferred, fullness(planner, host)), Choice(tree, outcome)


def schedule(hosts: Iterable[HostState], request: Request) -> Schedule:
    query, sign = query_for(request), 1 if request.strategy == "spread" else -1
    out, ranked, with_group = list[Out](), list[Weighed](), set[str]()
    best: dict[bool, tuple[Weighed, Choice]] = {}  # among hosts with the group, and without

    def rank(one: Weighed) -> tuple[bool, float, str]:
        return not one.preferred, sign * one.fullness, one.host

    for host in hosts:
        if member := request.affinity in host.groups:
            with_group.add(host.name)
        if isinstance(verdict := _judge(host, request, query), Out):
            out.append(verdict)
        else:
            ranked.append(verdict[0])
            best[member] = min(verdict, best.get(member, verdict), key=lambda pair: rank(pair[0]))
    if with_group:  # only now is it known whether any host has the group
        reason = f"group {request.affinity} is on {min(with_group)}"
        passed = [*(one.host for one in out if one.step == "numa"), *(one.host for one in ranked)]
        out = [one for one in out if one.step != "numa" or one.host in with_group]
        out += [Out(name, "affinity", reason) for name in passed if name not in with_group]
        ranked = [one for one in ranked if one.host in with_group]
    out.sort(key=lambda one: (STEPS.index(one.step), one.host))
    winner = best.get(bool(with_group))
    return Schedule(request, query, out, sorted(ranked, key=rank), winner[1] if winner else None)
