"""A request's `spec`: Nova's extra specs, each brought to one spelling."""

import re
from collections.abc import Callable

from numapin.inputs.documents import Field, fold
from numapin.model import flavor
from numapin.model.errors import BadInput, likely, quoted
from numapin.model.idset import IdSet
from numapin.model.names import parse_trait
from numapin.model.quantity import MAX_BYTES, MI, counted, parse_bytes, parse_page_size

KEYS = (
    flavor.NODES,
    f"{flavor.CPUS}.N",
    f"{flavor.MEMORY}.N",
    flavor.DEDICATED_MASK,
    flavor.PAGE_SIZE,
    *flavor.WORDS,
    "trait:NAME",
)
# Folded, and with or without "hw:".
HOST_NODES = "node nodes numanode numanodes hostnode hostnodes hostnumanode nodeset mems cpusetmems"
HOST_CPUS = "cpuset cpusetcpus cpulist vcpupinset cpupinset cpudedicatedset cpusharedset"
NEAR = 'near = ["ens1f0"] for the device that it must be beside'
# The beginnings of Nova's other keys, each with what to write in its place.
NOT_TAKEN = {
    "resources:pcpu": "ask for cpus, with hw:cpu_policy=dedicated",
    "resources:vcpu": "ask for cpus, with hw:cpu_policy=shared",
    "resources:memorymb": "ask for memory",
    "resources:": "ask for devices of a pool of the config",
    "pcipassthrough:": "ask for vfs or devices of a pool of the config",
    "hw:cpurealtime": 'write scheduler = "fifo:1"',
    **dict.fromkeys(
        ("hw:cpusockets", "hw:cpucores", "hw:cpumax"),
        "leave it out: the guest's topology follows from its cells and pins",
    ),
    **dict.fromkeys(
        ("quota:", "aggregateinstanceextraspecs:", "capabilities:", "os:", "hwrng:", "hwvideo:"),
        "leave it out: it does not bear on where a guest goes in a host",
    ),
}


def names_host(key: str) -> bool:
    return fold(key).removeprefix("hw:") in f"{HOST_NODES} {HOST_CPUS}".split()


def not_portable(key: str, field: Field) -> BadInput:
    """The refusal of a request that names host CPUs or nodes, with the same wish made portable."""
    try:
        count = len(IdSet.union(IdSet.parse(item.text()) for item in field.items())) or 1
    except BadInput:
        count = 1
    if fold(key).removeprefix("hw:") not in HOST_NODES.split():
        decimal = "; for a fraction use a point" * bool(re.fullmatch(r"\d+,\d+", str(field.value)))
        return field.error(
            "a request cannot name host CPUs", f"ask for cpus = {count}, with {NEAR}{decimal}"
        )
    how = 'policy = "single-numa-node"' if count == 1 else f'spec = ["{flavor.NODES}={count}"]'
    return field.error(
        "a request cannot name host nodes", f"ask for {counted(count, 'node')}: {how}, with {NEAR}"
    )


def _cells(field: Field) -> str:
    if isinstance(field.value, list) or re.fullmatch(r"0|\d+(\s*[-,]\s*\d+)+", field.text()):
        raise not_portable("nodes", field)
    return str(field.integer(1, flavor.MAX_CELLS))


def _vcpus(field: Field) -> str:
    text = ",".join(word.text() for word in field.words())
    field._replace(value=text).parsed(flavor.id_spec)
    return text


def _mebibytes(field: Field) -> str:
    if field.text().isdecimal():
        return str(field.integer(1, MAX_BYTES // MI))
    return str(max(-(-field.parsed(parse_bytes) // MI), 1))


def _page(field: Field) -> str:
    """As in Nova, a bare number is KiB."""
    text = field.text()
    if text.isalpha():
        return field.choice(flavor.PAGE_WORDS)
    if re.fullmatch(r"4\s*(ki?b?)?", text.lower()):
        return "small"
    size = field._replace(value=f"{text}Ki" if text.isdecimal() else text).parsed(parse_page_size)
    return str(size)


READERS: dict[str, Callable[[Field], str]] = {
    flavor.NODES: _cells,
    flavor.CPUS: _vcpus,
    flavor.MEMORY: _mebibytes,
    flavor.DEDICATED_MASK: _vcpus,
    flavor.PAGE_SIZE: _page,
}


def _entry(written: str, value: Field) -> tuple[str, str]:
    if written.lower().startswith("trait:"):
        trait = value._replace(value=written[6:]).parsed(parse_trait)
        return f"trait:{trait}", value.choice(("required", "forbidden"))
    stem, dot, cell = written.partition(".")
    key = next((key for key in (*READERS, *flavor.WORDS) if fold(key) == fold(stem)), None)
    if key is None and names_host(stem):
        raise not_portable(stem, value)
    for beginning, advice in NOT_TAKEN.items():
        if fold(stem).startswith(beginning):
            raise value.error(f"numapin does not take Nova's key {quoted(written)}", advice)
    per_cell = key in (flavor.CPUS, flavor.MEMORY)
    if key is None or per_cell != bool(dot) or (dot and not re.fullmatch("[0-9]{1,3}", cell)):
        raise value.error(f"unknown key {quoted(written)}", likely(written, KEYS))
    text = READERS[key](value) if key in READERS else value.choice(flavor.WORDS[key])
    return f"{key}.{int(cell)}" if dot else key, text


def _pairs(field: Field) -> list[tuple[str, Field]]:
    """A value may hold commas, so in a list only one that a key follows ends an entry."""
    if isinstance(field.value, dict):
        return list(field.entries().items())
    found = []
    for item in field.items():
        for word in filter(None, re.split(r",(?=\s*\w+:)", item.text().strip(","))):
            key, equals, value = word.partition("=")
            if not equals:
                raise item.error(f"{quoted(key)} lacks a value", "write it as KEY=VALUE")
            found.append((key.strip(), item._replace(value=value.strip(" '\""))))
    return found


def read_spec(field: Field) -> dict[str, str]:
    spec: dict[str, str] = {}
    for written, value in _pairs(field):
        key, text = _entry(written, value)
        if spec.setdefault(key, text) != text:
            raise value.error(f"{key} is given twice", "keep one")
    return spec
