"""cgroup v2: controllers, cpusets and partitions, with the kernel's refusals."""

import errno
import itertools

from numapin.model.idset import EMPTY, IdSet
from tests.sim.files import Folder, refuse

CONTROLLERS = ("cpuset", "cpu", "memory", "hugetlb", "pids")
LIMITS = {
    "cpu.max": "max 100000",
    "cpu.weight": "100",
    "memory.max": "max",
    "memory.high": "max",
    "memory.swap.max": "max",
    "pids.max": "max",
    "hugetlb.2MB.max": "max",
}


class Cgroup:
    def __init__(self, path, parent, inode):
        self.path, self.parent, self.inode = path, parent, inode
        self.children, self.processes, self.attributes = {}, {}, {}
        self.enabled = set()  # for its children
        self.limits = dict(LIMITS)
        self.reset_cpuset()

    def reset_cpuset(self):
        self.cpus = self.mems = self.exclusive = EMPTY
        self.partition, self.invalid = "member", ""

    def has(self, controller):
        return self.parent is not None and controller in self.parent.enabled

    def walk(self):
        yield self
        for child in list(self.children.values()):
            yield from child.walk()

    @property
    def populated(self):
        return any(one.processes for one in self.walk())

    @property
    def is_partition(self):
        return self.partition != "member" and not self.invalid

    @property
    def siblings(self):
        return [one for one in self.parent.children.values() if one is not self]

    @property
    def wanted(self):
        """The CPUs that it would have to itself as a partition."""
        return self.exclusive or self.cpus


