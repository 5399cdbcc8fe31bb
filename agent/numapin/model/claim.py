"""A placement, the cgroup that it is enforced on, and how to undo that."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from numapin.model.config import Fence
from numapin.model.placement import Placement
from numapin.model.request import NOTHING, Request

# Whoever holds the ledger's lock and finds "claiming" or "releasing" has found a crash.
# "idle" is held for a workload that is not running: nothing is enforced.
ClaimState = Literal["claiming", "active", "idle", "releasing"]
# "process" gets a cgroup of ours. The others keep their own.
Kind = Literal["process", "adopted", "declared", "container", "pod", "vm"]
# Their grant is set aside first, and enforced once their engine has made a cgroup.
ENGINES_KINDS = ("container", "pod", "vm")


class Target(NamedTuple):
    kind: Kind
    pids: tuple[int, ...] = ()
    unit: str | None = None
    cgroup: str | None = None  # as /proc/PID/cgroup shows it
    keep: str | None = None  # the path that keeps its grant between runs: a file, bundle or cgroup


class Claim(NamedTuple):
    request: Request
    placement: Placement
    state: ClaimState
    kind: Kind
    boot_id: str = ""
    cgroup: str | None = None
    cgroup_id: int = 0
    unit: str | None = None  # set where systemd owns the cgroup
    keep: str | None = None
    fence: Fence = "none"
    steers_irqs: bool = False
    settings: Mapping[str, str] = NOTHING  # by cgroup file; kept, so a new config changes nothing
    undo: Mapping[str, Any] = NOTHING
    unmovable_irqs: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()
    degraded: str = ""

    @property
    def in_force(self) -> bool:
        return self.state in ("claiming", "active")

    @property
    def is_light(self) -> bool:
        """In a scope of ours, with nothing to itself. There may be thousands of these."""
        placement = self.placement
        huge = any(grant.page_bytes for grant in placement.memory)
        return self.kind == "process" and not (placement.exclusive or placement.devices or huge)

    @property
    def name(self) -> str:
        return self.request.name


def own_slice(kind: Literal["run", "unit"], name: str) -> str:
    """Top-level, so that even an old kernel can make it a partition. A dash would nest it."""
    stem = re.sub(r"[^A-Za-z0-9_.]", lambda found: f"\\x{ord(found[0]):02x}", name)
    return f"numapin_{kind}_{stem}.slice"
