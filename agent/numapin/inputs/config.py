"""config.toml. docs/config.md lists every key."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from numapin.inputs.documents import Field, fold, read_documents
from numapin.inputs.request import pairs, read_hugepages, read_options
from numapin.model.config import (
    FENCES,
    FORMULAS,
    Config,
    Identity,
    Kubernetes,
    Pool,
    Reservation,
    Service,
    Thresholds,
)
from numapin.model.errors import BadInput, quoted
from numapin.model.idset import IdSet
from numapin.model.names import parse_host_name, parse_name, parse_trait
from numapin.model.quantity import (
    exact_bytes,
    format_millicpus,
    parse_bytes,
    parse_microseconds,
    parse_millicpus,
    parse_seconds,
)
from numapin.model.request import CPU_POLICIES, POLICIES, RULES, SCOPES, STRATEGIES

VERSION = 1
UNICAST_MAC = "[0-9a-f][02468ace](:[0-9a-f]{2}){5}"
NODE_CAP = "max-allowable-numa-nodes"

# Each key of a section: the field that it sets, and how to read it.
Keys = Mapping[str, tuple[str, Callable[[Field], Any]]]


def _id_set(field: Field) -> IdSet:
    return IdSet.union(item.parsed(IdSet.parse) for item in field.items())


def _words(field: Field) -> tuple[str, ...]:
    return tuple(word.text() for word in field.words())


def _pfs(field: Field) -> tuple[str, ...]:
    """As the SR-IOV device plugin writes them: net0#0-3,6 is five VFs of net0."""
    found: list[str] = []
    for item in field.items():
        name, mark, indexes = item.text().partition("#")
        if mark:
            found.append(f"{name.strip()}#{item._replace(value=indexes).parsed(IdSet.parse)}")
        else:
            found += _words(item)
    return tuple(found)


def _hex_digits(field: Field, lengths: tuple[int, ...], example: str) -> list[str]:
    found = []
    for item in field.items():
        if isinstance(item.value, int):
            raise item.error("a bare number may be decimal or hex", f'quote it, like "{example}"')
        for word in item.words():
            digits = word.text().lower().removeprefix("0x")
            if not re.fullmatch("[0-9a-f]+", digits) or len(digits) not in lengths:
                raise word.error(
                    f"{quoted(word.value)} is not a PCI id", f'write it like "{example}"'
                )
            found.append(digits)
    return found


def _pci_ids(field: Field) -> tuple[int, ...]:
    return tuple(int(digits, 16) for digits in _hex_digits(field, (4,), "8086"))


def _node_cap(field: Field) -> int:
    if (cap := field.integer(-(1 << 31))) < 8:
        raise field.error(f"{cap} is below 8", "give 8 or more, or remove the key for no cap")
    return cap


def _macs(field: Field) -> tuple[str, ...]:
    macs = tuple(word.lower().replace("-", ":") for word in _words(field))
    if macs != ("stable",) and not all(re.fullmatch(UNICAST_MAC, mac) for mac in macs):
        raise field.error("not a unicast MAC address", 'list one for each VF, or write "stable"')
    return macs


def _tcp_address(field: Field) -> tuple[str, int]:
    host, _, port = field.text().rpartition(":")
    return host.strip("[]") or "127.0.0.1", field._replace(value=port).integer(1, 65535)


def _path(field: Field) -> str:
    if not (path := field.text()).startswith("/") or "\0" in path:
        raise field.error(f"{quoted(path)} is not a full path", "begin it with /")
    return path


def _period(field: Field) -> float:
    if (seconds := field.parsed(parse_seconds)) < 1:
        raise field.error("too short", "give 1s or more")
    return seconds


def _share(text: str) -> float:
    if not re.fullmatch(r"(100|[0-9]{1,2}(\.[0-9]+)?)\s*%", text):
        raise BadInput(f"{quoted(text)} is not a percentage", 'write it with its sign, like "5%"')
    return float(text[:-1]) / 100


def _eviction(text: str) -> dict[str, Any]:
    if text.endswith("%"):
        return {"eviction_bytes": 0, "eviction_share": _share(text)}
    return {"eviction_bytes": parse_bytes(text), "eviction_share": 0}


def _weights(field: Field) -> dict[str, int]:
    weights = {}
    for key, weight in field.entries().items():
        name = weight._replace(value=key)
        whose = (
            str(name.integer(0, 1023))
            if key.isdecimal()
            else name.choice(("fast", "normal", "slow"))
        )
        weights[whose] = weight.integer(1, 255)
    return weights


