"""What is checked, and what a check may say."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from numapin.host import cgroups, procfs
from numapin.host.tree import Tree
from numapin.model.config import Fence
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.model.placement import Cell, Rank
from numapin.model.request import NOTHING

Verdict = Literal["ok", "failed", "not measured"]
Severity = Literal["error", "warning", "unknown", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "unknown", "note")
LEAST_SHARE_SEEN = 0.9


class Subject(NamedTuple):
    """A workload's intent: a claim's, or what an audit infers from a cpuset."""

    name: str
    cgroup: str
    cpus: IdSet
    mems: IdSet
    exclusive: bool
    fence: Fence = "none"
    devices: tuple[str, ...] = ()  # PCI addresses of its own
    near: tuple[str, ...] = ()
    cells: tuple[Cell, ...] = ()  # these two are a VM's
    emulator: IdSet = EMPTY
    narrows: bool = False
    by_hand: bool = False  # its masks may be all that pins it
    only: tuple[int, ...] = ()  # the processes that it is, where that is not its whole cgroup
    is_placed: bool = True  # if not, nobody promised it CPUs of its own
    shared: IdSet = EMPTY  # those that it may use beside its exclusive ones
    tiers: IdSet = EMPTY  # the nodes of fast or slow memory that it was granted
    ranks: tuple[Rank, ...] = ()
    weights: Mapping[int, int] = NOTHING  # by node, if its pages are to be interleaved

    def pids(self, tree: Tree) -> list[int]:
        if self.only:
            return [pid for pid in self.only if procfs.started(pid, tree) >= 0]
        return cgroups.pids(self.cgroup, tree)

    def cpu_nodes(self, machine: Machine) -> IdSet:
        return machine.nodes_of(self.cpus) | IdSet.of(cell.node for cell in self.cells)

    def on_one_node(self, machine: Machine) -> bool:
        return len(self.cells) < 2 and len(machine.local_memory(self.cpus)) == 1

    def owned(self, machine: Machine) -> list[Device]:
        return [machine.by_address[a] for a in self.devices if a in machine.by_address]

    def local_nodes(self, machine: Machine) -> IdSet:
        """Memory here is not remote. That includes its own GPU's, and a tier that it asked for."""
        gpus = (d.memory_node for d in self.owned(machine) if d.memory_node is not None)
        tiers = self.tiers and self.tiers & machine.tiered_memory(self.cpus)
        return machine.local_memory(self.cpus) | self.cpu_nodes(machine) | IdSet.of(gpus) | tiers


class Coverage(NamedTuple):
    """How much a check saw, against a total that comes from somewhere else."""

    seen: float
    total: float
    of: str
    slack: float = 0  # by so much two counts can differ merely for being taken at different times

    @property
    def share(self) -> float:
        return 1 if self.total - self.seen <= self.slack else self.seen / self.total

    @property
    def text(self) -> str:
        return f"saw {int(100 * self.share)}% of {self.of}"


SETTING = Coverage(1, 1, "the kernel's own settings")  # for a check that counts nothing
UNSEEN = Coverage(0, 1, "it")


class Check(NamedTuple):
    """Its verdict is worked out and never given, so nothing is "ok" without its coverage.

    Partial evidence can convict, but never acquit.
    """

    name: str
    coverage: Coverage
    is_faulty: bool
    finding: str
    cure: str = ""
    details: Sequence[str] = ()
    evidence: Mapping[str, Any] = NOTHING
    obstacle: tuple[str, str] | None = None  # why it cannot pass, and the remedy for that

    @classmethod
    def judged(
        cls,
        name: str,
        coverage: Coverage,
        failed: object,
        finding: str,
        cure: str,
        details: Sequence[str] = (),
        **evidence: Any,
    ) -> "Check":
        return cls(name, coverage, bool(failed), finding, cure, details, evidence)

    def unless_failed(self, reason: str, remedy: str = "") -> "Check":
        return self._replace(obstacle=(reason, remedy))

    def also_covering(self, *more: Coverage) -> "Check":
        return self._replace(coverage=min((self.coverage, *more), key=lambda one: one.share))

    @property
    def _outcome(self) -> tuple[Verdict, str, str]:
        if self.is_faulty:
            return "failed", self.finding, self.cure
        if self.obstacle:
            return "not measured", *self.obstacle
        if self.coverage.share < LEAST_SHARE_SEEN:
            return "not measured", f"it {self.coverage.text}", "sample it for longer"
        return "ok", self.finding, ""

    @property
    def verdict(self) -> Verdict:
        return self._outcome[0]

    @property
    def summary(self) -> str:
        return self._outcome[1]

    @property
    def remedy(self) -> str:
        return self._outcome[2]


def _overall(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "failed" if "failed" in found else "ok" if "ok" in found else "not measured"


class Result(NamedTuple):
    """Every check of one workload."""

    subject: Subject
    masks: Mapping[int, IdSet]  # by thread
    pids: Sequence[int]
    checks: Sequence[Check]
    notes: Sequence[Check] = ()  # reported, and not judged
    suggestion: str = ""  # a command that would align it

    @property
    def verdict(self) -> Verdict:
        """What numapin did not place has no settings that could vouch for its memory."""
        overall = _overall(check.verdict for check in self.checks)
        if overall == "ok" and not self.subject.is_placed and "memory" not in self.named("ok"):
            return "not measured"
        return overall

    def named(self, verdict: Verdict) -> list[str]:
        """The checks that had this verdict."""
        return [check.name for check in self.checks if check.verdict == verdict]

    @property
    def affinities(self) -> list[tuple[int, IdSet]]:
        """Each process, and each other thread whose mask no process has."""
        leaders = {pid: self.masks[pid] for pid in self.pids if pid in self.masks}
        common = set(leaders.values())
        others = {thread: mask for thread, mask in self.masks.items() if mask not in common}
        return list((leaders | others).items())


class Verification(NamedTuple):
    results: Sequence[Result]
    seconds: float = 0
    probe_error: str | None = None
    dropped_events: int = 0
    loader: str | None = None  # of the probes

    @property
    def verdict(self) -> Verdict:
        return _overall(result.verdict for result in self.results)


class Finding(NamedTuple):
    """An audit's counterpart of a check that is not ok."""

    severity: Severity
    subject: str
    check: str
    summary: str
    remedy: str


def unmeasured(name: str, reason: str, remedy: str = "") -> Check:
    return Check(name, UNSEEN, False, reason).unless_failed(reason, remedy)


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return f"{share:.0f}%" if share >= 10 or not share else f"{share:.2g}%"


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
