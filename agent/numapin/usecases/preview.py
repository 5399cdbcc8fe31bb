"""What would be granted, and what is. Nothing here takes the lock or changes anything."""

from collections.abc import Sequence

from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE, Tree
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.errors import BadInput, likely
from numapin.model.placement import Placement
from numapin.model.request import Request
from numapin.plan.planner import Planner
from numapin.reports import views
from numapin.reports.views import Json
from numapin.usecases import survey
from numapin.usecases.site import Site


def plan(site: Site, config: Config, tree: Tree, requests: Sequence[Request]) -> Json:
    """A request named like a placed workload shows where that one would go if placed anew."""
    planner = Planner(read_machine(tree), config)
    names = {request.name for request in requests}
    claims = survey.standing_claims(site) if tree is LIVE else []
    if tree is LIVE:
        others = survey.held_by_others(site, planner, claims, requests)
    else:
        others = [planner.hugepages_in_use([])]
    held = {claim.name: claim.placement.holding() for claim in claims}
    result = planner.plan(
        requests, [h for h in held.values() if h.holder not in names] + others, held
    )
    workloads = []
    for request, answer in result.outcomes:
        workloads.append(views.outcome(request, answer, result.exclusive_cpus))
        if request.name in held and isinstance(answer, Placement):
            placed = next(claim.placement for claim in claims if claim.name == request.name)
            moves = (placed.cpus, placed.mems, placed.devices) != (
                answer.cpus,
                answer.mems,
                answer.devices,
            )
            workloads[-1]["moves_from"] = (
                views.placement(placed, result.exclusive_cpus) if moves else None
            )
    return {
        "workloads": workloads,
        "shared_cpus": str(result.shared_cpus),
        "reserved_cpus": str(planner.inventory.reserved),
    }


def named(claims: Sequence[Claim], name: str | None) -> list[Claim]:
    found = [claim for claim in claims if name in (None, claim.name)]
    if name and not found:
        hint = likely(name, (claim.name for claim in claims))
        raise BadInput(f"no workload is named {name}", hint or "nothing is placed here")
    return found


def status(site: Site, config: Config, name: str | None = None, tree: Tree = LIVE) -> Json:
    from numapin.plan.conflicts import conflicts

    planner = Planner(read_machine(tree), config)
    claims = survey.standing_claims(site) if tree is LIVE else []
    exclusive = survey.exclusive_cpus(claim for claim in claims if claim.in_force)
    workloads = []
    for claim in named(claims, name):
        if claim.state == "active" and claim.keep and not survey.is_running(claim):
            claim = claim._replace(state="idle")
        reason = "; ".join(conflicts(planner.inventory, claim.placement, [])) or claim.degraded
        workloads.append(views.claim(claim._replace(degraded=reason), exclusive))
    return {
        "workloads": workloads,
        "shared_cpus": str(planner.shared_cpus(exclusive)),
        "reserved_cpus": str(planner.inventory.reserved),
    }
