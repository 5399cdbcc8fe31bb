"""Carries out updates and moves. updating.py and moving.py plan them, with or without the lock."""

from collections.abc import Callable

from numapin.ledger.drains import set_drained
from numapin.lifecycle.admitting import admissions
from numapin.lifecycle.claiming import Claimed, counted
from numapin.lifecycle.placing import finished
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle, transition
from numapin.lifecycle.view import View
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.placement import Placement, Stay
from numapin.model.quantity import format_bytes
from numapin.model.request import Request
from numapin.model.results import Change, Changes, Event


def regranted(claim: Claim, request: Request, placement: Placement) -> Claim:
    """As it is to be. The effects add the rest."""
    return Claim(
        request,
        placement,
        claim.state,
        claim.kind,
        cgroup=claim.cgroup,
        cgroup_id=claim.cgroup_id,
        unit=claim.unit,
        keep=claim.keep,
        process=claim.process,
    )


def carry_out(session: Session, change: Change, verb: str) -> Change:
    if not change.changes:
        return change
    new, size = change.new, change.moving_bytes
    if size:
        message = f"moving {format_bytes(size)} to {new.placement.mems.named('node')}"
        session.tell(Event("moving", new.name, message, size))
    # An earlier move may have rewritten its list of shared CPUs.
    done = transition(session, session.ledger.get(new.name), new, verb)
    placed = finished(session, Claimed(done, True))
    return change._replace(
        new=placed.claim.warned(*new.warnings), stayed_behind=placed.stayed_behind
    )


def _drain(session: Session, planned: Changes) -> None:
    set_drained(session.folders.state_dir, planned.drained)
    for node in planned.drained - session.drained:
        session.record(Event("drained", "", f"node {node} is drained"))
    for node in session.drained - planned.drained:
        session.record(Event("undrained", "", f"node {node} takes grants again"))
    session.drained = planned.drained


def change(session: Session, plan: Callable[[View], Changes], verb: str, name: str = "") -> Changes:
    """Unless it is for one `name`, it goes on past a move that fails."""
    with counted(session, name):
        settle(session, session.ledger.claims())
        if session.declared:
            admissions(session)
        session.recorded_claims = session.ledger.claims()
        planned = plan(session)
        _drain(session, planned)
        made, stays = [], list(planned.stays)
        for one in planned.made:
            try:
                made.append(carry_out(session, one, verb))
            except HostCannot as error:
                if name:
                    raise
                stays.append(Stay(one.new.name, error.message))
    return planned._replace(made=made, stays=stays, is_done=True)
