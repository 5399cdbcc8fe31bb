"""A guest's grant as libvirt's domain XML."""

from collections.abc import Mapping
from math import gcd
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from numapin.integrations.libvirt.cells import check_vcpus, replace_cells
from numapin.integrations.libvirt.domains import GRANT, NAMESPACE
from numapin.model.config import DeviceSetup
from numapin.model.errors import BadInput
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import DeviceGrant, Placement
from numapin.model.quantity import KI

ALIAS = "ua-numapin-"  # marks our devices, so that merging again replaces them
MAX_DEPTH = 64


def _add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    child = ElementTree.SubElement(parent, tag, {k: str(v) for k, v in attributes.items()})
    child.text = None if text is None else str(text)
    return child


def _cleared(parent: Element, tag: str, *unwanted: str) -> Element:
    """The child with this tag, made if need be, and without its `unwanted` children."""
    child = parent.find(tag)
    child = _add(parent, tag) if child is None else child
    child[:] = [inner for inner in child if inner.tag not in unwanted]
    return child


def _threads_per_core(placement: Placement, machine: Machine) -> int:
    """What the guest may be told: above 1 only if each run of so many vCPUs is one host core."""
    cores = {core.cpus for core in machine.cores}
    threads = max(map(len, cores))
    for cell in placement.cells:
        runs = [cell.pins[at : at + threads] for at in range(0, len(cell.pins), threads)]
        if cell.shared or not all(
            [vcpu for vcpu, _ in run]
            == [run[0][0] // threads * threads + n for n in range(threads)]
            and IdSet.of(cpu for _, cpu in run) in cores
            for run in runs
        ):
            return 1
    return threads


def _pin_cpus(domain: Element, placement: Placement, machine: Machine) -> None:
    cells, vcpus = placement.cells, sum(len(cell.vcpus) for cell in placement.cells)
    count = _cleared(domain, "vcpu")
    count.text, count.attrib = str(vcpus), {"placement": "static"}
    tuning = _cleared(domain, "cputune", "vcpupin", "emulatorpin", "iothreadpin")
    for vcpu, cpus in sorted((vcpu, str(c.cpus_of(vcpu))) for c in cells for vcpu in c.vcpus):
        _add(tuning, "vcpupin", vcpu=vcpu, cpuset=cpus)
    _add(tuning, "emulatorpin", cpuset=placement.emulator)
    ids = [thread.get("id", "") for thread in domain.findall("iothreadids/iothread")]
    declared = (domain.findtext("iothreads") or "").strip()
    total = int(declared) if declared.isdecimal() and len(declared) < 5 else 0
    unnamed = [str(n) for n in range(1, total + 1) if str(n) not in ids]
    for thread in ids + unnamed[: max(total - len(ids), 0)]:
        _add(tuning, "iothreadpin", iothread=thread, cpuset=placement.emulator)

    check_vcpus(domain, vcpus)
    cpu, threads = _cleared(domain, "cpu", "topology"), _threads_per_core(placement, machine)
    # A socket is the longest run of vCPUs that no cell's edge cuts.
    cell_of = {vcpu: index for index, cell in enumerate(cells) for vcpu in cell.vcpus}
    each = gcd(vcpus, *(vcpu for vcpu in range(1, vcpus) if cell_of[vcpu] != cell_of[vcpu - 1]))
    topology = {"sockets": vcpus // each, "cores": each // threads, "threads": threads}
    cpu.insert(0, Element("topology", {key: str(value) for key, value in topology.items()}))
    replace_cells(domain, _cleared(cpu, "numa"), cells)


def _bind_memory(domain: Element, placement: Placement) -> None:
    cells = placement.cells
    for tag in ("memory", "currentMemory"):
        size = _cleared(domain, tag)
        size.text, size.attrib = str(sum(c.size_bytes for c in cells) // KI), {"unit": "KiB"}
    tuning = _cleared(domain, "numatune", "memory", "memnode")
    _add(tuning, "memory", mode="strict", nodeset=IdSet.of(cell.node for cell in cells))
    for index, cell in enumerate(cells):
        _add(tuning, "memnode", cellid=index, mode="strict", nodeset=cell.node)
    backing = _cleared(domain, "memoryBacking", "hugepages")
    if sizes := sorted({cell.page_bytes for cell in cells} - {0}):
        pages = _add(backing, "hugepages")
        for page in sizes:
            using = IdSet.of(n for n, cell in enumerate(cells) if cell.page_bytes == page)
            _add(pages, "page", size=page // KI, unit="KiB", nodeset=using)
    if not len(backing):
        domain.remove(backing)


def _add_device(devices: Element, grant: DeviceGrant, setup: DeviceSetup) -> Element:
    """libvirt sets a VF's MAC and VLAN only on an interface."""
    parts = grant.pci_address.replace(".", ":").split(":")
    address = {
        k: f"0x{v}" for k, v in zip(("domain", "bus", "slot", "function"), parts, strict=False)
    }
    if not setup.needs_pf:
        device = _add(devices, "hostdev", mode="subsystem", type="pci", managed="yes")
        _add(_add(device, "source"), "address", **address)
        return device
    device = _add(devices, "interface", type="hostdev", managed="yes")
    _add(_add(device, "source"), "address", type="pci", **address)
    if setup.mac:
        _add(device, "mac", address=setup.mac)
    if setup.vlan:
        _add(_add(device, "vlan"), "tag", id=setup.vlan)
    return device


def parse_domain(name: str, text: str) -> Element:
    if "<!DOCTYPE" in text:
        raise BadInput(f"{name}: a domain's XML has no DOCTYPE", "remove it")
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    try:
        domain = ElementTree.fromstring(text.lstrip(), parser)
    except (ElementTree.ParseError, ValueError) as error:
        raise BadInput(
            f"{name}: not valid XML: {error}", "give what virsh dumpxml prints"
        ) from None
    if domain.tag != "domain":
        raise BadInput(f"{name}: not a <domain>", "give what virsh dumpxml prints")
    if domain.find("/".join("*" * MAX_DEPTH)) is not None:
        raise BadInput(f"{name}: nested too deeply", f"the limit is {MAX_DEPTH} levels")
    return domain


def domain_xml(
    placement: Placement,
    machine: Machine,
    setups: Mapping[str, DeviceSetup],
    domain: Element | None = None,
) -> str:
    """`domain` with the grant in place of whatever it had. Without one, the least that is valid."""
    if not placement.cells or not placement.memory:
        raise BadInput(
            f"{placement.name} was not asked for as a VM",
            "release it, and ask with --memory and --spec hw:numa_nodes=1 or more",
        )
    if domain is None:
        domain = Element("domain", type="kvm")
        _add(domain, "name", placement.name)
        _add(_add(domain, "os"), "type", "hvm")
    _add(_cleared(domain, "metadata", GRANT), GRANT, name=placement.name)
    _pin_cpus(domain, placement, machine)
    _bind_memory(domain, placement)
    devices = _cleared(domain, "devices")
    devices[:] = [
        device
        for device in devices
        if not any(alias.get("name", "").startswith(ALIAS) for alias in device.findall("alias"))
    ]
    for index, grant in enumerate(placement.devices):
        device = _add_device(devices, grant, setups.get(grant.pci_address, DeviceSetup()))
        _add(device, "alias", name=f"{ALIAS}{index}")
    ElementTree.register_namespace("numapin", NAMESPACE)
    ElementTree.register_namespace("qemu", "http://libvirt.org/schemas/domain/qemu/1.0")
    ElementTree.indent(domain)
    return ElementTree.tostring(domain, "us-ascii").decode()  # type: ignore[no-any-return]
