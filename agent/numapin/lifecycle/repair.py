"""Puts back what has drifted from one active claim."""

from collections.abc import Sequence
from typing import NamedTuple

from numapin.enforce import effects
from numapin.enforce.effect import Effect
from numapin.host import cgroups
from numapin.lifecycle.session import Session
from numapin.model.claim import Claim


class Repaired(NamedTuple):
    claim: Claim
    drift: Sequence[str] = ()


def repair(session: Session, claim: Claim, among: Sequence[Effect] = effects.PER_CLAIM) -> Repaired:
    """Raises HostCannot if it stays wrong. A unit's new cgroup is enforced too, but is no drift."""
    cgroup_id = cgroups.id_of(claim.cgroup or "", session.host.tree)
    if not cgroup_id:
        return Repaired(claim)
    if cgroup_id != claim.cgroup_id:
        session.ledger.put(claim := claim._replace(cgroup_id=cgroup_id))
        return Repaired(effects.apply(session, claim, effects.IN_CGROUP))
    if drift := effects.drift(session, claim, among):
        effects.apply(session, claim, among)
    return Repaired(claim, drift)