CPU: Keys = {
    "policy": ("cpu_policy", lambda f: f.choice(CPU_POLICIES)),
    "reserved": ("reserved_cpus", _id_set),
    "options": ("options", lambda f: f),
    "partition": ("partition", lambda f: f.choice(FENCES)),
    "steer-irqs": ("steer_irqs", Field.flag),
}
MEMORY: Keys = {
    "cap": ("cap_memory", Field.flag),
    "grow-hugepages": ("grow_hugepages", read_hugepages),
    "weights": ("weights", _weights),
}
SERVICE: Keys = {
    "group": ("group", Field.text),
    "metrics-address": ("metrics_address", _tcp_address),
    "reconcile-every": ("reconcile_seconds", _period),
    "verify-every": ("verify_every_seconds", _period),
    "verify-for": ("verify_seconds", _period),
}
KUBERNETES: Keys = {
    "nri": ("nri", Field.flag),
    "nri-socket": ("nri_socket", _path),
    "kubeconfig": ("kubeconfig", _path),
}
HOST: Keys = {
    "name": ("name", lambda f: f.parsed(parse_host_name)),
    "traits": ("traits", lambda f: tuple(sorted({w.parsed(parse_trait) for w in f.words()}))),
}
THRESHOLDS: Keys = {
    **{
        key: (key.replace("-", "_"), lambda f: f.parsed(_share))
        for key in (
            "remote-memory",
            "remote-allocations",
            "remote-access",
            "cross-node-traffic",
            "intrusion",
            "kernel-intrusion",
            "busy-sibling",
        )
    },
    "migrations-per-second": ("migrations_per_second", Field.integer),
    "max-noise": ("max_noise_us", lambda f: f.parsed(parse_microseconds)),
}
TOPOLOGY: Keys = {
    "policy": ("policy", lambda f: f.choice(POLICIES)),
    "rule": ("rule", lambda f: f.choice(RULES)),
    "scope": ("scope", lambda f: f.choice(SCOPES)),
    "strategy": ("strategy", lambda f: f.choice(STRATEGIES)),
    NODE_CAP: ("max_nodes", _node_cap),
    "options": ("options", lambda f: f),
}
RESERVATION: Keys = {
    "formula": ("formula", lambda f: f.choice(FORMULAS)),
    "pods": ("pods", lambda f: f.integer(0, 100_000)),
    "reserved-cpu": ("millicpus", lambda f: f.parsed(parse_millicpus)),
    "reserved-memory": ("memory_bytes", lambda f: f.parsed(parse_bytes)),
    "system-cpu": ("system_millicpus", lambda f: f.parsed(parse_millicpus)),
    "system-memory": ("system_memory_bytes", lambda f: f.parsed(parse_bytes)),
    "eviction": ("eviction", lambda f: f.parsed(_eviction)),
}
POOL: Keys = {
    "pf": ("pfs", _pfs),
    "driver": ("drivers", _words),
    "vendor": ("vendors", _pci_ids),
    "device": ("products", _pci_ids),
    "class": ("classes", lambda f: tuple(_hex_digits(f, (2, 4, 6), "0302"))),
    "address": ("addresses", _words),
    "node": ("node", lambda f: f.integer(0, 1023)),
    "memory-node": ("memory_node", lambda f: f.integer(0, 1023)),
    "resource": ("resource", Field.text),
    "node-sets": ("node_sets", lambda f: tuple(map(_id_set, f.items()))),
    "groups": ("groups", lambda f: tuple(map(_words, f.items()))),
    "preconfigured": ("preconfigured", Field.flag),
    "create-vfs": ("create_vfs", lambda f: f.integer(0, 65535)),
    "bind": ("bind", lambda f: f.choice(("vfio-pci",))),
    "vlan": ("vlan", lambda f: f.integer(0, 4094)),
    "mac": ("macs", _macs),
}
SECTIONS = {
    "cpu": CPU,
    "memory": MEMORY,
    "topology": TOPOLOGY,
    "reservation": RESERVATION,
    "service": SERVICE,
    "thresholds": THRESHOLDS,
    "kubernetes": KUBERNETES,
    "host": HOST,
}


def _section(field: Field | None, keys: Keys) -> dict[str, Any]:
    table = field.table(keys) if field else {}
    return {keys[key][0]: keys[key][1](value) for key, value in table.items()}


def read_reservation(field: Field | None, base: Reservation) -> Reservation:
    found = _section(field, RESERVATION)
    eviction = found.pop("eviction", {})
    return base._replace(**found, **eviction)


