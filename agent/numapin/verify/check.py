"""What is checked, and what a check may say."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from numapin.host import cgroups
from numapin.host.tree import Tree
from numapin.model.config import Fence
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.model.placement import Cell
from numapin.model.request import NOTHING

Verdict = Literal["ok", "failed", "not measured"]
Severity = Literal["error", "warning", "unknown", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "unknown", "note")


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

    def pids(self, tree: Tree) -> list[int]:
        return list(self.only) or cgroups.pids(self.cgroup, tree)

    def cpu_nodes(self, machine: Machine) -> IdSet:
        return machine.nodes_of(self.cpus) | IdSet.of(cell.node for cell in self.cells)

    def on_one_node(self, machine: Machine) -> bool:
        return len(self.cells) < 2 and len(machine.local_memory(self.cpus)) == 1

    def owned(self, machine: Machine) -> list[Device]:
        return [machine.by_address[a] for a in self.devices if a in machine.by_address]

    def local_nodes(self, machine: Machine) -> IdSet:
        """Memory here is not remote. That includes its own GPU's."""
        gpus = (d.memory_node for d in self.owned(machine) if d.memory_node is not None)
        return machine.local_memory(self.cpus) | self.cpu_nodes(machine) | IdSet.of(gpus)


class Check(NamedTuple):
    name: str
    verdict: Verdict
    summary: str
    remedy: str = ""
    details: Sequence[str] = ()
    evidence: Mapping[str, Any] = NOTHING

    @classmethod
    def judged(
        cls,
        name: str,
        failed: object,
        summary: str,
        remedy: str,
        details: Sequence[str] = (),
        **evidence: Any,
    ) -> "Check":
        return cls(
            name, "failed" if failed else "ok", summary, remedy if failed else "", details, evidence
        )

    def unless_failed(self, reason: str, remedy: str = "") -> "Check":
        """Partial evidence can convict, but never acquit."""
        if self.verdict == "failed":
            return self
        return self._replace(verdict="not measured", summary=reason, remedy=remedy)


def _overall(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "failed" if "failed" in found else "ok" if "ok" in found else "not measured"


class Result(NamedTuple):
    """Every check of one workload."""

    subject: Subject
    masks: Mapping[int, IdSet]  # by thread
    pids: Sequence[int]
    checks: Sequence[Check]

    @property
    def verdict(self) -> Verdict:
        return _overall(check.verdict for check in self.checks)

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
    return Check(name, "not measured", reason, remedy)


def percent(part: float, whole: float) -> str:
    share = 100 * part / whole if whole else 0
    return f"{share:.0f}%" if share >= 10 or not share else f"{share:.2g}%"


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
