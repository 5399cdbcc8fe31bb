"""A host's state as JSON, in exports and in snapshots. Only numapin writes it."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar, get_args

from numapin.inputs.config import config_in, config_view
from numapin.inputs.documents import Field, Source
from numapin.inputs.machine_json import machine_json
from numapin.model.errors import BadInput, quoted
from numapin.model.hosts import HostState
from numapin.model.idset import IdSet
from numapin.model.machine import Core, Device, Machine, Node, PagePool, Tier
from numapin.model.names import parse_host_name
from numapin.model.placement import Holding, MemoryGrant
from numapin.model.quantity import MAX_BYTES
from numapin.model.results import Json

VERSION = 1
IN_SNAPSHOT = "numapin-host.json"
PLANNING = ("version", "cpu", "memory", "topology", "reservation", "pools", "host")

# Stored only where they say something, so that a plain machine keeps its generation.
OPTIONAL = (
    "tier",
    "latency_ns",
    "bandwidth_mib_per_second",
    "initiators",
    "pcie_root",
    "pcie_path",
)
T = TypeVar("T")


def _holding_view(holding: Holding) -> Json:
    view = {
        "holder": holding.holder,
        "cpus": str(holding.cpus),
        "devices": list(holding.devices),
        "memory": list(map(list, holding.memory)),
        "shares": list(map(str, holding.shares)),
        "ours": holding.ours,
        "sharable": holding.sharable,
    }
    return view | {"drained": str(holding.drained)} if holding.drained else view


def state_view(host: HostState) -> Json:
    """Without MACs, and without free hugepages, which change as workloads touch them."""
    machine, config = machine_json(host.machine), config_view(host.config)
    for part in (*machine["nodes"], *machine["devices"]):
        for key in (one for one in OPTIONAL if one in part and part[one] in (None, "", [])):
            del part[key]
        if part.get("kind") == "ram":
            del part["tier"]
    for pool in (pool for node in machine["nodes"] for pool in node["hugepages"]):
        pool["free"] = pool["total"]
    for pool in config["pools"].values():
        pool.pop("mac", None)
    return {
        "version": VERSION,
        "name": host.name,
        "error": host.error or None,
        "machine": machine,
        "config": {section: config[section] for section in PLANNING},
        "holdings": list(map(_holding_view, host.holdings)),
        "groups": {group: list(members) for group, members in host.groups.items()},
    }


def generation(host: HostState) -> int:
    """A digest, not a count: it changes with the hardware and with other managers' pins too.

    Not with their ordinary memory, which never stays the same.
    """
    steady = (h for h in host.holdings if h.ours or all(g.page_bytes for g in h.memory))
    host = host._replace(holdings=tuple(steady))
    digest = hashlib.sha256(json.dumps(state_view(host), sort_keys=True).encode())
    return int(digest.hexdigest()[:13], 16)


def _number(value: Any, most: int = 1 << 31, least: int = 0) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{quoted(value)} is not a number up to {most}")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str) or value != value.encode(errors="replace").decode():
        raise ValueError(f"{quoted(value)} is not text")
    return value


def _ids(value: Any) -> IdSet:
    return IdSet.parse(_text(value))


def _maybe(read: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else read(value)


def _node(view: Json) -> Node:
    pools = {
        _number(pool["page_bytes"], MAX_BYTES, 1024): PagePool(*[_number(pool["total"])] * 2)
        for pool in view["hugepages"]
    }
    memory = _number(view["memory_bytes"], MAX_BYTES)
    if (tier := view.get("tier")) not in (None, *get_args(Tier)):
        raise ValueError(f"{quoted(tier)} is no tier")
    ratings = (_number(view.get(key, 0)) for key in ("latency_ns", "bandwidth_mib_per_second"))
    node = Node(
        _number(view["id"], 1023),
        view["kind"],
        _ids(view["cpus"]),
        memory,
        pools,
        next(ratings),
        next(ratings),
    )
    return node._replace(initiators=_ids(view.get("initiators", "")), tier=tier)


def _core(view: Json) -> Core:
    l3 = -1 if view["l3"] is None else _number(view["l3"])
    node = _maybe(_number, view["node"])
    return Core(_ids(view["cpus"]), node, _number(view["socket"]), l3, _number(view["kind"]))


def _device(view: Json) -> Device:
    return Device(
        _text(view["pci_address"]),
        _maybe(_number, view["node"]),
        int(view["class"], 16),
        int(view["vendor"], 16),
        int(view["device"], 16),
        _maybe(_text, view["driver"]),
        tuple(map(_text, view["netdevs"])),
        _maybe(_number, view["iommu_group"]),
        _number(view["total_vfs"]),
        _maybe(_text, view["pf"]),
        _maybe(_number, view["vf_index"]),
        _maybe(_number, view["memory_node"]),
        _maybe(_text, view.get("pcie_root")),
        tuple(map(_text, view.get("pcie_path", ()))),
    )


def _machine(view: Json) -> Machine:
    nodes = tuple(map(_node, view["nodes"]))
    rows = tuple(tuple(bytes(list(node["distances"] or ()))) for node in view["nodes"])
    machine = Machine(
        nodes,
        tuple(map(_core, view["cores"])),
        rows if all(len(row) == len(nodes) for row in rows) else None,
        tuple(map(_device, view["devices"])),
        *(_ids(view[f"{kind}_cpus"]) for kind in ("isolated", "nohz_full", "offline")),
    )
    homes = {part.node for part in machine.cores} | {part.node for part in machine.devices}
    sizes = [len(core.cpus) for core in machine.cores]
    if (
        not 0 < len(machine.position) == len(nodes)
        or not homes <= {None, *machine.position}
        or not 0 < min(sizes) <= sum(sizes) == len(machine.cpus)
        or any(
            node.cpus != IdSet.union(core.cpus for core in cores)
            for node, cores in zip(nodes, machine.cores_by_position, strict=True)
        )
    ):
        raise ValueError("its nodes, cores and devices disagree")
    return machine


def _holding(view: Json) -> Holding:
    return Holding(
        _text(view["holder"]),
        _ids(view["cpus"]),
        tuple(map(_text, view["devices"])),
        tuple(MemoryGrant(*(_number(n, MAX_BYTES) for n in grant)) for grant in view["memory"]),
        tuple(map(_ids, view["shares"])),
        bool(view["ours"]),
        bool(view["sharable"]),
        _ids(view.get("drained", "")),
    )


def read_state(view: Any, source: str) -> HostState:
    try:
        if _number(view["version"]) <= VERSION:
            return HostState(
                parse_host_name(view["name"]),
                _machine(view["machine"]),
                config_in(Field(view["config"], Source("config"))),
                tuple(map(_holding, view["holdings"])),
                {group: tuple(map(_text, names)) for group, names in view["groups"].items()},
                _text(view["error"] or ""),
            )
    except (BadInput, ValueError, TypeError, LookupError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        hint = "give what numapin export or numapin snapshot wrote, unchanged"
        raise BadInput(f"{source}: not a host's state: {cause}", hint) from None
    raise BadInput(f"{source}: an export of version {view['version']}", "upgrade numapin")
