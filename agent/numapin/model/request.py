"""What a workload asks for: how much, how tight and near what. Never which CPUs or nodes."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from numapin.model.idset import EMPTY, IdSet
from numapin.model.names import instance_name

Policy = Literal["none", "best-effort", "restricted", "single-numa-node"]
Rule = Literal["nested", "kubelet"]
Strategy = Literal["pack", "spread"]
Scope = Literal["container", "pod"]
CpuPolicy = Literal["static", "none"]
Qos = Literal["Guaranteed", "Burstable", "BestEffort"]
Partition = Literal["root", "isolated"]
CoreKind = Literal["performance", "efficiency"]
Closeness = Literal["switch", "root"]
MemoryTier = Literal["fast", "slow"]
MemoryPolicy = Literal["bind", "prefer", "interleave", "weighted"]
Role = Literal["app", "init", "sidecar"]

POLICIES: tuple[Policy, ...] = ("none", "best-effort", "restricted", "single-numa-node")
RULES: tuple[Rule, ...] = ("nested", "kubelet")
STRATEGIES: tuple[Strategy, ...] = ("pack", "spread")
SCOPES: tuple[Scope, ...] = ("container", "pod")
CPU_POLICIES: tuple[CpuPolicy, ...] = ("static", "none")
PARTITIONS: tuple[Partition, ...] = ("root", "isolated")
CORE_KINDS: tuple[CoreKind, ...] = ("performance", "efficiency")
CLOSENESSES: tuple[Closeness, ...] = ("switch", "root")
MEMORY_TIERS: tuple[MemoryTier, ...] = ("fast", "slow")
MEMORY_POLICIES: tuple[MemoryPolicy, ...] = ("bind", "prefer", "interleave", "weighted")

FULL_CORES = "full-pcpus-only"
ACROSS_NODES = "distribute-cpus-across-numa"
ACROSS_CORES = "distribute-cpus-across-cores"
BY_SOCKET = "align-by-socket"
BY_L3 = "prefer-align-cpus-by-uncorecache"
STRICT_RESERVATION = "strict-cpu-reservation"
CLOSEST = "prefer-closest-numa-nodes"
IDLE_SIBLINGS = "idle-siblings"
OPTIONS = (
    FULL_CORES,
    ACROSS_NODES,
    ACROSS_CORES,
    BY_SOCKET,
    BY_L3,
    STRICT_RESERVATION,
    CLOSEST,
    IDLE_SIBLINGS,
)

PCI_POLICY = "hw:pci_numa_affinity_policy"
WORKLOAD = "workload:"  # before a name in `near`

NOTHING: Mapping[Any, Any] = MappingProxyType({})


class Request(NamedTuple):
    """A setting that is None follows the host's config."""

    name: str
    millicpus: int = 0
    limit_millicpus: int = 0  # the quota on the shared pool; 0 is none
    memory_bytes: int = 0
    hugepages: Mapping[int, int] = NOTHING  # bytes, by page size
    vfs: Mapping[str, int] = NOTHING
    devices: Mapping[str, int] = NOTHING
    near: tuple[str, ...] = ()
    policy: Policy | None = None
    rule: Rule | None = None
    strategy: Strategy | None = None
    scope: Scope | None = None
    cpu_policy: CpuPolicy | None = None
    options: Mapping[str, bool] = NOTHING
    spec: Mapping[str, str] = NOTHING  # Nova's keys, as inputs/spec.py spells them
    affinity: str | None = None  # these two name groups, and only a scheduler reads them
    anti_affinity: str | None = None
    qos: Qos = "Guaranteed"
    qos_reason: str = ""
    containers: tuple["Request", ...] = ()  # a pod's, in the order in which they start
    role: Role = "app"
    unit: str | None = None
    given: tuple[str, ...] = ()  # PCI addresses of devices that another manager has handed it
    within: tuple[int, ...] = ()  # the nodes that its pod, or a scheduler, has chosen
    among: tuple[str, ...] = ()  # the devices that a scheduler has chosen from
    own_cpus: IdSet = EMPTY  # these two are what its unit pins it to, if anything
    own_mems: IdSet = EMPTY
    movable: bool = True
    copies: int = 0  # the key `count`. With any, it stands for that many workloads
    set_name: str | None = None  # of the request that it is one of the copies of
    shared_cpus: bool = False  # beside its exclusive ones
    core_kind: CoreKind | None = None
    partition: Partition | None = None
    wake_latency_us: int | None = None
    governor: str | None = None
    scheduler: str | None = None  # as model/scheduling.py spells it
    secondary_processes: bool = False  # of DPDK
    closeness: Closeness | None = None
    memory_tier: MemoryTier | None = None
    memory_policy: MemoryPolicy | None = None
    unplanned: tuple[str, ...] = ()  # what its manifest asks for and we do not place

    @property
    def is_tiered(self) -> bool:
        return bool(self.memory_tier) or self.memory_policy == "weighted"

    @property
    def tuning(self) -> list[str]:
        """Its keys that only exclusive CPUs can honour."""
        given = {
            "partition": self.partition,
            "wake-latency": self.wake_latency_us,
            "governor": self.governor,
            "scheduler": self.scheduler,
        }
        return [key for key, value in given.items() if value is not None]

    @property
    def is_guest(self) -> bool:
        """It is placed cell by cell. What a plain request can honour does not make it so."""
        return any(
            value not in ("required", "legacy") if key == PCI_POLICY else key.startswith("hw:")
            for key, value in self.spec.items()
        )

    @property
    def is_tied(self) -> bool:
        """It wants something that only some nodes may have."""
        return bool(
            self.vfs or self.devices or self.near or self.given or self.hugepages or self.is_tiered
        )

    @property
    def near_workloads(self) -> tuple[str, ...]:
        return tuple(one.removeprefix(WORKLOAD) for one in self.near if one.startswith(WORKLOAD))

    def not_near(self, workloads: Collection[str]) -> "Request":
        gone = {WORKLOAD + name for name in workloads}
        return self._replace(near=tuple(one for one in self.near if one not in gone))

    @property
    def members(self) -> list["Request"]:
        """The workloads that it stands for."""
        if not self.copies:
            return [self]
        return [self.instance(str(n))._replace(set_name=self.name) for n in range(self.copies)]

    def instance(self, word: str) -> "Request":
        unit = self.unit and self.unit.replace("@.", f"@{word}.")
        return self._replace(name=instance_name(self.name, word), unit=unit, copies=0)

    @property
    def parts(self) -> tuple["Request", ...]:
        """Whatever has amounts: a pod's containers, or else the request itself."""
        return self.containers or (self,)

    @property
    def unpinned(self) -> "Request":
        return self._replace(own_cpus=EMPTY, own_mems=EMPTY)

    def classified(self) -> "Request":
        """In the QoS class that its amounts give it. A pod's comes from its manifest instead."""
        qos: Qos
        if self.millicpus and self.millicpus % 1000 == 0:
            qos, reason = "Guaranteed", "it asks for whole CPUs"
        elif self.millicpus and self.memory_bytes:
            qos, reason = "Guaranteed", "it asks for both CPU and memory"
        elif self.millicpus or self.memory_bytes:
            qos, reason = "Burstable", "it asks for only one of CPU and memory"
        else:
            qos, reason = "BestEffort", "it asks for neither CPU nor memory"
        return self._replace(qos=qos, qos_reason=reason)

    @property
    def is_bare(self) -> bool:
        """A name and nothing else."""
        return self == Request(self.name, qos=self.qos, qos_reason=self.qos_reason, unit=self.unit)
