"""What planning, claiming and releasing answer. A shared placement in here is as it runs now."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numapin.model.claim import Claim
from numapin.model.errors import Refused
from numapin.model.idset import IdSet
from numapin.model.placement import Placement, Refusal
from numapin.model.request import Request

Json = dict[str, Any]


class Event(NamedTuple):
    """Something that happened along the way, for the journal or for standard error."""

    kind: str
    workload: str
    message: str

    @property
    def line(self) -> str:
        return f"{self.workload}: {self.message}" if self.workload else self.message


Listener = Callable[[Event], None]


class NotAdmitted(Refused):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(
            f"cannot place {refusal.name}: {refusal.reason}", "; or ".join(refusal.suggestions)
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


class Status(NamedTuple):
    claims: Sequence[Claim]
    pools: CpuPools


class Placed(NamedTuple):
    claim: Claim
    changed: bool
    stayed_behind: Mapping[str, int]  # bytes on other nodes, by kind of memory


class Released(NamedTuple):
    name: str
    changed: bool
    kept_by: str | None  # the file that keeps its grant set aside
