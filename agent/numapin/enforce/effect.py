"""What an effect is, and what it has to work with. docs/ARCHITECTURE.md shows how to add one."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from numapin.host import cgroups
from numapin.host.pins import Pin
from numapin.host.seam import Host
from numapin.ledger.folders import Folders
from numapin.ledger.records import plain, typed
from numapin.ledger.saved import Saved
from numapin.ledger.store import Ledger
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.machine import Machine
from numapin.plan.planner import Planner

Record = TypeVar("Record")


class Ownership(NamedTuple):
    """Which parts of a workload's set-up are numapin's. Its kind says; the rest is its owner's."""

    cgroup: bool = False  # we make it, and remove it
    cpuset: bool = True  # without this, it is only recorded, and nothing moves for it
    memory_nodes: bool = True
    limits: bool = True  # its quota, weight and memory limits
    devices: bool = True
    pod_quota: bool = False  # the quota of the cgroup that keeps its grant
    pages_while_idle: bool = False  # it takes its hugepages before we hear of its start
    namespace: bool = False  # its interfaces may be moved into a network namespace of its own
    has_own_mounts: bool = False


class Sight(Protocol):
    """What it takes to look for drift, which needs no lock."""

    host: Host
    config: Config
    folders: Folders
    saved: Saved

    @property
    def machine(self) -> Machine: ...

    def ownership(self, claim: Claim) -> Ownership: ...


class Scene(Sight, Protocol):
    """One turn at the ledger's lock, as effects see it."""

    ledger: Ledger

    @property
    def planner(self) -> Planner: ...

    @property
    def pins(self) -> Sequence[Pin]:
        """The neighbours'."""

    def look_again(self) -> None:
        """Has the machine read anew, after a change to its devices."""

    def is_running(self, claim: Claim) -> bool: ...

    def cgroup_now(self, claim: Claim) -> str | None:
        """Where its workload is, even if the claim is not enforced there."""

    def warn(self, claim: Claim, message: str) -> None: ...


class Effect:
    """One kind of change that a claim makes to the host.

    `apply` and `restore` may be cut short at any write and then run again, in either order.
    """

    record: Any = None  # the named tuple that `capture` adds to a claim
    changes_cpusets = False
    shows_in_cgroup = False  # so that its drift is looked for at each event on the cgroup

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.cgroup is not None

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        """Adds what is wanted, and what is there now. Changes nothing.

        Of what `claim.replaces` has changed already, that claim's record has the original.
        """
        return claim

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        raise NotImplementedError

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        """How the host differs from the claim. It is also how `apply` is read back."""
        return []

    def was_overtaken(self, scene: Sight, claim: Claim) -> bool:
        """Whether the host has undone what was just applied, so that it is worth another try."""
        return False

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        """Gives back whatever the claim changed and its successor does not go on to use."""
        raise NotImplementedError

    def end_run(self, scene: Scene, claim: Claim) -> Claim:
        """Restores what a restarted unit must get afresh. Returns the claim without that record."""
        return claim


class HostWideEffect(Effect):
    """One that all claims share. It works its goal out anew each time, and keeps its records."""

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        """Brings the host in line with these claims. Returns the drift that this mended."""
        raise NotImplementedError

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        self.converge(scene, claims_after(scene, claim, claim))
        return claim

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        if not (successor and successor.in_force):  # or applying that one does it
            self.converge(scene, claims_after(scene, claim, successor))


def claims_after(scene: Scene, claim: Claim, successor: Claim | None) -> list[Claim]:
    """The claims, light ones aside, as they are once `successor` has taken this one's place."""
    rest = [other for other in scene.ledger.heavy_claims() if other.name != claim.name]
    return [*rest, successor or claim._replace(state="releasing")]


def is_its_cgroup(scene: Scene, claim: Claim) -> bool:
    """A later cgroup of the same path is another's, unless our unit properties still shape it."""
    if claim.unit and not scene.ownership(claim).cgroup:
        return True
    return claim.cgroup_id in (0, cgroups.id_of(claim.cgroup or "", scene.host.tree))


def with_record(claim: Claim, record: tuple[object, ...]) -> Claim:
    return claim._replace(undo={**claim.undo, **plain(record)})


def record_of(claim: Claim | None, record: type[Record]) -> Record:
    """Each field of a record has a default, and a name that no other effect's record uses."""
    return typed(record, claim.undo if claim else {})
