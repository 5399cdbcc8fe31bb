"""Under pod scope, an idle grant holds room for the containers of a pod that are yet to come."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from numapin.host import cgroups, limits
from numapin.integrations.kubernetes.nri import Container, Pod
from numapin.lifecycle.claiming import grant
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import transition_to_nothing
from numapin.model.claim import Claim
from numapin.model.errors import Refused
from numapin.model.request import Request
from numapin.plan.supply import terms_for
from numapin.workloads import pod as pod_kind


def claims_of(session: Session, pod: Pod) -> list[Claim]:
    keep = pod_kind.of_pod(pod.cgroup).keep
    return [one for one in session.ledger.heavy_claims() if one.keep == keep]


def _unclaimed_millicpus(session: Session, pod: Pod, others: Sequence[str]) -> int:
    """Of its running containers that have no claim. Only their quotas tell."""
    tree = session.host.tree
    quotas = (
        limits.amount(cgroups.read(child, "cpu.max", tree) or "")
        for child in cgroups.children(pod.cgroup, tree)
        if cgroups.populated(child, tree) and not any(other in child for other in others)
    )
    return sum(quota * 1000 // limits.PERIOD for quota in quotas if isinstance(quota, int))


def _hold(session: Session, container: Container, has_come: bool, earlier: list[Claim]) -> None:
    pod, claims = container.pod, claims_of(session, container.pod)
    scoped = next((one.request for one in (*claims, *earlier) if one.request.within), None)
    if scoped is None:
        return
    counted = [container.id, *(one.cgroup for one in claims if one.cgroup)]
    taken = sum(one.request.millicpus for one in claims if one.name != container.name)
    taken += _unclaimed_millicpus(session, pod, counted) + container.amounts.millicpus * has_come
    memory = pod.amounts.memory_bytes - sum(one.request.memory_bytes for one in claims)
    room = Request(
        pod.prefix,
        millicpus=max(pod.amounts.millicpus - taken, 0) // 1000 * 1000,
        memory_bytes=max(memory, 0),
        qos=pod.qos,
        policy=scoped.policy,
        cpu_policy=scoped.cpu_policy,
        within=scoped.within,
    )
    if terms_for(room, session.config).exclusive:
        with suppress(Refused):  # each container is still admitted or refused by itself
            grant(session, room, pod_kind.of_pod(pod.cgroup))


@contextmanager
def opened_for(session: Session, container: Container) -> Iterator[list[Claim]]:
    """Frees the room while the container is placed, and then holds what is still to come.

    Yields the claims of the pod's containers.
    """
    earlier, has_come = claims_of(session, container.pod), False
    for room in (one for one in earlier if one.name == container.pod.prefix):
        transition_to_nothing(session, room)
    try:
        yield [one for one in earlier if one.name != container.pod.prefix]
        has_come = True
    finally:
        _hold(session, container, has_come, earlier)
