"""What a kind of workload says about itself."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol

from numapin.enforce.effect import Ownership
from numapin.host import cgroups, procfs
from numapin.host.seam import Host
from numapin.inputs.declared import Declared
from numapin.model.claim import Claim


class Presence(Enum):
    RUNNING = auto()  # in the cgroup that was placed
    RESTARTED = auto()  # in a new cgroup of the same path
    BETWEEN_RUNS = auto()  # nothing runs, but it is expected back
    ENDED = auto()


class Surroundings(Protocol):
    host: Host

    @property
    def boot_id(self) -> str: ...
    @property
    def declared(self) -> Sequence[Declared]: ...


class Kind:
    name: str  # as the ledger stores it and status shows it
    ownership = Ownership()
    has_vcpus = False  # its engine pins each of its threads, and binds its memory cell by cell
    starts_in_its_grant = False  # by what its engine was told, so we enforce it once we see it
    outlasts_release = False  # a release ends its enforcement, but its grant stays set aside
    kept_by_folder = False  # its grant lasts for as long as the folder `claim.keep` does
    may_be_in_a_pod = False  # of an engine that tells us nothing of the pod's other containers
    fixed_because = ""  # why its grant can be neither moved nor resized
    announced_in: str | None = None  # a folder that changes when one starts

    def presence(self, around: Surroundings, claim: Claim) -> Presence:
        """Of the workload of a claim that was enforced."""
        tree, cgroup = around.host.tree, claim.cgroup
        if claim.boot_id != around.boot_id:
            return Presence.ENDED
        if claim.process:
            pid, started = claim.process
            return Presence.RUNNING if procfs.started(pid, tree) == started else Presence.ENDED
        if not cgroup:
            return Presence.ENDED
        cgroup_id = cgroups.id_of(cgroup, tree)
        if cgroup_id == claim.cgroup_id and cgroups.populated(cgroup, tree):
            return Presence.RUNNING
        if not self.is_expected_back(around.host, claim):
            return Presence.ENDED
        return Presence.BETWEEN_RUNS if cgroup_id in (0, claim.cgroup_id) else Presence.RESTARTED

    def is_expected_back(self, host: Host, claim: Claim) -> bool:
        """Its cgroup is empty, gone or new. Should the claim stay enforced all the same?"""
        return False

    def is_kept(self, around: Surroundings, claim: Claim) -> bool:
        """Whether its grant stays set aside once the workload has ended."""
        return bool(claim.keep and around.host.tree.inode(claim.keep.lstrip("/")))

    def find_running(self, host: Host, claim: Claim) -> str | None:
        """The cgroup of a workload that runs although its claim is idle."""
        return None

    def departure(self, host: Host, claim: Claim) -> str:
        """How it has left a grant that nothing holds it to."""
        return ""
