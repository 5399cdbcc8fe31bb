"""Lifts a pod's quota, which would throttle an exclusive container. Its others keep their own."""

from contextlib import suppress
from typing import NamedTuple

from numapin.enforce import cgroupfs
from numapin.enforce.effect import Effect, Scene, Sight, claims_after, record_of, with_record
from numapin.host import cgroups
from numapin.host.units import unit_of
from numapin.model.claim import Claim
from numapin.model.errors import NoSuchUnit

QUOTA = "cpu.max"


class QuotaBefore(NamedTuple):
    pod_quota: str = ""


def _pod(claim: Claim) -> str:
    return (claim.keep or "").removeprefix(f"/{cgroups.ROOT}")


def _quota(scene: Sight, claim: Claim) -> str:
    quota = cgroups.read(_pod(claim), QUOTA, scene.host.tree) or ""
    return "" if quota.startswith("max") else quota


def _set(scene: Scene, claim: Claim, quota: str) -> None:
    with suppress(NoSuchUnit):
        cgroupfs.configure(
            scene.host, _pod(claim), unit_of(scene.host, _pod(claim)), {QUOTA: quota}
        )


class PodQuota(Effect):
    record = QuotaBefore

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return bool(claim.cgroup) and claim.placement.exclusive and scene.ownership(claim).pod_quota

    def _siblings(self, scene: Scene, claim: Claim) -> list[Claim]:
        """The pod's other containers for which the quota is lifted."""
        rest = (other for other in claims_after(scene, claim, None) if other.in_force)
        return [other for other in rest if other.keep == claim.keep and self.concerns(scene, other)]

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        if not self.concerns(scene, claim):
            return claim
        if quota := _quota(scene, claim):
            return with_record(claim, QuotaBefore(quota))
        lifted_for = next(iter(self._siblings(scene, claim)), claim.replaces)
        return with_record(claim, record_of(lifted_for, QuotaBefore))

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        if _quota(scene, claim):
            _set(scene, claim, "")
        return claim

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        return [f"its pod has the quota {quota}"] if (quota := _quota(scene, claim)) else []

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        before = record_of(claim, QuotaBefore).pod_quota
        still_needed = successor or self._siblings(scene, claim)
        if before and not still_needed and cgroups.id_of(_pod(claim), scene.host.tree):
            _set(scene, claim, before)
