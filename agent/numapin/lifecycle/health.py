"""Why a claim is degraded. status and the daemon both ask here."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from numapin.enforce import effects
from numapin.lifecycle.view import View
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.placement import Holding
from numapin.plan.conflicts import conflicts
from numapin.workloads.kind import Presence
from numapin.workloads.kinds import is_understood, kind_of

UNPLACED_REMEDY = "restart it, or adopt it with place --unit"


def runs_unplaced(view: View, claim: Claim) -> str:
    """Empty unless it runs outside the grant that waits for it."""
    if claim.state == "idle" and not kind_of(claim).starts_in_its_grant:
        with suppress(HostCannot):  # systemd is out of reach
            if view.cgroup_now(claim):
                return f"{claim.request.unit} runs unplaced: {UNPLACED_REMEDY}"
    return ""


def _runs(view: View, claim: Claim) -> bool:
    return view.presence(claim) in (Presence.RUNNING, Presence.RESTARTED)


def drift_seen(view: View, claim: Claim) -> str:
    """What a look at its cgroup shows to be wrong now, with or without a daemon to repair it."""
    if claim.state != "active" or not is_understood(claim):
        return ""
    with suppress(HostCannot):  # systemd is out of reach
        if _runs(view, claim):
            found = "; ".join(effects.drift(view, claim, effects.IN_CGROUP))
            found = found or kind_of(claim).departure(view.host, claim)
            return found if found and _runs(view, claim) else ""  # it may just have ended
    return ""


def faults(view: View, claims: Sequence[Claim]) -> dict[str, str]:
    """By name: what the machine or the config no longer allows, or nothing.

    Where a node has shrunk, only the claims that no longer fit are flagged, idle ones first.
    """
    used: Counter[tuple[int, int]] = Counter()
    found = {}
    for claim in sorted(claims, key=lambda claim: claim.state != "active"):
        memory = claim.placement.memory
        before = tuple(grant._replace(size_bytes=used[grant[:2]]) for grant in memory)
        others = [Holding("other workloads", memory=before)]
        found[claim.name] = "; ".join(conflicts(view.planner.inventory, claim.placement, others))
        used.update({grant[:2]: grant.size_bytes for grant in memory})
    return found
