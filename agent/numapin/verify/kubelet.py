"""Holds a kubelet's config and its managers' state against the kernel."""

from collections.abc import Collection, Iterator

from numapin.host import cgroups
from numapin.host.tree import Tree
from numapin.integrations.kubernetes import kubelet
from numapin.integrations.kubernetes.kubelet import Manager, PodMember
from numapin.model.errors import HostCannot
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine
from numapin.model.quantity import format_millicpus
from numapin.verify.check import Finding

RESTORE = "restart the kubelet, which writes every cpuset anew, and find what changed this one"


def _limit(cgroup: str, tree: Tree) -> int:
    """In thousandths of a CPU. 0 is none."""
    words = (cgroups.read(cgroup, "cpu.max", tree) or "").split()
    numbers = [int(word) for word in words if word.isdecimal() and len(word) < 20]
    return numbers[0] * 1000 // numbers[1] if len(numbers) == 2 and numbers[1] else 0


class KubeletNode:
    def __init__(self, machine: Machine, tree: Tree) -> None:
        self.machine, self.tree = machine, tree
        self.settings, self.containers = kubelet.read_settings(tree), kubelet.read_containers(tree)
        self.unreadable: list[Finding] = []
        self.cpu, self.memory = self._manager("cpu"), self._manager("memory")

    def _manager(self, kind: str) -> Manager | None:
        try:
            manager = kubelet.read_manager(self.tree, kind)
            if manager is None and kind == "cpu" and self.containers:
                message = "pods run here, but cpu_manager_state cannot be read"
                raise HostCannot(
                    message, "run as root; a kubelet with another --root-dir is not seen"
                )
            return manager
        except HostCannot as error:
            self.unreadable.append(Finding("unknown", "host", "kubelet", error.message, error.hint))
            return None

    def is_shared(self, cgroup: str) -> bool:
        """Under the static policy, by the kubelet's own intent, whatever its cpuset has become."""
        container, cpu = self.containers.get(cgroup), self.cpu
        if not container or not cpu or cpu.policy != "static":
            return False
        if container.name is None:
            return cgroups.effective(cgroup, "cpus", self.tree) == cpu.pool
        return (container.uid, container.name) not in cpu.assignments

    def summary(self) -> dict[str, str | None] | None:
        if not (self.cpu or self.containers):
            return None
        return {
            "cpu_manager_policy": self.cpu.policy if self.cpu else None,
            "memory_manager_policy": self.memory.policy if self.memory else None,
            "topology_manager_policy": self.settings.get("topologyManagerPolicy"),
            "topology_manager_scope": self.settings.get("topologyManagerScope"),
            "reserved_cpus": self.settings.get("reservedSystemCPUs"),
            "shared_cpus": str(self.cpu.pool) if self.cpu and self.cpu.pool else None,
        }

    def _config(self) -> Iterator[Finding]:
        for key, manager in (("cpuManagerPolicy", self.cpu), ("memoryManagerPolicy", self.memory)):
            if (
                manager
                and (written := self.settings.get(key, manager.policy)).lower() != manager.policy
            ):
                text = f"its config has {key} {written}, but {manager.path} has {manager.policy}"
                remedy = "unless a flag overrides it, drain the node and restart the kubelet afresh"
                yield Finding("warning", "host", "kubelet", text, remedy)
        if self.cpu and self.cpu.policy == "static":
            known = self.cpu.pool | IdSet.union(self.cpu.assignments.values())
            if gone := known - self.machine.cpus:
                text = f"{self.cpu.path} lists {gone.named('CPU')}, offline or absent"
                remedy = "bring them online: the kubelet will not restart without them"
                yield Finding("error", "host", "kubelet", text, remedy)

    def _drift(self, cgroup: str, container: PodMember) -> Iterator[Finding]:
        for kind, manager in (("cpus", self.cpu), ("mems", self.memory)):
            if manager and manager.policy == "static":
                actual = cgroups.effective(cgroup, kind, self.tree)
                own = manager.assignments.get((container.uid, container.name or ""))
                if actual != own if own else manager.pool and not actual <= manager.pool:
                    told = f"gives it {own}" if own else f"gives it the shared {manager.pool}"
                    text = f"its {kind} are {actual}, but {manager.path} {told}"
                    yield Finding("error", container.label, "kubelet", text, RESTORE)

    def _unpinned(self, cgroup: str, container: PodMember) -> Iterator[Finding]:
        """Only for one that looks meant to be pinned: Guaranteed, or limited to whole CPUs."""
        limit, label = _limit(cgroup, self.tree), container.label
        if "burstable" in cgroup and limit and limit % 1000 == 0:
            text = "is not pinned, because its pod is Burstable"
            remedy = "make CPU and memory requests equal limits in every container, init ones too"
            yield Finding("note", label, "unpinned", text, remedy)
        elif "burstable" in cgroup or "besteffort" in cgroup:
            return
        elif limit % 1000:
            text = f"is not pinned, because {format_millicpus(limit)} is not whole CPUs"
            yield Finding("note", label, "unpinned", text, "ask for a whole number")
        elif self.cpu and self.cpu.policy == "static":
            text = f"is Guaranteed, but {self.cpu.path} has no entry for it"
            yield Finding("warning", label, "unpinned", text, "recreate the pod")
        elif self.cpu:
            text = f"is Guaranteed but not pinned: the CPU manager's policy is {self.cpu.policy}"
            remedy = "set kubernetes.nri in numapin's config, or the kubelet's static policy"
            yield Finding("warning", label, "unpinned", text, remedy)

    def _stale(self, manager: Manager, noun: str) -> Iterator[Finding]:
        """An ended init container's entry stays, and is no fault while its pod reuses the CPUs."""
        pods = {container.uid for container in self.containers.values()}
        running = {(container.uid, container.name) for container in self.containers.values()}
        named = {uid for uid, name in running if name}
        names = kubelet.read_pod_names(self.tree)
        for (uid, name), held in manager.assignments.items():
            reused = IdSet.union(
                ids for key, ids in manager.assignments.items() if key[0] == uid and key in running
            )
            lost = held - reused if noun == "CPU" and uid in named else EMPTY
            if name and (lost := lost if uid in pods else held):
                text = f"does not run, but {manager.path} keeps {lost.named(noun)} for it"
                remedy = "if it is not restarting, recreate its pod or restart the kubelet"
                yield Finding("warning", f"{names.get(uid, uid)}/{name}", "stale", text, remedy)

    def findings(self, pinned: Collection[str]) -> Iterator[Finding]:
        """`pinned` are the cgroups that have CPUs of their own, whoever gave them."""
        yield from self.unreadable
        yield from self._config()
        for cgroup, container in self.containers.items():
            if container.name:
                yield from self._drift(cgroup, container)
                entry = self.cpu and (container.uid, container.name) in self.cpu.assignments
                yield from () if entry or cgroup in pinned else self._unpinned(cgroup, container)
        if self.containers and not any(container.name for container in self.containers.values()):
            text = "no container could be named, so none was held against the kubelet's state"
            yield Finding("unknown", "host", "kubelet", text, "let it read /var/log/containers")
        for manager, noun in ((self.cpu, "CPU"), (self.memory, "memory node")):
            yield from self._stale(manager, noun) if manager else ()
