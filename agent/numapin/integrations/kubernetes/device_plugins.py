"""The PCI devices behind what a device plugin has handed to a container."""

import re
from collections.abc import Iterator, Sequence

from numapin.host.tree import Tree
from numapin.model.machine import Machine

ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
GPUS = "proc/driver/nvidia/gpus"


def _gpus(tree: Tree, wanted: set[str], indexes: set[str]) -> Iterator[str]:
    """NVIDIA's device files are not in sysfs. `wanted` holds UUIDs and minor numbers.

    The driver's indexes follow the order of the PCI addresses.
    """
    for index, address in enumerate(sorted(tree.names(GPUS)) if wanted or indexes else ()):
        facts = tree.read(f"{GPUS}/{address}/information") or ""
        names = re.findall(r"(?m)^(?:GPU UUID|Device Minor):\s*(\S+)", facts)
        if str(index) in indexes or wanted.intersection(names):
            yield address.lower()


def allocated_devices(
    machine: Machine, tree: Tree, files: Sequence[tuple[str, int, int]], environment: Sequence[str]
) -> tuple[str, ...]:
    found, gpus, indexes = set[str](), set[str](), set[str]()
    for key, _, value in (entry.partition("=") for entry in environment):
        if key.startswith(("PCIDEVICE_", "SRIOVNETWORK_PCI_")) and not key.endswith("_INFO"):
            found.update(re.findall(ADDRESS, value.lower()))
        elif key == "NVIDIA_VISIBLE_DEVICES":
            gpus.update(re.findall(r"GPU-[^,/]+", value))  # also within MIG-GPU-…/1/0
            indexes.update(word.partition(":")[0] for word in value.split(","))  # 0:1 is a slice
    privileged = any(path == "/dev/kmsg" for path, _, _ in files)  # it has every file of the host
    for path, major, minor in () if privileged else files:
        if group := re.fullmatch(r"/dev/vfio/(?:noiommu-)?([0-9]{1,9})", path):
            found.update(d.pci_address for d in machine.devices if d.iommu_group == int(group[1]))
        elif re.fullmatch(r"/dev/nvidia[0-9]+", path):
            gpus.add(str(minor))
        else:
            line = re.findall(ADDRESS, tree.target(f"sys/dev/char/{major}:{minor}") or "")
            found.update(line[-1:])
    found.update(_gpus(tree, gpus, indexes))
    return tuple(
        d.pci_address for d in machine.devices if d.pci_address in found and not d.is_bridge
    )
