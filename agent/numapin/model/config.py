"""The operator's settings: the only place where host resources are named."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from numapin.model.idset import IdSet
from numapin.model.quantity import MI
from numapin.model.request import NOTHING, CpuPolicy, Policy, Rule, Scope, Strategy

Formula = Literal["tke", "tke-legacy"]
Fence = Literal["root", "isolated", "none"]
FENCES: tuple[Fence, ...] = ("root", "isolated", "none")
FORMULAS: tuple[Formula, ...] = ("tke", "tke-legacy")


class Reservation(NamedTuple):
    formula: Formula = "tke"
    pods: int = 110
    millicpus: int | None = None  # these two replace the formula's result
    memory_bytes: int | None = None
    system_millicpus: int = 0  # and these add to it
    system_memory_bytes: int = 0
    eviction_bytes: int = 100 * MI
    eviction_share: float = 0


class Pool(NamedTuple):
    """Devices that match every selector given; a selector matches any of its values."""

    name: str
    pfs: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ()
    vendors: tuple[int, ...] = ()
    products: tuple[int, ...] = ()
    classes: tuple[str, ...] = ()  # hexadecimal prefixes
    addresses: tuple[str, ...] = ()  # PCI addresses or interface names
    node: int | None = None
    memory_node: int | None = None
    resource: str | None = None  # its name in pod manifests
    node_sets: tuple[IdSet, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()
    preconfigured: bool = False  # an IP address on a member does not mean that it is in use
    create_vfs: int = 0  # on each of its PFs that has none
    bind: str | None = None  # these three are applied to a device while it is granted
    vlan: int | None = None
    macs: tuple[str, ...] = ()  # by VF index, or the one word "stable"

    @property
    def vf_ranges(self) -> list[tuple[str, IdSet]]:
        """Each PF, with the indexes of the VFs that are selected. With none, all are."""
        parts = (word.partition("#") for word in self.pfs)
        return [(name, IdSet.parse(indexes)) for name, _, indexes in parts]


class DeviceSetup(NamedTuple):
    """What a pool asks of one granted device. None leaves a thing as it is."""

    driver: str | None = None
    mac: str | None = None
    vlan: int | None = None

    @property
    def needs_pf(self) -> bool:
        return self.mac is not None or self.vlan is not None


class Service(NamedTuple):
    group: str | None = None  # may change things through the API, as root may
    metrics_address: tuple[str, int] | None = None
    reconcile_seconds: float = 180
    verify_every_seconds: float | None = None
    verify_seconds: float = 10


class Kubernetes(NamedTuple):
    nri: bool = False
    nri_socket: str = "/var/run/nri/nri.sock"
    kubeconfig: str | None = None  # with one, the daemon publishes a NodeResourceTopology


class Identity(NamedTuple):
    """How schedulers know this host."""

    name: str | None = None
    traits: tuple[str, ...] = ()


class Thresholds(NamedTuple):
    """Above these a check fails. All but the last two are shares, from 0 to 1."""

    remote_memory: float = 0.05
    remote_allocations: float = 0.05
    remote_access: float = 0.10
    cross_node_traffic: float = 0.05
    intrusion: float = 0.001  # of one CPU, as are the next two
    kernel_intrusion: float = 0.1
    busy_sibling: float = 0.5
    migrations_per_second: int = 256
    max_noise_us: int | None = None


class Config(NamedTuple):
    cpu_policy: CpuPolicy = "static"
    reserved_cpus: IdSet | None = None
    options: Mapping[str, bool] = NOTHING
    policy: Policy = "restricted"
    rule: Rule = "nested"
    scope: Scope = "container"
    strategy: Strategy = "pack"
    max_nodes: int | None = None
    reservation: Reservation = Reservation()
    pools: tuple[Pool, ...] = ()
    partition: Fence = "root"
    steer_irqs: bool = True
    cap_memory: bool = False
    grow_hugepages: Mapping[int, int] = NOTHING  # the most bytes per node, by page size
    weights: Mapping[str, int] = NOTHING  # of weighted interleaving, by tier or by node
    service: Service = Service()
    thresholds: Thresholds = Thresholds()
    kubernetes: Kubernetes = Kubernetes()
    host: Identity = Identity()
