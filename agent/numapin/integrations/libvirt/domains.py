"""The domains that libvirt's system QEMU driver runs, from its status files."""

from typing import NamedTuple

from numapin.host import cgroups
from numapin.host.tree import Tree

STATUS = "run/libvirt/qemu"
NAMESPACE = "urn:numapin:1"
GRANT = f"{{{NAMESPACE}}}grant"  # in a domain's metadata, it names the workload


class Domain(NamedTuple):
    name: str
    workload: str | None
    cgroup: str  # the machine's own, above libvirt's subtree


def running_domains(tree: Tree) -> list[Domain]:
    """One that libvirt is still starting has no vCPU threads listed yet, and is left out."""
    from xml.etree import ElementTree

    found = []
    for file in sorted(name for name in tree.names(STATUS) if name.endswith(".xml")):
        try:
            status = ElementTree.fromstring(tree.read(f"{STATUS}/{file}") or "")
            cgroup = cgroups.of_pid(int(status.get("pid", "")), tree) or "/"
        except (ElementTree.ParseError, ValueError):
            continue
        levels = (*cgroups.ancestors(cgroup), cgroup)
        own = next((one for one in levels if "qemu" in one.rpartition("/")[2]), None)
        if own and status.find("vcpus/vcpu") is not None:
            grant = status.find(f"domain/metadata/{GRANT}")
            found.append(Domain(file[:-4], None if grant is None else grant.get("name"), own))
    return found
