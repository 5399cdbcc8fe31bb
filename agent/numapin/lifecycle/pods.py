"""Claims for pods' containers, one for each, as the container runtime tells of them."""

from collections.abc import Sequence

from numapin.enforce.environment import as_it_runs, variables_of
from numapin.host.tree import Tree
from numapin.integrations.kubernetes import nri
from numapin.integrations.kubernetes.device_plugins import allocated_devices
from numapin.integrations.kubernetes.nri import Amounts, Container
from numapin.ledger.copies import public_copies
from numapin.lifecycle import pod_room
from numapin.lifecycle.admitting import admissions
from numapin.lifecycle.changing import change
from numapin.lifecycle.claiming import claim, current_claim, set_aside, take_up
from numapin.lifecycle.placing import move_memory
from numapin.lifecycle.session import Opener, Session
from numapin.lifecycle.site import Site
from numapin.lifecycle.transition import settle, transition_to_nothing
from numapin.lifecycle.updating import resized
from numapin.lifecycle.view import View
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.machine import Machine
from numapin.model.placement import DeviceGrant
from numapin.model.request import STRICT_RESERVATION, Request
from numapin.model.results import Changes
from numapin.plan.supply import terms_for
from numapin.workloads import pod


def wanted(container: Container, tree: Tree, machine: Machine, config: Config) -> Request | None:
    """None for one that may use the whole shared pool, which the kernel keeps by itself."""
    if container.amounts.pinned or "kubepods" not in container.pod.cgroup:
        return None
    given = allocated_devices(machine, tree, container.device_files, container.environment)
    request = nri.request_of(container)._replace(given=given)
    terms = terms_for(request, config)
    return None if terms.floats and STRICT_RESERVATION not in terms.options else request


def _shares_pods_amount(session: Session, container: Container) -> bool:
    """With pod-level resources, each container without its own comes with all of the pod's."""
    whole = container.pod.amounts.millicpus
    return container.amounts.millicpus == whole > 0 and any(
        one.name != container.name and one.request.millicpus == whole and session.is_running(one)
        for one in pod_room.claims_of(session, container.pod)
    )


def _free_init_containers(session: Session, container: Container, siblings: list[Claim]) -> None:
    """The runtime does not say which those are, but they have ended when the next first starts."""
    if not container.restarted and (container.amounts.millicpus or container.amounts.memory_bytes):
        for sibling in siblings:
            if sibling.name != container.name and not session.is_running(sibling):
                transition_to_nothing(session, sibling)


def _in_scope(
    session: Session, request: Request, whole_pod: Amounts, siblings: Sequence[Claim]
) -> Request:
    """Under pod scope, the first container settles the nodes, by the amounts of the whole pod."""
    if (request.scope or session.config.scope) != "pod":
        return request
    if chosen := next((s.request.within for s in siblings if s.request.within), None):
        return request._replace(within=chosen)
    settle(session, session.ledger.heavy_claims())
    memory = max(whole_pod.memory_bytes, request.memory_bytes) if request.memory_bytes else 0
    whole = request._replace(memory_bytes=memory)
    return request._replace(
        within=admissions(session, [request]).nodes_for_pod(whole, whole_pod.millicpus)
    )


def create(opened: Opener, site: Site, container: Container, request: Request | None) -> bytes:
    """Sets its grant aside, and has the runtime call our hook before its first instruction."""
    names = public_copies(site.folders.run_dir).names()
    if not request and not any(name.startswith(container.pod.prefix) for name in names):
        return b""
    afresh = bool(request and (request.hugepages or request.near))
    with opened(afresh) as session, pod_room.opened_for(session, container) as siblings:
        _free_init_containers(session, container, siblings)
        if not request or _shares_pods_amount(session, container):
            return b""
        request = _in_scope(session, request, container.pod.amounts, siblings)
        held = set_aside(session, request, pod.of_pod(container.pod.cgroup))
        placement, machine = as_it_runs(session, held), session.machine
    given = [machine.by_address[a] for a in request.given if a in machine.by_address]
    grants = tuple(DeviceGrant.of(device, "") for device in given)
    variables = variables_of(session, held, placement._replace(devices=grants))
    return nri.adjustment(
        placement.cpus | placement.shared, placement.mems, variables, site.container_hook(held.name)
    )


def _copy_of(site: Site, container: Container) -> Claim | None:
    """Without the lock, for which the runtime would have to wait."""
    return public_copies(site.folders.run_dir).get(container.name)


def is_placed(site: Site, container: Container) -> bool:
    held = _copy_of(site, container)
    return bool(held and container.id in (held.cgroup or ""))


def catch_up(session: Session, container: Container, request: Request) -> Claim | None:
    """For one that started while the plugin was away. None if it has ended, or gets no grant."""
    if (target := pod.of_running(session.host, container.pod.cgroup, container.id)) is None:
        return None
    earlier = current_claim(session, request.name)
    if earlier and earlier.keep == target.keep:
        placed = take_up(session, request.name, target).claim
    elif _shares_pods_amount(session, container):
        return None
    else:
        with pod_room.opened_for(session, container) as siblings:
            request = _in_scope(session, request, container.pod.amounts, siblings)
            placed = claim(session, request, target).claim
    move_memory(session, placed)
    return placed


def _resized(session: Session, container: Container, amounts: Amounts) -> Claim | None:
    asked = container._replace(amounts=amounts._replace(pinned=False))
    held = current_claim(session, container.name)
    if not (held and held.state == "active"):
        request = wanted(asked, session.host.tree, session.machine, session.config)
        return catch_up(session, container, request) if request else None
    sizes = nri.request_of(asked)
    request = held.request._replace(millicpus=sizes.millicpus, memory_bytes=sizes.memory_bytes)

    def plan(view: View) -> Changes:
        return Changes([resized(view, held, request)], drained=view.drained)

    return change(session, plan, "updated", held.name).made[0].new


def resize(opened: Opener, site: Site, container: Container, told: Amounts) -> bytes:
    """The answer gives the runtime the new cpuset, or it would write the old one again."""
    old = container.amounts
    amounts = old._replace(
        millicpus=told.millicpus or old.millicpus,
        memory_bytes=told.memory_bytes or old.memory_bytes,
    )
    is_ours = is_placed(site, container)
    if not is_ours and (
        old.pinned or told.pinned or amounts.millicpus % 1000 or container.pod.qos != "Guaranteed"
    ):
        return b""
    with opened(False) as session:
        if not (placed := _resized(session, container, amounts)):
            return b""
        placement = as_it_runs(session, placed)
    return nri.update(
        container.id, placement.cpus | placement.shared, placement.mems, placement.exclusive
    )