class Cgroups:
    """Of Linux 5.10, 6.1, 6.8, 6.12 or 7.3. The rule of 6.8 is from its source, not from a guest."""

    def __init__(self, hardware, linux):
        self.hardware, self.linux = hardware, linux
        self.modern = linux not in ("5.10", "6.1")  # it has remote partitions
        self._inodes = itertools.count(2)
        self.root = Cgroup("/", None, 1)
        self._fenced = EMPTY

    def get(self, path):
        cgroup = self.root
        for name in filter(None, path.split("/")):
            if (cgroup := cgroup.children.get(name)) is None:
                return None
        return cgroup

    def make(self, path):
        cgroup = self.root
        for name in filter(None, path.split("/")):
            if name not in cgroup.children:
                child = f"{cgroup.path.rstrip('/')}/{name}"
                cgroup.children[name] = Cgroup(child, cgroup, next(self._inodes))
            cgroup = cgroup.children[name]
        return cgroup

    def remove(self, path):
        cgroup = self.get(path) or refuse(errno.ENOENT)
        if cgroup.children or cgroup.processes:
            refuse(errno.EBUSY)
        del cgroup.parent.children[path.rpartition("/")[2]]
        self.changed()

    def effective_cpus(self, cgroup):
        if cgroup.parent is None:
            return self.hardware.online - self._fenced
        if cgroup.is_partition:
            return cgroup.wanted & self.hardware.online
        inherited = self.effective_cpus(cgroup.parent)
        return (cgroup.cpus & inherited) or inherited

    def effective_mems(self, cgroup):
        inherited = self.effective_mems(cgroup.parent) if cgroup.parent else self.hardware.nodes
        return (cgroup.mems & inherited) or inherited

    def _obstacle(self, cgroup):
        cpus, level = cgroup.wanted, cgroup.parent
        if not cpus & self.hardware.online:
            return "cpuset.cpus is empty"
        if any(sibling.wanted & cpus for sibling in cgroup.siblings):
            return "Cpu list in cpuset.cpus not exclusive"
        while level.parent:
            if not (self.modern and cgroup.exclusive and cpus <= level.exclusive):
                return "Parent is not a partition root"
            if self.linux == "6.8" and not cpus <= level.cpus:
                return "Parent is not a partition root"
            level = level.parent
        return ""

    def changed(self):
        """Any change may make a partition invalid. None makes one valid but its own write."""
        partitions = [one for one in self.root.walk() if one.is_partition]
        for partition in partitions:
            partition.invalid = self._obstacle(partition)
        before = self._fenced
        self._fenced = IdSet.union(one.wanted for one in partitions if one.is_partition)
        for thread in (one for one in self.root.processes.values() if one.is_kernel_thread):
            if before != self._fenced and self.linux != "7.3" and not thread.is_fixed:
                shared = self.hardware.cpus - self._fenced
                thread.own_mask = (self.modern and thread.asked_for & shared) or shared
        for cgroup in (one for one in self.root.walk() if one.processes):
            cpus, mems = self.effective_cpus(cgroup), self.effective_mems(cgroup)
            for process in cgroup.processes.values():
                if process.is_kernel_thread:
                    process.allowed = self.hardware.cpus
                else:
                    process.confine(cpus, mems, keeps_own_mask=self.modern)

    def attach(self, process, cgroup):
        if cgroup.parent and cgroup.enabled - {"cpuset", "cpu", "pids"}:
            refuse(errno.EBUSY)
        if process.cgroup:
            del process.cgroup.processes[process.pid]
        process.cgroup, cgroup.processes[process.pid] = cgroup, process
        process.confine(self.effective_cpus(cgroup), self.effective_mems(cgroup), self.modern)

    def _control(self, cgroup, word):
        controller = word[1:]
        if word[0] == "+":
            if cgroup.parent and not cgroup.has(controller):
                refuse(errno.ENOENT)
            cgroup.enabled.add(controller)
            return
        if any(controller in child.enabled for child in cgroup.children.values()):
            refuse(errno.EBUSY)
        cgroup.enabled.discard(controller)
        for child in cgroup.children.values() if controller == "cpuset" else ():
            child.reset_cpuset()

    def _write_cpuset(self, cgroup, file, text):
        if file == "cpuset.cpus.partition":
            is_refused = text == "isolated" or (text == "root" and self._obstacle(cgroup))
            if self.linux == "5.10" and is_refused:
                refuse(errno.EINVAL)
            cgroup.partition, cgroup.invalid = text, cgroup.invalid if text != "member" else ""
            return
        ids, field = IdSet.parse(text), file.rpartition(".")[2]
        if ids == getattr(cgroup, field):
            return
        if field == "exclusive":
            for other in cgroup.siblings:
                swallowed = not other.exclusive and other.cpus and other.cpus <= ids
                if ids & other.exclusive or swallowed:
                    refuse(errno.EINVAL)
        elif not ids and cgroup.populated and self.linux != "7.3":
            refuse(errno.ENOSPC)
        elif field == "mems" and not ids <= self.hardware.nodes:
            refuse(errno.EINVAL)
        setattr(cgroup, field, ids)

    def write(self, path, file, text):
        cgroup = self.get(path)
        if cgroup is None or file not in self.folder(cgroup):
            refuse(errno.ENOENT)
        if file == "cgroup.subtree_control":
            self._control(cgroup, text)
        elif file.startswith("cpuset."):
            self._write_cpuset(cgroup, file, text)
        else:
            cgroup.limits[file] = "max 100000" if (file, text) == ("cpu.max", "max") else text
        self.changed()

    def _numa_stat(self, cgroup):
        inside = [process for one in cgroup.walk() for process in one.processes.values()]
        anon, shmem = "active_anon", "shmem"
        for node in self.hardware.nodes:
            anon += f" N{node}={sum(one.size for one in inside if one.node == node)}"
            shmem += f" N{node}={sum(one.tmpfs.get(node, 0) for one in inside)}"
        return f"{anon}\n{shmem}"

    def folder(self, cgroup):
        def members():
            return "\n".join(map(str, cgroup.processes))

        files = Folder(
            {name: lambda c=child: self.folder(c) for name, child in cgroup.children.items()}
        )
        files.inode, files.attributes = cgroup.inode, cgroup.attributes
        files |= {
            "cgroup.procs": members,
            "cgroup.threads": members,
            "cgroup.subtree_control": lambda: " ".join(sorted(cgroup.enabled)),
            "cgroup.stat": lambda: f"nr_descendants {len(list(cgroup.walk())) - 1}",
        }
        if cgroup.parent is None or cgroup.has("cpuset"):
            files["cpuset.cpus.effective"] = lambda: self.effective_cpus(cgroup)
            files["cpuset.mems.effective"] = lambda: self.effective_mems(cgroup)
        if cgroup.parent is None:
            files["cgroup.controllers"] = " ".join(CONTROLLERS)
            if self.modern:
                files["cpuset.cpus.isolated"] = ""
            return files
        files["memory.numa_stat"] = lambda: self._numa_stat(cgroup)
        files["cgroup.type"] = "domain"
        files["cgroup.events"] = lambda: f"populated {int(cgroup.populated)}"
        files |= {
            file: text for file, text in cgroup.limits.items() if cgroup.has(file.split(".")[0])
        }
        if cgroup.has("cpuset"):
            invalid = f" invalid ({cgroup.invalid})" if cgroup.invalid else ""
            files |= {"cpuset.cpus": cgroup.cpus, "cpuset.mems": cgroup.mems}
            files["cpuset.cpus.partition"] = cgroup.partition + invalid
            if self.modern:
                files["cpuset.cpus.exclusive"] = cgroup.exclusive
        return files
