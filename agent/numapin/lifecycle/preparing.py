"""What `prepare` wants of a host, from what its declared workloads need."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from numapin.enforce import pci, preparation
from numapin.enforce.hugepages import PoolId
from numapin.enforce.preparation import GRUB, UNITS, Prepared, Wanted
from numapin.host import boot, device_use, hugetlbfs, procfs
from numapin.host.sysfs import PCI, read_machine
from numapin.host.tree import Tree
from numapin.lifecycle.neighbours import held_by_neighbours
from numapin.lifecycle.preview import planner_with_vfs
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle
from numapin.lifecycle.view import View
from numapin.model.config import Config
from numapin.model.errors import Refused
from numapin.model.idset import IdSet
from numapin.model.placement import ORDINARY
from numapin.model.request import Request
from numapin.model.results import Event
from numapin.plan.needs import Needs, needs_of
from numapin.plan.planner import Planner

# NUMA balancing unmaps pages to sample them, and the other two wake every CPU on a timer.
SYSCTLS = {"kernel/numa_balancing": "0", "kernel/nmi_watchdog": "0", "vm/stat_interval": "10"}
KEYS = {
    "cpus": ("isolcpus", "nohz_full", "irqaffinity"),
    "hugepages": ("hugepagesz", "hugepages"),
    "iommu": ("intel_iommu", "iommu"),
}
HEADING = "# Written by numapin prepare --apply, and removed by numapin prepare --undo.\n"
MOUNT = """[Unit]
Description=Hugepages of {size}
DefaultDependencies=no
Before=sysinit.target
ConditionPathExists=/sys/kernel/mm/hugepages/hugepages-{kib}kB

