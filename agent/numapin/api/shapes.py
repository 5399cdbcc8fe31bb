"""What the Python API takes and gives. Each result is the JSON of the command of its name."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from numapin.model.request import (
    Closeness,
    CoreKind,
    CpuPolicy,
    MemoryPolicy,
    MemoryTier,
    Partition,
    Policy,
    Rule,
    Strategy,
)

Verdict = Literal["ok", "failed", "not measured"]


class Request(TypedDict, total=False):
    """The keys of a request file, with _ for -."""

    name: str
    count: int
    cpus: int | float | str
    memory: int | str
    hugepages: Mapping[str, int | str]
    vfs: Mapping[str, int]
    devices: Mapping[str, int]
    near: Sequence[str]
    movable: bool
    policy: Policy
    rule: Rule
    strategy: Strategy
    cpu_policy: CpuPolicy
    core_kind: CoreKind
    shared_cpus: bool
    partition: Partition
    wake_latency: str
    governor: str
    scheduler: str
    secondary_processes: bool
    closeness: Closeness
    memory_tier: MemoryTier
    memory_policy: MemoryPolicy
    options: Sequence[str] | Mapping[str, bool]
    spec: Mapping[str, str]


class Memory(TypedDict):
    node: int
    page_bytes: int
    size_bytes: int


class Placement(TypedDict):
    name: str
    exclusive: bool
    preferred: bool
    optimal: bool
    cpus: str
    idle_cpus: str
    shared_cpus: str
    mems: str
    memory: list[Memory]
    devices: list[str]
    ranks: list[dict[str, Any]]
    quota_millicpus: int | None
    weight: int | None
    warnings: list[str]
    why: str | None


class Planned(Placement):
    admit: bool
    reason: str | None
    qos: str


class Plan(TypedDict):
    workloads: list[Planned]
    shared_cpus: str
    reserved_cpus: str


class Workload(Placement):
    state: str
    reason: str | None
    kind: str
    qos: str
    cgroup: str | None
    unit: str | None
    declared_in: str | None
    partition: str
    fence: str
    unmovable_irqs: list[int]


class Placed(Workload):
    changed: bool
    stayed_behind_bytes: dict[str, int]


class Changed(Placed):
    moves_from: Placement
    moving_bytes: int


class Stay(TypedDict):
    name: str
    reason: str


class Moves(TypedDict):
    changed: bool
    dry_run: bool
    moves: list[Changed]
    stays: list[Stay]
    drained_nodes: str
    fits: list[Placement]
    optimal: bool


class Released(TypedDict):
    name: str
    changed: bool
    reserved_by: str | None


class Status(TypedDict):
    workloads: list[Workload]
    free: list[dict[str, Any]]
    shared_cpus: str
    reserved_cpus: str


class Node(TypedDict):
    id: int
    kind: str
    cpus: str
    memory_bytes: int
    hugepages: list[dict[str, int]]
    distances: list[int] | None


class Topology(TypedDict):
    cpus: str
    offline_cpus: str
    isolated_cpus: str
    nohz_full_cpus: str
    nodes: list[Node]
    cores: list[dict[str, Any]]
    devices: list[dict[str, Any]]


class Check(TypedDict):
    name: str
    verdict: Verdict
    summary: str
    remedy: str | None
    details: list[str]
    evidence: dict[str, Any]
    coverage: dict[str, Any]


class Verified(TypedDict):
    name: str
    verdict: Verdict
    cpus: str
    mems: str
    checks: list[Check]


class Verification(TypedDict):
    verdict: Verdict
    seconds: float
    probe_error: str | None
    workloads: list[Verified]
