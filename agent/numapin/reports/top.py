"""A glance at the host, as JSON and as the lines of a screen."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from numapin.model.idset import IdSet
from numapin.model.machine import Node
from numapin.model.quantity import format_bytes
from numapin.model.results import Json
from numapin.reports.layout import WIDTH
from numapin.verify.check import percent
from numapin.verify.glance import Glance, Nic, Row

T = TypeVar("T")
MOST_LONG_NODES, MOST_NICS = 8, 4
STRIP_WIDTH, CELL_WIDTH = 48, 16
ROW = "{:<20} {:<8} {:<11} {:<5} {:>5} {:>7} {:>6} {:>5} {:>5}"
HEADING = ROW.format(
    "WORKLOAD", "STATE", "CPUS", "NODES", "LOAD", "MEMORY", "REMOTE", "XPKT", "INTR"
)


def _known(value: T | None, text: Callable[[T], str]) -> str:
    return "-" if value is None else text(value)


def _share(share: float) -> str:
    return f"{share:.0%}"


def _rate(rate: float) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if rate >= 0.9995 * size:
            return f"{rate / size:.3g}{unit}"
    return f"{rate:.0f}"


def _cut(text: object, width: int) -> str:
    return str(text) if len(str(text)) <= width else f"{str(text)[: width - 1]}+"


def _load(found: Glance, cpus: IdSet) -> float | None:
    return sum(found.loads[cpu] for cpu in cpus) / len(cpus) if found.loads and cpus else None


def _strip(found: Glance, node: Node) -> str:
    """A mark for each core, or for each few where there are many: its busiest thread's tenths."""
    cores = found.machine.cores_by_position[found.machine.position[node.id]]
    step, marks = -(-len(cores) // STRIP_WIDTH), []
    for at in range(0, len(cores) if found.loads else 0, step):
        load = max(found.loads[cpu] for core in cores[at : at + step] for cpu in core.cpus)
        marks.append(".123456789#"[round(10 * load)])
    return "".join(marks)


def _node_name(found: Glance, node: Node) -> str:
    return f"{node.id}{'d' * (node.id in found.drained)}"


def _nodes(found: Glance) -> Iterator[str]:
    with_cpus = [node for node in found.machine.nodes if node.cpus]
    long = with_cpus if len(with_cpus) <= MOST_LONG_NODES else []
    yield f"{'NODE':<5}{'LOAD':>4} {'FREE':>7}" + f" {'TOTAL':>7}  CORES" * bool(long)
    cells = []
    for node in (one for one in found.machine.nodes if one.cpus or one.memory_bytes):
        load, free = _known(_load(found, node.cpus), _share), found.available.get(node.id)
        if node in long:
            sizes = f"{_known(free, format_bytes):>7} {format_bytes(node.memory_bytes):>7}"
            yield f"{_node_name(found, node):<5}{load:>4} {sizes}  {_strip(found, node)}"
        else:
            cells.append(f"{_node_name(found, node):<5}{load:>4} {_known(free, format_bytes):>7}")
    for at in range(0, len(cells), WIDTH // (CELL_WIDTH + 4)):
        yield " | ".join(cells[at : at + WIDTH // (CELL_WIDTH + 4)])


def _far_share(found: Glance, nic: Nic) -> float | None:
    home = found.machine.home_of(nic.device)
    return (
        None if home is None or not any(nic.landings.values()) else nic.share_off(IdSet.of([home]))
    )


def _nics(found: Glance) -> Iterator[str]:
    busy = sorted((nic for nic in found.nics if nic.packets), key=lambda nic: -nic.packets)
    for nic in busy[:MOST_NICS]:
        far = _known(_far_share(found, nic), lambda share: percent(share, 1))
        where = f"{_cut(nic.device.name, 15)} on node {_known(nic.device.node, str)}"
        yield f"{where}: {_rate(nic.packets)} packets/s, interrupts on other nodes: {far}"


def _row(found: Glance, row: Row) -> str:
    tenant = row.tenant
    return ROW.format(
        _cut(tenant.name, 20),
        _cut(tenant.kind, 8),
        _cut(tenant.cpus or "any", 11),
        _cut(found.machine.nodes_of(tenant.cpus) or "any", 5),
        _known(row.load, lambda load: f"{load:.2f}"[:5].rstrip(".")),
        _known(row.memory_bytes, format_bytes),
        _known(row.remote_share, _share),
        _known(row.cross_packets, _rate),
        _known(row.intruders, _share),
    )


def host_lines(found: Glance) -> list[str]:
    return [*_nodes(found), *_nics(found), "", HEADING]


def workload_lines(found: Glance) -> Sequence[str]:
    return [_row(found, row) for row in found.rows]


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def as_json(found: Glance) -> Json:
    machine = found.machine
    return {
        "seconds": round(found.seconds, 3),
        "nodes": [
            {
                "id": node.id,
                "drained": node.id in found.drained,
                "load": _rounded(_load(found, node.cpus)),
                "memory_bytes": node.memory_bytes,
                "available_bytes": found.available.get(node.id),
            }
            for node in machine.nodes
        ],
        "cores": [
            {"cpus": str(core.cpus), "node": core.node, "load": _rounded(_load(found, core.cpus))}
            for core in machine.cores
        ],
        "nics": [
            {
                "name": nic.device.name,
                "node": nic.device.node,
                "packets_per_second": round(nic.packets, 1),
                "remote_interrupt_share": _rounded(_far_share(found, nic)),
            }
            for nic in found.nics
        ],
        "workloads": [
            {
                "name": row.tenant.name,
                "state": row.tenant.kind,
                "cgroup": row.tenant.cgroup or None,
                "cpus": str(row.tenant.cpus),
                "load": _rounded(row.load),
                "memory_bytes": row.memory_bytes,
                "remote_share": _rounded(row.remote_share),
                "cross_node_packets_per_second": _rounded(row.cross_packets),
                "intruder_share": _rounded(row.intruders),
            }
            for row in found.rows
        ],
    }