def _pool(name: str, field: Field) -> Pool:
    pool = Pool(field._replace(value=name).parsed(parse_name), **_section(field, POOL))
    selectors = (pool.pfs, pool.drivers, pool.vendors, pool.products, pool.classes, pool.addresses)
    if not any(selectors):
        raise field.error("this pool selects nothing", "give pf, driver, vendor, class or address")
    if pool.create_vfs and not pool.pfs:
        raise field.error("create-vfs needs a PF", "give pf too")
    if pool.node_sets and pool.groups:
        raise field.error("a pool has node-sets or groups, not both", "keep one")
    return pool


def _options(cpu: Field | None, topology: Field | None) -> dict[str, Any]:
    """Either section takes any option, and the node cap where the kubelet's config has it."""
    found: dict[str, Any] = {"options": {}}
    for field in filter(None, (cpu, topology)):
        rest = {}
        for key, value in pairs(field, "true"):
            if fold(key.text()) == fold(NODE_CAP):
                found["max_nodes"] = _node_cap(value)
            else:
                rest[key.text()] = value.value
        found["options"] = read_options(field._replace(value=found["options"] | rest))
    return found


def config_in(document: Field) -> Config:
    top = document.table(("version", "pools", *SECTIONS))
    if "version" in top:
        top["version"].check_version(VERSION)
    cpu, topology = _section(top.get("cpu"), CPU), _section(top.get("topology"), TOPOLOGY)
    options = _options(cpu.pop("options", None), topology.pop("options", None))
    pools = top["pools"].entries() if "pools" in top else {}
    config = Config(
        **(cpu | options | topology),
        **_section(top.get("memory"), MEMORY),
        service=Service(**_section(top.get("service"), SERVICE)),
        thresholds=Thresholds(**_section(top.get("thresholds"), THRESHOLDS)),
        kubernetes=Kubernetes(**_section(top.get("kubernetes"), KUBERNETES)),
        host=Identity(**_section(top.get("host"), HOST)),
        reservation=read_reservation(top.get("reservation"), Reservation()),
        pools=tuple(_pool(name, field) for name, field in pools.items()),
    )
    if config.cpu_policy == "static" and config.reserved_cpus == IdSet():
        raise top["cpu"].error(
            "reserved is empty, but the host needs at least one CPU",
            "name one, or remove the key for the default",
        )
    return config


def read_config(path: str) -> Config:
    documents = read_documents(path)
    if len(documents) > 1:
        raise documents[1].error("a config is one document", "remove the ---")
    return config_in(documents[0]) if documents else Config()


def _written(key: str, value: Any) -> Any:
    """A value as the file would have it."""
    if isinstance(value, IdSet):
        return str(value)
    if key == "metrics-address":
        return f"[{value[0]}]:{value[1]}" if ":" in value[0] else f"{value[0]}:{value[1]}"
    if isinstance(value, tuple):
        return [_written(key, one) for one in value]
    if key == "grow-hugepages":
        return {exact_bytes(page): exact_bytes(size) for page, size in value.items()}
    if key in ("vendor", "device"):
        return f"{value:04x}"
    if key == "max-noise":
        return f"{value}us"
    if key in THRESHOLDS and key != "migrations-per-second":
        return f"{value * 100:g}%"
    for ending, write in (
        ("-cpu", format_millicpus),
        ("-memory", exact_bytes),
        (("-every", "-for"), "{:g}s".format),
    ):
        if key.endswith(ending):
            return write(value)
    return dict(value) if isinstance(value, Mapping) else value


def config_view(config: Config) -> dict[str, Any]:
    """Every setting in force, in a form that reads back as the same config."""

    def section(values: object, keys: Keys) -> dict[str, Any]:
        found = {key: getattr(values, field, None) for key, (field, _) in keys.items()}
        return {
            key: _written(key, value)
            for key, value in found.items()
            if value not in (None, ()) and (value or key != "weights")
        }

    rules = config.reservation
    eviction = (
        f"{rules.eviction_share * 100:g}%"
        if rules.eviction_share
        else exact_bytes(rules.eviction_bytes)
    )
    return {
        "version": VERSION,
        "cpu": section(config, CPU),
        "memory": section(config, MEMORY),
        "topology": {k: v for k, v in section(config, TOPOLOGY).items() if k != "options"},
        "reservation": section(rules, RESERVATION) | {"eviction": eviction},
        "pools": {pool.name: section(pool, POOL) for pool in config.pools},
        "service": section(config.service, SERVICE),
        "thresholds": section(config.thresholds, THRESHOLDS),
        "kubernetes": section(config.kubernetes, KUBERNETES),
        "host": section(config.host, HOST),
    }
