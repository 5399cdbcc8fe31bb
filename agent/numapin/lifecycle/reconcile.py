"""Brings the host back in line with the ledger. Restart, hotplug and the timer all come here."""

from collections.abc import Sequence
from typing import Literal

from numapin.enforce import effects
from numapin.enforce.effect import Effect
from numapin.lifecycle.admitting import admissions, prepare_devices
from numapin.lifecycle.claiming import take_up
from numapin.lifecycle.health import faults, runs_unplaced
from numapin.lifecycle.repair import repair
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot, NumapinError
from numapin.model.results import Event
from numapin.workloads import cgroup
from numapin.workloads.kind import Presence
from numapin.workloads.kinds import is_understood, kind_of


def _tell_of_drift(session: Session, name: str, drift: Sequence[str]) -> None:
    if drift:
        session.tell(Event("repaired", name, f"repaired: {'; '.join(drift)}"))
        session.ledger.count({"repairs": 1})


def _repair(session: Session, claim: Claim, among: Sequence[Effect]) -> str:
    """Returns what is still wrong."""
    if claim.state == "active" and is_understood(claim):
        try:
            _tell_of_drift(session, claim.name, repair(session, claim, among).drift)
        except HostCannot as error:
            return error.message
    return ""


def _take_up_started(session: Session) -> None:
    for claim in session.ledger.heavy_claims():
        kind = kind_of(claim)
        waits = claim.state == "idle" and kind.starts_in_its_grant
        if waits and (path := kind.find_running(session.host, claim)):
            try:
                take_up(session, claim.name, cgroup.of_path(session.host, path))
                session.tell(Event("adopted", claim.name, "it has started"))
            except NumapinError as error:
                session.warn(claim, error.sentence)


def _mark(session: Session, name: str, reason: str) -> None:
    if (claim := session.ledger.get(name)) and claim.degraded != reason:
        kind = "degraded" if reason else "recovered"
        session.tell(Event(kind, name, f"{kind}: {reason or claim.degraded}"))
        session.ledger.put(claim._replace(degraded=reason))


def reconcile(session: Session) -> None:
    ledger = session.ledger
    settle(session, ledger.claims())
    prepare_devices(session)
    if session.declared:
        admissions(session)
    _take_up_started(session)
    _tell_of_drift(session, "", effects.converge(session))
    claims = ledger.claims()
    found = faults(session, claims)
    for claim in filter(is_understood, claims):
        broken = _repair(session, claim, effects.PER_CLAIM)
        # The hardware's own change explains a broken cgroup better than the kernel's reply does.
        reason = runs_unplaced(session, claim) or found[claim.name] or broken
        reason = reason or kind_of(claim).departure(session.host, claim)
        if reason != claim.degraded:
            _mark(session, claim.name, reason)
    if any(claim.placement.devices for claim in claims):
        effects.converge(session)  # a device that was bound anew has other interrupts
    session.refresh_copies()


def steer_again(session: Session) -> None:
    """After a link has come up, with interrupts and queues that were not there before."""
    _tell_of_drift(session, "", effects.converge(session, effects.FOLLOWING))


def reconcile_one(
    session: Session, name: str
) -> Literal["fine", "stopping", "broken", "still broken"]:
    """After an event on one cgroup. Only a full reconcile marks a workload degraded."""
    claim = session.ledger.get(name)
    if claim is None or settle(session, [claim]):
        return "fine"
    if _repair(session, claim, effects.IN_CGROUP):
        return "still broken" if claim.degraded else "broken"
    if claim.state == "active" and claim.unit and session.presence(claim) is Presence.BETWEEN_RUNS:
        return "stopping"  # and no event will say when systemd is done with it
    return "fine"
