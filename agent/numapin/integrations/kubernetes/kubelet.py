"""What a kubelet keeps on disk. Its state files are internal, so unknown keys are passed over."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from numapin.host import cgroups
from numapin.host.tree import Tree
from numapin.model.errors import BadInput, HostCannot
from numapin.model.idset import IdSet
from numapin.model.placement import Holding

HOMES = ("var/lib/kubelet", "var/lib/k0s/kubelet", "var/snap/microk8s/common/var/lib/kubelet")
CONFIGS = (
    "var/lib/kubelet/config.yaml",
    "etc/kubernetes/kubelet.conf",
    "etc/kubernetes/kubelet/config.json",
    "etc/kubernetes/kubelet-config.yaml",
    "run/k0s/kubelet/config.yaml",
)
DROP_INS = (
    "etc/kubernetes/kubelet.conf.d",
    "etc/kubernetes/kubelet/config.json.d",
    "var/lib/rancher/k3s/agent/etc/kubelet.conf.d",
    "var/lib/rancher/rke2/agent/etc/kubelet.conf.d",
)
# All are plain values at the top level, which YAML and JSON write nearly alike.
SETTING = (
    r"""(?m)(?:^|[{,])\s*"?((?:cpu|memory|topology)ManagerPolicy|topologyManagerScope"""
    r"""|reservedSystemCPUs)"?\s*:\s*["']?(\w[\w-]*(?:, ?[0-9][0-9-]*)*)"""
)

Assignments = dict[tuple[str, str], IdSet]  # by pod UID and container name


class Manager(NamedTuple):
    path: str
    policy: str  # in lower case
    pool: IdSet  # the CPU manager's shared CPUs
    assignments: Assignments  # CPUs, or memory nodes


class PodMember(NamedTuple):
    uid: str
    pod: str  # NAMESPACE/NAME, or its UID where the logs do not tell
    name: str | None  # None for the sandbox, and where the logs do not tell

    @property
    def label(self) -> str:
        return f"{self.pod}/{self.name or '(sandbox)'}"


def is_config(path: str) -> bool:
    return path in CONFIGS or path.rpartition("/")[0] in DROP_INS


def settings_in(text: str) -> dict[str, str]:
    return dict(re.findall(SETTING, text))


def read_settings(tree: Tree) -> dict[str, str]:
    """From its config files. Flags may override them, and are not read."""
    drop_ins = (f"{d}/{n}" for d in DROP_INS for n in sorted(tree.names(d)) if n.endswith(".conf"))
    return settings_in("\n".join(tree.read(path) or "" for path in (*CONFIGS, *drop_ins)))


def _assignments(entries: Mapping[str, Any]) -> Iterator[tuple[tuple[str, str], IdSet]]:
    for uid, entry in entries.items():
        # The oldest format has a container's id in place of the pod and the name.
        for name, given in entry.items() if isinstance(entry, dict) else [("", entry)]:
            if isinstance(given, list):
                given = ",".join(str(node) for block in given for node in block["numaAffinity"])
            yield (uid, name), IdSet.parse(given)


def read_manager(tree: Tree, kind: str) -> Manager | None:
    """`kind` is "cpu" or "memory"."""
    for path in (f"{home}/{kind}_manager_state" for home in HOMES):
        if (text := tree.read(path)) is not None:
            try:
                state = json.loads(text)
                state = json.loads(state["data"]) if "data" in state else state
                return Manager(
                    f"/{path}",
                    state["policyName"].lower(),
                    IdSet.parse(state.get("defaultCpuSet") or ""),
                    dict(_assignments(state.get("entries") or {})),
                )
            except (BadInput, ValueError, TypeError, KeyError, AttributeError, RecursionError):
                message = f"/{path} is damaged, so what the kubelet manages is unknown"
                raise HostCannot(message, "mend the kubelet first") from None
    return None


def static_cpus(tree: Tree) -> list[Holding]:
    """Under its static policy a kubelet takes all these CPUs for its own."""
    manager = read_manager(tree, "cpu")
    if not manager or manager.policy != "static":
        return []
    cpus = manager.pool | IdSet.union(manager.assignments.values())
    return [Holding(f"the kubelet's static policy, by {manager.path}", cpus, ours=False)]


def read_pod_names(tree: Tree) -> dict[str, str]:
    folders = (name.split("_") for name in tree.names("var/log/pods"))
    return {parts[2]: f"{parts[0]}/{parts[1]}" for parts in folders if len(parts) == 3}


def read_containers(tree: Tree) -> dict[str, PodMember]:
    """Each container that has a process, by its cgroup. The logs' names tell whose it is."""
    pods = read_pod_names(tree)
    logs = (re.fullmatch(r".+_.+_(.+)-(\w+)\.log", n) for n in tree.names("var/log/containers"))
    names = {log[2]: log[1] for log in logs if log}
    found = {}
    for top in (cgroup for cgroup in cgroups.children("/", tree) if "kube" in cgroup):
        for cgroup in cgroups.walk(top, tree):
            ids = re.search(
                r"pod([0-9a-f_-]+)(?:\.slice)?/(?:[a-z-]+-)?([0-9a-f]+)(\.scope)?$", cgroup
            )
            if ids and "conmon" not in cgroup and cgroups.pids(cgroup, tree):
                uid = ids[1].replace("_", "-")
                found[cgroup] = PodMember(uid, pods.get(uid, uid), names.get(ids[2]))
    return found
