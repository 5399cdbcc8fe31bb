"""Replaces a domain's cells, and keeps true whatever else names a cell or a vCPU."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from xml.etree.ElementTree import Element

from numapin.model.errors import BadInput
from numapin.model.flavor import id_spec
from numapin.model.idset import IdSet
from numapin.model.placement import Cell
from numapin.model.quantity import KI, counted

AGAIN = "remove that from the domain, or ask for as many as it has"


def _renumbered(text: str, numbers: Mapping[int, int], place: str) -> str:
    old = id_spec(text)
    if gone := old - IdSet.of(numbers):
        raise BadInput(f"the domain's {place} names {gone.named('cell')}, which would go", AGAIN)
    return str(IdSet.of(numbers[cell] for cell in old))


def _follow(domain: Element, numbers: Mapping[int, int]) -> None:
    for device in domain.findall("devices/*"):
        for acpi in device.findall("acpi[@nodeset]"):
            acpi.set("nodeset", _renumbered(acpi.attrib["nodeset"], numbers, f"<{device.tag}>"))
        for node in device.findall("target/node"):
            node.text = _renumbered(node.text or "", numbers, f"<{device.tag}>")


def check_vcpus(domain: Element, count: int) -> None:
    naming = [(one, one.attrib["vcpus"]) for one in domain.findall("cputune//*[@vcpus]")]
    naming += ((one, one.attrib["id"]) for one in domain.findall("vcpus/vcpu[@id]"))
    for element, text in naming:
        if gone := id_spec(text) - IdSet.of(range(count)):
            raise BadInput(
                f"the domain's <{element.tag}> names {gone.named('vCPU')}, which would go", AGAIN
            )


def replace_cells(domain: Element, numa: Element, cells: Sequence[Cell]) -> None:
    """A new cell keeps the settings of the old one of its number, or else of the last.

    Cells without CPUs, which a GPU fills with its own memory, follow the new ones.
    """
    old = {id_spec(one.get("id") or str(n)).first: one for n, one in enumerate(numa.iter("cell"))}
    with_cpus = [number for number in sorted(old) if old[number].get("cpus")]
    without = [number for number in sorted(old) if number not in with_cpus]
    numbers = dict(zip(with_cpus, range(len(cells)), strict=False))
    numbers |= {number: len(cells) + n for n, number in enumerate(without)}
    is_alike = len(with_cpus) == len(cells) and all(a == b for a, b in numbers.items())
    for table in () if is_alike else (*numa.iter("distances"), *numa.iter("interconnects")):
        raise BadInput(
            f"the domain's <{table.tag}> do not fit {counted(len(cells), 'cell')}", AGAIN
        )
    _follow(domain, numbers if old else {n: n for n in range(len(cells))})

    new = []
    for index, cell in enumerate(cells):
        like = old[with_cpus[min(index, len(with_cpus) - 1)]] if with_cpus else Element("cell")
        new.append(deepcopy(like))
        size = str(cell.size_bytes // KI)
        new[-1].attrib.update(id=str(index), cpus=str(cell.vcpus), memory=size, unit="KiB")
    for number in without:
        if old[number].get("memory", "0").strip() != "0":
            hint = "remove it, and ask for that memory in the request"
            raise BadInput(f"the domain's cell {number} has memory that no grant covers", hint)
        old[number].set("id", str(numbers[number]))
        new.append(old[number])
    numa[:] = [*new, *(other for other in numa if other.tag != "cell")]
