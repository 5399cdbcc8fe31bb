"""A verification as one self-contained HTML page."""

import math
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

import jinja2

from numapin.model.idset import IdSet
from numapin.model.machine import Machine, Node
from numapin.model.quantity import counted, format_bytes, format_duration
from numapin.reports import pcie
from numapin.verify.check import Check, Result, Verification

WIDTH, GAP, PAD, CELL, LINE = 1080, 56, 14, 26, 26
COLOURS = ("#0072b2", "#8f5aa8", "#5c6f82", "#a86400", "#3b8ea5", "#6b7a1e", "#b0508a", "#5560c8")


class CpuCell(NamedTuple):
    cpu: int
    x: int
    y: int
    owner: Result | None


class Row(NamedTuple):
    """A workload, or a device with the workload that owns it."""

    label: str
    workload: Result | None
    pci_address: str | None = None
    y: int = 0


class Box(NamedTuple):
    """One node. The positions of its cells and rows are relative to its own."""

    node: int
    memory: str
    cells: Sequence[CpuCell]
    rows: Sequence[Row]
    height: int
    x: float = 0
    y: int = 0


class Flow(NamedTuple):
    home: int  # the node that the workload ran on
    remote: int
    pci_address: str | None
    what: str


def _cells(node: Node, machine: Machine, results: Sequence[Result], width: float) -> list[CpuCell]:
    cores = [core.cpus for core in machine.cores if core.node == node.id]
    threads, across = max(map(len, cores), default=0), int((width - 2 * PAD) // (CELL + 4))
    owners = {cpu: r for r in results if r.subject.exclusive for cpu in r.subject.cpus}
    return [
        CpuCell(
            cpu,
            PAD + index % across * (CELL + 4),
            40 + (index // across * threads + turn) * 20 + index // across * 4,
            owners.get(cpu),
        )
        for index, core in enumerate(cores)
        for turn, cpu in enumerate(core)
    ]


def _rows(node: Node, machine: Machine, results: Sequence[Result]) -> Iterator[Row]:
    for result in results:
        if result.subject.exclusive and result.subject.cpus & node.cpus:
            yield Row(result.subject.name, result)
    for result in results:
        if not result.subject.exclusive and result.subject.cpus.first in node.cpus:
            yield Row(f"{result.subject.name} (shared)", result)
    for device in machine.devices:
        owner = next((r for r in results if device.pci_address in r.subject.devices), None)
        if device.node == node.id and (owner or (device.netdevs and not device.pf)):
            kind = "VF" if device.pf else "NIC" if device.netdevs else "PCI"
            kind = "GPU" if device.is_accelerator else kind
            yield Row(f"{kind} {device.name}", owner, device.pci_address)


def _box(node: Node, machine: Machine, results: Sequence[Result], width: float) -> Box:
    cells = _cells(node, machine, results, width)
    top = max((cell.y + 28 for cell in cells), default=40)
    rows = [row._replace(y=top + n * LINE) for n, row in enumerate(_rows(node, machine, results))]
    memory = format_bytes(node.memory_bytes) if node.memory_bytes else "no memory"
    kind = {"gpu": " GPU", "far": f" {node.tier or 'far'}"}.get(node.kind, "")
    return Box(node.id, memory + kind, cells, rows, top + len(rows) * LINE + 6)


def _packet_flows(check: Check) -> Iterator[Flow]:
    for flow in check.evidence.get("flows", ()):
        for node, packets in flow["packets_by_cpu_node"].items():
            if flow["device_node"] not in (None, int(node)):
                what = f"{counted(packets, 'packet')} {flow['direction']}"
                yield Flow(int(node), flow["device_node"], flow["device"], what)


def _memory_flows(check: Check, homes: IdSet) -> Iterator[Flow]:
    remote: dict[int, int] = {}
    for kind, sizes in check.evidence.get("bytes_by_kind", {}).items():
        for node, size in sizes.items():
            if int(node) not in homes and kind != "code":
                remote[int(node)] = remote.get(int(node), 0) + size
    for node, size in remote.items():
        yield Flow(homes.first, node, None, f"{format_bytes(size)} of {check.name}")


def _flows(result: Result, machine: Machine) -> Iterator[Flow]:
    homes = machine.nodes_of(result.subject.cpus)
    for check in result.checks:
        if check.verdict == "failed" and homes:
            yield from _packet_flows(check)
            yield from _memory_flows(check, homes)


def _arrow(start: Box, end: Box, result: Result, flow: Flow, width: float) -> str:
    """An SVG path from the workload's row to the device's, or else to the nodes' titles."""
    own = (row.y + 11 for row in start.rows if row.workload is result and not row.pci_address)
    device = (row.y + 11 for row in end.rows if row.pci_address == (flow.pci_address or ""))
    y1, y2 = start.y + next(own, 20), end.y + next(device, 20)
    leaves = 1 if end.x >= start.x else -1
    enters = 1 if end.x <= start.x else -1
    x1 = start.x + (width - PAD if leaves > 0 else PAD)
    x2 = end.x + (width - PAD if enters > 0 else PAD) + enters * 4
    curve = (x1 + 60 * leaves, y1, x2 + 60 * enters, y2, x2, y2)
    return f"M{x1:.0f} {y1:.0f} C" + " ".join(f"{number:.0f}" for number in curve)


class Bar(NamedTuple):
    label: str
    events: int
    height: float  # from 0 to 1, on a scale of logarithms


def _histograms(result: Result) -> dict[int, list[Bar]]:
    """By CPU, with the same buckets for each."""
    noise = (one for one in (*result.checks, *result.notes) if one.name == "noise")
    counts = {
        report["cpu"]: {
            round(math.log2(b["below_seconds"] * 1e6)): b["count"] for b in report["histogram"]
        }
        for check in noise
        for report in check.evidence.get("cpus", ())
        if report["histogram"]
    }
    used = [bucket for own in counts.values() for bucket in own]
    tallest = math.log(1 + max((n for own in counts.values() for n in own.values()), default=1))
    return {
        cpu: [
            Bar(format_duration(2**n / 1e6), own.get(n, 0), math.log(1 + own.get(n, 0)) / tallest)
            for n in range(min(used), max(used) + 1)
        ]
        for cpu, own in counts.items()
    }


def render(machine: Machine, report: Verification) -> str:
    results = report.results
    shown = [node for node in machine.nodes if node.kind != "empty"]
    columns = min(len(shown), max(2, math.ceil(math.sqrt(len(shown)))), 5)
    gap = GAP if columns < 4 else GAP // 2
    width = (WIDTH - gap * columns) / columns
    y, boxes = 2, {}
    for first in range(0, len(shown), columns):
        line = [_box(node, machine, results, width) for node in shown[first : first + columns]]
        height = max(box.height for box in line)
        for column, box in enumerate(line):
            boxes[box.node] = box._replace(x=2 + column * (width + gap), y=y, height=height)
        y += height + 20
    arrows = [
        (
            _arrow(boxes[flow.home], boxes[flow.remote], result, flow, width),
            f"{result.subject.name}: {flow.what}, between nodes {flow.home} and {flow.remote}",
        )
        for result in results
        for flow in _flows(result, machine)
        if flow.home in boxes and flow.remote in boxes
    ]
    template = files("numapin.reports").joinpath("page.html").read_text("utf-8")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return jinja.from_string(template).render(
        report=report,
        colours={r.subject.name: COLOURS[n % len(COLOURS)] for n, r in enumerate(results)},
        boxes=boxes.values(),
        arrows=arrows,
        pcie=[*pcie.tree(machine), *pcie.matrix(machine)],
        histograms={result.subject.name: _histograms(result) for result in results},
        empty=IdSet.of(node.id for node in machine.nodes if node.kind == "empty"),
        width=width,
        size=(WIDTH, y),
        cell=CELL,
        pad=PAD,
    )
