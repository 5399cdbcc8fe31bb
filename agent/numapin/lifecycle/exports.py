"""What a host tells schedulers, and how it holds to what one of them chose."""

import os

from numapin.inputs.documents import Field
from numapin.inputs.host_state import generation
from numapin.integrations.openstack.provider_tree import uuid_of
from numapin.lifecycle import neighbours
from numapin.lifecycle.view import View
from numapin.model.config import Config
from numapin.model.errors import Refused
from numapin.model.hosts import HostState
from numapin.model.names import parse_host_name
from numapin.model.request import Request
from numapin.plan.providers import ProviderTree


def host_name(config: Config) -> str:
    return config.host.name or parse_host_name(os.uname().nodename)


def live_state(view: View) -> HostState:
    planner, claims, others = view.planner, view.claims(), neighbours.all_neighbours(view)
    groups: dict[str, tuple[str, ...]] = {}
    for claim in claims:
        for group in filter(None, {claim.request.affinity, claim.request.anti_affinity}):
            groups[group] = (*groups.get(group, ()), claim.name)
    holdings = (*(claim.holding() for claim in claims), *others)
    return HostState(host_name(view.config), planner.machine, view.config, holdings, groups)


def inside_allocation(view: View, request: Request, answer: Field) -> Request:
    """The request, kept to the providers that `schedule --json` chose."""
    chosen = answer.entries().get("chosen", answer).entries()
    if not chosen.keys() >= {"host", "generation", "allocations"}:
        raise answer.error("no host is chosen in here", "give what numapin schedule --json printed")
    host = live_state(view)
    if chosen["host"].text() != host.name:
        raise chosen["host"].error(f"this is host {host.name}", "run this on the chosen host")
    for claim in view.claims():
        if claim.request._replace(within=(), among=(), unit=request.unit) == request:
            return claim.request._replace(unit=request.unit)  # a repeat, which changes nothing
    if chosen["generation"].integer(0, 1 << 53) != generation(host):
        raise Refused(
            f"cannot place {request.name}: {host.name} has changed since it was exported",
            "export it and schedule again",
        )
    providers = {uuid_of(p.name): p for p in ProviderTree(host, view.planner.inventory).providers}
    named = chosen["allocations"].entries()
    if unknown := named.keys() - providers.keys():
        raise named[min(unknown)].error("this host has no such provider", "schedule again")
    nodes = sorted(node for uuid in named if (node := providers[uuid].node) is not None)
    among = tuple(address for uuid in named for address in providers[uuid].devices)
    if not nodes or (not among and (request.vfs or request.devices)):
        raise chosen["allocations"].error("names no node, or no devices", "schedule this request")
    everywhere = all(p.node in (None, *nodes) for p in providers.values())
    return request._replace(within=() if everywhere else tuple(nodes), among=among)
