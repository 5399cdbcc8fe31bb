"""Asks the planner's admit() about the live host, under the lock."""

from collections.abc import Sequence
from functools import partial

from numapin.enforce import pci
from numapin.host import whereabouts
from numapin.lifecycle.neighbours import held_by_neighbours, pids_of
from numapin.lifecycle.obstacles import RealRoom, why_it_stays
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle, transition
from numapin.model.claim import Target
from numapin.model.errors import Refused
from numapin.model.idset import EMPTY, IdSet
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
    targets: Sequence[Target] = (),
    light_as_sum: bool = False,
) -> Admissions:
    """For these requests. What it sets aside for declared workloads is recorded."""
    ledger = session.ledger
    declared = list(session.declared_requests.values())
    claims = ledger.heavy_claims() if light_as_sum else ledger.claims()
    running = {claim.name for claim in claims if claim.state != "idle"}
    waiting = [request for request in declared if request.name not in running]
    summed = ledger.light_holding() if light_as_sum else None
    held = held_by_neighbours(session, claims, [*requests, *waiting], targets, summed)
    if summed:
        held.append(summed)
        claims += (c for r in waiting if (c := ledger.get(r.name)) and c.is_light)
    found = Admissions(
        session.planner, claims, held, declared, partial(why_it_stays, session, claims)
    )
    for name, placement in found.newly_set_aside.items():
        if entry := session.declaration_of(name):
            idle = unit.idle_claim(session.declared_requests[name], placement, entry.path)
            transition(session, ledger.get(name), idle)
            session.tell(Event("reserved", name, f"reserved for {entry.unit}"))
    return found


def _decide(session: Session, request: Request, target: Target, now: IdSet) -> Placement:
    ledger = session.ledger
    if ledger.count_light() > FEW_LIGHT_CLAIMS and not ledger.get(request.name):
        quickly = admissions(session, [request], [target], light_as_sum=True)
        if isinstance(answer := quickly.admit(request, advise=False, now=now), Placement):
            return answer
    settle(session, ledger.light_claims())
    answer = admissions(session, [request], [target]).admit(request, now=now)
    if isinstance(answer, Refusal):
        raise NotAdmitted(answer)
    return answer


def admit(session: Session, request: Request, target: Target) -> Placement:
    prepare_devices(session)
    if not (pids := [] if target.launcher and target.pids else pids_of(session, target)):
        return _decide(session, request, target, EMPTY)
    found = whereabouts.find(session.host.tree, session.machine, pids)
    placement = _decide(session, request, target, found.favourite_cpus(session.machine))
    if lack := RealRoom(session).book(found.memory, placement.mems):
        hint = "name its memory in the request, so that it gets nodes with room"
        raise Refused(f"cannot place {placement.name}: {lack}", hint)
    return placement
