"""What planning, claiming and releasing answer. A shared placement in here is as it runs now."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numapin.model.claim import Claim
from numapin.model.errors import Refused
from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Placement, Refusal, Stay
from numapin.model.request import NOTHING, Request

Json = dict[str, Any]


class Event(NamedTuple):
    """Something that happened along the way, for the journal or for standard error."""

    kind: str
    workload: str
    message: str
    size_bytes: int = 0  # of the memory that is about to move

    @property
    def line(self) -> str:
        return f"{self.workload}: {self.message}" if self.workload else self.message


Listener = Callable[[Event], None]


class NotAdmitted(Refused):
    def __init__(self, refusal: Refusal, verb: str = "place") -> None:
        super().__init__(
            f"cannot {verb} {refusal.name}: {refusal.reason}", "; or ".join(refusal.suggestions)
        )
        self.refusal = refusal


class Outcome(NamedTuple):
    request: Request
    answer: Placement | Refusal
    earlier: Placement | None = None  # what a workload of this name holds now

    @property
    def moves_from(self) -> Placement | None:
        old, new = self.earlier, self.answer
        if old is None or isinstance(new, Refusal):
            return None
        stays = (old.cpus, old.mems, old.devices) == (new.cpus, new.mems, new.devices)
        return None if stays else old


class CpuPools(NamedTuple):
    shared: IdSet
    reserved: IdSet


class Plan(NamedTuple):
    outcomes: Sequence[Outcome]
    pools: CpuPools


class Free(NamedTuple):
    """What one node has left to grant."""

    node: int
    is_drained: bool
    cpus: IdSet
    memory: Mapping[int, int]  # bytes, by page size
    devices: Mapping[str, int]  # by pool or PF


class Status(NamedTuple):
    claims: Sequence[Claim]
    pools: CpuPools
    free: Sequence[Free] = ()


class Placed(NamedTuple):
    claim: Claim
    changed: bool
    stayed_behind: Mapping[str, int]  # bytes on other nodes, by kind of memory


class Change(NamedTuple):
    """An update or a move of one workload."""

    old: Claim
    new: Claim
    moving_bytes: int = 0
    stayed_behind: Mapping[str, int] = NOTHING  # as in Placed

    @property
    def changes(self) -> bool:
        old, new = self.old, self.new
        return (old.request, old.placement) != (new.request, new.placement) or self.moving_bytes > 0


class Changes(NamedTuple):
    made: Sequence[Change] = ()
    stays: Sequence[Stay] = ()
    drained: IdSet = EMPTY  # all the nodes that are, afterwards
    drain_changes: bool = False
    fits: Sequence[Placement] = ()  # the request that room was made for
    proven: bool = True  # that no fewer moves make that room
    is_done: bool = False  # and not just planned


class Released(NamedTuple):
    name: str
    changed: bool
    kept_by: str | None  # the file that keeps its grant set aside
