"""Asks the planner's admit() about the live host, under the lock."""

from collections.abc import Collection, Sequence

from numapin.enforce import pci
from numapin.lifecycle.neighbours import held_by_neighbours
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle, transition
from numapin.model.placement import Placement, Refusal
from numapin.model.request import Request
from numapin.model.results import Event, NotAdmitted
from numapin.plan.admission import Admissions
from numapin.workloads import unit

FEW_LIGHT_CLAIMS = 32  # so many are looked at one by one, and more are first taken as one sum


def prepare_devices(session: Session) -> None:
    host = session.host
    # At boot, units start while udev is still loading NIC drivers and naming their interfaces.
    if session.declared and host.tree.inode("run/udev/queue"):
        pci.await_udev(host)
        session.look_again()
    if counts := pci.vfs_to_create(host.tree, session.machine, session.config):
        pci.create_vfs(host, counts)
        session.look_again()


def admissions(
    session: Session,
    requests: Sequence[Request] = (),
    targets: Collection[str] = (),
    light_as_sum: bool = False,
) -> Admissions:
    """For these requests. What it sets aside for declared workloads is recorded."""
    ledger = session.ledger
    declared = [entry.request for entry in session.declared if entry.request]
    claims = ledger.heavy_claims() if light_as_sum else ledger.claims()
    running = {claim.name for claim in claims if claim.state != "idle"}
    waiting = [request for request in declared if request.name not in running]
    held = held_by_neighbours(session, claims, [*requests, *waiting], targets)
    if light_as_sum:
        held.append(ledger.light_holding())
        claims += (c for r in waiting if (c := ledger.get(r.name)) and c.is_light)
    found = Admissions(session.planner, claims, held, declared)
    for name, placement in found.newly_set_aside.items():
        if (entry := session.declaration_of(name)) and entry.request:
            transition(
                session, ledger.get(name), unit.idle_claim(entry.request, placement, entry.path)
            )
            session.tell(Event("reserved", name, f"reserved for {entry.unit}"))
    return found


def admit(session: Session, request: Request, cgroup: str | None) -> Placement:
    """`cgroup` is the workload's own, if it has one yet."""
    ledger, targets = session.ledger, [cgroup] if cgroup else []
    prepare_devices(session)
    if ledger.count_light() > FEW_LIGHT_CLAIMS and not ledger.get(request.name):
        quickly = admissions(session, [request], targets, light_as_sum=True)
        if isinstance(answer := quickly.admit(request, advise=False), Placement):
            return answer
    settle(session, ledger.light_claims())
    if isinstance(answer := admissions(session, [request], targets).admit(request), Refusal):
        raise NotAdmitted(answer)
    return answer
