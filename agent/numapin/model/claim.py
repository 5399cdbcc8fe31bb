"""A placement, the cgroup that it is enforced on, and how to undo that."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from numapin.model.config import Fence
from numapin.model.idset import IdSet
from numapin.model.placement import Holding, Placement
from numapin.model.request import NOTHING, Request

# Whoever holds the ledger's lock and finds "claiming" or "releasing" has found a crash.
# "idle" is held for a workload that is not running: nothing is enforced.
ClaimState = Literal["claiming", "active", "idle", "releasing"]
# Where the shared workloads that numapin starts go: with systemd, and without.
SHARED_HOMES = ("/numapin_shared.slice", "/numapin_shared")

# A field that a later numapin stored: the keys and indexes that lead to it, and its value.
UnknownField = tuple[tuple[str | int, ...], Any]


class Target(NamedTuple):
    """What is to be placed: a cgroup, processes that need one, or something yet to start."""

    kind: str  # see workloads/
    pids: tuple[int, ...] = ()
    unit: str | None = None
    cgroup: str | None = None  # as /proc/PID/cgroup shows it
    keep: str | None = None  # the path that keeps its grant between runs: a file, bundle or cgroup
    launcher: int = 0  # the `numapin run` that starts it. Nothing of it runs yet
    process: tuple[int, ...] = ()  # see Claim


class Claim(NamedTuple):
    request: Request
    placement: Placement
    state: ClaimState
    kind: str
    boot_id: str = ""
    cgroup: str | None = None
    cgroup_id: int = 0
    unit: str | None = None  # set where systemd owns the cgroup
    keep: str | None = None
    fence: Fence = "none"
    narrows: bool = False  # with no partition, the other cgroups are kept off its CPUs by lists
    steers_irqs: bool = False
    settings: Mapping[str, str] = NOTHING  # by cgroup file; kept, so a new config changes nothing
    undo: Mapping[str, Any] = NOTHING  # the effects' records, which only they read
    unmovable_irqs: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()
    degraded: str = ""
    replaces: "Claim | None" = None  # while claiming: what was in force, and is again after a crash
    pids: tuple[int, ...] = ()  # while claiming: the processes to move. Never stored
    is_new: bool = False  # while claiming: they wait to become the workload. Never stored
    process: tuple[int, ...] = ()  # the pid and the start time of one that it ends with
    unknown: tuple[UnknownField, ...] = ()

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def shown_state(self) -> str:
        return "degraded" if self.degraded else self.state

    @property
    def fenced_by(self) -> Literal["partition", "narrowing", "none"]:
        return "narrowing" if self.narrows else "none" if self.fence == "none" else "partition"

    @property
    def fence_text(self) -> str:
        texts = {"partition": f"partition ({self.fence})", "narrowing": "other cgroups narrowed"}
        return texts.get(self.fenced_by, "none")

    @property
    def in_force(self) -> bool:
        return self.state not in ("idle", "releasing")

    @property
    def in_shared_home(self) -> bool:
        return (self.cgroup or "").rpartition("/")[0] in SHARED_HOMES

    @property
    def is_light(self) -> bool:
        """In a scope of ours, with nothing to itself. There may be thousands of these."""
        placement = self.placement
        return self.in_shared_home and not (
            placement.exclusive or placement.devices or placement.hugepages
        )

    @property
    def is_changing(self) -> bool:
        """While claiming: the grant in force until now has other CPUs or memory nodes."""
        old, new = self.replaces, self.placement
        return bool(
            old
            and old.in_force
            and (old.placement.cpus, old.placement.mems) != (new.cpus, new.mems)
        )

    def holding(self) -> Holding:
        """While one grant replaces another, both are held."""
        held = self.placement.holding()
        return held.joined(self.replaces.holding()) if self.replaces else held

    def warned(self, *warnings: str) -> "Claim":
        return self._replace(warnings=tuple(dict.fromkeys((*self.warnings, *warnings))))

    def as_idle(self) -> "Claim":
        return Claim(
            self.request, self.placement, "idle", self.kind, keep=self.keep, unknown=self.unknown
        )

    def after(self, earlier: "Claim") -> "Claim":
        """With the unknown fields of the claim that it follows, where those still apply."""
        changed = [f for f in ("request", "placement") if getattr(self, f) != getattr(earlier, f)]
        kept = (field for field in earlier.unknown if field[0][0] not in changed)
        return self._replace(unknown=tuple(kept))


def exclusive_cpus(claims: Iterable[Claim]) -> IdSet:
    return IdSet.union(claim.placement.held for claim in claims)


def cpus_in_force(claims: Iterable[Claim]) -> IdSet:
    """The exclusive CPUs that shared workloads are kept off now. An idle grant's are not."""
    return exclusive_cpus(claim for claim in claims if claim.in_force)


def own_slice(kind: Literal["run", "unit", "keep"], name: str) -> str:
    """Top-level, so that even an old kernel can make it a partition. A dash would nest it."""
    stem = re.sub(r"[^A-Za-z0-9_.]", lambda found: f"\\x{ord(found[0]):02x}", name)
    return f"numapin_{kind}_{stem}.slice"


def idle_cgroup(name: str) -> str:
    """It holds the idle siblings of a workload's CPUs."""
    return f"/numapin_idle_{name}"
