"""Processes of one thread each, and their files in /proc."""

from numapin.model.idset import EMPTY
from tests.sim.files import Symlink

HUGEPAGE = 2 << 20


class Process:
    def __init__(self, pid):
        self.pid, self.cgroup = pid, None
        self.allowed = self.own_mask = self.mems = EMPTY
        self.node = 0  # where its 4Mi of memory are
        self.hugepages = {}  # by node
        self.open_files = []
        self.sysfs = {}  # as its own network namespace shows it

    @property
    def mask(self):
        return (self.own_mask & self.allowed) or self.allowed

    def confine(self, cpus, mems, keeps_own_mask):
        if cpus != self.allowed and not keeps_own_mask:
            self.own_mask = EMPTY
        self.allowed, self.mems = cpus, mems

    def _numa_maps(self):
        lines = [f"7f0000000000 default anon=1024 N{self.node}=1024 kernelpagesize_kB=4"]
        for node, count in self.hugepages.items():
            pages = f"anon={count} N{node}={count} kernelpagesize_kB={HUGEPAGE >> 10}"
            lines.append(f"7e0000000000 default file=/anon_hugepage huge {pages}")
        return "\n".join(lines)

    def folder(self):
        stat = f"{self.pid} (workload) S" + " 0" * 40
        return {
            "cgroup": f"0::{self.cgroup.path}",
            "status": lambda: f"Cpus_allowed_list:\t{self.mask}",
            "numa_maps": self._numa_maps,
            "task": {str(self.pid): {"stat": stat, "children": ""}},
            "fd": {str(number): Symlink(file) for number, file in enumerate(self.open_files)},
            "root": {"sys": self.sysfs},
        }
