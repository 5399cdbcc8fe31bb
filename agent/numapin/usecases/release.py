"""Undoes a claim, and finds those that are due for it."""

import os
from contextlib import suppress

from numapin.enforce.thread_masks import pinning_kept
from numapin.host import cgroups, neighbours
from numapin.model.claim import ENGINES_KINDS, Claim
from numapin.model.errors import HostCannot
from numapin.reports.views import Json
from numapin.usecases import settle
from numapin.usecases.session import Event, Session
from numapin.usecases.survey import exclusive_cpus, is_running


def env_file(session: Session, unit: str) -> str:
    return f"{session.site.run_dir}/env/{unit}.env"


def is_kept(session: Session, claim: Claim) -> bool:
    """Whether the grant waits for its workload to come back."""
    if claim.kind in ENGINES_KINDS:
        return os.path.exists(claim.keep or "")
    return claim.kind == "declared" and any(
        entry.request.name == claim.name if entry.request else entry.path == claim.keep
        for entry in session.declared
    )


def has_ended(session: Session, claim: Claim) -> bool:
    if is_running(claim):
        return False
    if claim.boot_id != session.boot_id or claim.kind in ("process", *ENGINES_KINDS):
        return True
    if session.manager and (unit := claim.request.unit or claim.unit):
        return not session.manager.is_busy(unit)
    return claim.cgroup_id != cgroups.id_of(claim.cgroup or "")  # an empty cgroup may fill again


def _undo_devices(session: Session, claim: Claim) -> None:
    from numapin.enforce import devices

    saved = claim.undo["devices"]
    if claim.kind == "container" and not is_running(claim):
        devices.await_interfaces(saved)
    session.look_again()
    present = [session.machine.by_address[a] for a in saved if a in session.machine.by_address]
    # An address that an ended workload left behind is no use of the device.
    ended = () if is_running(claim) else saved
    busy = {address for h in neighbours.devices_in_use(present, ended) for address in h.devices}
    for warning in devices.undo(claim.placement, saved, busy):
        session.tell(Event("warning", claim.name, warning))
    session.look_again()


def _undo(session: Session, claim: Claim) -> None:
    assert claim.cgroup
    if "devices" in claim.undo:
        _undo_devices(session, claim)
    pool = session.machine.cpus - exclusive_cpus(settle.claims_in_force(session))
    if claim.kind != "process":
        released = {claim.cgroup: [cgroups.id_of(claim.cgroup), str(pool)]}
        session.saved.put("released", session.saved.get("released") | released)
    with pinning_kept(claim.cgroup):
        session.cpusets.undo(claim, pool)
        if not claim.is_light:
            settle.everything(session)
    if claim.request.unit:
        with suppress(FileNotFoundError):
            os.unlink(env_file(session, claim.request.unit))


def let_go(session: Session, claim: Claim, keep: bool) -> None:
    """The resources stay recorded as held until the host has been put back."""
    if claim.state != "idle" and claim.boot_id == session.boot_id:
        session.ledger.put(claim._replace(state="releasing"))
        _undo(session, claim)
    if keep:
        session.ledger.put(
            Claim(claim.request, claim.placement, "idle", claim.kind, keep=claim.keep)
        )
    else:
        session.ledger.delete(claim.name)
        if claim.kind == "vm":
            settle.hugepage_pools(session, settle.claims_in_force(session))


def reap(session: Session, claims: list[Claim]) -> bool:
    """Finishes what a crash left, and frees what has ended. Returns whether anything changed."""
    changed = False
    for claim in claims:
        if claim.state == "active" and not has_ended(session, claim):
            continue
        keep = is_kept(session, claim)
        if claim.state == "idle" and keep:
            continue
        try:
            let_go(session, claim, keep)
        except HostCannot as error:  # one stuck claim must not block the others
            session.tell(Event("warning", claim.name, f"not released yet: {error.message}"))
            continue
        cause = (
            "it has ended" if claim.state in ("active", "idle") else f"{claim.state} was cut short"
        )
        session.tell(Event("ended", claim.name, f"{'idle' if keep else 'released'}: {cause}"))
        changed = True
    return changed


def release(session: Session, name: str) -> Json:
    """A declared workload loses its enforcement, but its file keeps the grant reserved."""
    changed = False
    if claim := session.ledger.get(name):
        keep = claim.kind == "declared" and is_kept(session, claim)
        if changed := not (keep and claim.state == "idle"):
            let_go(session, claim, keep)
    reap(session, session.ledger.heavy_claims())
    left = session.ledger.get(name)
    return {"name": name, "changed": changed, "reserved_by": left.keep if left else None}


def release_all(session: Session) -> Json:
    """One that is stuck does not keep the others from their release."""
    released, stuck = [], []
    for claim in session.ledger.claims():
        try:
            released.append(release(session, claim.name))
        except HostCannot as error:
            stuck.append(f"{claim.name}: {error.message}")
    settle.everything(session)
    if stuck:
        raise HostCannot(f"not released: {'; '.join(stuck)}", "mend that, and release again")
    return {"changed": any(one["changed"] for one in released), "workloads": released}
