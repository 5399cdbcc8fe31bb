"""Brings the host back in line with the ledger. Restart, hotplug and the timer all come here."""

from collections.abc import Sequence
from typing import Literal

from numapin.host import cgroups
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.placement import Holding
from numapin.plan.conflicts import conflicts
from numapin.usecases import settle
from numapin.usecases.claim import enforce_cgroup
from numapin.usecases.release import reap
from numapin.usecases.reserve import prepare_devices, reserve_declared
from numapin.usecases.session import Event, Session
from numapin.usecases.survey import is_running
from numapin.usecases.vms import take_up_started


def _repair(session: Session, claim: Claim) -> tuple[Claim, str]:
    """Returns the claim, and what is still wrong with its cgroup."""
    cgroup_id = cgroups.id_of(claim.cgroup or "") if claim.state == "active" else 0
    if not cgroup_id:
        return claim, ""
    claim = claim._replace(cgroup_id=cgroup_id)  # a restarted unit has a new cgroup
    if drift := session.cpusets.drift(claim):
        try:
            enforce_cgroup(session, claim)
        except HostCannot as error:
            return claim, error.message
        session.tell(Event("repaired", claim.name, f"repaired: {'; '.join(drift)}"))
        session.ledger.count({"repairs": 1})
    return claim, ""


def _judge(session: Session, claim: Claim, others: Sequence[Holding]) -> None:
    repaired, broken = _repair(session, claim)
    # The hardware's own change explains a broken cgroup better than the kernel's reply does.
    reasons = conflicts(session.planner.inventory, claim.placement, others) or [broken]
    unit = claim.request.unit
    if (
        claim.state == "idle"
        and unit
        and session.manager
        and session.manager.get(unit, "SubState") == "running"
    ):
        reasons = [f"{unit} runs unplaced: restart it, or adopt it with place --unit"]
    repaired = repaired._replace(degraded="; ".join(reasons))
    if repaired.degraded != claim.degraded:
        kind = "degraded" if repaired.degraded else "recovered"
        session.tell(Event(kind, claim.name, f"{kind}: {repaired.degraded or claim.degraded}"))
    if repaired != claim:
        session.ledger.put(repaired)


def _with_memory_before(claims: Sequence[Claim]) -> list[tuple[Claim, list[Holding]]]:
    """Where a node has shrunk, only the claims that no longer fit are flagged, not all of them."""
    used: dict[tuple[int, int], int] = {}
    paired = []
    for claim in claims:
        memory = tuple(
            grant._replace(size_bytes=used.get(grant[:2], 0)) for grant in claim.placement.memory
        )
        paired.append((claim, [Holding("other workloads", memory=memory)]))
        for grant in claim.placement.memory:
            used[grant[:2]] = used.get(grant[:2], 0) + grant.size_bytes
    return paired


def reconcile(session: Session) -> None:
    ledger = session.ledger
    reap(session, ledger.claims())
    prepare_devices(session)
    reserve_declared(session)
    take_up_started(session)
    settle.everything(session)
    claims = ledger.claims()
    ledger.refresh_mirror(claims)
    for claim, others in _with_memory_before(
        sorted(claims, key=lambda claim: claim.state != "active")
    ):
        _judge(session, claim, others)


def reconcile_one(
    session: Session, name: str
) -> Literal["fine", "stopping", "broken", "still broken"]:
    """After an event on one cgroup. Only a full reconcile marks a workload degraded."""
    claim = session.ledger.get(name)
    if claim is None or reap(session, [claim]):
        return "fine"
    repaired, broken = _repair(session, claim)
    if repaired != claim:
        session.ledger.put(repaired)
    if broken:
        return "still broken" if claim.degraded else "broken"
    return (
        "stopping"
        if claim.state == "active" and claim.unit and not is_running(repaired)
        else "fine"
    )
