"""What works on this host, and how to mend the rest."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from numapin.enforce.fence import in_root_cgroup
from numapin.host import abilities, cgroups
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE, Tree
from numapin.lifecycle.neighbours import all_neighbours
from numapin.lifecycle.preview import status
from numapin.lifecycle.site import Site
from numapin.lifecycle.view import View
from numapin.model.config import Config
from numapin.model.errors import BadInput, HostCannot, NumapinError
from numapin.model.machine import Machine
from numapin.model.quantity import counted
from numapin.plan.planner import Planner


class Diagnosis(NamedTuple):
    name: str
    state: Literal["ok", "limited", "broken"]  # broken: nothing can be placed
    summary: str
    remedy: str | None = None


def _unless(
    name: str, lack: NumapinError | None, fine: str, state: Literal["limited", "broken"] = "limited"
) -> Diagnosis:
    return Diagnosis(name, state, lack.message, lack.hint) if lack else Diagnosis(name, "ok", fine)


def config_warnings(planner: Planner) -> Iterator[str]:
    """What the config names that this machine does not have."""
    machine, config = planner.machine, planner.config
    if config.reserved_cpus and (absent := config.reserved_cpus - machine.cpus):
        yield f"cpu.reserved names {absent.named('CPU')}, offline or absent here"
    for pool in config.pools:
        if not planner.inventory.stocks[pool.name].devices and not pool.create_vfs:
            yield f"pool {pool.name} matches no device here"
        if pool.bind and any(
            d.driver == "mlx5_core" for d in planner.inventory.stocks[pool.name].devices
        ):
            yield f"pool {pool.name} binds mlx5 devices to vfio-pci, where DPDK cannot drive them"
        if pool.node is not None and pool.node not in machine.position:
            yield f"pool {pool.name} names node {pool.node}, which this machine lacks"
    if config.max_nodes and len(machine.nodes) > config.max_nodes:
        yield f"this machine's {len(machine.nodes)} nodes are above max-allowable-numa-nodes"


def _hardware(machine: Machine) -> Iterator[Diagnosis]:
    yield Diagnosis(
        "machine",
        "ok",
        f"{counted(len(machine.nodes), 'node')}, {counted(len(machine.cpus), 'CPU')}",
    )
    if unknown := [d.name for d in machine.devices if d.is_nic and d.node is None and not d.pf]:
        yield Diagnosis(
            "locality",
            "limited",
            f"the firmware gives no node for {', '.join(unknown)}",
            "set node in a pool of the config",
        )
    for pf in (device for device in machine.devices if device.total_vfs and device.is_nic):
        vfs = machine.vfs_of(pf)
        lack = None
        if not vfs:
            lack = HostCannot(f"{pf.name} has no VFs", "set create-vfs in a pool of the config")
        elif vfs[0].iommu_group is None:
            lack = HostCannot(
                f"{pf.name} has no IOMMU, which vfio-pci needs", "boot with intel_iommu=on"
            )
        yield _unless("sr-iov", lack, f"{pf.name} has {counted(len(vfs), 'VF')}")


def _declared_in_roots(view: View) -> Iterator[Diagnosis]:
    systemd = view.host.systemd
    for unit in (entry.unit for entry in view.declared if entry.unit):
        with suppress(HostCannot):  # systemd is out of reach, which is said already
            if systemd and (root := systemd.root_of(unit)):
                summary = f"{unit} cannot start: its hook would be looked for inside {root}"
                yield Diagnosis("declared", "limited", summary, "set RootDirectoryStartOnly=yes")


def _fences(view: View) -> Iterator[Diagnosis]:
    for claim in status(view).claims:
        if claim.placement.exclusive and claim.state == "active":
            holds = claim.fenced_by != "none" and not claim.degraded
            summary = "; ".join(filter(None, (f"{claim.name}: {claim.fence_text}", claim.degraded)))
            remedy = None if holds else f"numapin status {claim.name} says more"
            if holds and claim.narrows and (loose := in_root_cgroup(view.host.tree)):
                holds, remedy = False, "move those processes into a cgroup"
                summary += f", but the root cgroup has processes, such as pid {loose[0]}"
            yield Diagnosis("fence", "ok" if holds else "limited", summary, remedy)


def _neighbours(view: View) -> Iterator[Diagnosis]:
    try:
        found = [held for held in all_neighbours(view) if held.listed]
    except HostCannot as error:
        yield _unless("others", error, "")
        return
    for held in found:
        remedy = "place that workload with numapin, or unpin it" if held.cpus else None
        summary = f"{held.listed} will not be granted: {held.holder}"
        yield Diagnosis("others", "limited", summary, remedy)


def _enforcement(view: View) -> Iterator[Diagnosis]:
    host = view.host
    no_root = None if host.is_root else abilities.needs_root("placing, and eBPF,")
    yield _unless("root", no_root, "yes", "broken")
    lack = abilities.lacks_cpusets(host.tree)
    yield _unless("cgroups", lack, "v2, with cpusets", "broken")
    if lack:
        return
    old = HostCannot(
        "this kernel has no remote partitions, "
        "so around an adopted unit or a container the other cgroups are narrowed",
        "declare such units in workloads.d, or use Linux 6.8 or later",
    )
    yield _unless(
        "partitions",
        None if cgroups.has_remote_partitions(host.tree) else old,
        "anywhere in the tree",
    )
    if not host.systemd:
        yield Diagnosis(
            "systemd",
            "limited",
            "not running: cgroupfs is written directly",
            "use --pid or --cgroup, not units",
        )
    else:
        no_bus = HostCannot("no system bus to reach it by", "install dbus")
        yield _unless(
            "systemd",
            None if host.tree.inode("run/dbus/system_bus_socket") else no_bus,
            "reachable",
            "broken",
        )
    yield from _declared_in_roots(view)
    yield from _fences(view)
    yield from _neighbours(view)


def _probes() -> Iterator[Diagnosis]:
    from numapin.verify import accessed, counters, probes

    try:
        loader, command = probes.choose_loader(None)
        how = "built with numapin" if loader == "libbpf" else f"compiled here, under {command[0]}"
        yield Diagnosis("probes", "ok", f"{how}, and loaded by {loader}")
    except HostCannot as error:
        yield _unless("probes", error, "")
    yield _unless("btf", probes.host_lack(), probes.BTF)
    found = counters.of_this_cpu(LIVE)
    obstacle = accessed.obstacle()
    sources = ["the CPU's counters"] * bool(found and found.can_acquit) + ["DAMON"] * (
        obstacle is None
    )
    blind = obstacle and HostCannot(
        f"remote access cannot be measured: the CPU has no counters for it, and {obstacle.message}",
        obstacle.hint,
    )
    yield _unless("access", None if sources else blind, f"by {' or '.join(sources)}")


def diagnose(site: Site, snapshot: Tree | None) -> Iterator[Diagnosis]:
    config, error = Config(), None
    try:
        config = site.read_config() if snapshot is None or site.config_file else config
    except BadInput as bad:
        error = bad
    view = View(site, config)
    planner = view.planner if snapshot is None else Planner(read_machine(snapshot), config)
    yield from _hardware(planner.machine)
    yield _unless("config", error, "valid", "broken")
    for warning in config_warnings(planner):
        yield Diagnosis("config", "limited", warning, f"check {site.config_path}")
    if snapshot is None:
        yield from (_unless("declared", entry.error, "") for entry in view.declared if entry.error)
        yield from _enforcement(view)
        yield from _probes()
