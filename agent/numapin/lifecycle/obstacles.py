"""What only the host can say against moving a workload."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from numapin.host import cgroups, memory_use
from numapin.host.areas import data_by_node
from numapin.host.pinned_memory import dma_user
from numapin.lifecycle.health import runs_unplaced
from numapin.lifecycle.view import View
from numapin.model.claim import Claim
from numapin.model.idset import IdSet
from numapin.model.quantity import format_bytes
from numapin.workloads.kinds import is_understood, kind_of


def _pids(view: View, claim: Claim) -> list[int]:
    return cgroups.pids(claim.cgroup, view.host.tree) if claim.cgroup else []


def why_fixed(view: View, claim: Claim) -> str:
    """Why its grant cannot change at all, or nothing."""
    if not is_understood(claim):
        return "a later numapin placed it"
    if claim.state == "idle" and not kind_of(claim).outlasts_release:
        return (
            kind_of(claim).fixed_because or "it has not started, and its engine may know its grant"
        )
    if claim.state == "active" and not view.is_running(claim):
        return "it is between two runs"
    return kind_of(claim).fixed_because or runs_unplaced(view, claim)


def why_its_memory_stays(view: View, claim: Claim) -> str:
    user = dma_user(view.host.tree, _pids(view, claim))
    return user and f"a device may be using its memory: {user}"


def why_it_stays(view: View, claims: Sequence[Claim], name: str) -> str:
    claim = next((one for one in claims if one.name == name), None)
    return why_fixed(view, claim) or why_its_memory_stays(view, claim) if claim else ""


def resident(view: View, claim: Claim, kinds: Collection[str]) -> Counter[int]:
    return data_by_node(_pids(view, claim), view.host.tree, kinds)


class RealRoom:
    """A workload may hold far more than its request names, and all of it would move."""

    def __init__(self, view: View) -> None:
        self._tree, self._gained = view.host.tree, Counter[int]()

    def book(self, memory: Mapping[int, int], mems: IdSet) -> str:
        """Counts this memory as moved to these nodes, or returns why it cannot be."""
        leaving = {node: size for node, size in memory.items() if node not in mems}
        if not (moving := sum(leaving.values())):
            return ""
        room = [memory_use.available(self._tree, node) for node in mems]
        free = sum(filter(None, room)) - sum(self._gained[node] for node in mems)
        if None not in room and moving > free:
            return (
                f"{format_bytes(moving)} of its memory would move to {mems.named('node')}, "
                f"where {format_bytes(max(free, 0))} is free"
            )
        self._gained.subtract(leaving)
        self._gained.update(dict.fromkeys(mems, moving // len(mems)))
        return ""
