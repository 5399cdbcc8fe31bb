"""From an old grant, or none, to a new one, or none. Every change of a claim is one of these.

The ledger is written first, and holds both grants until the host has been changed and read back.
After a failure or a crash, a transition to a grant in force goes back, and any other goes on.
"""

from contextlib import suppress

from numapin.enforce import effects
from numapin.lifecycle.session import Session
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.results import Event
from numapin.workloads.kinds import is_understood


def _on_this_boot(session: Session, claim: Claim) -> Claim:
    """A boot has undone all that was enforced before it."""
    return claim if claim.boot_id == session.boot_id else claim.as_idle()


def _record(session: Session, name: str, claim: Claim | None) -> None:
    session.forget_pins()
    if claim:
        session.ledger.put(claim)
    else:
        session.ledger.delete(name)


def _go_back(session: Session, intent: Claim) -> None:
    old = intent.replaces
    if intent.boot_id == session.boot_id:
        effects.restore(session, intent, old)
        if old and old.in_force and session.is_running(old):
            # Should the kernel refuse, the old grant is still the workload's, and has drifted.
            with suppress(HostCannot):
                old = effects.apply(session, old)
    _record(session, intent.name, old)


def _enforce(session: Session, old: Claim | None, new: Claim) -> Claim:
    intent = new._replace(state="claiming", boot_id=session.boot_id, replaces=old)
    intent = effects.capture(session, intent)
    session.ledger.put(intent)
    try:
        if old:
            effects.restore(session, old, intent)
        done = effects.apply(session, intent)._replace(state="active", replaces=None, is_new=False)
        session.ledger.put(done)
    except BaseException:
        with suppress(Exception):  # the record stays, so the next command finishes this
            _go_back(session, intent)
        raise
    return done


def _withdraw(session: Session, old: Claim, idle: Claim | None) -> None:
    if effects.concerning(session, old):
        if old.state != "releasing":
            session.ledger.put(old._replace(state="releasing", boot_id=session.boot_id))
        effects.restore(session, old, idle)
    _record(session, old.name, idle)


def _set_aside(session: Session, old: Claim | None, idle: Claim) -> Claim:
    if old:
        _withdraw(session, old, idle)
    else:
        session.ledger.put(idle)
    if not old or old.placement != idle.placement:
        try:
            effects.apply(session, idle)
        except HostCannot:
            _withdraw(session, idle, old.as_idle() if old else None)
            raise
    return idle


def transition(session: Session, old: Claim | None, new: Claim, verb: str = "claimed") -> Claim:
    """`new` is "idle" or "active". Where both are in force, they must be on the same cgroup."""
    if old:
        _require_understood(old)
        old, new = _on_this_boot(session, old), new.after(old)
    done = (_set_aside if new.state == "idle" else _enforce)(session, old, new)
    if new.state != "idle" or verb != "claimed":
        had = f", from {old.placement.in_short}" if old and old.placement != new.placement else ""
        session.record(Event(verb, new.name, f"{verb}: {new.placement.in_short}{had}"))
    return done


def transition_to_nothing(session: Session, old: Claim) -> None:
    _require_understood(old)
    _withdraw(session, _on_this_boot(session, old), None)


def _require_understood(claim: Claim) -> None:
    if not is_understood(claim):
        raise HostCannot(f"{claim.name} was placed by a later numapin", "upgrade numapin")


def end(session: Session, claim: Claim, left: Claim | None) -> None:
    """Ends its enforcement. `left` is the grant that stays set aside, if any."""
    if left:
        transition(session, claim, left)
    else:
        transition_to_nothing(session, claim)


def _settle(session: Session, claim: Claim, due: Claim | None) -> None:
    current: Claim | None = claim
    if claim.state == "claiming" and (claim.replaces or not due):
        _go_back(session, claim)
        current = claim.replaces
    if current and current != due:
        end(session, current, due)


def settle(session: Session, claims: list[Claim]) -> bool:
    """Finishes what a crash left, and frees what has ended. Returns whether anything changed."""
    changed = False
    for listed in sorted(claims, key=lambda claim: claim.state in ("active", "idle")):
        # Settling one claim may rewrite another's list of shared CPUs.
        claim = session.ledger.get(listed.name) if changed else listed
        if claim is None or (due := session.settled(claim)) == claim:
            continue
        try:
            _settle(session, claim, due)
        except HostCannot as error:  # one stuck claim must not block the others
            session.warn(claim, f"not released yet: {error.message}")
            continue
        crashed = claim.state in ("claiming", "releasing")
        cause = f"{claim.state} was cut short" if crashed else "it has ended"
        session.tell(Event("ended", claim.name, f"{due.state if due else 'released'}: {cause}"))
        changed = True
    return changed
