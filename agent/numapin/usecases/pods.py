"""Claims for pods' containers, one for each. A grant lasts as long as its pod's cgroup."""

from collections.abc import Sequence

from numapin.enforce.environment import environment
from numapin.host import cgroups
from numapin.host.tree import LIVE
from numapin.integrations.kubernetes import nri
from numapin.integrations.kubernetes.device_plugins import allocated_devices
from numapin.integrations.kubernetes.nri import Amounts, Container
from numapin.ledger.mirror import Mirror
from numapin.model.claim import Claim, Target
from numapin.model.config import Config
from numapin.model.errors import Refused
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import DeviceGrant
from numapin.model.request import STRICT_RESERVATION, Request
from numapin.plan.supply import terms_for
from numapin.usecases import settle, targets
from numapin.usecases.adopt import move_memory
from numapin.usecases.claim import claim, recorded, set_aside, take_up, trial
from numapin.usecases.containers import hook_command, lift_pod_quota
from numapin.usecases.release import let_go
from numapin.usecases.session import Opener, Session
from numapin.usecases.site import Site
from numapin.usecases.survey import is_running


def _keep(container: Container) -> str:
    return f"/{cgroups.ROOT}{container.pod.cgroup}"


def wanted(container: Container, machine: Machine, config: Config) -> Request | None:
    """None for one that may use the whole shared pool, which the kernel keeps by itself."""
    if container.amounts.pinned or "kubepods" not in container.pod.cgroup:
        return None
    given = allocated_devices(machine, LIVE, container.device_files, container.environment)
    request = nri.request_of(container)._replace(given=given)
    terms = terms_for(request, config)
    return None if terms.floats and STRICT_RESERVATION not in terms.options else request


def _siblings(session: Session, container: Container) -> list[Claim]:
    return [c for c in session.ledger.heavy_claims() if c.keep == _keep(container)]


def _free_init_containers(session: Session, container: Container, siblings: list[Claim]) -> None:
    """The runtime does not say which those are, but they have ended when the next first starts."""
    if not container.restarted and (container.amounts.millicpus or container.amounts.memory_bytes):
        for sibling in siblings:
            if sibling.name != container.name and not is_running(sibling):
                let_go(session, sibling, keep=False)


def _in_scope(
    session: Session, request: Request, pod: Amounts, siblings: Sequence[Claim]
) -> Request:
    """Under pod scope, the first container settles the nodes, by the amounts of the whole pod."""
    if (request.scope or session.config.scope) != "pod":
        return request
    if chosen := next((s.request.within for s in siblings if s.request.within), None):
        return request._replace(within=chosen)
    whole = request._replace(
        name=request.name.rpartition("_")[0],
        millicpus=max(pod.millicpus // 1000 * 1000, request.millicpus),
        memory_bytes=max(pod.memory_bytes, request.memory_bytes) if request.memory_bytes else 0,
    )
    placement = trial(session, whole)
    nodes = session.machine.nodes_of(placement.cpus) | IdSet.of(m.node for m in placement.memory)
    return request._replace(within=tuple(nodes))


def create(opened: Opener, site: Site, container: Container, request: Request | None) -> bytes:
    """Sets its grant aside, and has the runtime call our hook before its first instruction."""
    names = Mirror(site.run_dir).names()
    if not request and not any(name.startswith(container.pod.prefix) for name in names):
        return b""
    with opened(bool(request and (request.hugepages or request.near))) as session:
        siblings = _siblings(session, container)
        _free_init_containers(session, container, siblings)
        if not request:
            return b""
        request = _in_scope(session, request, container.pod.amounts, siblings)
        held = set_aside(session, request, Target("pod", keep=_keep(container)))
        placement, machine = held.placement, session.machine
        cpus = placement.cpus
        if not placement.exclusive:
            cpus = cpus - settle.to_avoid(held.kind, settle.claims_in_force(session)) or cpus
    given = [machine.by_address[a] for a in request.given if a in machine.by_address]
    grants = tuple(DeviceGrant.of(d, "") for d in given)
    variables = environment(placement._replace(devices=grants), machine)
    return nri.adjustment(cpus, placement.mems, variables, hook_command(site, held.name))


def is_placed(site: Site, container: Container) -> bool:
    held = Mirror(site.run_dir).get(container.name)
    return bool(held and container.id in (held.cgroup or ""))


def catch_up(session: Session, container: Container, request: Request) -> Claim | None:
    """For one that started while the plugin was away. None if it has ended since."""
    own = (
        cgroup
        for cgroup in cgroups.children(container.pod.cgroup)
        if container.id in cgroup and "conmon" not in cgroup and cgroups.populated(cgroup)
    )
    if (cgroup := next(own, None)) is None:
        return None
    target = targets.of_cgroup(session, cgroup)._replace(kind="pod", keep=_keep(container))
    earlier = recorded(session, request.name)
    if earlier and earlier.keep == target.keep:
        placed = take_up(session, request.name, target).claim
    else:
        request = _in_scope(session, request, container.pod.amounts, _siblings(session, container))
        placed = claim(session, request, target).claim
    lift_pod_quota(session, placed)
    move_memory(placed)
    return placed


def check_resize(site: Site, container: Container, amounts: Amounts) -> None:
    held = Mirror(site.run_dir).get(container.name)
    if held and held.placement.exclusive:
        more_memory = amounts.memory_bytes > held.request.memory_bytes
        if more_memory or amounts.millicpus not in (0, held.request.millicpus):
            raise Refused(
                f"{held.name} has exclusive CPUs, and cannot be resized",
                "recreate the pod",
            )