[Mount]
What=hugetlbfs
Where={folder}
Type=hugetlbfs
Options=pagesize={size},nosuid,nodev
"""


def _unit_of(page_bytes: int) -> str:
    return hugetlbfs.place_for(page_bytes)[1:].replace("/", "-") + ".mount"


class Preparation:
    def __init__(self, tree: Tree, planner: Planner, needs: Needs, record: Prepared) -> None:
        self.tree, self.planner, self.machine = tree, planner, planner.machine
        self.needs, self.record = needs, record
        self.booted_with, self.tuned = boot.command_line(tree), boot.rival_tuned_profile(tree)
        # The kernel keeps its timekeeping on the CPU that it boots on.
        self.quiet_cpus = needs.cpus - IdSet.of([0])

    def _page_arguments(self) -> Iterator[str]:
        pages = self.needs.pages
        for size in sorted({page for page, _ in pages}, reverse=True):
            counts = {node: count for (page, node), count in pages.items() if page == size}
            yield f"hugepagesz={hugetlbfs.size_word(size)}"
            if () < procfs.kernel_version(self.tree) < (5, 16):  # it can only spread them evenly
                yield f"hugepages={max(counts.values()) * len(self.machine.ram_nodes)}"
            else:
                yield f"hugepages={','.join(f'{node}:{count}' for node, count in counts.items())}"

    @cached_property
    def arguments(self) -> dict[str, list[str]]:
        """By the subjects of KEYS."""
        cpus, found = self.quiet_cpus, {"hugepages": list(self._page_arguments())}
        if cpus:
            rest = self.machine.cpus - cpus
            found["cpus"] = [
                f"isolcpus=managed_irq,{cpus}",
                f"nohz_full={cpus}",
                f"irqaffinity={rest}",
            ]
        if self.needs.vfio:
            found["iommu"] = ["intel_iommu=on", "iommu=pt"]
        return {subject: found[subject] for subject in KEYS if found.get(subject)}

    def anothers(self, subject: str) -> list[str]:
        """The kernel's arguments on this subject that did not come from us."""
        words = (word for word in self.booted_with or () if boot.key_of(word) in KEYS[subject])
        return [word for word in words if word not in self.record.arguments]

    @property
    def has_iommu(self) -> bool:
        return any(device.iommu_group is not None for device in self.machine.devices)

    def is_ours_to_set(self, subject: str) -> bool:
        if subject == "iommu" and self.has_iommu:
            return "intel_iommu=on" in self.record.arguments
        return not (self.anothers(subject) or (subject == "cpus" and self.tuned))

    @cached_property
    def sysctls(self) -> dict[str, str]:
        """By file: those that this kernel has."""
        files = {f"proc/sys/{name}": value for name, value in SYSCTLS.items()}
        known = {file: value for file, value in files.items() if self.tree.read(file) is not None}
        return known if self.needs.cpus and not self.tuned else {}

    def pool_file(self, page_bytes: int, node: int) -> str:
        return PoolId(node, page_bytes).file("nr_hugepages")

    @cached_property
    def vf_counts(self) -> dict[str, str]:
        """By file."""
        counts = pci.vfs_to_create(self.tree, self.machine, self.planner.config)
        return {f"{PCI}/{pf.pci_address}/sriov_numvfs": str(count) for pf, count in counts.items()}

    def _values(self) -> dict[str, str]:
        originals, read = self.record.originals, self.tree.read
        values = dict(self.sysctls)
        for key, count in self.needs.pages.items():
            file = self.pool_file(*key)
            values[file] = str(max(count, int(originals.get(file) or read(file) or 0)))
        made = {file: read(file) or "0" for file in originals if file.endswith("/sriov_numvfs")}
        return values | made | self.vf_counts

    def _files(self, arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
        if arguments:
            yield GRUB, f'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX {" ".join(arguments)}"\n'
        if self.sysctls:
            lines = (
                f"{file[9:].replace('/', '.')} = {value}\n" for file, value in self.sysctls.items()
            )
            yield "etc/sysctl.d/60-numapin.conf", "".join(lines)
        if self.needs.vfio:
            yield "etc/modules-load.d/numapin.conf", "vfio-pci\n"
        mounted, units = hugetlbfs.mounts(self.tree), []
        for size in sorted({page for page, _ in self.needs.pages}):
            if size not in mounted or f"{UNITS}/{_unit_of(size)}" in self.record.files:
                units.append(_unit_of(size))
                text = MOUNT.format(
                    size=hugetlbfs.size_word(size), kib=size >> 10, folder=hugetlbfs.place_for(size)
                )
                yield f"{UNITS}/{units[-1]}", text
        if units:  # only wanted, so that a mount that fails cannot stop the boot
            yield f"{UNITS}/sysinit.target.d/numapin.conf", f"[Unit]\nWants={' '.join(units)}\n"

    @cached_property
    def wanted(self) -> Wanted:
        ours = (words for subject, words in self.arguments.items() if self.is_ours_to_set(subject))
        arguments = tuple(word for words in ours for word in words)
        files = {path: HEADING + text for path, text in self._files(arguments)}
        return Wanted(files, self._values(), ("vfio-pci",) * self.needs.vfio, arguments)


def declared_requests(view: View) -> list[Request]:
    """As their files have them. A file with a mistake would make the answer wrong."""
    if broken := next((entry.error for entry in view.declared if entry.error), None):
        raise broken
    return [entry.request for entry in view.declared if entry.request]


def of_host(view: View, more: Sequence[Request] = ()) -> Preparation:
    tree, claims = view.host.tree, view.claims()
    requests = {one.name: view.declared_requests[one.name] for one in declared_requests(view)}
    requests |= {one.name: one for request in more for one in request.members}
    planner = view.planner = planner_with_vfs(tree, view.config)
    granted = {c.name: c.placement for c in claims if requests.get(c.name) == c.request}
    others = [claim.holding() for claim in claims if claim.name not in requests]
    # A neighbour's ordinary memory may well be gone after a boot, or on another node.
    for held in held_by_neighbours(view, view.recorded_claims, list(requests.values())):
        others.append(
            held._replace(memory=tuple(g for g in held.memory if g.page_bytes != ORDINARY))
        )
    needs = needs_of(planner, list(requests.values()), granted, others)
    return Preparation(tree, planner, needs, preparation.read_prepared(view.folders.state_dir))


def of_snapshot(tree: Tree, config: Config, requests: Sequence[Request]) -> Preparation:
    planner = planner_with_vfs(tree, config)
    members = [one for request in requests for one in request.members]
    return Preparation(tree, planner, needs_of(planner, members, {}, ()), Prepared())


def _users(session: Session) -> Mapping[str, str]:
    """By the file of a hugepage pool or of a PF's count of VFs: who would miss them."""
    machine, users = read_machine(session.host.tree), {}
    vfs = [device for device in machine.devices if device.pf]
    held = [
        *device_use.devices_in_use(session.host, vfs, ()),
        *(c.holding() for c in session.ledger.claims() if c.in_force),
    ]
    for holding in held:
        for node, page, _ in (grant for grant in holding.memory if grant.page_bytes):
            users[PoolId(node, page).file("nr_hugepages")] = holding.holder
        for vf in (one for one in vfs if one.pci_address in holding.devices):
            users[f"{PCI}/{vf.pf}/sriov_numvfs"] = holding.holder
    return users


def apply(session: Session) -> None:
    settle(session, session.ledger.heavy_claims())
    found = of_host(session)
    if found.needs.refusals:
        name, reason, *_ = found.needs.refusals[0]
        raise Refused(
            f"cannot prepare for {name}: {reason}", "ask for less, or take it out of workloads.d"
        )
    preparation.converge(session.host, session.folders.state_dir, found.wanted, _users(session))
    if found.record != preparation.read_prepared(session.folders.state_dir):
        session.record(
            Event(
                "prepared", "", f"prepared: {' '.join(found.wanted.arguments) or 'live settings'}"
            )
        )


def undo(session: Session) -> bool:
    """Returns whether there was anything to undo."""
    settle(session, session.ledger.heavy_claims())
    record, users = preparation.read_prepared(session.folders.state_dir), _users(session)
    for file in record.originals.keys() & users.keys():
        what = "VFs" if file.endswith("numvfs") else "hugepages"
        raise Refused(
            f"cannot undo: {users[file]} uses {what} that prepare made", "stop that first"
        )
    preparation.converge(session.host, session.folders.state_dir, Wanted(), ())
    if changed := record._replace(arguments=()) != Prepared():
        session.record(Event("unprepared", "", "what prepare had set is put back"))
    return changed
