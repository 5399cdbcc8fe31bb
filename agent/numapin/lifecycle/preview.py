"""What would be granted, and what is. Nothing here takes the lock or changes anything."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from numapin.enforce import pci
from numapin.host.sysfs import read_machine, vfs_to_come
from numapin.host.tree import Tree
from numapin.lifecycle.health import drift_seen, faults, runs_unplaced
from numapin.lifecycle.neighbours import all_neighbours, held_by_neighbours
from numapin.lifecycle.obstacles import why_it_stays
from numapin.lifecycle.view import View
from numapin.model.claim import Claim, Target, cpus_in_force
from numapin.model.config import Config
from numapin.model.errors import BadInput, HostCannot, likely
from numapin.model.idset import EMPTY, IdSet
from numapin.model.names import is_template
from numapin.model.placement import Holding, Placement
from numapin.model.request import Request
from numapin.model.results import CpuPools, Outcome, Plan, Status
from numapin.plan.admission import Admissions
from numapin.plan.leftovers import free_by_node
from numapin.plan.planner import Planner
from numapin.workloads import unit


def planner_with_vfs(tree: Tree, config: Config) -> Planner:
    """With the VFs that the first claim will make."""
    machine = read_machine(tree)
    counts = pci.vfs_to_create(tree, machine, config)
    new = (vf for pf, count in counts.items() for vf in vfs_to_come(tree, pf, count))
    return Planner(machine._replace(devices=(*machine.devices, *new)), config)


def _pools(planner: Planner, exclusive: IdSet) -> CpuPools:
    return CpuPools(planner.shared_cpus(exclusive), planner.inventory.reserved)


def _plan(
    planner: Planner,
    requests: Sequence[Request],
    claims: Sequence[Claim],
    neighbours: Sequence[Holding],
    declared: Sequence[Request],
    obstacle: Callable[[str], str] = lambda name: "",
) -> Plan:
    """A request that names a unit is planned as a file in workloads.d would be."""
    members = [member for request in requests for member in request.members]
    asked = {member.name: member for member in members}
    units = {
        one.name: one for one in (*declared, *members) if one.unit and not is_template(one.unit)
    }
    # Any other workload gets a new grant only after its release.
    staying = [
        c
        for c in claims
        if c.name in units or asked.get(c.name, c.request).unpinned == c.request.unpinned
    ]
    admissions = Admissions(planner, staying, neighbours, list(units.values()), obstacle)
    answers = [answer for request in requests for answer in admissions.admit_and_hold(request)]
    exclusive = admissions.cpus_in_force()
    earlier = {c.name: c.placement.without(exclusive) for c in claims if c.name in asked}
    outcomes = [
        Outcome(
            request,
            answer.without(exclusive) if isinstance(answer, Placement) else answer,
            earlier.get(request.name),
        )
        for request, answer in zip(members, answers, strict=True)
    ]
    return Plan(outcomes, _pools(planner, exclusive))


def plan(view: View, requests: Sequence[Request]) -> Plan:
    """Each request goes on top of those before it."""
    view.planner = planner_with_vfs(view.host.tree, view.config)
    claims = view.claims()
    declared = list(view.declared_requests.values())
    targets = []
    with suppress(HostCannot):  # systemd is out of reach
        requests = [
            unit.with_own_pins(view.host, request) if view.declaration_of(request.name) else request
            for request in requests
        ]
        units = (member.unit for request in requests for member in request.members)
        running = (unit.cgroup_of(view.host, one) for one in units if one and not is_template(one))
        targets = [Target(unit.DeclaredUnit.name, cgroup=cgroup) for cgroup in running if cgroup]
    # What the claims of ended workloads have left on the host is about to be put back.
    held = held_by_neighbours(view, view.recorded_claims, [*requests, *declared], targets)
    return _plan(
        view.planner, requests, claims, held, declared, partial(why_it_stays, view, claims)
    )


def admissions_of(
    view: View, claims: Sequence[Claim], requests: Sequence[Request], targets: Sequence[Target] = ()
) -> Admissions:
    """For changes to these claims, which are all there are."""
    declared = list(view.declared_requests.values())
    known = [
        *requests,
        *declared,
        *(claim.request for claim in claims if claim.placement.hugepages),
    ]
    held = held_by_neighbours(view, view.recorded_claims, known, targets)
    return Admissions(view.planner, claims, held, declared, partial(why_it_stays, view, claims))


def plan_on_snapshot(tree: Tree, config: Config, requests: Sequence[Request]) -> Plan:
    planner = planner_with_vfs(tree, config)
    return _plan(planner, requests, (), [planner.hugepages_of_others()], ())


def named(claims: Sequence[Claim], name: str | None) -> list[Claim]:
    found = [claim for claim in claims if name in (None, claim.name)]
    if name and not found:
        hint = likely(name, (claim.name for claim in claims))
        raise BadInput(f"no workload is named {name}", hint or "nothing is placed here")
    return found


def status(view: View, name: str | None = None) -> Status:
    claims = view.claims()
    exclusive, found = cpus_in_force(claims), faults(view, claims)
    is_changing = any(claim.state in ("claiming", "releasing") for claim in claims)
    shown = [
        claim._replace(
            placement=claim.placement.without(exclusive),
            degraded=runs_unplaced(view, claim)
            or found[claim.name]
            or (claim.degraded if claim.state == "active" else "")
            or ("" if is_changing else drift_seen(view, claim)),
        )
        for claim in named(claims, name)
    ]
    return Status(shown, _pools(view.planner, exclusive))


def overview(view: View, name: str | None) -> Status:
    """Of all workloads, it also says what is free."""
    found = status(view, name)
    if name is not None:
        return found
    try:
        others = all_neighbours(view)
    except HostCannot:  # netlink is out of reach, so the devices' users are unknown
        others = held_by_neighbours(view, view.recorded_claims, [])
    held = [*(claim.holding() for claim in found.claims), *others]
    return found._replace(free=free_by_node(view.planner.inventory, held))


def status_of_snapshot(tree: Tree, config: Config, name: str | None) -> Status:
    planner = Planner(read_machine(tree), config)
    free = free_by_node(planner.inventory, [planner.hugepages_of_others()])
    return Status(named((), name), _pools(planner, EMPTY), free)
