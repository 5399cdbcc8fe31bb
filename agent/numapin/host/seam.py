"""All that numapin can do to a host. Behind it stands the real one, or the tests' simulation.

Paths are relative to the root, as a tree's are. A write that returns proves nothing: read it back.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from numapin.host.tree import LiveTree
from numapin.model.idset import IdSet
from numapin.model.scheduling import Scheduling

# The cgroup files that systemd owns in a unit's cgroup, and its property for each.
UNIT_PROPERTIES = {
    "cpuset.cpus": "AllowedCPUs",
    "cpuset.mems": "AllowedMemoryNodes",
    "cpu.max": "CPUQuotaPerSecUSec",
    "cpu.weight": "CPUWeight",
    "memory.max": "MemoryMax",
    "memory.high": "MemoryHigh",
    "memory.swap.max": "MemorySwapMax",
    "pids.max": "TasksMax",
}


class Link(NamedTuple):
    ifindex: int
    up: bool
    state: str
    mac: str | None
    enslaved: bool  # to a bond or a bridge, or carrying a VLAN or another stacked device
    addresses: tuple[str, ...]  # without IPv6's link-local ones, which appear by themselves
    has_xdp: bool = False


class VfState(NamedTuple):
    mac: str | None
    vlan: int


class Network(Protocol):
    def links(self) -> Mapping[str, Link]:
        """Those of the host's own namespace, by name."""

    def stacked_elsewhere(self) -> Mapping[int, str]:
        """By the index of one of those: a macvlan, or the like, of another namespace."""

    def vfs(self, pf: Link) -> Mapping[int, VfState]:
        """By VF index. The kernel may cut a long list short."""

    def set_vf(self, pf: Link, index: int, mac: str | None, vlan: int | None) -> None: ...
    def set_up(self, link: Link, up: bool) -> None: ...
    def remove_address(self, link: Link, address: str) -> None: ...
    def move_to_namespace(self, link: Link, pid: int) -> None: ...


class Units(Protocol):
    """systemd. Settings go in and out under their cgroup files' names, and "" is unset."""

    def exists(self, unit: str) -> bool: ...
    def cgroup_of(self, unit: str) -> str: ...
    def main_pid(self, service: str) -> int: ...

    def files_of(self, unit: str) -> list[str]:
        """Its file and its drop-ins, in the order in which they are read."""

    def root_of(self, service: str) -> str:
        """The RootDirectory= or RootImage= that all its commands start in, if any."""

    def is_running(self, service: str) -> bool:
        """Its start is complete."""

    def is_busy(self, unit: str) -> bool:
        """Running, or on its way up or down. A unit between two restarts counts."""

    def settings(self, unit: str, files: Iterable[str]) -> dict[str, str]: ...

    def set(self, unit: str, settings: Mapping[str, str]) -> None:
        """Succeeds even where the kernel refuses. Each setting leaves a drop-in until the boot."""

    def drop_ins(self, unit: str, files: Iterable[str]) -> list[str]:
        """The settings that have such a drop-in."""

    def remove_drop_ins(self, unit: str, files: Iterable[str]) -> None: ...

    def start_slice(self, unit: str, settings: Mapping[str, str]) -> None:
        """At the top, and empty."""

    def start_around(
        self, pids: Sequence[int], cgroup: str, settings: Mapping[str, str], owner: str | None
    ) -> None:
        """`cgroup` is a scope, or a slice that gets one inside it.

        The scope has the access rules of the unit `owner`, and stops when that would kill them.
        """

    def stop(self, unit: str) -> None:
        """Only for what is empty."""

    def reload(self) -> None: ...


class Host(Protocol):
    @property
    def tree(self) -> LiveTree: ...
    @property
    def systemd(self) -> Units | None: ...
    @property
    def network(self) -> Network: ...
    @property
    def is_root(self) -> bool: ...

    def write(self, path: str, value: object) -> None:
        """Raises WriteFailed, as the next three do."""

    def make_folder(self, path: str) -> None: ...
    def remove_folder(self, path: str) -> None: ...

    def set_attribute(self, path: str, name: str, value: str | None) -> None:
        """None removes it."""

    def set_affinity(self, thread: int, cpus: IdSet) -> None:
        """Does nothing if the thread has ended, or none of the CPUs is left to it."""

    def set_scheduling(self, thread: int, scheduling: Scheduling) -> None:
        """Does nothing if the thread has ended. Raises WriteFailed if the kernel refuses."""

    def put_file(self, path: str, text: str | None) -> None:
        """One of the host's own configuration, whole and durably. None removes it."""

    def migrate_pages(self, pid: int, away: IdSet, to: IdSet) -> None: ...

    def run(self, *command: str) -> str | None:
        """What a program prints, or None if it is not installed."""

    def ask_irqbalance(self, socket_path: str, command: str) -> str:
        """Raises OSError."""

    def wait_until(self, done: Callable[[], object], seconds: float) -> bool: ...

    def disconnect(self) -> None:
        """Ends the connections that it keeps. They are made anew when needed."""
