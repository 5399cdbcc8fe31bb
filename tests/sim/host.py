"""The seam's Host, simulated. It can fail or crash at any one of its writes."""

import errno
import itertools
import re
from contextlib import contextmanager

from numapin.host import cgroups as cgroupfs
from numapin.host import procfs
from numapin.host.irqs import NET, WORKQUEUES
from numapin.host.sysfs import CPUS, NODES, PCI
from numapin.host.tiers import WEIGHTS
from numapin.model.errors import HostCannot, WriteFailed
from numapin.model.idset import IdSet
from numapin.model.scheduling import Scheduling
from tests.sim.cgroups import Cgroups
from tests.sim.files import MemoryTree, refuse
from tests.sim.hardware import Hardware
from tests.sim.interrupts import Interrupts, Irqbalance
from tests.sim.nics import DRIVERS, Nics
from tests.sim.processes import Process
from tests.sim.systemd import Systemd

KERNEL_THREADS = {
    "kthreadd": "0-15",
    "kswapd0": "0-7",
    "kswapd1": "8-15",
    "ksoftirqd/8": "8",
    "rcuc/8": "8",
}
IRQBALANCE = "run/irqbalance/irqbalance1.sock"


class Crash(BaseException):
    """numapin was killed. Whatever handlers it has, none of its later writes happens."""


class Trap:
    """It springs at one step of a command."""

    def __init__(self, at, crash):
        self.left, self.crash, self.sprung_at = at, crash, None


