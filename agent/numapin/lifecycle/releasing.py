"""Gives grants back on an operator's word."""

from numapin.enforce import effects
from numapin.lifecycle.claiming import current_claim
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import end
from numapin.model.errors import HostCannot
from numapin.model.results import Event, Released
from numapin.workloads.kinds import kind_of


def release(session: Session, name: str) -> Released:
    """A declared workload loses its enforcement, but its file keeps the grant set aside."""
    before, left = session.ledger.get(name), None
    if not before and (
        copies := [c for c in session.ledger.claims() if c.request.set_name == name]
    ):
        results = [release(session, copy.name) for copy in copies]
        return Released(name, any(one.changed for one in results), results[0].kept_by)
    if claim := current_claim(session, name):
        left = session.when_ended(claim) if kind_of(claim).outlasts_release else None
        if left != claim:
            end(session, claim, left)
            session.record(Event("released", name, f"released: {claim.placement.in_short}"))
    return Released(name, before != left, left.keep if left else None)


def release_all(session: Session) -> list[Released]:
    """One that is stuck does not keep the others from their release."""
    released, stuck = [], []
    for claim in session.ledger.claims():
        try:
            # An earlier release may have found this one ended, and freed it along the way.
            one = release(session, claim.name)
            released.append(one._replace(changed=claim != session.ledger.get(claim.name)))
        except HostCannot as error:
            stuck.append(f"{claim.name}: {error.message}")
    effects.converge(session)
    if stuck:
        raise HostCannot(f"not released: {'; '.join(stuck)}", "mend that, and release again")
    return released
