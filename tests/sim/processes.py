"""Processes of one thread each, and their files in /proc."""

from numapin.host import procfs
from numapin.model.idset import EMPTY, IdSet
from numapin.model.scheduling import Scheduling
from tests.sim.files import Symlink

HUGEPAGE = 2 << 20


class Process:
    def __init__(self, pid):
        self.pid, self.cgroup, self.name = pid, None, "workload"
        self.allowed = self.own_mask = self.asked_for = self.mems = EMPTY
        self.node, self.size = 0, 4 << 20  # of its memory
        self.bound_to = EMPTY  # by its memory policy
        self.parent, self.flags, self.children = 1, 0, []
        self.hugepages = {}  # by node
        self.tmpfs = {}  # bytes by node, of files that it has written and does not map
        self.open_files = []
        self.scheduling = Scheduling()
        self.sysfs = {}  # as its own network namespace shows it

    @property
    def mask(self):
        return (self.own_mask & self.allowed) or self.allowed

    @property
    def is_kernel_thread(self):
        return bool(self.flags & procfs.KERNEL_THREAD)

    @property
    def is_fixed(self):
        return bool(self.flags & procfs.FIXED_MASK)

    def confine(self, cpus, mems, keeps_own_mask):
        if cpus != self.allowed and not keeps_own_mask:
            self.own_mask = EMPTY
        if self.bound_to and mems != self.mems:  # the kernel keeps its rank among the nodes
            old, new = list(self.mems), list(mems)
            self.bound_to = IdSet.of(new[old.index(node) % len(new)] for node in self.bound_to)
        self.allowed, self.mems = cpus, mems

    def _numa_maps(self):
        policy, pages = f"bind:{self.bound_to}" if self.bound_to else "default", self.size >> 12
        lines = [f"7f0000000000 {policy} anon={pages} N{self.node}={pages} kernelpagesize_kB=4"]
        for node, count in self.hugepages.items():
            pages = f"anon={count} N{node}={count} kernelpagesize_kB={HUGEPAGE >> 10}"
            lines.append(f"7e0000000000 default file=/anon_hugepage huge {pages}")
        return "\n".join(lines)

    def folder(self):
        stat = f"{self.pid} ({self.name}) S {self.parent} 0 0 0 0 {self.flags}" + " 0" * 30
        stat += f" {self.scheduling.priority} {self.scheduling.policy} 0 0"
        return {
            "cgroup": f"0::{self.cgroup.path}",
            "status": lambda: f"Cpus_allowed_list:\t{self.mask}",
            "numa_maps": self._numa_maps,
            "task": {str(self.pid): {"stat": stat, "children": " ".join(map(str, self.children))}},
            "fd": {str(number): Symlink(file) for number, file in enumerate(self.open_files)},
            "root": {"sys": self.sysfs},
        }