class SimulatedHost:
    is_root = True

    def __init__(self, scratch, linux="6.12", with_systemd=True):
        self.scratch, self.linux, self.with_systemd = scratch, linux, with_systemd
        self.trap, self._pids, self._boots = None, itertools.count(100), itertools.count(1)
        self.boot()

    def boot(self):
        self.processes = {}
        self.hardware = Hardware(self.processes)
        self.cgroups = Cgroups(self.hardware, self.linux)
        self.modern = self.cgroups.modern
        self.interrupts = Interrupts(self.hardware)
        self.network = Nics(self.interrupts, self.processes, self.step)
        self.systemd = (
            Systemd(self.cgroups, self.processes, self.step) if self.with_systemd else None
        )
        self.irqbalance, self.containers = None, {}
        self.tree = tree = MemoryTree({}, self.scratch)
        tree.put(CPUS, self.hardware.cpu_folder)
        tree.put(NODES, self.hardware.node_folder)
        tree.put(PCI, self.network.folder)
        tree.put(NET, self.network.links_folder)
        tree.put("sys/bus/pci/drivers", {driver: {"bind": ""} for driver in DRIVERS})
        tree.put(cgroupfs.ROOT, lambda: self.cgroups.folder(self.cgroups.root))
        tree.put(f"{WORKQUEUES}/cpumask", lambda: self.interrupts.workqueues.to_hex())
        tree.put("proc/irq", self.interrupts.folder)
        tree.put("proc/sys/kernel/random/boot_id", f"boot {next(self._boots)}")
        tree.put("etc/machine-id", "0123456789abcdef")
        tree.put("proc/sys/kernel/osrelease", f"{self.linux}.0")
        tree.put("proc/sys/kernel/numa_balancing", "1")
        tree.put("proc/sys/kernel/sched_rt_runtime_us", "950000")
        for node in self.hardware.nodes if self.modern else ():
            tree.put(f"{WEIGHTS}/node{node}", "1")
        tree.put("proc/cmdline", "quiet")
        tree.put("proc/mounts", "hugetlbfs /dev/hugepages hugetlbfs rw,pagesize=2M 0 0")
        tree.put("dev/hugepages", {})
        self.spawn("/init.scope", pid=1)
        self.kernel_threads = {}
        for pid, (name, cpus) in enumerate(KERNEL_THREADS.items(), procfs.KTHREADD):
            self.kernel_threads[name] = thread = self.spawn("/", pid)
            thread.flags = procfs.KERNEL_THREAD | procfs.FIXED_MASK * ("/" in name)
            thread.name, thread.own_mask, thread.size = name, IdSet.parse(cpus), 0
        self.kernel_threads["rcuc/8"].scheduling = Scheduling(1, 1)
        self.kernel_threads["kthreadd"].children = list(range(procfs.KTHREADD + 1, pid + 1))

    # What happens on a host without numapin.

    def spawn(self, cgroup="/user.slice", pid=None):
        process = Process(pid or next(self._pids))
        self.processes[process.pid] = process
        self.cgroups.attach(process, self.cgroups.make(cgroup))
        self.tree.put(f"proc/{process.pid}", process.folder)
        return process

    def kill(self, process):
        del self.processes[process.pid], process.cgroup.processes[process.pid]
        self.tree.remove(f"proc/{process.pid}")
        self.network.bring_back(process)
        if self.systemd:
            self.systemd.collect()

    def set_online(self, cpu, online):
        one, hardware = IdSet.of([cpu]), self.hardware
        hardware.online = hardware.online | one if online else hardware.online - one
        self.cgroups.changed()

    def start_irqbalance(self, banned):
        self.irqbalance = Irqbalance(banned)
        self.tree.put(IRQBALANCE, "")

    # Failures.

    def step(self, what, can_fail=True, failure=None):
        """Comes before each change that numapin makes, to the host or to its own files."""
        if (trap := self.trap) is None:
            return
        if trap.sprung_at and trap.crash:
            raise Crash
        if trap.sprung_at or not (can_fail or trap.crash):
            return
        trap.left -= 1
        if trap.left == 0:
            trap.sprung_at = what
            raise Crash if trap.crash else failure or HostCannot(f"could not {what}")

    @contextmanager
    def _writing(self, path, value):
        try:
            self.step(f"write {value} to {path}", failure=OSError(errno.ENOMEM, "planted failure"))
            yield
        except OSError as error:
            raise WriteFailed(path, value, error) from error

    # The seam.

    def _write_cgroup(self, path, file, text):
        if file != "cgroup.procs":
            self.cgroups.write(path, file, text)
            return
        cgroup = self.cgroups.get(path) or refuse(errno.ENOENT)
        self.cgroups.attach(self.processes.get(int(text)) or refuse(errno.ESRCH), cgroup)
        if self.systemd:
            self.systemd.collect()

    def write(self, path, value):
        text, interrupts = str(value), self.interrupts
        with self._writing(path, value):
            if found := re.fullmatch(rf"{cgroupfs.ROOT}(.*)/([^/]+)", path):
                self._write_cgroup(*found.groups(), text)
            elif found := re.fullmatch(r"proc/irq/(\d+)/smp_affinity_list", path):
                interrupts.steer(int(found[1]), IdSet.parse(text))
            elif path == "proc/irq/default_smp_affinity":
                interrupts.default = interrupts.checked(IdSet.parse_hex(text))
            elif path == f"{WORKQUEUES}/cpumask":
                interrupts.workqueues = interrupts.checked(IdSet.parse_hex(text))
            elif found := re.fullmatch(rf"{NODES}/node(\d+)/hugepages/.*/nr_hugepages", path):
                self.hardware.resize_pool(int(found[1]), int(text))
            elif found := re.fullmatch(rf"{PCI}/([^/]+)/(.*)", path):
                self.network.write(*found.groups(), text)
            elif found := re.fullmatch(rf"{NET}/([^/]+)/queues/(.*)", path):
                self.network.named(found[1]).interface.queues[found[2]] = IdSet.parse_hex(text)
            elif found := re.fullmatch(rf"{CPUS}/cpu(\d+)/\w+/(\w+)", path):
                self.hardware.write_cpu_file(int(found[1]), found[2], text)
            elif path.startswith(("proc/sys/", WEIGHTS)) and self.tree.read(path):
                self.tree.put(path, text)
            elif path == "sys/bus/pci/drivers_probe":
                self.network.probe(text)
            else:
                refuse(errno.ENOENT)

    def make_folder(self, path):
        with self._writing(path, "a new folder"):
            self.cgroups.make(path.removeprefix(cgroupfs.ROOT))

    def remove_folder(self, path):
        with self._writing(path, "its removal"):
            if path.startswith(cgroupfs.ROOT):
                self.cgroups.remove(path.removeprefix(cgroupfs.ROOT))
            else:
                self.tree.remove(path) if self.tree.find(path) == {} else refuse(errno.ENOENT)

    def set_attribute(self, path, name, value):
        with self._writing(path, name):
            cgroup = self.cgroups.get(path.removeprefix(cgroupfs.ROOT)) or refuse(errno.ENOENT)
            if value is not None:
                cgroup.attributes[name] = value
            elif cgroup.attributes.pop(name, None) is None:
                refuse(errno.ENODATA)

    def set_affinity(self, thread, cpus):
        self.step(f"pin {thread}", can_fail=False)
        if (
            (process := self.processes.get(thread))
            and cpus & process.allowed
            and not process.is_fixed
        ):
            process.own_mask = process.asked_for = cpus

    def set_scheduling(self, thread, scheduling):
        with self._writing(f"proc/{thread}", scheduling):
            if process := self.processes.get(thread):
                process.scheduling = scheduling

    def put_file(self, path, text):
        with self._writing(path, "its text"):
            if text is not None:
                self.tree.put(path, text.strip())
            elif self.tree.read(path) is not None:
                self.tree.remove(path)

    def migrate_pages(self, pid, away, to):
        self.step(f"migrate {pid}", can_fail=False)
        if not (process := self.processes.get(pid)):
            return
        if process.node in away:
            process.node = to.first
        for node in (one for one in list(process.hugepages) if one in away):
            process.hugepages[to.first] = process.hugepages.get(
                to.first, 0
            ) + process.hugepages.pop(node)

    def run(self, *command):
        if command[0] == "podman":
            return str(self.containers.get(command[-1], ""))
        return None if command[0] == "docker" else ""

    def ask_irqbalance(self, socket_path, command):
        self.step(f"tell irqbalance {command}", can_fail=False)
        return self.irqbalance.answer(command) if self.irqbalance else refuse(errno.ECONNREFUSED)

    def wait_until(self, done, seconds):
        """Nothing here takes time."""
        return bool(done())

    def disconnect(self):
        """There is no connection."""
